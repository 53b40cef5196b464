//! The Backup that stands for the archive of one group's log.

use std::time::Duration;

use ballast_api::{
    Component, Phase,
    dataprotection::{Backup, BackupPhase, BackupRecord, BackupSpec, Schedule, snapshot},
    kubeblocks::text,
    labels,
};
use ballast_model::{
    Blocker, Code,
    backup::{BackupLocation, Coverage},
};
use ballast_render::digest;
use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    context::{Answer, Observed, RepositoryWrite, Work, reported_log, request},
    group_backups, is_good, is_of,
};
use crate::{Action, Object};

const WHILE_GROWING: Duration = Duration::from_secs(4);
/// Another Kubernetes may be adding to it.
const OTHERWISE: Duration = Duration::from_secs(30);
const BETWEEN_BASES: Duration = Duration::from_secs(60);
const AFTER_FAILED_BASE: Duration = Duration::from_secs(600);
const GAP_NOTICE: Duration = Duration::from_secs(24 * 3600);

pub fn name(component: &str, method: &str, location: &BackupLocation) -> String {
    format!("{component}-{method}-{:.6}", digest(&(&location.repo, &location.folder)))
}

/// The group that adds to it.
pub fn writer<'a>(observed: &Observed<'a>, location: &BackupLocation) -> Option<&'a Component> {
    let staying = observed.components.iter().copied().filter(|it| it.metadata.deletion_timestamp.is_none());
    staying.into_iter().find(|it| it.archive().is_some_and(|own| own.is_at(location)))
}

/// The time that a restore waits for this archive to reach.
pub fn awaited(archive: &Backup) -> Option<Timestamp> {
    let time = archive.annotations().get(labels::FLUSH)?.parse().ok()?;
    archive.status.as_ref()?.time_range.is_some_and(|it| it.end < time).then_some(time)
}

/// The same, for the archive that this group adds to.
pub fn flush<'a>(backups: impl Iterator<Item = &'a Backup>, group: &Component) -> Option<Timestamp> {
    backups
        .filter(|it| group_backups(it).iter().any(|group_backup| is_of(group_backup, group)))
        .filter_map(awaited)
        .max()
}

pub fn follow(observed: &Observed, record: &mut BackupRecord, work: &mut Work) {
    let Some(location) = record.location().cloned() else { return };
    let (writer, mut coverage) = (writer(observed, &location), record.log.clone().unwrap_or_default());
    work.phase = if writer.is_some() { BackupPhase::Running } else { BackupPhase::Completed };
    let is_down = |phase| matches!(phase, Phase::Failed | Phase::Stopped);
    record.is_growing = writer.and_then(|it| it.status.as_ref()).is_some_and(|it| !is_down(it.summary.phase));
    let is_watched = record.is_growing || writer.and(awaited(observed.backup)).is_some();
    work.recheck(if is_watched { WHILE_GROWING } else { OTHERWISE });
    match &observed.answer {
        Some(Ok(Answer::Log(read))) => coverage = read.clone(),
        Some(Err(why)) => work.wait(observed.waiting(why)),
        _ => coverage = reported_log(record, &observed.activities).unwrap_or(coverage),
    }
    if let Some(group) = writer {
        let blockers = group.status.iter().flat_map(|it| &it.summary.blockers);
        work.blockers.extend(blockers.filter(|it| it.code == Code::ArchiveFailing).cloned());
        let current = group.archive().unwrap_or(location.clone());
        keep_current(observed, record, group, &current, work);
        let base = first_base(observed, group, &current, &coverage);
        work.plan.actions.extend(base.map(|it| Action::Create(Object::Backup(it.into()))));
    }
    if !record.is_imported && !observed.index.is_partial && work.blockers.is_empty() {
        prune(observed, &location, &mut coverage, work);
    }
    let mut ranges = observed.index.ranges(&location, &coverage).into_iter();
    (work.status.time_range, work.status.earlier_ranges) = (ranges.next(), ranges.collect());
    if writer.is_some() && work.status.time_range.is_none() {
        let awaited = if coverage.end().is_none() {
            "the first part of the log"
        } else {
            "a full backup, and the log after it"
        };
        work.blockers
            .push(observed.backing_up(format!("no time can be restored until the repository has {awaited}")));
    }
    work.blockers.extend(latest_gap(observed, &location, &coverage).filter(|_| writer.is_some()));
    record.log = Some(coverage);
}

/// The notice that an archive has about a recent gap.
pub fn gap(archive: &Backup) -> Option<&Blocker> {
    archive.status.as_ref()?.outline.blockers.iter().find(|it| it.code == Code::ArchiveGap)
}

