//! Hearing from every volume before a record is rebuilt.

use ballast_model::{Blocker, Code, MemberName};

use super::evidence::members_missing;
use crate::{Assignment, Decision, Record, View, list};

/// The member that a person has chosen over the silent ones, in the epoch of the assignment that a record is rebuilt from.
///
/// A request stays after it is carried out, and then matches the assignment on any volume that has been away since. Only
/// the chosen member's own volume can show that it was not carried out yet.
pub fn forced<'a, S>(assignment: &Assignment<S>, view: &'a View) -> Option<&'a MemberName> {
    let name = view.requests.forced_in(assignment.epoch()).filter(|name| view.is_fresh(name))?;
    assignment
        .member_ids()
        .any(|it| it.name == *name && view.live_member(&it, assignment).is_some())
        .then_some(name)
}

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
    if silent.is_empty() || forced(assignment, view).is_some() {
        return Ok(());
    }
    decision.refresh_reports(view);
    let evidence = format!("the record is being rebuilt, and {} may know of a later epoch", list(silent));
    Err(match decision.probe.is_empty() {
        true => members_missing(assignment, view, evidence, |member| assignment.primary() == Some(member)),
        false => Blocker::new(Code::AwaitingMembers, &view.group, evidence),
    })
}
