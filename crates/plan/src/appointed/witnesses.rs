//! Keeping the witnesses equal to the replicas that work.
//!
//! A change is recorded before the primary hears of it, and the old quorum stays in the record
//! until the primary has confirmed that the new one holds everything.

use std::collections::BTreeSet;

use ballast_model::{Assignment, Durability, MemberId, MemberName, Primary, Quorum, State, WitnessChange};

use super::View;

/// From this size on, a commit waits for two witnesses, so that any two members may be lost.
const TWO_COPIES_FROM: usize = 5;

pub fn adjust(assignment: &mut Assignment, view: &View) {
    // A primary on its way out loses its followers, and must not go alone because of that.
    let Some(report) = view.current(&assignment.primary, assignment).filter(|report| !report.terminating)
    else {
        return;
    };
    let State::Primary(primary) = &report.state else { return };
    if report.assignment.as_ref().is_none_or(|held| held.stamp != assignment.stamp) {
        return;
    }
    // Its witnesses keep a primary that has lost writes from taking new ones.
    if assignment.member_ids().any(|it| state(&it, assignment, view) == Some(&State::Ahead)) {
        return;
    }
    let holds_up_repair = assignment
        .outgoing
        .iter()
        .flat_map(|quorum| &quorum.members)
        .any(|it| needs_repair(it, assignment, view));
    match primary.witnesses {
        WitnessChange::Complete => {
            assignment.outgoing.retain(|it| report.has_unlogged_writes && it.is_alone(&assignment.primary))
        }
        // The primary holds whatever the outgoing quorums do, and no longer counts them.
        WitnessChange::InForce if holds_up_repair => {
            assignment.outgoing = vec![Quorum::alone(&assignment.primary)]
        }
        WitnessChange::InForce | WitnessChange::Pending => {}
    }
    aim_for(assignment, wanted(assignment, primary, view));
}

/// Writes that are in no log are on the primary alone, so no election may do without it. Its last report counts even if
/// it has since fallen silent.
pub fn keep_unlogged_writes(assignment: &mut Assignment, view: &View) {
    let primary = &assignment.primary;
    let report = view.heard.get(&primary.name).map(|heard| &heard.report);
    if report.is_some_and(|it| it.has_unlogged_writes && it.incarnation == primary.incarnation)
        && !assignment.is_witness(primary)
    {
        assignment.outgoing.push(Quorum::alone(primary));
    }
}

pub fn aim_for(assignment: &mut Assignment, quorum: Quorum) {
    if assignment.witnesses != quorum {
        assignment.outgoing.retain(|outgoing| *outgoing != quorum);
        assignment.outgoing.push(std::mem::replace(&mut assignment.witnesses, quorum));
    }
}

/// Whether commits have ceased to rest on a member, as far as they ever will while it has data.
pub fn can_do_without(name: &MemberName, assignment: &Assignment, durability: Durability) -> bool {
    let is_last =
        assignment.outgoing.is_empty() && assignment.witnesses.members.iter().all(|it| it.name == *name);
    !assignment.has_witness_named(name) || (is_last && durability == Durability::Required)
}

/// A quorum that acknowledges nothing, so writes wait.
pub fn nobody() -> Quorum {
    Quorum { members: BTreeSet::new(), copies: 1 }
}

pub fn quorum_of(members: BTreeSet<MemberId>, primary: &MemberId, view: &View) -> Quorum {
    let copies = match view.durability {
        Durability::Required if members.is_empty() => return nobody(),
        _ if members.is_empty() => return Quorum::alone(primary),
        Durability::Async => 0,
        // With only two witnesses left, waiting for both would stall on either.
        _ if view.wanted.len() >= TWO_COPIES_FROM && members.len() > 2 => 2,
        _ => 1,
    };
    Quorum { members, copies }
}

fn wanted(assignment: &Assignment, primary: &Primary, view: &View) -> Quorum {
    let is_listed = |member: &MemberId| assignment.witnesses.members.contains(member);
    let fit: Vec<MemberId> = assignment
        .member_ids()
        .filter(|member| {
            *member != assignment.primary
                && view.wanted.contains(&member.name)
                && !needs_repair(member, assignment, view)
        })
        .collect();
    let works = |member: &MemberId| {
        let (id, state) = (&member.incarnation, state(member, assignment, view));
        // The primary cannot tell a member that streams from one that is still being rewound.
        let may_join = primary.followers.contains_key(id)
            && matches!(state, Some(State::Standby { .. } | State::Starting));
        !primary.absent.contains(id) && state != Some(&State::Unresponsive) && (is_listed(member) || may_join)
    };
    let mut members: BTreeSet<MemberId> =
        fit.iter().filter(|member| works(member) && !view.is_leaving(&member.name)).cloned().collect();
    if members.is_empty() && view.durability == Durability::Required {
        // One that is away can still settle an election, and one that is leaving can let a new primary open.
        members.extend(fit.into_iter().filter(|member| is_listed(member) || works(member)));
    }
    quorum_of(members, &assignment.primary, view)
}

fn needs_repair(member: &MemberId, assignment: &Assignment, view: &View) -> bool {
    state(member, assignment, view).is_some_and(|state| *state == State::Diverged || !state.holds_data())
}

fn state<'a>(member: &MemberId, assignment: &Assignment, view: &'a View) -> Option<&'a State> {
    view.current(member, assignment).map(|report| &report.state)
}
