//! Deciding that a primary has failed, and that an election could succeed.

use std::time::Duration;

use ballast_model::{Blocker, Code, MemberId, MemberName};

use super::{election, health::serving_primary};
use crate::{
    Assignment, Cause, Decision, Election, MemberState, Record, View, appointed::AppointedState,
    common::decision::WHILE_PROBING, list,
};

/// This many failovers within the window are normal. Each further one waits longer.
const FREE_FAILOVERS: usize = 3;
const DAMPING_WINDOW: Duration = Duration::from_secs(600);
const DAMPING_STEP: Duration = Duration::from_secs(20);
/// In halves of the failure timeout. Waiting for an unreachable primary is an outage, so the damping is capped.
const MOST_EXTRA_SILENCE: u32 = 2;

/// The election to open, if any.
pub fn judge(record: &Record<AppointedState>, view: &View, decision: &mut Decision) -> Option<Election> {
    let (assignment, state) = (&record.assignment, &record.assignment.state);
    if let Some(member) = view.requests.forced_in(assignment.epoch())
        && serving_primary(assignment, state, view).is_none()
    {
        return Some(Election::new(Cause::Forced, view.now).preferring(member));
    }

    let recent = record
        .primary_changes
        .iter()
        .filter(|it| it.cause.is_failure() && view.since(it.at) < DAMPING_WINDOW);
    let excess = u32::try_from((recent.count() + 1).saturating_sub(FREE_FAILOVERS)).unwrap_or(u32::MAX);
    let cause = diagnose(assignment, view, excess, decision)?;

    let can_answer = |member: &MemberId| *member != state.primary && view.holds_data(member, assignment);
    let has_candidate =
        assignment.member_ids().any(|member| can_answer(&member) && !view.is_leaving(&member.name));
    if !election::is_quorate(state, can_answer) || !has_candidate {
        // The primary stays recorded, so that it can come back unaided.
        decision
            .blockers
            .extend((cause != Cause::ServerDown).then(|| election::blocked(assignment, view, can_answer)));
        return None;
    }
    let late = late_after_a_restart(assignment, view, cause);
    if !late.is_empty() {
        let evidence = format!("{} may have stopped with writes that no replica has", list(late));
        decision.blockers.push(election::members_missing(assignment, view, evidence));
        return None;
    }
    if cause == Cause::ServerDown && is_short_of_disk(assignment, view) {
        return None;
    }
    // A query that kills one server will kill the next, and the first restarts by itself anyway.
    let since_last = record.primary_changes.last().map_or(Duration::MAX, |last| view.since(last.at));
    if let Some(wait) =
        (DAMPING_STEP * excess).checked_sub(since_last).filter(|_| cause == Cause::ServerDown && excess > 0)
    {
        let evidence = "after several failovers in ten minutes, the primary gets time to restart where it is";
        decision.blockers.push(Blocker::on_pod(Code::FailoverDamped, &state.primary.name, evidence));
        decision.recheck_within(wait);
        return None;
    }
    Some(Election::new(cause, view.now))
}

/// After every pod has restarted, the member of an asynchronous group that has most may merely be the last to come back.
fn late_after_a_restart(
    assignment: &Assignment<AppointedState>,
    view: &View,
    cause: Cause,
) -> Vec<MemberName> {
    let (primary, report) = (&assignment.state.primary, |it: &MemberId| view.live_member(it, assignment));
    let replicas = || assignment.member_ids().filter(|it| it != primary && !view.is_leaving(&it.name));
    if !assignment.state.is_async() || replicas().any(|it| report(&it).is_some_and(|it| !it.is_stale)) {
        return Vec::new();
    }
    if cause == Cause::VolumeLost {
        let silent = replicas().filter(|it| report(it).is_none() && view.with_volumes.contains(&it.name));
        return silent.map(|it| it.name).collect();
    }
    Vec::from_iter(report(primary).is_none_or(|it| it.failure.is_none()).then(|| primary.name.clone()))
}

/// Whether the primary's volume is full and a replica's nearly so. That replica would only fail in turn.
fn is_short_of_disk(assignment: &Assignment<AppointedState>, view: &View) -> bool {
    let primary = &assignment.state.primary;
    let disk = |member: &MemberId| view.live_member(member, assignment).and_then(|report| report.disk);
    disk(primary).is_some_and(|it| it.is_full)
        && assignment.member_ids().any(|it| it != *primary && disk(&it).is_some())
}

fn diagnose(
    assignment: &Assignment<AppointedState>,
    view: &View,
    excess_failovers: u32,
    decision: &mut Decision,
) -> Option<Cause> {
    let primary = &assignment.state.primary;
    let report = view.current(primary, assignment);
    if assignment.members.get(&primary.name).is_some_and(|it| *it != primary.incarnation)
        || report.is_some_and(|it| !it.state.holds_data())
    {
        return Some(Cause::VolumeLost);
    }
    let is_down = report.is_some_and(|report| match report.state {
        MemberState::Primary(_) | MemberState::Promoting => false,
        MemberState::Unresponsive => true,
        _ => report.failure.is_some() || report.terminating,
    });
    if is_down {
        return Some(Cause::ServerDown);
    }
    is_unreachable(assignment, view, excess_failovers, decision).then_some(Cause::Unreachable)
}

/// The replicas report the primary as silent after half of the failure timeout. The operator then pings the primary
/// itself, and waits out the other half.
pub fn is_unreachable(
    assignment: &Assignment<AppointedState>,
    view: &View,
    excess_failovers: u32,
    decision: &mut Decision,
) -> bool {
    let primary = &assignment.state.primary;
    let replicas = assignment.member_ids().filter(|member| member != primary);
    let finds_it_silent: Vec<bool> =
        replicas.filter_map(|member| Some(view.current(&member, assignment)?.primary_silent)).collect();
    if !finds_it_silent.contains(&true) {
        return false;
    }
    let (silence, half) = (view.silence(&primary.name), view.suspect_after() / 2);
    let probed_for = view.reports.get(&primary.name).map_or(silence, |last| last.probed_for);
    let is_overdue =
        probed_for.max(silence.saturating_sub(half)) >= half * (1 + excess_failovers.min(MOST_EXTRA_SILENCE));
    let is_unanimous = !finds_it_silent.contains(&false);
    if !is_overdue {
        // One replica that is itself cut off may say so for hours, which is no reason to ping all that time.
        decision.probe.extend(is_unanimous.then(|| primary.name.clone()));
        decision.recheck_within(if is_unanimous { WHILE_PROBING } else { view.suspect_after() });
    }
    is_overdue && is_unanimous
}
