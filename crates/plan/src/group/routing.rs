//! Role labels and the disruption budget.

use ballast_api::labels;
use ballast_model::Role;
use ballast_protocol::{GroupState, MemberState};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;

use super::{Group, Work, instance::Instance};
use crate::{
    Action, Change, Edits, Kind, Object, Target,
    ownership::{Ownership, foreign, ownership},
};

pub fn converge(group: &Group, work: &mut Work) {
    let spec = &group.observed.component.spec;
    let mut instances = Vec::from_iter(group.instances);
    // The primary gets its label last, so that no two pods have it at once.
    instances.sort_by_key(|instance| group.serving_primary() == Some(&instance.name));
    for instance in instances {
        // An add-on may have more roles than two.
        let own_word = |role| {
            group
                .view
                .peer(&instance.name, group.assignment()?)?
                .addon()?
                .role
                .as_deref()
                .filter(|it| role == Role::Secondary && *it != spec.naming.primary_role)
        };
        let wanted = role(group, instance).map(|role| own_word(role).unwrap_or(spec.naming.role_value(role)));
        let serving = (
            labels::SERVING,
            wanted.filter(|_| group.render.definition.replication.is_ensemble()).map(|_| "true"),
        );
        let Some(pod) = instance.pod else { continue };
        let edits = [(spec.naming.role_label.as_str(), wanted), serving]
            .into_iter()
            .filter(|(key, value)| pod.labels().get(*key).map(String::as_str) != *value);
        let labels: Edits = edits.map(|(key, value)| (key.to_owned(), value.map(str::to_owned))).collect();
        if !labels.is_empty() {
            let change = Change::Metadata { labels, annotations: Edits::new() };
            work.actions.push(Action::Patch(Target::new(Kind::Pod, &pod.metadata), change));
        }
    }
    converge_budget(group, work);
}

/// Only a serving primary knows who has its history and keeps up. Without one, labels stay as they are.
pub fn role(group: &Group, instance: &Instance) -> Option<Role> {
    // A member with a role is read from and backed up.
    group.assignment().filter(|it| !it.is_importing())?;
    let naming = &group.observed.component.spec.naming;
    let Some(primary) = group.serving_primary() else {
        let label = instance.pod?.labels().get(&naming.role_label)?;
        return [Role::Primary, Role::Secondary].into_iter().find(|role| naming.role_value(*role) == label);
    };
    if instance.name == *primary {
        return Some(Role::Primary);
    }
    // The pod of a former primary may still be marked ready.
    let is_open = group.view.live(&instance.name).is_none_or(|report| {
        matches!(report.state, MemberState::Standby { open: true, .. } | MemberState::Peer(_))
    });
    (is_open && group.health.current.contains(&instance.name)).then_some(Role::Secondary)
}

/// All but one. A replica can be ready long before it holds what a primary acknowledged alone, so
/// once a primary has gone alone it is all of them, until it has synchronous replicas again.
fn min_available(group: &Group) -> u32 {
    let replicas = group.observed.component.spec.replicas;
    let all = i32::try_from(replicas).ok().map(IntOrString::Int);
    let was_all = group.observed.budgets.iter().flat_map(|it| &it.spec).any(|spec| spec.min_available == all);
    let is_only_copy = group.assignment().is_some_and(|it| match &it.state {
        GroupState::Bootstrapping(_) => true,
        GroupState::Appointed(state) => {
            state.quorum.is_alone(&state.primary)
                || (was_all && state.quorums().any(|it| it.is_alone(&state.primary)))
        }
        _ => false,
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
