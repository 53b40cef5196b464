//! Tells a trouble that passes by itself from one that lasts, by how long the stored status has shown it.

use std::time::Duration;

use ballast_api::Phase;
use ballast_model::{Blocker, Code, Severity};
use ballast_protocol::{Failure, GroupPhase, MemberState, Trouble};

use super::{Group, instance::Instance};

/// Several of an agent's attempts.
const TO_RECONNECT: Duration = Duration::from_secs(20);
/// Enough for any engine to suspect its primary, elect another and open it.
const TO_FAIL_OVER: Duration = Duration::from_secs(30);
const TO_START: Duration = Duration::from_secs(120);

/// With one of these, no member takes over by itself.
const STALLS: [Code; 7] = [
    Code::Paused,
    Code::DataLost,
    Code::QuorumLost,
    Code::PrimaryBehind,
    Code::WitnessMissing,
    Code::FailoverDamped,
    Code::ElectionStalled,
];
/// Work on a member that shows no progress of its own.
const WITHOUT_PROGRESS: [Code; 7] = [
    Code::Initializing,
    Code::CopyingSlots,
    Code::Rewinding,
    Code::Electing,
    Code::EngineStarting,
    Code::Joining,
    Code::Provisioning,
];

fn shown_for(group: &Group, code: Code, object: &str) -> Option<Duration> {
    let stored = &group.observed.component.status.as_ref()?.summary.blockers;
    Some(group.view.since(stored.iter().find(|it| it.code == code && it.object == object)?.since?))
}

/// A replica loses its primary in every failover, and is turned away by one that is not yet set up.
pub fn excuse_reconnection(group: &Group, instance: &Instance, blocker: Blocker) -> Blocker {
    let Blocker { code: Code::ReplicationBroken, object, evidence, .. } = &blocker else { return blocker };
    let awaits_primary = group.assignment().is_some_and(|assignment| {
        let promoted = group.health.promoted.as_ref().and_then(|primary| group.view.live(primary));
        let is_set_up =
            promoted.is_some_and(|it| matches!(&it.state, MemberState::Primary(it) if it.accounts_applied));
        assignment.decider().is_ballast() && assignment.phase() != GroupPhase::Standby && !is_set_up
    });
    // A copy that fails part-way shows its progress in between, so no blocker of it lasts.
    let failure = group.view.live(&instance.name).and_then(|it| it.failure.as_ref());
    let keeps_failing = failure.is_some_and(|it| it.attempts == Failure::MOST_ATTEMPTS);
    let has_lasted = keeps_failing
        || shown_for(group, Code::ReplicationBroken, object).is_some()
        || shown_for(group, Code::Reconnecting, object).is_some_and(|shown| shown > TO_RECONNECT);
    match () {
        () if awaits_primary => {
            Blocker::new(Code::AwaitingMembers, object, format!("it waits for the primary; {evidence}"))
        }
        () if has_lasted => blocker,
        () => Blocker::new(Code::Reconnecting, object, evidence),
    }
}

/// Of a group that serves nobody: whether it has only just stopped, and a sound member is about to serve.
pub fn is_failing_over(group: &Group, blockers: &[Blocker]) -> bool {
    let Some(stored) = group.observed.component.status.as_ref().map(|it| &it.summary) else { return false };
    let outage = stored.conditions.iter().find(|it| it.type_ == "Available" && it.status == "False");
    let mut reports = group.wanted().filter_map(|instance| group.view.live(&instance.name));
    stored.phase != Phase::Failed
        && outage.is_none_or(|it| group.view.since(it.last_transition_time.0) < TO_FAIL_OVER)
        && blockers.iter().all(|it| !STALLS.contains(&it.code))
        && reports.any(|report| {
            report.state.holds_data()
                && report.failure.as_ref().is_none_or(|it| it.trouble == Trouble::Replication)
        })
}

/// Whether work has gone on for so long, with no fault to explain it, that "None" is no longer its remedy.
pub fn is_overdue(group: &Group, blocker: &Blocker, worst: Option<Severity>) -> bool {
    worst != Some(Severity::Fault)
        && WITHOUT_PROGRESS.contains(&blocker.code)
        && shown_for(group, blocker.code, &blocker.object).is_some_and(|shown| shown > TO_START)
}
