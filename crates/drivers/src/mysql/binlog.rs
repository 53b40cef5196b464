//! Reading a binary log by the transaction. The upstream image has no `mysqlbinlog`.

use std::{
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
};

use jiff::Timestamp;

use super::gtid::Uuid;

pub const MAGIC: &[u8; 4] = b"\xfebin";
pub const HEADER_BYTES: usize = 19;
const STOP: u8 = 3;
const ROTATE: u8 = 4;
const GTID: u8 = 33;
const TAGGED_GTID: u8 = 42;
/// Within a GTID event: seven bytes of microseconds. If their top bit is set, the original server's follow.
const COMMITTED_AT: usize = 42;

#[derive(Clone, Debug, PartialEq)]
pub struct Transaction {
    pub bytes: Range<u64>,
    /// Absent if its GTID has a tag.
    pub source: Option<Uuid>,
    pub committed: Timestamp,
}

struct Event {
    kind: u8,
    second: u32,
    end: u64,
}

pub struct Reader<F> {
    file: io::BufReader<F>,
    at: u64,
    end: u64,
}

impl<F: Read + Seek> Reader<F> {
    /// Both ends of `bytes` are between events.
    pub fn new(mut file: F, bytes: Range<u64>) -> io::Result<Self> {
        let at = file.seek(SeekFrom::Start(bytes.start.max(MAGIC.len() as u64)))?;
        Ok(Self { file: io::BufReader::new(file), at, end: bytes.end })
    }

    /// The length of the magic number and of the first two events. They say how to read the others and what came
    /// before them, and the server takes no file without both.
    pub fn preamble(mut file: F) -> io::Result<u64> {
        let first = Reader::new(&mut file, 0..u64::MAX)?.event()?.end;
        Ok(Self::new(file, first..u64::MAX)?.event()?.end)
    }

    pub fn transaction(&mut self) -> io::Result<Option<Transaction>> {
        let mut found: Option<Transaction> = None;
        while self.at < self.end {
            let event = self.event()?;
            match (event.kind, &mut found) {
                (GTID | TAGGED_GTID | ROTATE | STOP, Some(_)) => {
                    self.file.seek_relative(-(HEADER_BYTES as i64))?;
                    break;
                }
                (GTID | TAGGED_GTID, None) => found = Some(self.beginning(&event)?),
                (_, found) => {
                    found.iter_mut().for_each(|it| it.bytes.end = event.end);
                    self.file.seek_relative((event.end - self.at - HEADER_BYTES as u64).cast_signed())?;
                }
            }
            self.at = event.end;
        }
        Ok(found)
    }

    fn event(&mut self) -> io::Result<Event> {
        let mut header = [0; HEADER_BYTES];
        self.file.read_exact(&mut header)?;
        let number =
            |at: usize| u32::from_le_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]]);
        let end = self.at + u64::from(number(9));
        if (number(9) as usize) < HEADER_BYTES || end > self.end {
            return Err(io::Error::other(format!("the binary log has no whole event at {}", self.at)));
        }
        Ok(Event { kind: header[4], second: number(0), end })
    }

    fn beginning(&mut self, event: &Event) -> io::Result<Transaction> {
        let mut body = Vec::new();
        self.file.by_ref().take(event.end - self.at - HEADER_BYTES as u64).read_to_end(&mut body)?;
        let body = if event.kind == GTID { &body[..] } else { &[] };
        let number =
            |at: usize| Some(body.get(at..at + 7)?.iter().rfold(0, |sum, byte| sum << 8 | i64::from(*byte)));
        let exact = number(COMMITTED_AT)
            .and_then(|it| if it >> 55 == 1 { number(COMMITTED_AT + 7) } else { Some(it) });
        let microsecond = exact.filter(|it| *it > 0).unwrap_or(i64::from(event.second) * 1_000_000);
        Ok(Transaction {
            bytes: self.at..event.end,
            source: body.get(1..).and_then(<[u8]>::first_chunk).map(|it| Uuid(u128::from_be_bytes(*it))),
            committed: Timestamp::from_microsecond(microsecond).map_err(io::Error::other)?,
        })
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn event(kind: u8, body: &[u8]) -> Vec<u8> {
        let length = (HEADER_BYTES + body.len()) as u32;
        [&7u32.to_le_bytes()[..], &[kind, 0, 0, 0, 0], &length.to_le_bytes(), &[0; 6], body].concat()
    }

    pub fn gtid(times: &[u64]) -> Vec<u8> {
        let times = times.iter().flat_map(|it| it.to_le_bytes()[..7].to_vec());
        event(GTID, &[1; COMMITTED_AT].into_iter().chain(times).collect::<Vec<_>>())
    }

    #[test]
    fn transactions_have_their_original_times_and_end_before_a_rotation() {
        let events = [
            event(15, &[0; 9]),
            gtid(&[5]),
            event(2, b"a"),
            gtid(&[9 | 1 << 55, 6]),
            event(TAGGED_GTID, &[0; 60]),
            event(ROTATE, b""),
        ];
        let file = [&MAGIC[..], &events.concat()].concat();
        let mut reader = Reader::new(io::Cursor::new(&file), 0..file.len() as u64).unwrap();
        let found: Vec<_> = std::iter::from_fn(|| reader.transaction().unwrap())
            .map(|it| (it.bytes, it.committed.as_microsecond()))
            .collect();
        assert_eq!(found, [(32..120, 5), (120..195, 6), (195..274, 7_000_000)]);
    }

    proptest::proptest! {
        #[test]
        fn no_transaction_reaches_past_a_file_that_is_damaged(kinds: Vec<bool>, place: usize, byte: u8) {
            let events = kinds.iter().flat_map(|it| event(if *it { GTID } else { 2 }, &[1; 60]));
            let mut file: Vec<u8> = MAGIC.iter().copied().chain(events).collect();
            let length = file.len();
            file[place % length] = byte;
            let mut reader = Reader::new(io::Cursor::new(&file), 0..length as u64).unwrap();
            while let Ok(Some(transaction)) = reader.transaction() {
                assert!(transaction.bytes.end <= length as u64);
            }
        }
    }
}
