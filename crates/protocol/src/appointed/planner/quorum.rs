//! Keeping the quorum equal to the replicas that work.
//!
//! A change is recorded before the primary hears of it, and the old quorum stays in the record until the primary has
//! confirmed that the new one holds everything.

use std::collections::BTreeSet;

use ballast_model::{Durability, MemberId};

use crate::{
    Assignment, MemberState, View,
    appointed::{AppointedState, PrimaryStatus, Quorum, QuorumChange},
};

/// From this size on, a commit waits for two replicas, so that any two members may be lost.
const TWO_COPIES_FROM: usize = 5;

/// For a primary that has no replica yet.
pub fn first_state(primary: MemberId, view: &View) -> AppointedState {
    let mut state = AppointedState::serving(primary);
    state.change_quorum(of(BTreeSet::new(), &state.primary, view));
    state
}

/// The quorum that the spec's durability makes of these replicas.
pub fn of(members: BTreeSet<MemberId>, primary: &MemberId, view: &View) -> Quorum {
    let copies = match view.durability {
        Durability::Required if members.is_empty() => return Quorum::nobody(),
        _ if members.is_empty() => return Quorum::alone(primary),
        Durability::Async => 0,
        // With only two replicas left, waiting for both would stall on the loss of either.
        _ if view.wanted.len() >= TWO_COPIES_FROM && members.len() > 2 => 2,
        _ => 1,
    };
    Quorum { members, copies }
}

pub fn adjust(assignment: &mut Assignment<AppointedState>, view: &View) {
    // A primary that is shutting down loses its followers, and must not start to commit alone because of that.
    let Some(report) =
        view.current(&assignment.state.primary, assignment).filter(|report| !report.terminating)
    else {
        return;
    };
    let MemberState::Primary(primary) = &report.state else { return };
    if report.assignment.as_ref().is_none_or(|held| held.version != assignment.version) {
        return;
    }
    // Keeping the quorum is what stops a primary that has lost writes from taking new ones.
    if assignment.member_ids().any(|it| state_of(&it, assignment, view) == Some(&MemberState::Ahead)) {
        return;
    }

    let mut outgoing = assignment.state.outgoing.iter().flat_map(|quorum| &quorum.members);
    let holds_up_repair = outgoing.any(|it| needs_repair(it, assignment, view));
    let wanted = wanted(assignment, primary, view);
    let state = &mut assignment.state;
    match primary.quorum {
        QuorumChange::Complete => {
            state.outgoing.retain(|it| report.has_unlogged_writes && it.is_alone(&state.primary))
        }
        // The primary holds whatever the outgoing quorums do, and no longer counts their acknowledgements.
        QuorumChange::InForce if holds_up_repair => state.outgoing = vec![Quorum::alone(&state.primary)],
        QuorumChange::InForce | QuorumChange::Pending => {}
    }
    state.change_quorum(wanted);
}

/// Writes that are in no log are on the primary alone, so no election may do without it. Its last report counts even if
/// it has since fallen silent.
pub fn keep_unlogged_writes(state: &mut AppointedState, view: &View) {
    let primary = &state.primary;
    let report = view.reports.get(&primary.name).map(|last| &last.report);
    if report.is_some_and(|it| it.has_unlogged_writes && it.incarnation == primary.incarnation)
        && !state.is_in_quorum(primary)
    {
        state.outgoing.push(Quorum::alone(primary));
    }
}

fn wanted(assignment: &Assignment<AppointedState>, primary: &PrimaryStatus, view: &View) -> Quorum {
    let state = &assignment.state;
    let is_listed = |member: &MemberId| state.quorum.members.contains(member);
    let fit: Vec<MemberId> = (assignment.member_ids())
        .filter(|member| {
            *member != state.primary
                && view.wanted.contains(&member.name)
                && !needs_repair(member, assignment, view)
        })
        .collect();
    let works = |member: &MemberId| {
        let (id, reported) = (&member.incarnation, state_of(member, assignment, view));
        // The primary cannot tell a member that streams from one that is still being rewound.
        let may_join = primary.followers.contains_key(id)
            && matches!(reported, Some(MemberState::Standby { .. } | MemberState::Starting));
        !primary.absent.contains(id)
            && reported != Some(&MemberState::Unresponsive)
            && (is_listed(member) || may_join)
    };
    let mut members: BTreeSet<MemberId> =
        fit.iter().filter(|member| works(member) && !view.is_leaving(&member.name)).cloned().collect();
    if members.is_empty() && view.durability == Durability::Required {
        // A replica that is away can still settle an election, and one that is leaving can let a new primary open.
        members.extend(fit.into_iter().filter(|member| is_listed(member) || works(member)));
    }
    of(members, &state.primary, view)
}

fn needs_repair(member: &MemberId, assignment: &Assignment<AppointedState>, view: &View) -> bool {
    state_of(member, assignment, view)
        .is_some_and(|state| *state == MemberState::Diverged || !state.holds_data())
}

fn state_of<'a>(
    member: &MemberId,
    assignment: &Assignment<AppointedState>,
    view: &'a View,
) -> Option<&'a MemberState> {
    view.current(member, assignment).map(|report| &report.state)
}
