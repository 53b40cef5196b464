//! Deciding that a primary has failed, and that an election would get anywhere.

use std::time::Duration;

use ballast_model::{Assignment, Blocker, Cause, Code, Election, MemberId, Record, State};

use super::{Decision, View, WHILE_PROBING, election, is_async, serving_primary};

/// This many failovers within the window are normal. Each further one waits longer.
const FREE_FAILOVERS: usize = 3;
const DAMPING_WINDOW: Duration = Duration::from_secs(600);
/// In halves of the time to suspicion. Waiting for an unreachable primary is an outage, so it is capped.
const MOST_EXTRA_SILENCE: u32 = 2;
const DAMPING_STEP: Duration = Duration::from_secs(20);

/// The election to open, if any.
pub fn judge(record: &Record, view: &View, decision: &mut Decision) -> Option<Election> {
    let assignment = &record.assignment;
    let forced =
        view.requests.force_promotion.as_ref().filter(|takeover| takeover.epoch == assignment.epoch());
    if let Some(takeover) = forced.filter(|_| serving_primary(assignment, view).is_none()) {
        return Some(Election {
            cause: Cause::Forced,
            since: view.now,
            favourite: Some(takeover.member.clone()),
        });
    }
    let recent =
        record.successions.iter().filter(|it| it.cause.is_failure() && view.since(it.at) < DAMPING_WINDOW);
    let excess = u32::try_from((recent.count() + 1).saturating_sub(FREE_FAILOVERS)).unwrap_or(u32::MAX);
    let cause = diagnose(assignment, view, excess, decision)?;
    let can_answer = |member: &_| {
        *member != assignment.primary
            && view.live_member(member, assignment).is_some_and(|it| it.state.holds_data())
    };
    let has_candidate =
        assignment.member_ids().any(|member| can_answer(&member) && !view.is_leaving(&member.name));
    if !election::is_quorate(assignment, can_answer) || !has_candidate {
        // The primary stays recorded, so that it can come back unaided.
        if cause != Cause::ServerDown {
            decision.blockers.push(election::blocked(assignment, view, can_answer));
        }
        return None;
    }
    if would_erase_a_clean_stop(assignment, view, cause) {
        let evidence =
            format!("{} may have stopped with writes that no replica has", assignment.primary.name);
        decision.blockers.push(election::witness_missing(assignment, view, evidence));
        return None;
    }
    // The replicas hold the same data, so one that is short of room too would only fail in turn.
    let disk = |member: &MemberId| view.live_member(member, assignment).and_then(|report| report.disk);
    let is_short = |member: MemberId| member != assignment.primary && disk(&member).is_some();
    if cause == Cause::ServerDown
        && disk(&assignment.primary).is_some_and(|it| it.is_full)
        && assignment.member_ids().any(is_short)
    {
        return None;
    }
    // A query that kills one server will kill the next, and the first restarts by itself anyway.
    let last = record.successions.last().map_or(Duration::MAX, |last| view.since(last.at));
    if let Some(wait) =
        (DAMPING_STEP * excess).checked_sub(last).filter(|_| cause == Cause::ServerDown && excess > 0)
    {
        let evidence = "after several failovers in ten minutes, the primary gets time to restart where it is";
        decision.blockers.push(Blocker::on_pod(Code::FailoverDamped, &assignment.primary.name, evidence));
        decision.recheck_within(wait);
        return None;
    }
    Some(Election { cause, since: view.now, favourite: None })
}

/// After every pod has restarted, an asynchronous primary may merely be the last to come back.
fn would_erase_a_clean_stop(assignment: &Assignment, view: &View, cause: Cause) -> bool {
    let has_failed = view.live_member(&assignment.primary, assignment).is_some_and(|it| it.failure.is_some());
    let mut replicas =
        assignment.member_ids().filter(|it| *it != assignment.primary && !view.is_leaving(&it.name));
    is_async(assignment)
        && cause != Cause::VolumeLost
        && !has_failed
        && replicas.all(|member| view.live_member(&member, assignment).is_none_or(|it| it.is_stale))
}

fn diagnose(
    assignment: &Assignment,
    view: &View,
    excess_failovers: u32,
    decision: &mut Decision,
) -> Option<Cause> {
    let primary = &assignment.primary;
    let report = view.current(primary, assignment);
    if assignment.members.get(&primary.name).is_some_and(|it| *it != primary.incarnation)
        || report.is_some_and(|it| !it.state.holds_data())
    {
        return Some(Cause::VolumeLost);
    }
    let is_down = report.is_some_and(|report| match report.state {
        State::Primary(_) | State::Promoting => false,
        State::Unresponsive => true,
        _ => report.failure.is_some() || report.terminating,
    });
    if is_down {
        return Some(Cause::ServerDown);
    }
    is_unreachable(assignment, view, excess_failovers, decision).then_some(Cause::Unreachable)
}

/// The replicas say so after half of the time to suspicion. The operator then asks for itself,
/// and waits out the other half.
pub fn is_unreachable(
    assignment: &Assignment,
    view: &View,
    excess_failovers: u32,
    decision: &mut Decision,
) -> bool {
    let others = assignment.member_ids().filter(|member| *member != assignment.primary);
    let verdicts: Vec<bool> =
        others.filter_map(|member| Some(view.current(&member, assignment)?.primary_silent)).collect();
    let silence = view.silence(&assignment.primary.name);
    let probed_for = view.heard.get(&assignment.primary.name).map_or(silence, |heard| heard.probed_for);
    let half = view.suspect_after() / 2;
    let is_overdue =
        probed_for.max(silence.saturating_sub(half)) >= half * (1 + excess_failovers.min(MOST_EXTRA_SILENCE));
    if verdicts.contains(&true) && !is_overdue {
        // A replica that is itself cut off may doubt for hours, while the primary answers every probe.
        let unanimous = !verdicts.contains(&false);
        decision.probe.extend(unanimous.then(|| assignment.primary.name.clone()));
        decision.recheck_within(if unanimous { WHILE_PROBING } else { view.suspect_after() });
    }
    is_overdue && verdicts.contains(&true) && !verdicts.contains(&false)
}
