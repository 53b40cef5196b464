//! Hearing from every volume before a record is rebuilt.

use ballast_model::{Blocker, Code, MemberName};

use super::{
    evidence::members_missing,
    force::{self, InRebuild},
};
use crate::{Assignment, Decision, Record, View, list};

/// Succeeds once no volume can hold a later assignment than this one, or a person has given up on those that are silent.
pub fn await_volumes(
    assignment: &Assignment,
    stored: Option<&Record>,
    view: &View,
    decision: &mut Decision,
) -> Result<(), Blocker> {
    // While a record stands, a volume that was scaled away gets no pod, and so would never answer.
    let has_pod = |name: &&MemberName| {
        view.wanted.contains(name) || stored.is_none_or(|it| it.assignment.members.contains_key(name))
    };
    let silent: Vec<_> =
        view.with_volumes.iter().filter(has_pod).filter(|name| !view.is_fresh(name)).collect();
    if silent.is_empty() || matches!(force::in_rebuild(assignment, view), Some(InRebuild::Pending(_))) {
        return Ok(());
    }
    decision.refresh_reports(view);
    let evidence = format!("the record is being rebuilt, and {} may know of a later epoch", list(silent));
    Err(match decision.probe.is_empty() {
        true => members_missing(assignment, view, evidence, |member| assignment.primary() == Some(member)),
        false => Blocker::new(Code::AwaitingMembers, &view.group, evidence),
    })
}
