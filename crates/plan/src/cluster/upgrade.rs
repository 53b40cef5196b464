//! The backups on either side of a major upgrade, for a cluster that has a repository.

use ballast_api::{
    Component, Phase,
    dataprotection::{Backup, BackupSpec, Schedule},
};
use ballast_model::{Code, backup::Rules};
use ballast_protocol::{Cause, appointed::UpgradeStage};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use crate::backup::{self, BackupIndex};

/// An upgrade that begins later, as in another maintenance window, gets a new backup.
const RECENT: SignedDuration = SignedDuration::from_hours(1);
const BETWEEN_ATTEMPTS: SignedDuration = SignedDuration::from_mins(10);
/// After this the schedule has had its turn, and a backup that has expired is not taken again.
const AFTERWARDS: SignedDuration = SignedDuration::from_hours(24);

pub struct UpgradeBackups<'a> {
    pub component: &'a Component,
    pub index: &'a BackupIndex<'a>,
    pub rules: &'a Rules,
    pub now: Timestamp,
}

impl UpgradeBackups<'_> {
    fn prefix(&self, side: &str) -> String {
        format!("{}-{side}-upgrade-", self.component.name_any())
    }

    fn taken(&self, side: &str) -> Vec<&Backup> {
        let (policy, prefix) = (self.component.policy_name(), self.prefix(side));
        self.index.of_policy(&policy).filter(|it| it.name_any().starts_with(&prefix)).collect()
    }

    fn is_of_data(&self, backup: &Backup) -> bool {
        backup::is_good(backup)
            && backup::group_backups(backup).iter().any(|it| backup::is_of(it, self.component))
    }

    pub fn has_recent(&self) -> bool {
        // One that outlasted its maintenance window serves in the next, which a new one would outlast as well.
        let is_recent =
            |at| self.now.duration_since(at) < RECENT || !self.component.spec.rollout.may_disturb_primary(at);
        self.taken("before")
            .into_iter()
            .any(|it| self.is_of_data(it) && backup::completed(it).is_some_and(is_recent))
    }

    /// The Backup to make now.
    pub fn due(&self) -> Option<Backup> {
        let side = self.due_side()?;
        let is_young = |it: &Backup| {
            it.creation_timestamp().is_none_or(|at| self.now.duration_since(at.0) < BETWEEN_ATTEMPTS)
        };
        let is_under_way = |it: &Backup| it.is_unfinished() || (!backup::is_good(it) && is_young(it));
        let spec = BackupSpec {
            backup_policy_name: self.component.policy_name(),
            backup_method: self.rules.full.usual_name().into(),
            retention_period: Some(Schedule::USUAL_RETENTION.into()),
            ..BackupSpec::default()
        };
        // To the minute, so that a pass with a stale cache makes no second one.
        let name = format!("{}{}", self.prefix(side), self.now.strftime("%Y%m%d%H%M"));
        (!self.taken(side).into_iter().any(is_under_way))
            .then(|| backup::request(self.component.namespace(), name, spec))
    }

    /// The group asks for the one before when nothing else is awaited. An archive sees to its own first backup.
    fn due_side(&self) -> Option<&'static str> {
        let (summary, record) = self.component.current_summary().zip(self.component.record())?;
        if summary.blockers.iter().any(|it| it.code == Code::BackingUp) && !self.has_recent() {
            return Some("before");
        }
        let upgraded_at = record.primary_changes.iter().rfind(|it| it.cause == Cause::MajorUpgrade)?.at;
        let is_due = record.assignment.upgrade.as_ref()?.stage == UpgradeStage::Finished
            && summary.phase == Phase::Running
            && self.component.spec.archive.is_none()
            && self.now.duration_since(upgraded_at) < AFTERWARDS
            && !self.index.of_policy(&self.component.policy_name()).any(|it| self.is_of_data(it));
        is_due.then_some("after")
    }
}
