//! From having no primary to having a new one.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ballast_model::{Blocker, Code, MemberId, Position};

use super::quorum;
use crate::{
    Assignment, Cause, Decision, Election, MemberState, Record, View,
    appointed::{AppointedPhase, AppointedState, CutOverFailure, ImportStage, UpgradeStage},
    common::{evidence, force, logical_slots, membership::count_ahead, switchover},
    list,
};

/// How long to wait for positions that are not needed, but would give the winner its synchronous replicas.
const STRAGGLERS: Duration = Duration::from_millis(300);
/// How long to wait for a live member whose position would change the result.
const PATIENCE: Duration = Duration::from_secs(10);

/// Where each fenced member's log ends.
type Positions = BTreeMap<MemberId, Position>;

/// A member that stores the new epoch fences itself: it acknowledges nothing more to the old primary.
pub fn open(record: &mut Record<AppointedState>, election: Election, view: &View) {
    let assignment = &mut record.assignment;
    if assignment.state.is_async() {
        assignment.state.leaseholders.insert(assignment.state.primary.clone());
    }
    if let Some(upgrade) = assignment.upgrade.as_mut().filter(|it| it.is_undecided()) {
        upgrade.stage = UpgradeStage::Aborted;
    }
    // The next primary may lack the last of what was drained.
    if let Some(ImportStage::CuttingOver(request)) = assignment.import {
        assignment.import = Some(ImportStage::Following);
        record.cut_over_failure = Some(CutOverFailure {
            request,
            evidence: "the importing primary changed during the cut-over".into(),
        });
    }
    force::begin_epoch(assignment, assignment.epoch().next(), view);
    assignment.state.phase = AppointedPhase::Electing;
    record.election = Some(election);
}

/// Whether these members between them hold every acknowledged write, and leave too few others to acknowledge more.
pub fn is_quorate(state: &AppointedState, includes: impl Fn(&MemberId) -> bool) -> bool {
    state.quorums().all(|quorum| {
        quorum.members.iter().filter(|member| includes(member)).count() >= quorum.answers_needed()
    })
}

/// Whether a safe choice can be made from these members' positions.
fn suffice(
    assignment: &Assignment<AppointedState>,
    cause: Cause,
    includes: impl Fn(&MemberId) -> bool,
) -> bool {
    let state = &assignment.state;
    if cause != Cause::RecordRebuilt {
        return includes(&state.primary) || is_quorate(state, includes);
    }
    // The lost record may have let a primary commit alone, in a message that has yet to arrive.
    let of_one = state.outgoing.iter().filter(|quorum| quorum.members.len() == 1 && !quorum.is_async());
    includes(&state.primary)
        && of_one.flat_map(|quorum| &quorum.members).filter(|it| assignment.is_member(it)).all(includes)
}

pub fn advance(record: &mut Record<AppointedState>, view: &View, decision: &mut Decision) {
    let assignment = &record.assignment;
    let mut election = record.election.clone().unwrap_or(Election::new(Cause::RecordRebuilt, view.now));
    let positions: Positions = (assignment.member_ids())
        .filter_map(|member| match view.current(&member, assignment)?.state {
            MemberState::Fenced(position) => Some((member, position)),
            _ => None,
        })
        .collect();
    let is_safe = suffice(assignment, election.cause, |member| positions.contains_key(member));
    if let Some(member) = view.requests.forced_in(assignment.epoch()).filter(|_| !is_safe) {
        election = Election::new(Cause::Forced, election.since).preferring(member);
    }

    if let Some(candidates) = candidates(assignment, &election, &positions, view, decision)
        && let Some((winner, end)) = best(&candidates, &election, assignment, view)
    {
        return appoint(record, winner, end, &candidates, election.cause, view);
    }

    let can_answer = |member: &MemberId| view.holds_data(member, assignment);
    decision.blockers.push(if suffice(assignment, election.cause, can_answer) {
        let awaited = assignment.member_ids().filter(|it| can_answer(it) && !positions.contains_key(it));
        let evidence = format!(
            "epoch {}: {:?}; it has yet to hear from {} where the log ends",
            assignment.epoch(),
            election.cause,
            list(awaited.map(|it| it.name))
        );
        Blocker::new(Code::Electing, &view.group, evidence)
    } else {
        blocked(assignment, view, can_answer)
    });
}

