//! Which members run an add-on's action, once its precondition holds.

use std::collections::BTreeSet;

use ballast_model::{
    MemberName,
    addon::{Action, Readiness, Target},
};

use crate::{
    Assignment, GroupHealth, View,
    addon::{ActionKind, AddOnState, DesiredActions, PendingAction},
    elected::Peer,
    list,
};

/// `earlier` is the same action, if it is pending already. Fails with what the action waits for.
pub fn runners(
    kind: &ActionKind,
    action: &Action,
    earlier: Option<&PendingAction>,
    assignment: &Assignment<AddOnState>,
    desired: &DesiredActions,
    health: &GroupHealth,
    view: &View,
) -> Result<BTreeSet<MemberName>, String> {
    let lacking = |is_fit: fn(&Peer) -> bool| {
        let unfit = Vec::from_iter(
            view.wanted.iter().filter(|name| !view.peer(name, assignment).is_some_and(is_fit)),
        );
        (!unfit.is_empty()).then(|| list(unfit))
    };
    if let Some(names) =
        lacking(|_| true).filter(|_| action.needs >= Readiness::RuntimeReady || action.target == Target::All)
    {
        return Err(format!("the servers of {names}"));
    }
    if let Some(names) =
        lacking(|it| it.is_working).filter(|_| action.needs >= Readiness::ComponentReady && earlier.is_none())
    {
        return Err(format!("the probes of {names} to pass, as its preCondition is {:?}", action.needs));
    }
    if action.needs == Readiness::ClusterReady && !desired.absent_neighbours.is_empty() {
        return Err(format!("{} to serve", list(&desired.absent_neighbours)));
    }
    let is_led = health.primary.is_some() || view.kind.is_leaderless();
    if !is_led
        && !matches!(
            kind,
            ActionKind::Provision(_) | ActionKind::PreTerminate(_) | ActionKind::Switchover { .. }
        )
    {
        return Err("a primary".into());
    }

    let fit = view
        .peers(assignment)
        .filter(|(member, peer)| is_targeted(&action.target, &member.name, peer))
        .map(|it| it.0.name);
    if action.target == Target::All {
        return Ok(fit.collect());
    }
    let rank = |name: &MemberName| {
        let is_subject = action.target == Target::Usual && kind.subject() == Some(name);
        let is_primary = health.is_primary(name) && !matches!(kind, ActionKind::Provision(_));
        let has_begun = earlier.is_some_and(|it| it.runners.contains(name));
        (!is_subject, !is_primary, !has_begun, !view.wanted.contains(name))
    };
    fit.min_by_key(rank).map(|name| [name].into()).ok_or_else(|| match &action.target {
        Target::Role(role) => format!("a member whose role is {role}"),
        Target::Ordinal(ordinal) => format!("the server of member {ordinal}"),
        Target::Usual | Target::Any | Target::All => "a member's server".into(),
    })
}

fn is_targeted(target: &Target, name: &MemberName, peer: &Peer) -> bool {
    match target {
        Target::Role(role) => peer.addon().is_some_and(|it| it.role.as_ref() == Some(role)),
        Target::Ordinal(ordinal) => name.as_str().ends_with(&format!("-{ordinal}")),
        Target::Usual | Target::Any | Target::All => true,
    }
}
