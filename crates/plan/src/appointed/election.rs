//! From a vacant office to a new primary.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ballast_model::{
    Assignment, Blocker, Cause, Code, Election, MemberId, Office, Position, Quorum, Record, State, Takeover,
};

use super::{Decision, View, is_async, list, witnesses};
use crate::protocol::{logical_slots, succession};

/// How long to wait for answers that are not needed, but would give the winner its witnesses.
const STRAGGLERS: Duration = Duration::from_millis(300);
/// How long to wait for a live member whose answer would change the result.
const PATIENCE: Duration = Duration::from_secs(10);

type Answers = BTreeMap<MemberId, Position>;

pub fn open(record: &mut Record, election: Election) {
    let assignment = &mut record.assignment;
    if is_async(assignment) {
        assignment.leaseholders.insert(assignment.primary.clone());
    }
    assignment.stamp.term.epoch = assignment.epoch().next();
    assignment.office = Office::Vacant;
    record.election = Some(election);
}

/// A deposed primary's lease ends when it says that it has stopped, or once a successor has waited it out.
pub fn release_leases(assignment: &mut Assignment, view: &View) {
    let state = |member| view.current(member, assignment).map(|report| &report.state);
    let waited_out = matches!(state(&assignment.primary), Some(State::Primary(_)));
    let has_stopped = |member| {
        matches!(
            state(member),
            Some(State::Fenced(_) | State::Stopped | State::Diverged | State::Standby { .. })
        )
    };
    let holders = assignment.leaseholders.iter().filter(|holder| !waited_out && !has_stopped(holder));
    assignment.leaseholders = holders.cloned().collect();
}

/// Whether these members between them hold every acknowledged write, and leave too few others to acknowledge more.
pub fn is_quorate(assignment: &Assignment, includes: impl Fn(&MemberId) -> bool) -> bool {
    assignment.quorums().all(|quorum| {
        quorum.members.iter().filter(|member| includes(member)).count() >= quorum.answers_needed()
    })
}

/// Whether a safe choice can be made from these members' answers.
fn suffice(assignment: &Assignment, cause: Cause, includes: impl Fn(&MemberId) -> bool) -> bool {
    if cause != Cause::RecordRebuilt {
        return includes(&assignment.primary) || is_quorate(assignment, includes);
    }
    // The lost record may have let a primary go alone, in a message that had not yet arrived.
    let sole_witnesses =
        assignment.outgoing.iter().filter(|quorum| quorum.members.len() == 1 && !quorum.is_async());
    includes(&assignment.primary)
        && sole_witnesses
            .flat_map(|quorum| &quorum.members)
            .filter(|it| assignment.is_member(it))
            .all(includes)
}