/// The members to choose from, once they are enough and no other is worth waiting for.
fn candidates(
    assignment: &Assignment<AppointedState>,
    election: &Election,
    positions: &Positions,
    view: &View,
    decision: &mut Decision,
) -> Option<Positions> {
    let former = &assignment.state.primary;
    let mut replicas = positions.clone();
    replicas.remove(former);
    let replicas_suffice = is_quorate(&assignment.state, |member| replicas.contains_key(member));
    let (is_planned, is_forced) = (!election.cause.is_failure(), election.cause == Cause::Forced);
    // A failed primary may be ahead, but only by what it never acknowledged, and it is slow to restart.
    let candidates = if replicas_suffice && !is_planned { replicas } else { positions.clone() };

    let is_waived = is_forced && candidates.keys().any(|member| election.prefers(member));
    if !is_waived && !suffice(assignment, election.cause, |member| candidates.contains_key(member)) {
        return None;
    }

    let awaited: Vec<MemberId> = assignment
        .member_ids()
        .filter(|it| !positions.contains_key(it) && view.holds_data(it, assignment))
        .collect();
    // After a restart of an asynchronous group, nothing but its position shows which replica has most.
    let is_stale = |member| view.live_member(member, assignment).is_some_and(|it| it.is_stale);
    let has_restarted = assignment.state.is_async() && candidates.keys().all(is_stale);
    let matters = |member: &MemberId| match is_planned {
        true => is_forced || member == former || election.prefers(member),
        false if has_restarted && member != former => true,
        false => !replicas_suffice && assignment.state.is_in_quorum(member),
    };
    let wait = match () {
        () if awaited.iter().any(matters) => PATIENCE,
        () if awaited.iter().any(|member| member != former) => STRAGGLERS,
        () => Duration::ZERO,
    };
    let left = wait.saturating_sub(view.since(election.since));
    if !left.is_zero() {
        decision.recheck_within(left);
        return None;
    }
    Some(candidates)
}

/// The longest log wins, in a forced election too. Everything else only breaks ties.
fn best<'a>(
    candidates: &'a Positions,
    election: &Election,
    assignment: &Assignment<AppointedState>,
    view: &View,
) -> Option<(&'a MemberId, &'a Position)> {
    candidates.iter().rev().max_by_key(|(member, position)| {
        let name = &member.name;
        (
            **position,
            // A server that has been restarted may know its epoch and not its offset.
            Reverse(if position.offset == 0 { count_ahead(member, assignment, view) } else { 0 }),
            !view.is_leaving(name),
            logical_slots::holds_all(name, candidates.keys().map(|it| &it.name), view),
            election.prefers(member),
            **member != assignment.state.primary,
            view.departure(name).is_none(),
        )
    })
}

fn appoint(
    record: &mut Record<AppointedState>,
    winner: &MemberId,
    end: &Position,
    candidates: &Positions,
    cause: Cause,
    view: &View,
) {
    switchover::note_change(record, record.assignment.state.primary.name.clone(), &winner.name, cause, view);
    // A log that ends in another epoch may have diverged, and a member of a quorum may not be rewound.
    let continuing = candidates.iter().filter(|(member, position)| {
        *member != winner && position.epoch == end.epoch && *position <= end && !view.is_leaving(&member.name)
    });
    let replicas = continuing.map(|(member, _)| member.clone()).collect();
    let state = &mut record.assignment.state;
    *state = AppointedState {
        leaseholders: std::mem::take(&mut state.leaseholders),
        ..AppointedState::serving(winner.clone())
    };
    state.change_quorum(quorum::of(replicas, winner, view));
}

/// Why nobody can be promoted while only these members can answer.
pub fn blocked(
    assignment: &Assignment<AppointedState>,
    view: &View,
    can_answer: impl Fn(&MemberId) -> bool,
) -> Blocker {
    let state = &assignment.state;
    let describe = |member: &MemberId| {
        format!("{}{}", member.name, if assignment.is_member(member) { "" } else { " (volume lost)" })
    };
    let may_hold_data =
        |member: MemberId| view.live_member(&member, assignment).is_none_or(|it| it.state.holds_data());
    if !assignment.member_ids().any(may_hold_data) {
        let evidence = format!("no member has any data; the last primary was {}", describe(&state.primary));
        return Blocker::new(Code::DataLost, &view.group, evidence);
    }
    let missing: BTreeSet<&MemberId> =
        state.quorum_members().chain([&state.primary]).filter(|member| !can_answer(member)).collect();
    let evidence =
        format!("acknowledged writes may exist only on {}", list(missing.into_iter().map(describe)));
    members_missing(assignment, view, evidence)
}

/// The remedy offers to promote the primary if it answers, and else a synchronous replica.
pub fn members_missing(assignment: &Assignment<AppointedState>, view: &View, evidence: String) -> Blocker {
    let state = &assignment.state;
    evidence::members_missing(assignment, view, evidence, |member| {
        (*member == state.primary, state.is_in_quorum(member))
    })
}
