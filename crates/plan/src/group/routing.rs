//! Services, role labels and the disruption budget.

use ballast_api::labels;
use ballast_model::{Follower, MemberName, Role, State};
use k8s_openapi::{api::core::v1::Service, apimachinery::pkg::util::intstr::IntOrString};
use kube::ResourceExt;

use super::{Group, Work, seat::Seat};
use crate::{
    Action, Change, Kind, Object, Target,
    action::missing,
    appointed,
    ownership::{Ownership, foreign, ownership},
};

pub fn converge(group: &Group, work: &mut Work) {
    let spec = &group.observed.component.spec;
    let routed = routed_to(group);
    // The Service moves while the new primary waits for a witness, so that the two waits overlap.
    // Any sooner, and the clients that it turns away would slow its promotion.
    let promoted = group.assignment().filter(|it| appointed::promoted_primary(it, &group.view).is_some());
    let primary = promoted.map(|assignment| &assignment.primary.name).or(routed.as_ref());
    for wanted in spec
        .services
        .iter()
        .map(|it| group.render.service(it, primary))
        .chain([group.render.headless_service()])
    {
        converge_service(group, wanted, work);
    }
    for seat in &group.seats {
        let wanted = role(group, seat).map(|role| spec.naming.role_value(role));
        if let Some(pod) =
            seat.pod.filter(|pod| pod.labels().get(&spec.naming.role_label).map(String::as_str) != wanted)
        {
            work.actions.push(Action::label(Kind::Pod, &pod.metadata, &spec.naming.role_label, wanted));
        }
    }
    converge_budget(group, work);
}

/// The member that the write Service selects now.
pub fn routed_to(group: &Group) -> Option<MemberName> {
    let wanted =
        group.observed.component.spec.services.iter().find(|service| service.role == Role::Primary)?;
    let found = group.observed.services.iter().find(|service| service.name_any() == wanted.name)?;
    let member = found.spec.as_ref()?.selector.as_ref()?.get(labels::MEMBER)?;
    (!member.is_empty()).then(|| member.as_str().into())
}

/// Only a serving primary knows who has its history and keeps up. Without one, labels stay as they are.
pub fn role(group: &Group, seat: &Seat) -> Option<Role> {
    let assignment = group.assignment()?;
    let naming = &group.observed.component.spec.naming;
    let Some(primary) = appointed::serving_primary(assignment, &group.view) else {
        let label = seat.pod?.labels().get(&naming.role_label)?;
        return [Role::Primary, Role::Secondary].into_iter().find(|role| naming.role_value(*role) == label);
    };
    if seat.name == assignment.primary.name {
        return Some(Role::Primary);
    }
    let incarnation = assignment.members.get(&seat.name)?;
    // The pod of a former primary may still be marked ready.
    let is_open = group
        .view
        .live(&seat.name)
        .is_none_or(|report| matches!(report.state, State::Standby { open: true, .. }));
    (is_open && primary.followers.get(incarnation) == Some(&Follower::Current)).then_some(Role::Secondary)
}

fn converge_service(group: &Group, wanted: Service, work: &mut Work) {
    let Some(found) =
        group.observed.services.iter().find(|service| service.metadata.name == wanted.metadata.name)
    else {
        return work.actions.push(Action::Create(Object::Service(wanted.into())));
    };
    if ownership(&found.metadata, &group.owner) == Ownership::Foreign {
        return work.blockers.push(foreign(Kind::Service, &found.metadata));
    }
    let selector = |service: &Service| service.spec.as_ref().and_then(|spec| spec.selector.clone());
    let (has, wants) = (selector(found), selector(&wanted));
    let stray =
        has.iter().flatten().filter(|(key, _)| wants.as_ref().is_none_or(|wants| !wants.contains_key(*key)));
    let mut edits = missing(&has, &wants);
    edits.extend(stray.map(|(key, _)| (key.clone(), None)));
    let route = (!edits.is_empty())
        .then(|| Action::Patch(Target::new(Kind::Service, &found.metadata), Change::Selector(edits)));
    work.actions
        .extend(route.or_else(|| Action::align_metadata(Kind::Service, &found.metadata, &wanted.metadata)));
}

/// All but one. A replica can be ready long before it holds what a primary acknowledged alone, so
/// once a primary has gone alone it is all of them, until it has witnesses again.
fn min_available(group: &Group) -> u32 {
    let replicas = group.observed.component.spec.replicas;
    let all = i32::try_from(replicas).ok().map(IntOrString::Int);
    let was_all = group.observed.budgets.iter().flat_map(|it| &it.spec).any(|spec| spec.min_available == all);
    let is_only_copy = group.assignment().is_some_and(|it| {
        it.witnesses.is_alone(&it.primary)
            || (was_all && it.outgoing.iter().any(|quorum| quorum.is_alone(&it.primary)))
    });
    if is_only_copy && replicas > 1 { replicas } else { replicas.saturating_sub(1) }
}

fn converge_budget(group: &Group, work: &mut Work) {
    let wanted = group.render.budget(min_available(group));
    let Some(found) =
        group.observed.budgets.iter().find(|budget| budget.metadata.name == wanted.metadata.name)
    else {
        return work.actions.push(Action::Create(Object::Budget(wanted.into())));
    };
    if ownership(&found.metadata, &group.owner) == Ownership::Foreign {
        return work.blockers.push(foreign(Kind::PodDisruptionBudget, &found.metadata));
    }
    let min_available = wanted.spec.and_then(|spec| spec.min_available);
    if found.spec.as_ref().is_none_or(|spec| spec.min_available != min_available) {
        work.actions.push(Action::Patch(
            Target::new(Kind::PodDisruptionBudget, &found.metadata),
            Change::MinAvailable(min_available),
        ));
    }
}
