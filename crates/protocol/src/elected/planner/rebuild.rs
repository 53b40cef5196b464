//! Deciding that a self-electing group's rebuilt record names the right primary.

use ballast_model::Blocker;

use crate::{
    Decision, GroupState, Record, View,
    addon::{AddOnState, Leadership},
    common::{
        force::{self, InRebuild},
        volumes::await_volumes,
    },
    elected::ElectedPhase,
    ensemble::EnsembleState,
};

/// A primary that serves proves itself, if the caller `has_heard_enough` about the rest of its state. Otherwise every
/// volume has to report.
pub fn rebuild(
    mut record: Record,
    stored: Option<&Record>,
    has_heard_enough: bool,
    view: &View,
    decision: &mut Decision,
) -> Result<Record, Blocker> {
    let assignment = &record.assignment;
    let is_led = view.peers(assignment).any(|(member, peer)| {
        view.is_fresh(&member.name) && (assignment.primary().is_none() || peer.is_primary())
    });
    let may_be_deposed = matches!(force::in_rebuild(assignment, view), Some(InRebuild::MayBeSpent(_)));
    if !(is_led && has_heard_enough) || may_be_deposed {
        await_volumes(assignment, stored, view, decision)?;
    }
    if let GroupState::Elected(state)
    | GroupState::Ensemble(EnsembleState { leadership: state, .. })
    | GroupState::AddOn(AddOnState { leadership: Leadership::Elected(state), .. }) =
        &mut record.assignment.state
    {
        state.phase = ElectedPhase::Serving;
    }
    Ok(record)
}
