//! Putting a log together beside a server, which is handed each segment only once that has been read through.
//! So it never sees a commit that is too late, and needs no recovery target.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    path::PathBuf,
    time::Duration,
};

use ballast_model::{Epoch, Position, backup::LogRange};
use jiff::Timestamp;
use tokio_postgres::types::PgLsn;

use super::{
    layout::Layout,
    timelines::Timelines,
    wal::{self, SEGMENT, segment_name},
};
use crate::files;

/// Staged segments are all named as if of this timeline.
const STAGED: Epoch = Epoch(1);

pub struct Staging {
    folder: PathBuf,
    wal: PathBuf,
    history: Timelines,
    base_end: u64,
    until: Option<Timestamp>,
    /// The first segment that the server has not got.
    next: u64,
    /// The end of the last record that has been read.
    read: u64,
    /// The end of the last record that is known to come before `until`. What follows it may be the start of a
    /// `DROP DATABASE`, which removes the files before it commits.
    pub end: u64,
    /// A commit that is too late comes next.
    pub is_complete: bool,
}

impl Staging {
    /// Takes the log out of a base backup that ends at `base`.
    pub fn begin(layout: &Layout, base: Position, until: Option<Timestamp>) -> io::Result<Self> {
        let label = fs::read_to_string(layout.data.join("backup_label"))?;
        let start = label
            .lines()
            .find_map(|it| it.strip_prefix("START WAL LOCATION: ")?.split(' ').next()?.parse::<PgLsn>().ok());
        let start = u64::from(start.ok_or(io::Error::other("its backup_label has no start"))?);
        let (folder, wal, history) =
            (layout.root.join("staged"), layout.wal.clone(), Timelines::read(&layout.wal)?);
        let mut staging = Self {
            folder,
            wal,
            history,
            base_end: base.offset,
            until,
            next: start / SEGMENT,
            read: start,
            end: start,
            is_complete: false,
        };
        files::remove_tree(&staging.folder)?;
        files::create_dir(&staging.folder)?;
        for segment in staging.next..base.offset.div_ceil(SEGMENT) {
            // A later timeline's first file repeats what came before it.
            let holders = staging.history.holders_of(base.offset.min((segment + 1) * SEGMENT) - 1);
            let found = holders.map(|it| staging.wal.join(segment_name(it, segment))).find(|it| it.exists());
            fs::rename(
                found.ok_or(io::Error::other("the backup lacks a part of its log"))?,
                staging.staged(segment),
            )?;
        }
        for name in files::names_in(&staging.wal)?.iter().filter(|it| wal::segment_start(it).is_some()) {
            fs::remove_file(staging.wal.join(name))?;
        }
        staging.blank_from(base.offset)?;
        staging.advance(true)?;
        staging.expect_end(base.offset).map(|()| staging)
    }

    /// `archived` is what [`super::BackupSource::cut`] made: part of the log, which need not be a whole WAL segment.
    pub fn add(&mut self, range: LogRange, archived: &mut dyn Read) -> io::Result<()> {
        let (from, to) = (range.from.offset, range.to.offset);
        for entry in tar::Archive::new(archived).entries()? {
            let mut entry = entry?;
            let name = entry.path()?.to_string_lossy().into_owned();
            let Some(offset) = name.split_once('.').and_then(|it| it.1.parse::<u64>().ok()) else {
                self.history = Timelines::parse(range.to.epoch, &io::read_to_string(entry)?)?;
                continue;
            };
            io::copy(&mut entry.by_ref().take((from % SEGMENT).saturating_sub(offset)), &mut io::sink())?;
            let mut file =
                File::options().write(true).create(true).truncate(false).open(self.staged(from / SEGMENT))?;
            file.set_len(SEGMENT)?;
            file.seek(SeekFrom::Start(from % SEGMENT))?;
            crate::backup::copy(entry.take(to - from), &mut file)?;
        }
        // An archived range's time is taken just before its end is.
        let is_early = |until| range.through.is_some_and(|it| it + Duration::from_secs(1) < until);
        self.advance(self.until.is_none_or(is_early))?;
        // An archived range may end within a record. A record that should be whole by now is damaged.
        let is_damaged = !self.is_complete && wal::claimed_end(&self.folder, self.read)? < to;
        if is_damaged { self.expect_end(to) } else { Ok(()) }
    }

    /// Hands the rest over.
    pub fn finish(mut self) -> io::Result<Position> {
        self.blank_from(self.end)?;
        self.deliver(self.end.div_ceil(SEGMENT))?;
        files::remove_tree(&self.folder).map(|()| self.history.position(self.end))
    }

    fn expect_end(&self, wanted: u64) -> io::Result<()> {
        if self.read >= wanted {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "the log can be read up to {}, and not to {}",
            PgLsn::from(self.read),
            PgLsn::from(wanted)
        )))
    }

    fn advance(&mut self, is_all_in_time: bool) -> io::Result<()> {
        let is_late = |commit: Range<u64>, time| {
            let is_late = commit.start >= self.base_end && self.until.is_some_and(|until| time > until);
            self.end = if is_late { self.end } else { commit.end };
            is_late
        };
        let (read, is_complete) = wal::end_before(&self.folder, self.read, is_late)?;
        (self.read, self.is_complete) = (read.offset, is_complete);
        if is_all_in_time && !is_complete {
            self.end = self.read;
        }
        self.deliver(self.end / SEGMENT)
    }

    fn deliver(&mut self, before: u64) -> io::Result<()> {
        for segment in self.next..before {
            let timeline = self.history.position(self.end.min((segment + 1) * SEGMENT)).epoch;
            self.history.up_to(timeline).store(&self.wal, Epoch(1))?;
            fs::rename(self.staged(segment), self.wal.join(segment_name(timeline, segment)))?;
            self.next = segment + 1;
        }
        Ok(())
    }

    fn blank_from(&self, offset: u64) -> io::Result<()> {
        if offset.is_multiple_of(SEGMENT) {
            return Ok(());
        }
        let file = File::options().write(true).open(self.staged(offset / SEGMENT))?;
        file.set_len(offset % SEGMENT).and_then(|()| file.set_len(SEGMENT))
    }

    fn staged(&self, segment: u64) -> PathBuf {
        self.folder.join(segment_name(STAGED, segment))
    }
}
