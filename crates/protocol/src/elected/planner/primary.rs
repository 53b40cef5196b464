//! Recording the primary that the engine has elected, and asking it to switch over.

use std::{cmp::Ordering, ops::ControlFlow, time::Duration};

use ballast_model::{Blocker, Code, MemberId, MemberName, Role};

use crate::{
    Assignment, Cause, Decision, Election, GroupHealth, Record, View,
    common::{force, switchover},
    elected::{ElectedPhase, ElectedState, Peer},
};

/// A switchover that takes longer is reported as a fault. It still goes on.
const SWITCHOVER_PATIENCE: Duration = Duration::from_secs(15);

/// A member that is believed to be primary, and the engine's term.
pub struct Elected {
    member: MemberId,
    term: u64,
}

/// The member to believe, among those that say that they are primary and that `may_lead`. Where terms do not decide,
/// `is_preferred` does.
pub fn find(
    record: &Record<ElectedState>,
    view: &View,
    may_lead: impl Fn(&MemberId) -> bool,
    is_preferred: fn(&Peer) -> bool,
) -> Option<Elected> {
    let (assignment, state) = (&record.assignment, &record.assignment.state);
    let primaries = view.peers(assignment).filter(|(member, peer)| peer.is_primary() && may_lead(member));
    let ranked = primaries.filter_map(|(member, peer)| {
        let (is_candidate, is_recorded) = (state.is_candidate(&member.incarnation), member == state.primary);
        // Nobody votes for a shard that owns no slot, so there the role proves nothing.
        let was_voted_for = peer.slots().is_none_or(|slots| !slots.is_empty());
        let is_believed = match is_candidate {
            // A candidate that comes back with an old term is about to learn so, and must then still be the candidate.
            true => peer.is_working || record.engine_term.is_some_and(|known| peer.term >= known),
            false => was_voted_for && is_later(&member, peer, record, view),
        };
        let rank =
            (was_voted_for.then_some(peer.term), is_candidate, peer.term, is_preferred(peer), is_recorded);
        (is_believed || (is_recorded && state.nominee() != Some(&member))).then_some((rank, member))
    });
    ranked.max().map(|((_, _, term, ..), member)| Elected { member, term })
}

/// Whether this member was elected after the recorded primary.
fn is_later(member: &MemberId, peer: &Peer, record: &Record<ElectedState>, view: &View) -> bool {
    let (assignment, Some(known)) = (&record.assignment, record.engine_term) else { return true };
    // A report from an earlier epoch may be from before the recorded primary was elected.
    let recorded = view.current(&assignment.state.primary, assignment).and_then(|it| it.state.as_peer());
    let has_stepped_down = recorded.is_some_and(|it| it.role == Some(Role::Secondary));
    let is_in_touch = peer.waits_for.is_none() && view.current(member, assignment).is_some();
    match peer.term.cmp(&known) {
        Ordering::Greater => true,
        // A nominee takes over in the voters' current term, and its nomination may since have been withdrawn.
        Ordering::Equal => has_stepped_down || (peer.is_working && is_in_touch),
        // Voters can lose count of the terms. From a member that is out of touch, an earlier term is merely old.
        // Just after a switchover, both members may also have yet to report it.
        Ordering::Less => {
            let has_lasted =
                record.election.as_ref().is_some_and(|it| view.since(it.since) >= view.suspect_after());
            has_stepped_down && is_in_touch && has_lasted
        }
    }
}

/// Records the primary. Breaks if a switchover was under way and has not ended in a new one: nothing else is begun then.
pub fn follow(
    record: &mut Record<ElectedState>,
    Elected { member, term }: Elected,
    view: &View,
    decision: &mut Decision,
) -> ControlFlow<()> {
    record.engine_term = Some(term);
    let state = &record.assignment.state;
    match &state.phase {
        _ if member != state.primary || state.nominee().is_some() => {
            let asked_for = record.election.as_ref().filter(|_| state.candidate().is_some());
            replace(record, member, asked_for.map_or(Cause::EngineElected, |election| election.cause), view);
        }
        ElectedPhase::SwitchingOver(candidate) => {
            match switchover_blocker(record, candidate, view) {
                Some(blocker) => decision.blockers.push(blocker),
                None => withdraw(record),
            }
            return ControlFlow::Break(());
        }
        ElectedPhase::Serving | ElectedPhase::Electing(..) => {
            record.election = None;
            force::spend(&mut record.assignment, view);
        }
    }
    ControlFlow::Continue(())
}

