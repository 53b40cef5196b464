//! When a [major upgrade](crate::appointed::Upgrade) begins, and whether it is committed or aborted.

use ballast_model::{Blocker, Code, MemberId};

use super::election;
use crate::{
    Assignment, Cause, Decision, Election, GroupHealth, MemberState, Record, Report, View,
    appointed::{
        AppointedPhase, AppointedState, DataVersion, DesiredUpgrade, Upgrade, UpgradeFailure, UpgradeStage,
        UpgradeStatus, UpgradeStep,
    },
    common::switchover::still_copying,
    list,
};

/// Each attempt pauses writes, and what interrupts it may be the upgrade itself, as by running out of memory.
pub const MOST_ATTEMPTS: u8 = 3;

/// While the group serves: the upgrade to begin now.
pub fn due(
    record: &mut Record<AppointedState>,
    health: &GroupHealth,
    view: &View,
    decision: &mut Decision,
) -> Option<Upgrade> {
    let assignment = &mut record.assignment;
    let desired = desired(assignment, view);
    record.upgrade_failure.take_if(|it| desired.is_none_or(|desired| desired.generation != it.generation));
    let status = view.current(&assignment.state.primary, assignment).and_then(|it| it.upgrade.as_ref());
    if let Some(upgrade) = assignment.upgrade.as_mut().filter(|it| it.stage == UpgradeStage::Committed) {
        decision.blockers.extend(finish(upgrade, status, view));
        return None;
    }
    let desired = desired?;
    if let Some(blocker) = obstacle(record, desired, status, health, view) {
        decision.blockers.push(blocker);
        return None;
    }
    let lineage = record.assignment.data_lineage().clone();
    Some(Upgrade {
        from: DataVersion { version: desired.from.clone(), image: None, lineage },
        to: DataVersion { version: desired.to.clone(), image: None, lineage: view.fresh_lineage.clone() },
        stage: UpgradeStage::Stopping,
    })
}

pub fn begin(record: &mut Record<AppointedState>, upgrade: Upgrade, view: &View) {
    let assignment = &mut record.assignment;
    record.election =
        Some(Election::new(Cause::MajorUpgrade, view.now).preferring(&assignment.state.primary.name));
    (assignment.upgrade, assignment.state.phase) = (Some(upgrade), AppointedPhase::SwitchingOver);
}

/// The spec names the old version until it has heard of the commit.
fn desired<'a>(assignment: &Assignment<AppointedState>, view: &'a View) -> Option<&'a DesiredUpgrade> {
    let has = assignment.upgrade.as_ref().map(|it| it.data().version.major());
    view.kind.upgrade().filter(|it| has.is_none_or(|has| has == it.from.major()))
}

fn finish(upgrade: &mut Upgrade, status: Option<&UpgradeStatus>, view: &View) -> Option<Blocker> {
    let runs = format!("it runs {}", upgrade.to.version);
    Some(match status {
        Some(UpgradeStatus::Finished(lineage)) if *lineage == upgrade.to.lineage => {
            upgrade.stage = UpgradeStage::Finished;
            Blocker::new(Code::Upgrading, &view.group, format!("{runs}; its pods get that image next"))
        }
        Some(UpgradeStatus::Obstructed(why)) => {
            Blocker::new(Code::UpgradeUnfinished, &view.group, format!("{runs}; {why}"))
        }
        _ => Blocker::new(
            Code::Upgrading,
            &view.group,
            format!("{runs}; it updates statistics and extensions"),
        ),
    })
}

/// The first thing that the upgrade waits for. The backup comes last, so that it is recent.
fn obstacle(
    record: &Record<AppointedState>,
    desired: &DesiredUpgrade,
    status: Option<&UpgradeStatus>,
    health: &GroupHealth,
    view: &View,
) -> Option<Blocker> {
    let old_pods = Vec::from_iter(view.settings.outdated.union(&view.settings.left_old));
    let primary = view.live(&record.assignment.state.primary.name);
    let archive_fails = primary.is_some_and(|it| it.backups.archive_failure.is_some());
    let (code, evidence) = match (&record.upgrade_failure, status) {
        (Some(failure), _) if failure.attempts_left == 0 => (Code::UpgradeFailed, failure.evidence.clone()),
        _ if !old_pods.is_empty() => {
            (Code::Upgrading, format!("it waits for {} to get a pod with both versions", list(old_pods)))
        }
        (_, Some(UpgradeStatus::Obstructed(why))) => (Code::UpgradeRefused, why.clone()),
        _ if let Some(awaited) = unsettled(&record.assignment, health, view) => {
            (Code::Upgrading, format!("it waits for {awaited}"))
        }
        _ if archive_fails => {
            (Code::Upgrading, "it waits for the archive, which cannot be added to afterwards".into())
        }
        _ if status != Some(&UpgradeStatus::Passed) => {
            (Code::Upgrading, "the primary is checking its data".into())
        }
        _ if view.settings.spares_primary => {
            (Code::RolloutHeld, "it waits for the next maintenance window".into())
        }
        _ if !desired.is_backed_up => (Code::BackingUp, "it waits for a backup".into()),
        _ => return None,
    };
    Some(Blocker::new(code, &view.group, format!("to {}: {evidence}", desired.to)))
}

