//! Who serves in a group of any kind, and whom it could do without.

use ballast_model::{Durability, MemberName};

use crate::{Assignment, GroupHealth, GroupState, View, addon, appointed, elected, ensemble, leaderless};

pub fn health(assignment: &Assignment, view: &View) -> GroupHealth {
    match &assignment.state {
        GroupState::Bootstrapping(_) => GroupHealth::default(),
        GroupState::Appointed(state) => appointed::planner::health(assignment, state, view),
        GroupState::Standby(state) => appointed::planner::standby::health(assignment, state, view),
        GroupState::Elected(state) => elected::planner::health(assignment, state, view),
        GroupState::Ensemble(state) => {
            ensemble::planner::health(assignment, &state.leadership, &state.ensemble, view)
        }
        GroupState::AddOn(state) => addon::planner::health(assignment, &state.leadership, view),
        GroupState::Leaderless(_) => leaderless::planner::health(assignment, view),
    }
}

/// Whether the engine's member list is as the spec asks. Only an ensemble has one.
pub fn has_settled_members(assignment: &Assignment, view: &View) -> bool {
    assignment.ensemble().is_none_or(|ensemble| ensemble::planner::is_at_rest(assignment, ensemble, view))
}

/// Whether commits and votes have ceased to depend on a member's volume, as far as they ever will while it has data.
pub fn can_do_without(name: &MemberName, assignment: &Assignment, durability: Durability) -> bool {
    match &assignment.state {
        GroupState::Appointed(state) => {
            // Where commits must wait for a replica, the last one stays in the quorum until another has caught up.
            let is_last = state.outgoing.is_empty() && state.quorum.members.iter().all(|it| it.name == *name);
            !assignment.counts_on(name) || (is_last && durability == Durability::Required)
        }
        GroupState::Ensemble(state) => !state.ensemble.has(name),
        GroupState::AddOn(state) => !state.actions.counts_on(name),
        GroupState::Bootstrapping(_)
        | GroupState::Standby(_)
        | GroupState::Elected(_)
        | GroupState::Leaderless(_) => !assignment.counts_on(name),
    }
}
