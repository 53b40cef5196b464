//! The backup objects of one namespace, and what follows from them.

use std::collections::BTreeMap;

use ballast_api::{
    Component,
    dataprotection::{
        Backup, BackupPolicy, BackupRepo, BackupSchedule, GroupBackup, TimeRange, VerificationPhase,
    },
};
use ballast_model::{
    backup::{BackupLocation, CompletedBackup, Coverage, Job, Run},
    limits::MOST_JOBS,
};
use jiff::Timestamp;
use kube::ResourceExt;

#[derive(Clone, Default)]
pub struct BackupIndex<'a> {
    pub repos: Vec<&'a BackupRepo>,
    pub policies: Vec<&'a BackupPolicy>,
    pub schedules: Vec<&'a BackupSchedule>,
    pub backups: Vec<&'a Backup>,
    /// A Backup cannot be read, so nobody knows which logs it needs.
    pub is_partial: bool,
}

/// One group's part of a full backup.
#[derive(Clone, Copy)]
pub struct Base<'a> {
    pub backup: &'a Backup,
    pub group_backup: &'a GroupBackup,
    pub taken: &'a CompletedBackup,
}

pub fn group_backups(backup: &Backup) -> &[GroupBackup] {
    backup.record().map_or(&[], |it| &it.group_backups)
}

/// Nothing is known against it.
pub fn is_good(backup: &Backup) -> bool {
    backup.is_whole() && backup.verification_phase() != Some(VerificationPhase::Failed)
}

pub fn completed(backup: &Backup) -> Option<Timestamp> {
    backup.record()?.completed
}

/// What a Component's agents are to back up now. The oldest come first, so that a new one displaces none that runs.
pub fn jobs<'a>(backups: impl Iterator<Item = &'a Backup>, component: &Component) -> BTreeMap<String, Job> {
    let of_backup = |backup: &Backup| {
        let record = backup.record().filter(|_| backup.is_unfinished())?;
        let group_backup =
            record.group_backups.iter().find(|it| it.taken.is_none() && is_of(it, component))?;
        let attempt = group_backup.attempt.clone()?;
        let job = Job {
            member: attempt.member,
            location: group_backup.location.clone(),
            backup: record.id.clone(),
        };
        Some(((attempt.since, attempt.name), job))
    };
    let by_age: BTreeMap<_, _> = backups.filter_map(of_backup).collect();
    by_age.into_iter().take(MOST_JOBS).map(|((_, name), job)| (name, job)).collect()
}

/// A namesake with other data is not the group that was backed up.
pub fn is_of(group_backup: &GroupBackup, component: &Component) -> bool {
    folder(component).as_ref() == Some(&group_backup.location.folder)
}

pub fn folder(component: &Component) -> Option<String> {
    Some(BackupLocation::folder_of(&component.name_any(), component.record()?.assignment.data_lineage()))
}

fn named<'a, K: ResourceExt>(all: &[&'a K], name: &str) -> Option<&'a K> {
    all.iter().copied().find(|it| it.meta().name.as_deref() == Some(name.trim()))
}

impl<'a> BackupIndex<'a> {
    pub fn backup(&self, name: &str) -> Option<&'a Backup> {
        named(&self.backups, name)
    }

    pub fn policy(&self, name: &str) -> Option<&'a BackupPolicy> {
        named(&self.policies, name)
    }

    pub fn schedule(&self, name: &str) -> Option<&'a BackupSchedule> {
        named(&self.schedules, name)
    }

    pub fn repo(&self, name: &str) -> Option<&'a BackupRepo> {
        named(&self.repos, name)
    }

    /// The repository that a policy's backups go to, or why there is none.
    pub fn destination(&self, policy: &BackupPolicy) -> Result<&'a BackupRepo, String> {
        if let Some(name) = ballast_api::kubeblocks::text(&policy.spec.backup_repo_name) {
            return self.repo(name).ok_or(format!("there is no BackupRepo {name:?}"));
        }
        match self.repos.iter().copied().filter(|it| it.is_default()).collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            [] => Err(format!("{} names no BackupRepo, and none is the default", policy.name_any())),
            [a, b, ..] => {
                Err(format!("{} and {} are both the default BackupRepo", a.name_any(), b.name_any()))
            }
        }
    }

    pub fn of_policy(&self, policy: &str) -> impl Iterator<Item = &'a Backup> {
        self.backups.iter().copied().filter(move |it| it.spec.backup_policy_name.trim() == policy.trim())
    }

    /// Oldest first. It includes those that are being deleted, which a restore may still be reading.
    pub fn bases(&self, location: &BackupLocation) -> Vec<Base<'a>> {
        let base = |backup: &'a Backup| {
            let group_backup = group_backups(backup).iter().find(|it| it.location.is_at(location))?;
            completed(backup).and(Some(Base { backup, group_backup, taken: group_backup.taken.as_ref()? }))
        };
        let mut bases: Vec<_> = self.backups.iter().copied().filter_map(base).collect();
        bases.sort_by_key(|it| it.taken.finished);
        bases
    }

    pub fn archive_at(&self, location: &BackupLocation) -> Option<&'a Backup> {
        let mut archives = self.backups.iter().copied().filter(|it| it.is_archive());
        archives.find(|it| group_backups(it).iter().any(|group_backup| group_backup.location.is_at(location)))
    }

    /// The times that can be restored, newest first.
    pub fn ranges(&self, location: &BackupLocation, coverage: &Coverage) -> Vec<TimeRange> {
        coverage.runs().iter().filter_map(|run| self.range(location, run)).collect()
    }

    pub fn range(&self, location: &BackupLocation, run: &Run) -> Option<TimeRange> {
        self.bases(location).iter().filter(|it| it.backup.is_whole()).find_map(|it| it.range(run))
    }
}

impl Base<'_> {
    pub fn range(&self, run: &Run) -> Option<TimeRange> {
        let (start, end) = (self.taken.finished, run.through()?);
        (run.continues(&self.taken.extent) && start <= end).then_some(TimeRange { start, end })
    }
}
