//! Timeline history files.
//!
//! A promotion takes the first number that has no history file. So that it takes the epoch's, the
//! numbers in between get placeholder files, which hold only a comment.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use ballast_model::{Epoch, Position};
use tokio_postgres::types::PgLsn;

use crate::files;

const PLACEHOLDER: &str = "# No primary that this history descends from had this epoch.\n";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timelines {
    /// Each earlier timeline with the offset where it ended, oldest first.
    ancestors: Vec<Position>,
    pub tip: Epoch,
}

pub fn file_name(timeline: Epoch) -> String {
    format!("{:08X}.history", timeline.0)
}

impl Timelines {
    pub fn parse(tip: Epoch, text: &str) -> io::Result<Self> {
        let entry = |line: &str| {
            let mut words = line.split_whitespace();
            let epoch = Epoch(words.next()?.parse().ok()?);
            Some(Position { epoch, offset: words.next()?.parse::<PgLsn>().ok()?.into() })
        };
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let ancestors = lines.map(entry).collect::<Option<_>>();
        Ok(Self {
            tip,
            ancestors: ancestors
                .ok_or_else(|| io::Error::other(format!("{} is malformed", file_name(tip))))?,
        })
    }

    /// The history that a server on this directory follows: the newest real one.
    pub fn read(wal: &Path) -> io::Result<Self> {
        let mut stored = stored(wal)?;
        stored.sort_by_key(|(timeline, _)| *timeline);
        for (timeline, path) in stored.into_iter().rev() {
            let found = Self::parse(timeline, &fs::read_to_string(path)?)?;
            if !found.ancestors.is_empty() {
                return Ok(found);
            }
        }
        Ok(Self { ancestors: Vec::new(), tip: Epoch(1) })
    }

    /// The timeline that wrote the byte at `offset`, then the later ones, whose first files repeat it.
    pub fn holders_of(&self, offset: u64) -> impl Iterator<Item = Epoch> {
        self.ancestors
            .iter()
            .skip_while(move |end| end.offset <= offset)
            .map(|end| end.epoch)
            .chain([self.tip])
    }

    /// Where each timeline ends, this one at `offset`.
    pub fn ends(&self, offset: u64) -> impl Iterator<Item = Position> {
        self.ancestors.iter().copied().chain([Position { epoch: self.tip, offset }])
    }

    /// Of a log that ends at `offset`.
    pub fn position(&self, offset: u64) -> Position {
        Position { epoch: self.holders_of(offset.saturating_sub(1)).next().unwrap_or(self.tip), offset }
    }

    /// Whether a log that ends here is a prefix of this history.
    pub fn contains(&self, end: Position) -> bool {
        end.epoch == self.tip
            || self.ancestors.iter().any(|it| it.epoch == end.epoch && end.offset <= it.offset)
    }

    /// The history of `timeline`, which has no ancestors if it is not part of this one.
    pub fn up_to(&self, timeline: Epoch) -> Self {
        let is_part = timeline == self.tip || self.ancestors.iter().any(|end| end.epoch == timeline);
        Self {
            tip: timeline,
            ancestors: self.ancestors.iter().filter(|end| is_part && end.epoch < timeline).copied().collect(),
        }
    }

    /// Makes the files after `reached` those of this history, and of no other. Returns whether one
    /// of another was there, in which case a running server may have set out to follow it.
    pub fn store(&self, wal: &Path, reached: Epoch) -> io::Result<bool> {
        let mut displaced = false;
        for (timeline, path) in stored(wal)?.into_iter().filter(|(timeline, _)| *timeline > reached) {
            let found = Self::parse(timeline, &fs::read_to_string(&path)?)?;
            if timeline > self.tip || found != self.up_to(timeline) {
                displaced |= !found.ancestors.is_empty();
                files::remove(&path)?;
            }
        }
        self.fill(wal, reached, self.tip.next())?;
        Ok(displaced)
    }