fn latest_gap(observed: &Observed, location: &BackupLocation, coverage: &Coverage) -> Option<Blocker> {
    let runs = coverage.runs();
    let mut ranges = runs.iter().map(|run| observed.index.range(location, run));
    let (after, before) = (ranges.next()?, ranges.flatten().next()?);
    let end = after.map_or("the next full backup".to_owned(), |it| format!("{:.0}", it.start));
    let why = format!("the log has a gap, so no time between {:.0} and {end} can be restored", before.end);
    let is_recent = after.is_none_or(|it| observed.since(it.start) < GAP_NOTICE);
    is_recent.then(|| Blocker::new(Code::ArchiveGap, observed.object(), why))
}

/// An archive outlasts upgrades and edits, and a restore from it has to be like the cluster of today.
fn keep_current(
    observed: &Observed,
    record: &mut BackupRecord,
    group: &Component,
    location: &BackupLocation,
    work: &mut Work,
) {
    // During a major upgrade the manifest may name a version and an image that cannot open this log.
    let is_of_data = group.spec.held_version().is_none() || group.upgraded_to().is_some();
    let carried = observed.backup.annotations().get(snapshot::ANNOTATION);
    if let Some(manifest) = observed.manifest.as_ref().filter(|it| Some(*it) != carried && is_of_data) {
        return work.plan.actions.push(super::beginning::carry(
            observed.backup,
            Default::default(),
            manifest.clone(),
        ));
    }
    record.version = group.data_version().clone();
    let replaced = record
        .location()
        .and_then(|it| it.passphrase.clone())
        .filter(|it| Some(it) != location.passphrase.as_ref());
    let bases = observed.index.bases(location);
    if !observed.index.is_partial
        && !bases.is_empty()
        && bases.iter().all(|it| it.group_backup.location == *location)
    {
        record.former_passphrases.clear();
    }
    record.former_passphrases.extend(replaced);
    record.group_backups.iter_mut().for_each(|it| it.location = location.clone());
    let facts = digest(&(carried, &record.version, location));
    if std::mem::replace(&mut record.listed_as, facts) != record.listed_as {
        work.plan.writes.push(observed.entry(record));
    }
}

/// A log is of no use without a full backup to replay it on: when archiving begins, after a gap, and under a
/// new passphrase, so that the old one can be retired with its backups.
fn first_base(
    observed: &Observed,
    group: &Component,
    location: &BackupLocation,
    coverage: &Coverage,
) -> Option<Backup> {
    let (run, end) = (coverage.runs().into_iter().next()?, coverage.end()?);
    let mut bases = observed
        .index
        .bases(location)
        .into_iter()
        .filter(|it| is_good(it.backup) && it.group_backup.location == *location);
    let has_base = bases.any(|it| run.continues(&it.taken.extent) || it.taken.extent.to > end);
    let policy = group.policy_name();
    let is_too_soon = observed.index.of_policy(&policy).filter(|it| !it.is_archive()).any(|it| {
        let rest = if it.phase() == BackupPhase::Failed { AFTER_FAILED_BASE } else { BETWEEN_BASES };
        let is_own = it.name_any().starts_with(&format!("{}-base-", group.name_any()));
        it.is_unfinished() || is_own && it.creation_timestamp().is_some_and(|at| observed.since(at.0) < rest)
    });
    let rules = observed.catalogue.definition(&group.spec.definition)?.backup.as_ref()?;
    let schedules = observed.index.schedules.iter().filter(|it| it.spec.backup_policy_name == policy);
    let entry = schedules
        .flat_map(|it| &it.spec.schedules)
        .find(|it| rules.log.as_ref().is_some_and(|log| log.is_called(&it.backup_method)));
    let spec = BackupSpec {
        backup_policy_name: policy,
        backup_method: rules.full.usual_name().into(),
        retention_count: entry.and_then(|it| it.retention_count),
        retention_period: Some(
            entry.and_then(|it| text(&it.retention_period)).unwrap_or(Schedule::USUAL_RETENTION).into(),
        ),
        ..BackupSpec::default()
    };
    // To the minute, so that a pass with a stale cache makes no second one.
    let name = format!("{}-base-{}", group.name_any(), observed.now.strftime("%Y%m%d%H%M"));
    (!has_base && !is_too_soon).then(|| request(group.namespace(), name, spec))
}

/// Only what lies before every full backup goes, and nothing while one is being taken.
fn prune(observed: &Observed, location: &BackupLocation, coverage: &mut Coverage, work: &mut Work) {
    let mut unfinished = observed.index.backups.iter().filter(|it| it.is_unfinished());
    if unfinished.any(|it| group_backups(it).iter().any(|group_backup| group_backup.location.is_at(location)))
    {
        return;
    }
    let oldest = observed.index.bases(location).iter().map(|it| it.taken.extent.from).min();
    if let Some(before) =
        oldest.filter(|it| Some(*it) <= coverage.end()).filter(|it| coverage.drop_before(*it))
    {
        work.plan.writes.push(RepositoryWrite::Prune { location: location.clone(), before });
    }
}