/// Every member takes part, so each must be well.
fn unsettled(assignment: &Assignment<AppointedState>, health: &GroupHealth, view: &View) -> Option<String> {
    let primary = &assignment.state.primary;
    let is_well = |member: &MemberId| {
        let keeps_up = match member == primary {
            true => health.is_serving,
            false => {
                health.current.contains(&member.name)
                    && still_copying(&member.name, &primary.name, view).is_none()
            }
        };
        keeps_up
            && !view.is_leaving(&member.name)
            && view
                .current(member, assignment)
                .is_some_and(|it| interruption(it).is_none() && it.disk.is_none_or(|it| !it.is_full))
    };
    let absent = view.wanted.iter().filter(|it| !assignment.members.contains_key(*it)).cloned();
    let unwell = assignment.member_ids().filter(|it| !is_well(it)).map(|it| it.name);
    let late = Vec::from_iter(absent.chain(unwell));
    let settings = &assignment.settings;
    match health.pending_change {
        _ if !late.is_empty() => Some(format!("{} to be well and caught up", list(late))),
        Some(change) => Some(change.describe().into()),
        None => {
            (settings.trial.is_some() || settings.restart.is_some()).then(|| "a change of settings".into())
        }
    }
}

/// Why a member will stage nothing.
fn interruption(report: &Report) -> Option<String> {
    match &report.failure {
        Some(failure) => Some(format!("could not {}: {}", failure.action, failure.evidence)),
        None if report.terminating => Some("is being deleted".into()),
        None => report.is_stale.then(|| "has restarted".into()),
    }
}

/// While the outcome is open. An upgrade that is aborted ends as a switchover does.
pub fn advance(record: &mut Record<AppointedState>, view: &View, decision: &mut Decision) {
    let Some(mut upgrade) = record.assignment.upgrade.clone() else { return };
    let assignment = &record.assignment;
    let desired = desired(assignment, view).filter(|it| it.to == upgrade.to.version);
    let failure = desired.and_then(|desired| failure(record, desired, view));
    let report = |member: &MemberId| view.current(member, assignment);
    let staged = UpgradeStatus::Staged(upgrade.to.lineage.clone());
    let unstaged = |it: &MemberId| report(it).is_none_or(|it| it.upgrade.as_ref() != Some(&staged));
    let awaited = Vec::from_iter(assignment.member_ids().filter(unstaged).map(|it| it.name));
    let has_stopped = report(&assignment.state.primary).is_some_and(|it| it.state == MemberState::Stopped);

    upgrade.stage = match upgrade.stage {
        _ if desired.is_none() || failure.is_some() => UpgradeStage::Aborted,
        _ if awaited.is_empty() => UpgradeStage::Committed,
        _ if has_stopped => UpgradeStage::Staging,
        stage => stage,
    };
    let evidence = match upgrade.stage {
        UpgradeStage::Stopping => "the primary is shutting down".to_owned(),
        UpgradeStage::Aborted => "it is being taken back".to_owned(),
        UpgradeStage::Staging => format!("writes wait while the data of {} is upgraded", list(awaited)),
        UpgradeStage::Committed | UpgradeStage::Finished => "the new version is starting".to_owned(),
    };
    let evidence = format!("to {}: {evidence}", upgrade.to.version);
    decision.blockers.push(Blocker::new(Code::Upgrading, &view.group, evidence));
    // A member that falls silent starts no pass.
    decision.recheck_within(view.suspect_after() / 2);

    let is_committed = upgrade.is_committed();
    record.upgrade_failure = failure.or(record.upgrade_failure.take()).filter(|_| !is_committed);
    record.assignment.upgrade = Some(upgrade);
    if is_committed {
        let primary = &record.assignment.state.primary.name;
        election::open(record, Election::new(Cause::MajorUpgrade, view.now).preferring(primary), view);
    }
}

fn failure(record: &Record<AppointedState>, desired: &DesiredUpgrade, view: &View) -> Option<UpgradeFailure> {
    let (assignment, primary) = (&record.assignment, &record.assignment.state.primary);
    let earlier = record.upgrade_failure.as_ref().filter(|it| it.generation == desired.generation);
    let left = earlier.map_or(MOST_ATTEMPTS, |it| it.attempts_left).saturating_sub(1);
    let of_member = |member: MemberId| {
        let (why, attempts_left) = match view.live(&member.name) {
            None if view.silence(&member.name) < view.suspect_after() => return None,
            None => ("has fallen silent".to_owned(), left),
            Some(report) if report.incarnation != member.incarnation => {
                ("has lost its volume".to_owned(), left)
            }
            Some(report) => {
                // A replica also fails when it loses its way to the primary.
                let is_own = member == *primary
                    && report.failure.as_ref().is_some_and(|it| UpgradeStep::is_to_blame_for(&it.action));
                (interruption(report)?, if is_own { 0 } else { left })
            }
        };
        Some(UpgradeFailure {
            generation: desired.generation,
            evidence: format!("{} {why}", member.name),
            attempts_left,
        })
    };
    // The replicas fail in turn when the primary does, so its words come first.
    [primary.clone()].into_iter().chain(assignment.member_ids()).find_map(of_member)
}
