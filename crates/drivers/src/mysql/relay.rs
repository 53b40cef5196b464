//! Joining an archive's segments into relay logs.
//!
//! A server checks a relay log as it would its own binary log after a crash, and cuts it off at the first XID that
//! comes twice. XIDs are unique only within one run of one server. So a relay log holds consecutive segments of one of
//! the source's files, and nothing else.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    path::Path,
};

use jiff::Timestamp;

use super::binlog::Reader;
use crate::backup;

/// About how much is applied at a time, so that a long replay does not fill the volume.
const BATCH_BYTES: u64 = 64 << 20;

/// A segment of the archive, as far as it is to be replayed.
pub struct Segment {
    file: File,
    /// It tells the source's files apart, since it names their server and every transaction before them.
    preamble: Vec<u8>,
    bytes: Range<u64>,
    pub transactions: Range<u64>,
}

/// What a relay log holds so far.
pub struct Batch {
    preamble: Vec<u8>,
    bytes: u64,
    /// The number of transactions that a server has once it has applied this.
    pub end: u64,
}

impl Segment {
    /// It stops before the first commit that is later than `until`. The copy is made in `folder`.
    pub fn read(
        stream: &mut dyn Read,
        stored: Range<u64>,
        until: Option<Timestamp>,
        folder: &Path,
    ) -> io::Result<Self> {
        let mut file = tempfile::tempfile_in(folder)?;
        let length = backup::copy(stream, &mut file)?;
        let first = Reader::preamble(&file)?;
        let (mut bytes, mut transactions) = (first..first, stored.start..stored.start);
        let mut reader = Reader::new(&file, 0..length)?;
        while transactions.end < stored.end {
            let transaction = reader
                .transaction()?
                .ok_or(io::Error::other("a log segment is shorter than its name says"))?;
            if until.is_some_and(|until| transaction.committed > until) {
                break;
            }
            (bytes.end, transactions.end) = (transaction.bytes.end, transactions.end + 1);
        }
        let mut preamble = Vec::new();
        file.rewind()?;
        Read::by_ref(&mut file).take(first).read_to_end(&mut preamble)?;
        Ok(Self { file, preamble, bytes, transactions })
    }

    /// Without a batch, it begins a new relay log.
    pub fn append(mut self, batch: Option<Batch>, relay: &Path) -> io::Result<Batch> {
        if batch.is_none() {
            std::fs::write(relay, &self.preamble)?;
        }
        let mut output = File::options().append(true).open(relay)?;
        self.file.seek(SeekFrom::Start(self.bytes.start))?;
        backup::copy(self.file.take(self.bytes.end - self.bytes.start), &mut output)?;
        Ok(Batch { preamble: self.preamble, bytes: output.metadata()?.len(), end: self.transactions.end })
    }
}

impl Batch {
    pub fn can_take(&self, segment: &Segment) -> bool {
        self.preamble == segment.preamble
            && self.end == segment.transactions.start
            && self.bytes < BATCH_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::binlog::{
            MAGIC,
            tests::{event, gtid},
        },
        *,
    };

    /// Transaction `n` was committed at microsecond `n + 1`.
    fn log(source_file: u8, transactions: Range<u64>) -> Vec<u8> {
        let body = transactions.flat_map(|number| [gtid(&[number + 1]), event(16, &number.to_le_bytes())]);
        let events = [event(15, &[0; 9]), event(35, &[source_file])].into_iter().chain(body);
        MAGIC.iter().copied().chain(events.flatten()).collect()
    }

    fn segment(source_file: u8, stored: Range<u64>, until: Option<Timestamp>) -> Segment {
        let contents = log(source_file, stored.clone());
        Segment::read(&mut &contents[..], stored, until, &std::env::temp_dir()).unwrap()
    }

    #[test]
    fn a_relay_log_takes_only_the_next_segment_of_the_same_file() {
        let relay = tempfile::NamedTempFile::new().unwrap();
        let batch = segment(1, 0..3, None).append(None, relay.path()).unwrap();
        let takes = |source_file, stored| batch.can_take(&segment(source_file, stored, None));
        assert_eq!([takes(1, 3..5), takes(2, 3..5), takes(1, 2..5)], [true, false, false]);
    }

    #[test]
    fn joined_segments_are_the_sources_file_up_to_the_time() {
        let relay = tempfile::NamedTempFile::new().unwrap();
        let first = segment(1, 0..3, None).append(None, relay.path()).unwrap();
        let late = segment(1, 3..9, Timestamp::from_microsecond(5).ok());
        assert_eq!(late.append(Some(first), relay.path()).unwrap().end, 5);
        assert_eq!(std::fs::read(relay.path()).unwrap(), log(1, 0..5));
    }
}
