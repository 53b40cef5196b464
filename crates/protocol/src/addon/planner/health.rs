//! How an add-on's members and its pending action are doing.

use ballast_model::{Blocker, Code, MemberName, addon::Hook};

use crate::{
    Assignment, GroupHealth, Report, View,
    addon::{AddOnStatus, Leadership, PendingAction},
    elected, leaderless,
};

pub fn health<S>(assignment: &Assignment<S>, leadership: &Leadership, view: &View) -> GroupHealth {
    match leadership {
        Leadership::Elected(state) => elected::planner::health(assignment, state, view),
        Leadership::Leaderless(_) => leaderless::planner::health(assignment, view),
    }
}

pub fn status_of<'a, S>(
    name: &MemberName,
    assignment: &'a Assignment<S>,
    view: &'a View,
) -> Option<&'a AddOnStatus> {
    view.peer(name, assignment)?.addon()
}

pub fn has_failed<S>(pending: &PendingAction, assignment: &Assignment<S>, view: &View) -> bool {
    let mut statuses = pending.runners.iter().filter_map(|name| status_of(name, assignment, view));
    statuses.any(|it| it.failures.contains_key(&pending.kind.hook()))
}

/// The member that is joining or leaving, and whether its action has failed so far.
pub fn change_of_members<'a>(assignment: &'a Assignment, view: &View) -> Option<(&'a MemberName, bool)> {
    let pending = assignment.actions()?.pending.as_ref()?;
    Some((pending.kind.changed_member()?, has_failed(pending, assignment, view)))
}

pub fn failed_probe(name: &MemberName, report: &Report) -> Option<Blocker> {
    let failures = &report.state.as_peer()?.addon()?.failures;
    let (hook, evidence) =
        [Hook::RoleProbe, Hook::AvailableProbe].iter().find_map(|it| failures.get_key_value(it))?;
    Some(Blocker::on_pod(Code::ActionFailed, name, format!("{}: {evidence}", hook.name())))
}
