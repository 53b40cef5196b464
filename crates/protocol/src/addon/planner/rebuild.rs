//! Deciding which actions a rebuilt record may have missed.

use ballast_model::Blocker;

use crate::{Decision, GroupKind, GroupState, Record, View, addon::AddOnState, elected};

/// Any member may have been told to run an action that the others have not heard of. So every volume has to report,
/// and if one cannot, the actions that it may have run are repeated.
pub fn rebuild(
    mut record: Record<AddOnState>,
    stored: Option<&Record>,
    view: &View,
    decision: &mut Decision,
) -> Result<Record, Blocker> {
    let members = Vec::from_iter(record.assignment.member_ids());
    if let GroupKind::AddOn { desired, .. } = &view.kind
        && members.iter().any(|it| view.live_member(it, &record.assignment).is_none())
    {
        let actions = &mut record.assignment.state.actions;
        // `postProvision` may have ended unseen, and accounts may have followed. Running it again joins its members.
        let joined = if actions.is_provisioned { members } else { Vec::new() };
        actions.doubt_all(joined.into_iter(), desired);
    }
    elected::planner::rebuild(record.map_state(GroupState::AddOn), stored, false, view, decision)
}
