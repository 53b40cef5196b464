//! Deciding that a self-electing group's rebuilt record names the right primary.

use ballast_model::{Blocker, Code, MemberName};

use crate::{
    Decision, GroupState, Record, View,
    addon::{AddOnState, Leadership},
    common::evidence::members_missing,
    elected::ElectedPhase,
    ensemble::EnsembleState,
    list,
};

/// A primary that serves proves itself, if the caller `has_heard_enough` about the rest of its state. Otherwise every
/// volume has to report.
pub fn rebuild(
    mut record: Record,
    has_heard_enough: bool,
    view: &View,
    decision: &mut Decision,
) -> Result<Record, Blocker> {
    let assignment = &record.assignment;
    let is_led = view.peers(assignment).any(|(member, peer)| {
        view.is_fresh(&member.name) && (assignment.primary().is_none() || peer.is_primary())
    });
    // While a record stands, a volume that was scaled away gets no pod, and so would never answer.
    let has_pod = |name: &&MemberName| {
        view.requests.rebuild_record.is_none()
            || view.wanted.contains(name)
            || assignment.members.contains_key(name)
    };
    let silent: Vec<_> =
        view.with_volumes.iter().filter(has_pod).filter(|name| !view.is_fresh(name)).collect();

    if silent.is_empty()
        || (is_led && has_heard_enough)
        || view.requests.forced_in(assignment.epoch()).is_some()
    {
        if let GroupState::Elected(state)
        | GroupState::Ensemble(EnsembleState { leadership: state, .. })
        | GroupState::AddOn(AddOnState { leadership: Leadership::Elected(state), .. }) =
            &mut record.assignment.state
        {
            state.phase = ElectedPhase::Serving;
        }
        return Ok(record);
    }
    decision.refresh_reports(view);
    let evidence = format!("the record is being rebuilt, and {} may know of a later epoch", list(silent));
    Err(match decision.probe.is_empty() {
        true => members_missing(assignment, view, evidence, |member| assignment.primary() == Some(member)),
        false => Blocker::new(Code::AwaitingMembers, &view.group, evidence),
    })
}