pub fn advance(record: &mut Record, view: &View, decision: &mut Decision) {
    let assignment = &record.assignment;
    let mut election = record.election.clone().unwrap_or(Election {
        cause: Cause::RecordRebuilt,
        since: view.now,
        favourite: None,
    });
    let answers: Answers = assignment
        .member_ids()
        .filter_map(|member| match view.current(&member, assignment)?.state {
            State::Fenced(position) => Some((member, position)),
            _ => None,
        })
        .collect();
    let is_safe = suffice(assignment, election.cause, |member| answers.contains_key(member));
    if let Some(takeover) =
        view.requests.force_promotion.as_ref().filter(|it| it.epoch == assignment.epoch() && !is_safe)
    {
        election = Election { cause: Cause::Forced, favourite: Some(takeover.member.clone()), ..election };
    }
    let pool = electorate(assignment, &election, &answers, view, decision);
    // Force waives the need for enough answers. It is no reason to pass over a longer log.
    let winner = pool.as_ref().and_then(|pool| best(pool, &election, assignment, view));
    if let (Some(pool), Some(winner)) = (&pool, winner) {
        return appoint(record, winner.clone(), pool, election.cause, view);
    }
    let can_answer = |member: &MemberId| {
        view.live_member(member, assignment).is_some_and(|report| report.state.holds_data())
    };
    decision.blockers.push(if suffice(assignment, election.cause, can_answer) {
        let awaited = assignment.member_ids().filter(|it| can_answer(it) && !answers.contains_key(it));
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

/// The answers to choose from, once they are enough and nobody is worth waiting for.
fn electorate(
    assignment: &Assignment,
    election: &Election,
    answers: &Answers,
    view: &View,
    decision: &mut Decision,
) -> Option<Answers> {
    let former = &assignment.primary;
    let awaited: BTreeSet<MemberId> = assignment
        .member_ids()
        .filter(|member| !answers.contains_key(member))
        .filter(|member| view.live_member(member, assignment).is_some_and(|report| report.state.holds_data()))
        .collect();
    let mut others = answers.clone();
    others.remove(former);
    let others_suffice = is_quorate(assignment, |member| others.contains_key(member));
    let is_planned = !election.cause.is_failure();
    // A failed primary may be ahead, but only by what it never acknowledged, and it is slow to restart.
    let pool = if others_suffice && !is_planned { others } else { answers.clone() };
    let is_forced = election.cause == Cause::Forced;
    let is_waived = is_forced && pool.keys().any(|member| election.favourite.as_ref() == Some(&member.name));
    if !is_waived && !suffice(assignment, election.cause, |member| pool.contains_key(member)) {
        return None;
    }
    let matters = |member: &MemberId| match is_planned {
        true => is_forced || member == former || election.favourite.as_ref() == Some(&member.name),
        false => !others_suffice && assignment.is_witness(member),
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
    Some(pool)
}

/// The longest log wins. Everything else only breaks ties.
fn best<'a>(
    pool: &'a Answers,
    election: &Election,
    assignment: &Assignment,
    view: &View,
) -> Option<&'a MemberId> {
    let rank = |(member, position): &(&MemberId, &Position)| {
        let name = &member.name;
        let is_favourite = election.favourite.as_ref() == Some(name);
        (
            **position,
            // A server that has been restarted may know its epoch and not its offset.
            Reverse(if position.offset == 0 { count_ahead(member, assignment, view) } else { 0 }),
            !view.is_leaving(name),
            logical_slots::holds_all(name, pool.keys().map(|it| &it.name), view),
            is_favourite,
            **member != assignment.primary,
            view.departure(name).is_none(),
        )
    };
    pool.iter().rev().max_by_key(rank).map(|(member, _)| member)
}

/// How many members are known to hold something that this one lacks.
pub fn count_ahead(member: &MemberId, assignment: &Assignment, view: &View) -> usize {
    let Some(report) = view.live_member(member, assignment) else { return 0 };
    let Some(own) = &report.replicated else { return 0 };
    // Its replicas had everything from it, however much later they noted their offsets.
    let was_primary = report.reign.is_some();
    let all = assignment.member_ids().filter_map(|it| view.live_member(&it, assignment)?.replicated.as_ref());
    all.filter(|other| own.is_behind(other) && !(was_primary && own.id == other.id)).count()
}

fn appoint(record: &mut Record, winner: MemberId, pool: &Answers, cause: Cause, view: &View) {
    let Some(end) = pool.get(&winner) else { return };
    succession::note(record, &winner, cause, view);
    let assignment = &mut record.assignment;
    // A log that another epoch ended may have diverged, and a witness may not be rewound.
    let continuing = pool.iter().filter(|(member, position)| {
        **member != winner
            && position.epoch == end.epoch
            && *position <= end
            && !view.is_leaving(&member.name)
    });
    let standbys = continuing.map(|(member, _)| member.clone()).collect();
    assignment.office = Office::Held;
    // The winner is its own witness until the others hold its promotion point.
    assignment.witnesses = Quorum::alone(&winner);
    assignment.outgoing.clear();
    assignment.primary = winner;
    witnesses::aim_for(assignment, witnesses::quorum_of(standbys, &assignment.primary, view));
}

/// Why nobody can be appointed while only these members can answer.
pub fn blocked(assignment: &Assignment, view: &View, can_answer: impl Fn(&MemberId) -> bool) -> Blocker {
    let is_wiped = |member: &MemberId| assignment.members.get(&member.name) != Some(&member.incarnation);
    let describe = |member: &MemberId| {
        format!("{}{}", member.name, if is_wiped(member) { " (volume lost)" } else { "" })
    };
    let survivors = assignment
        .member_ids()
        .filter(|member| view.live_member(member, assignment).is_none_or(|it| it.state.holds_data()));
    if survivors.count() == 0 {
        let evidence =
            format!("no member has any data; the last primary was {}", describe(&assignment.primary));
        return Blocker::new(Code::DataLost, &view.group, evidence);
    }
    let witnesses = assignment.quorums().flat_map(|quorum| &quorum.members);
    let missing: BTreeSet<&MemberId> =
        witnesses.chain([&assignment.primary]).filter(|member| !can_answer(member)).collect();
    let evidence =
        format!("acknowledged writes may exist only on {}", list(missing.into_iter().map(describe)));
    witness_missing(assignment, view, evidence)
}

pub fn witness_missing(assignment: &Assignment, view: &View, evidence: String) -> Blocker {
    let blocker = Blocker::new(Code::WitnessMissing, &view.group, evidence);
    let survivors = assignment
        .member_ids()
        .filter(|member| view.live_member(member, assignment).is_some_and(|it| it.state.holds_data()));
    let Some(survivor) =
        survivors.max_by_key(|member| (*member == assignment.primary, assignment.is_witness(member)))
    else {
        return blocker;
    };
    let takeover = Takeover { member: survivor.name, epoch: assignment.epoch() };
    blocker
        .with_line(format_args!(
            "If they are gone for good, force a promotion. That loses for ever every write that {} has not received:",
            takeover.member
        ))
        .with_command(view.force(&takeover))
}
