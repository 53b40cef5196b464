//! Giving a self-electing group's state the kind that its Definition has.

use crate::{
    GroupKind, GroupState, Record, View,
    addon::{ActionState, AddOnState, Leadership},
    elected::ElectedState,
    leaderless::LeaderlessState,
};

/// A record or a volume from the first release does not say that a group is leaderless, and an edit of an add-on can
/// give it roles or take them away.
pub fn conform(record: Record, view: &View) -> Record {
    record.map_state(|state| match state {
        GroupState::Elected(state) => of_kind(Leadership::Elected(state), Box::default(), &view.kind),
        GroupState::AddOn(state) => of_kind(state.leadership, state.actions, &view.kind),
        other => other,
    })
}

pub fn of_kind(leadership: Leadership, actions: Box<ActionState>, kind: &GroupKind) -> GroupState {
    let leadership = match (leadership, kind.is_leaderless()) {
        (Leadership::Elected(state), true) => {
            Leadership::Leaderless(LeaderlessState { first_member: state.primary })
        }
        (Leadership::Leaderless(state), false) => {
            Leadership::Elected(ElectedState::serving(state.first_member))
        }
        (unchanged, _) => unchanged,
    };
    match (leadership, kind) {
        (leadership, GroupKind::AddOn { .. }) => GroupState::AddOn(AddOnState { leadership, actions }),
        (Leadership::Elected(state), _) => GroupState::Elected(state),
        (Leadership::Leaderless(state), _) => GroupState::Leaderless(state),
    }
}
