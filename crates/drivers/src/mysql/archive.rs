//! Archiving the binary log. Every member logs the same transactions in the same order, so a position is their count,
//! and a new primary can store what the last one did not. Each segment is a binary log of its own.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use ballast_backup::aside;
use ballast_model::{
    Position,
    backup::{Coverage, LogRange},
};
use jiff::Timestamp;

use super::{
    BackupSource, Result,
    binlog::Reader,
    gtid::Gtids,
    history::Markers,
    load,
    session::{Session, literal},
    unexpected,
};
use crate::backup::{self, Cut};

const SEGMENT_BYTES: u64 = 32 << 20;

/// Where the last segment ended, so that its file need not be read again from the start.
pub type Bookmark = Arc<Mutex<Option<(String, u64, Position)>>>;

/// A part of one file, with the position at its start.
struct Span {
    path: PathBuf,
    bytes: Range<u64>,
    position: Position,
}

impl BackupSource {
    pub(crate) async fn cut(&self, archived: &Coverage) -> Result<Option<Cut>> {
        let (session, now) = (self.login.session().await?, Timestamp::now());
        // What is only logged may yet be lost, and its number be used again.
        let executed: Gtids = session.value("@@global.gtid_executed").await?;
        let (markers, limit) = (self.markers, self.markers.archived(&executed));
        let done = markers.archived_end(archived, &executed);
        // The files of a server that was cloned do not mention what came with the clone.
        let purged: Gtids = session.value("@@global.gtid_purged").await?;
        let server = session.value("@@server_uuid").await?;
        if self.known.as_ref().is_none_or(|known| load::has_begun(&executed, &purged, known, server)) {
            return Ok(None);
        }
        let files = session.rows("SHOW BINARY LOGS").await?;
        let files = files
            .iter()
            .map(|row| Ok((row.get("Log_name")?, row.get("File_size")?)))
            .collect::<Result<Vec<(String, u64)>>>()?;
        let bookmark = self.bookmark.lock().ok().and_then(|it| it.clone()).filter(|it| it.2 == done);
        let mut spans = Vec::new();
        for (name, size) in files.iter().rev().filter(|_| done < limit) {
            let (start, position) = match bookmark.as_ref().filter(|it| it.0 == *name) {
                Some((_, offset, position)) => (*offset, *position),
                None => (0, markers.archived(&before(&session, name).await?.with(&purged))),
            };
            spans.push(Span { path: self.layout.logs.join(name), bytes: start..*size, position });
            if position <= done {
                break;
            }
        }
        let waiting: u64 = spans.iter().map(|it| it.bytes.end.saturating_sub(it.bytes.start)).sum();
        let found = aside(move || {
            spans.into_iter().rev().find_map(|it| it.after(done, limit, markers).transpose()).transpose()
        });
        let Some((Span { path, bytes, position: from }, to)) = found.await? else {
            return Ok(Some(Cut::empty(LogRange { from: limit, to: limit, through: Some(now) })));
        };
        let backlog = waiting.saturating_sub(bytes.end - bytes.start);
        if let Ok(mut bookmark) = self.bookmark.lock() {
            *bookmark = path.file_name().map(|name| (name.to_string_lossy().into_owned(), bytes.end, to));
        }
        let write = move |output: &mut dyn io::Write| {
            let mut file = File::open(&path)?;
            for range in [0..Reader::preamble(&file)?, bytes] {
                file.seek(SeekFrom::Start(range.start))?;
                backup::copy(Read::by_ref(&mut file).take(range.end - range.start), output)?;
            }
            Ok(())
        };
        // After a dump the same log is stored again under higher counts, and must not seem to begin its epoch anew.
        let from = if from.offset > done.offset {
            Position { epoch: from.epoch.max(done.epoch), ..from }
        } else {
            from
        };
        let range = LogRange { from, to, through: (to == limit).then_some(now) };
        Ok(Some(Cut { range, backlog, write: Box::new(write) }))
    }
}

/// The GTIDs that were logged before this file.
pub async fn before(session: &Session, file: &str) -> Result<Gtids> {
    let event = session.row(&format!("SHOW BINLOG EVENTS IN {} LIMIT 1, 1", literal(file))).await?;
    if event.is("Event_type", "Previous_gtids")? {
        event.get("Info")
    } else {
        Err(unexpected(format!("{file} does not say what came before it")))
    }
}

impl Span {
    /// Its first transactions after `done`, all of one epoch, and the position after them.
    fn after(
        self,
        done: Position,
        limit: Position,
        markers: Markers,
    ) -> io::Result<Option<(Self, Position)>> {
        let (mut reader, mut position) = (Reader::new(File::open(&self.path)?, self.bytes)?, self.position);
        let mut segment: Option<Self> = None;
        while let Some(transaction) = reader.transaction()?.filter(|_| position.offset < limit.offset) {
            let epoch = transaction.source.and_then(|it| markers.begun_by(it)).unwrap_or(position.epoch);
            let next = Position { epoch, offset: position.offset + 1 };
            match &mut segment {
                Some(segment)
                    if epoch != position.epoch || segment.bytes.end - segment.bytes.start > SEGMENT_BYTES =>
                {
                    break;
                }
                Some(segment) => segment.bytes.end = transaction.bytes.end,
                None if next > done => {
                    segment = Some(Self { path: self.path.clone(), bytes: transaction.bytes, position })
                }
                None => {}
            }
            position = next;
        }
        Ok(segment.map(|segment| (segment, position)))
    }
}
