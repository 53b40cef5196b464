//! Moving the role off a healthy primary. It shuts down first, so that its replicas get its whole log.

use std::time::Duration;

use ballast_model::{Blocker, Code, MemberId};

use super::{election, failure};
use crate::{
    Cause, Decision, Election, GroupKind, MemberState, Record, View,
    appointed::{AppointedPhase, AppointedState},
};

/// A transaction in a pooler that takes longer is cut off by the switchover.
const POOLER_PATIENCE: Duration = Duration::from_secs(10);
/// A pooler's report starts no pass for its database, so the planner has to look again by itself.
const WHILE_POOLERS_PAUSE: Duration = Duration::from_millis(20);

/// Returns whether the poolers hold their clients, or have had their time to.
pub fn pause_poolers(
    record: &mut Record<AppointedState>,
    cause: Cause,
    view: &View,
    decision: &mut Decision,
) -> bool {
    let GroupKind::Appointed { pooler_pauses, .. } = &view.kind else { return true };
    if pooler_pauses.is_empty() {
        return true;
    }
    let since = *record.pooler_pause.get_or_insert(view.now);
    if view.since(since) >= POOLER_PATIENCE || pooler_pauses.iter().all(|pause| *pause == Some(since)) {
        return true;
    }
    let evidence = format!("{cause:?}: it hands over once the transactions in the poolers have ended");
    decision.blockers.push(Blocker::on_pod(Code::Electing, &record.assignment.state.primary.name, evidence));
    decision.recheck_within(WHILE_POOLERS_PAUSE);
    false
}

pub fn begin(record: &mut Record<AppointedState>, cause: Cause, candidate: &MemberId, view: &View) {
    record.election = Some(Election::new(cause, view.now).preferring(&candidate.name));
    record.assignment.state.phase = AppointedPhase::SwitchingOver;
}

/// Opens the election once the primary has stopped, hung or gone.
pub fn complete(record: &mut Record<AppointedState>, view: &View, decision: &mut Decision) {
    let (assignment, primary) = (&record.assignment, &record.assignment.state.primary);
    let has_ended = view.current(primary, assignment).is_some_and(|report| {
        matches!(report.state, MemberState::Stopped | MemberState::Unresponsive) || !report.state.holds_data()
    });
    let is_lost = !assignment.is_member(primary) || failure::is_unreachable(assignment, view, 0, decision);
    let planned = record.election.clone().unwrap_or(Election::new(Cause::Requested, view.now));
    if has_ended || is_lost {
        return election::open(record, Election { since: view.now, ..planned }, view);
    }
    let evidence = format!("{:?}: it is shutting down, so that a replica can take over", planned.cause);
    decision.blockers.push(Blocker::on_pod(Code::Electing, &primary.name, evidence));
}
