//! From the name of a backup, or a time, to the objects that a restore reads.

use std::collections::BTreeSet;

use ballast_api::{
    Catalogue,
    dataprotection::{Backup, BackupPhase, BackupRecord, DesiredRestore, GroupBackup, RestoreSource},
};
use ballast_model::backup::{BackupLocation, Passphrase, Replay, Restore, Run};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::{BackupIndex, index::Base, is_good};

/// An archive that works is never further behind than this.
const ARCHIVE_LAG: SignedDuration = SignedDuration::from_mins(3);

#[derive(Debug, PartialEq)]
pub enum Miss {
    NotYet(String),
    Never(String),
}

pub struct Found<'a> {
    pub record: &'a BackupRecord,
    /// One for each shard.
    pub restores: Vec<Restore>,
    /// The one whose log is replayed.
    pub archive: Option<&'a Backup>,
}

pub struct Lookup<'a> {
    pub index: &'a BackupIndex<'a>,
    pub catalogue: &'a Catalogue,
    pub now: Timestamp,
}

impl<'a> Lookup<'a> {
    pub fn find(&self, desired: &DesiredRestore) -> Result<Found<'a>, Miss> {
        match &desired.source {
            RestoreSource::Backup(name) => {
                let found = self.index.backup(name);
                self.in_backup(
                    found.ok_or(Miss::NotYet(format!("there is no Backup {name:?} in this namespace")))?,
                    desired.time,
                )
            }
            RestoreSource::Cluster { name, uid } => {
                let is_its = |it: &BackupRecord| {
                    it.cluster == *name && uid.as_ref().is_none_or(|uid| *uid == it.cluster_uid)
                };
                let mut archives: Vec<_> = self
                    .index
                    .backups
                    .iter()
                    .filter(|it| it.is_archive() && it.record().is_some_and(is_its))
                    .collect();
                archives.sort_by_key(|it| it.record().map(|it| it.started));
                let outcomes = archives.into_iter().rev().map(|it| self.in_backup(it, desired.time));
                let best = outcomes
                    .reduce(|newer, older| if newer.is_err() && older.is_ok() { older } else { newer });
                best.unwrap_or(Err(Miss::NotYet(format!(
                    "this namespace has no archive of a cluster {name:?}"
                ))))
            }
        }
    }

    fn in_backup(&self, backup: &'a Backup, time: Option<Timestamp>) -> Result<Found<'a>, Miss> {
        let (name, status) = (backup.name_any(), backup.status.as_ref());
        if backup.metadata.deletion_timestamp.is_some() {
            return Err(Miss::Never(format!("the backup {name} is being deleted")));
        }
        if backup.phase() == BackupPhase::Failed {
            let why = status.and_then(|it| it.failure_reason.as_deref()).unwrap_or_default();
            return Err(Miss::Never(format!("the backup {name} failed: {why}")));
        }
        let Some(record) = backup.record().filter(|_| !backup.is_unfinished()) else {
            let why = status
                .and_then(|it| it.outline.reason.as_ref())
                .map(|it| format!(": {it}"))
                .unwrap_or_default();
            return Err(Miss::NotYet(format!("the backup {name} has not completed{why}")));
        };
        if record.log.is_none() && time.is_none() {
            return Ok(Found { record, restores: self.as_taken(backup), archive: None });
        }
        let archive = record.location().and_then(|location| self.index.archive_at(location));
        let archive = archive.ok_or(Miss::Never(format!(
            "the log after {name} was not archived, so it cannot be restored to a time"
        )))?;
        self.in_archive(archive, Some(backup).filter(|it| !it.is_archive()), time)
    }

    fn in_archive(
        &self,
        archive: &'a Backup,
        only: Option<&Backup>,
        time: Option<Timestamp>,
    ) -> Result<Found<'a>, Miss> {
        let unusable =
            || Miss::NotYet(format!("the archive {} has no full backup to start from", archive.name_any()));
        let (location, coverage) =
            archive.record().and_then(|it| it.location().zip(it.log.as_ref())).ok_or_else(unusable)?;
        let (runs, mut bases) = (coverage.runs(), self.index.bases(location));
        bases.retain(|it| {
            it.backup.is_whole() && only.is_none_or(|only| only.name_any() == it.backup.name_any())
        });
        let range = |base: &Base| runs.iter().find_map(|run| base.range(run));
        let reaches = |base: &&Base| {
            range(base).is_some_and(|it| time.is_none_or(|time| (it.start..=it.end).contains(&time)))
        };
        if let Some(base) =
            bases.iter().filter(reaches).max_by_key(|it| (range(it).map(|it| it.end), is_good(it.backup)))
        {
            let restores = self.replaying(archive, base, time).into_iter().collect();
            return Ok(Found {
                record: base.backup.record().ok_or_else(unusable)?,
                restores,
                archive: Some(archive),
            });
        }
        let mut ranges: Vec<_> = bases.iter().filter_map(range).collect();
        ranges.dedup_by_key(|it| it.end);
        let (time, last) = time.zip(ranges.last()).ok_or_else(unusable)?;
        let spans: Vec<String> = ranges.iter().map(|it| format!("from {} to {}", it.start, it.end)).collect();
        let why = format!(
            "{time} is outside what {} can restore, which is {}",
            only.unwrap_or(archive).name_any(),
            spans.join(" and ")
        );
        let may_come = time > last.end && self.now.duration_since(time).abs() < ARCHIVE_LAG;
        Err(if may_come { Miss::NotYet(why) } else { Miss::Never(why) })
    }

    /// A full backup with the log after it, up to a time or as far as it goes without a gap.
    pub fn replaying(&self, archive: &Backup, base: &Base, time: Option<Timestamp>) -> Option<Restore> {
        let record = archive.record()?;
        let run = record.log.as_ref()?.runs().into_iter().find(|run| base.range(run).is_some())?;
        let end = Some(&run).filter(|_| time.is_none());
        Some(Restore {
            reach: end.and_then(|it| Some(it.0.last()?.to)),
            through: end.and_then(Run::through),
            log_passphrase: record.location()?.passphrase.clone(),
            former_passphrases: self.former_passphrases(&base.group_backup.location),
            ..self.restore(base.backup, base.group_backup, time.map_or(Replay::Available, Replay::Until))?
        })
    }

    /// An archive of the first release has not noted its own, but a full backup was taken under each.
    fn former_passphrases(&self, location: &BackupLocation) -> BTreeSet<Passphrase> {
        let archive = self.index.archive_at(location).and_then(Backup::record);
        let of_bases = self
            .index
            .bases(location)
            .into_iter()
            .filter_map(|it| it.group_backup.location.passphrase.clone());
        let mut all: BTreeSet<_> =
            archive.iter().flat_map(|it| it.former_passphrases.clone()).chain(of_bases).collect();
        let current = archive.and_then(|it| it.location()?.passphrase.as_ref());
        all.retain(|it| Some(it) != current && Some(it) != location.passphrase.as_ref());
        all
    }

    /// Each group's part of a full backup, without any log after it.
    pub fn as_taken(&self, backup: &Backup) -> Vec<Restore> {
        super::group_backups(backup)
            .iter()
            .filter_map(|group_backup| self.restore(backup, group_backup, Replay::Nothing))
            .collect()
    }

    fn restore(&self, backup: &Backup, group_backup: &GroupBackup, replay: Replay) -> Option<Restore> {
        let rules = self.catalogue.definition(&backup.record()?.definition)?.backup.as_ref()?;
        Some(Restore {
            backup: backup.name_any(),
            location: group_backup.location.clone(),
            manifest: group_backup.taken.as_ref()?.manifest.clone(),
            replay,
            reach: None,
            through: None,
            log_passphrase: None,
            former_passphrases: BTreeSet::new(),
            continues_log: rules.continues_log,
            slots: group_backup.slots.clone(),
        })
    }

    /// What a member that is rebuilt starts from. Without a log to catch up by, it copies the primary all the same.
    pub fn seed(&self, name: &str, group: &ballast_api::Component) -> Result<Option<Restore>, Miss> {
        let found = self.find(&DesiredRestore { source: RestoreSource::Backup(name.into()), time: None })?;
        let own =
            found.restores.into_iter().find(|it| Some(&it.location.folder) == super::folder(group).as_ref());
        let own = own.ok_or(Miss::Never(format!("{name} is no backup of {}", group.name_any())))?;
        let has_log = self
            .catalogue
            .definition(&group.spec.definition)
            .and_then(|it| it.backup.as_ref())
            .is_some_and(|it| it.log.is_some());
        let archive = self.index.archive_at(&own.location).and_then(|it| it.record()?.location());
        let log_passphrase = archive.and_then(|it| it.passphrase.clone());
        let former_passphrases = self.former_passphrases(&own.location);
        Ok(has_log.then_some(Restore {
            replay: Replay::Available,
            log_passphrase,
            former_passphrases,
            ..own
        }))
    }
}