/// Begins the next epoch, under this primary.
pub fn replace(record: &mut Record<ElectedState>, primary: MemberId, cause: Cause, view: &View) {
    let next = record.assignment.epoch().next();
    force::begin_epoch(&mut record.assignment, next, view);
    switchover::note_change(record, record.assignment.state.primary.name.clone(), &primary.name, cause, view);
    record.assignment.state = ElectedState::serving(primary);
}

/// Takes back a switchover or a nomination.
pub fn withdraw(record: &mut Record<ElectedState>) {
    (record.assignment.state.phase, record.election) = (ElectedPhase::Serving, None);
}

/// What the switchover waits for. Nothing, if it should be withdrawn.
fn switchover_blocker(record: &Record<ElectedState>, candidate: &MemberId, view: &View) -> Option<Blocker> {
    let (assignment, election) = (&record.assignment, record.election.as_ref()?);
    let (primary, is_overdue) =
        (&assignment.state.primary.name, view.since(election.since) >= SWITCHOVER_PATIENCE);
    // The engine may complete a switchover that was withdrawn, and a candidate that is scaled away would then be
    // dismissed with the last writes. So such a candidate takes over, and hands back.
    let may_finish = view.departure(&candidate.name) == Some(Cause::ScaledIn) && !is_overdue;
    let is_fit = view.peers(assignment).any(|(member, _)| member == *candidate)
        && (may_finish || !view.is_leaving(&candidate.name));
    let is_unwanted =
        election.cause == Cause::Requested && switchover::cause(primary, assignment.epoch(), view).is_none();
    if !is_fit || !view.kind.can_switch_over() || (is_overdue && is_unwanted) {
        return None;
    }
    let obstacles = view
        .peers(assignment)
        .filter_map(|(member, peer)| Some(format!("; {}: {}", member.name, peer.waits_for.as_ref()?)));
    let evidence = format!(
        "{:?}: it is handing over to {}{}",
        election.cause,
        candidate.name,
        obstacles.collect::<String>()
    );
    Some(Blocker::on_pod(
        if is_overdue { Code::SwitchoverWaiting } else { Code::Electing },
        primary,
        evidence,
    ))
}

pub fn consider_switchover(
    record: &mut Record<ElectedState>,
    health: &GroupHealth,
    view: &View,
    own_cause: Option<Cause>,
    decision: &mut Decision,
) {
    if let Some((cause, candidate)) = switchover::plan(&record.assignment, health, view, own_cause, decision)
    {
        record.election = Some(Election::new(cause, view.now).preferring(&candidate.name));
        record.assignment.state.phase = ElectedPhase::SwitchingOver(candidate);
    }
}

/// Drops the members that are no longer wanted, except for the primary and those that the engine still `lists`. The
/// others forget a member once it has left the record and its pod has gone.
pub fn dismiss<S>(
    assignment: &mut Assignment<S>,
    health: &GroupHealth,
    view: &View,
    lists: impl Fn(&MemberName) -> bool,
) {
    // A primary that is about to stop may already have handed over to one of them.
    let is_stopping =
        health.primary.as_ref().is_some_and(|name| view.departure(name) == Some(Cause::PodDeleted));
    if health.is_serving && !is_stopping {
        // A primary that cannot switch over has no other way to go.
        let must_switch_over = |name: &MemberName| health.is_primary(name) && view.kind.can_switch_over();
        assignment
            .members
            .retain(|name, _| view.wanted.contains(name) || must_switch_over(name) || lists(name));
    }
}
