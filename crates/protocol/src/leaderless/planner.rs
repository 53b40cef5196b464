//! One pass over a leaderless group. There is nobody to elect, so members only leave and restart.

use std::collections::BTreeSet;

use ballast_model::MemberName;

use crate::{
    Assignment, Decision, GroupHealth, GroupState, Record, View,
    common::{restart, switchover},
    elected::planner::primary,
    leaderless::{Availability, LeaderlessState},
};

pub fn advance(mut record: Record<LeaderlessState>, view: &View, decision: &mut Decision) -> Record {
    maintain(&mut record.assignment, view, |_| false, decision);
    record.map_state(GroupState::Leaderless)
}

/// A member that the engine still `lists` is not dismissed.
pub fn maintain<S>(
    assignment: &mut Assignment<S>,
    view: &View,
    lists: impl Fn(&MemberName) -> bool,
    decision: &mut Decision,
) {
    let health = health(assignment, view);
    primary::dismiss(assignment, &health, view, lists);
    restart::advance(assignment, &health, view);
    decision.blockers.extend(switchover::ignored_request(assignment.epoch(), view));
}

pub fn health<S>(assignment: &Assignment<S>, view: &View) -> GroupHealth {
    let working = view.peers(assignment).filter(|(_, peer)| peer.is_working);
    let current: BTreeSet<MemberName> = working.map(|(member, _)| member.name).collect();
    let needed = match view.kind.availability() {
        Some(Availability::AnyMember) => 1,
        Some(Availability::Majority) | None => view.wanted.len() / 2 + 1,
    };
    GroupHealth {
        is_serving: current.intersection(&view.wanted).count() >= needed,
        current,
        ..GroupHealth::default()
    }
}