    /// Writes the missing files strictly between two timelines.
    pub fn fill(&self, wal: &Path, after: Epoch, before: Epoch) -> io::Result<()> {
        for timeline in (after.next().0..before.0).map(Epoch) {
            let path = wal.join(file_name(timeline));
            if !path.exists() {
                files::write(&path, self.up_to(timeline).text())?;
            }
        }
        Ok(())
    }

    pub fn text(&self) -> String {
        let line = |end: &Position| {
            format!("{}\t{}\tno recovery target specified\n", end.epoch, PgLsn::from(end.offset))
        };
        if self.ancestors.is_empty() {
            PLACEHOLDER.to_owned()
        } else {
            self.ancestors.iter().map(line).collect::<Vec<_>>().join("\n")
        }
    }
}

fn stored(wal: &Path) -> io::Result<Vec<(Epoch, PathBuf)>> {
    let entries = fs::read_dir(wal).map_err(files::naming(wal))?.collect::<io::Result<Vec<_>>>()?;
    let history = |entry: fs::DirEntry| {
        let number = u32::from_str_radix(entry.file_name().to_str()?.strip_suffix(".history")?, 16).ok()?;
        Some((Epoch(number), entry.path()))
    };
    Ok(entries.into_iter().filter_map(history).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn five() -> Timelines {
        Timelines::parse(
            Epoch(5),
            "1\t0/3000\tno recovery target specified\n\n3\t0/9000\tno recovery target specified\n",
        )
        .unwrap()
    }

    fn at(epoch: u32, offset: u64) -> Position {
        Position { epoch: Epoch(epoch), offset }
    }

    #[test]
    fn a_log_continues_only_up_to_where_its_timeline_ended() {
        assert!(five().contains(at(1, 0x3000)));
        assert!(!five().contains(at(1, 0x3008)));
        assert!(!five().contains(at(2, 0x3008)));
        assert!(five().contains(at(5, 0xF000)));
    }

    #[test]
    fn the_byte_at_a_fork_belongs_to_the_later_timeline() {
        assert_eq!(five().holders_of(0x2FFF).collect::<Vec<_>>(), [Epoch(1), Epoch(3), Epoch(5)]);
        assert_eq!(five().holders_of(0x3000).collect::<Vec<_>>(), [Epoch(3), Epoch(5)]);
    }

    #[test]
    fn storing_fills_the_gaps_and_displaces_a_dead_branch() {
        let wal = tempfile::tempdir().unwrap();
        fs::write(wal.path().join("00000002.history"), "1\t0/2000\tx\n").unwrap();
        assert!(five().store(wal.path(), Epoch(1)).unwrap());
        assert_eq!(fs::read_to_string(wal.path().join("00000002.history")).unwrap(), PLACEHOLDER);
        assert_eq!(Timelines::read(wal.path()).unwrap(), five());
        assert!(!five().store(wal.path(), Epoch(1)).unwrap());
    }

    #[test]
    fn placeholders_of_an_unfinished_promotion_are_not_a_history() {
        let wal = tempfile::tempdir().unwrap();
        five().store(wal.path(), Epoch(1)).unwrap();
        five().fill(wal.path(), Epoch(5), Epoch(8)).unwrap();
        assert_eq!(Timelines::read(wal.path()).unwrap(), five());
        assert!(!five().store(wal.path(), Epoch(5)).unwrap());
        assert!(!wal.path().join("00000007.history").exists());
    }

    proptest::proptest! {
        #[test]
        fn any_history_reads_back_as_written(ends: Vec<(u32, u64)>, noise in "([0-9]{1,11}\t[0-9A-F/]{0,20}\t.{0,3}\n){0,3}") {
            let ancestors = ends.into_iter().map(|(epoch, offset)| Position { epoch: Epoch(epoch), offset }).collect();
            for history in Timelines::parse(Epoch(9), &noise).into_iter().chain([Timelines { ancestors, tip: Epoch(9) }]) {
                assert_eq!(Timelines::parse(Epoch(9), &history.text()).unwrap(), history);
            }
        }
    }
}
