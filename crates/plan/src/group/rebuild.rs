//! Giving up a member's volume, on request or because it is [damaged](super::damage), so that it is copied afresh.

use ballast_api::labels;
use ballast_model::{Blocker, Code, MemberName};
use ballast_protocol::planner;
use k8s_openapi::api::core::v1::{NodeSelectorRequirement, Pod};
use kube::ResourceExt;

use super::{Group, Work, claims, damage, instance::Instance};
use crate::{Action, Kind};

fn requested<'a>(group: &'a Group) -> impl Iterator<Item = &'a Instance<'a>> {
    let requests = &group.observed.component.spec.requests.rebuild;
    group.wanted().filter(|instance| {
        let named = requests.get(&instance.name).and_then(|rebuild| rebuild.claim.clone());
        (named.is_some() && instance.data.claim.and_then(ResourceExt::uid) == named)
            || damage::is_confirmed(group, instance)
    })
}

pub fn is_under_way(group: &Group, instance: &Instance) -> bool {
    group.observed.component.spec.requests.rebuild.contains_key(&instance.name)
        || requested(group).any(|it| it.name == instance.name)
}

/// The member whose turn it is: a replica before the primary, and none while another is still copying.
pub fn due(group: &Group) -> Option<MemberName> {
    let requests = &group.observed.component.spec.requests.rebuild;
    let is_waiting = |instance: &Instance| requested(group).any(|it| it.name == instance.name);
    let is_busy = group.wanted().any(|instance| {
        requests.contains_key(&instance.name) && !is_waiting(instance) && !instance.is_ready()
    });
    let primary = group.recorded_primary();
    let next = requested(group)
        .min_by_key(|instance| (!instance.has_deleted_claim(), Some(&instance.name) == primary));
    next.filter(|instance| !is_busy || instance.has_deleted_claim()).map(|instance| instance.name.clone())
}

pub fn converge(group: &Group, work: &mut Work) {
    let due = due(group);
    for instance in requested(group) {
        let evidence = if due.as_ref() != Some(&instance.name) {
            "it waits for its turn"
        } else if is_dispensable(group, instance) {
            // The claim goes first, or a new pod could mount it again.
            let pod = || Action::delete(Kind::Pod, &instance.pod?.metadata);
            work.actions.extend(claims::delete_next(instance).or_else(pod));
            "its volume is being deleted"
        } else {
            "its volume is kept until another member is primary and commits no longer rest on it"
        };
        work.blockers.push(Blocker::on_pod(Code::Rebuilding, &instance.name, evidence));
    }
}

/// Where a member's new volume is asked to be.
fn asked_node<'a>(group: &'a Group, instance: &Instance) -> Option<&'a String> {
    group.observed.component.spec.requests.rebuild.get(&instance.name)?.node.as_ref()
}

/// The first pod's node decides where its volume is made.
pub fn pin(group: &Group, instance: &Instance, pod: &mut Pod) {
    let Some(node) = asked_node(group, instance).filter(|_| !instance.has_volume()) else { return };
    pod.annotations_mut().insert(labels::PINNED.into(), node.clone());
    let affinity = pod.spec.get_or_insert_default().affinity.get_or_insert_default();
    let required = &mut affinity
        .node_affinity
        .get_or_insert_default()
        .required_during_scheduling_ignored_during_execution;
    let terms = &mut required.get_or_insert_default().node_selector_terms;
    terms.resize_with(terms.len().max(1), Default::default);
    for term in terms {
        term.match_fields.get_or_insert_default().push(NodeSelectorRequirement {
            key: "metadata.name".into(),
            operator: "In".into(),
            values: Some(vec![node.clone()]),
        });
    }
}

/// It still waits for a node that is no longer asked for.
pub fn is_stranded(group: &Group, instance: &Instance, pod: &Pod) -> bool {
    let is_placed = pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
    !is_placed
        && pod.annotations().get(labels::PINNED).is_some_and(|it| Some(it) != asked_node(group, instance))
}

/// Judged by the stored record, since an election would be.
fn is_dispensable(group: &Group, instance: &Instance) -> bool {
    let component = group.observed.component;
    let Some(assignment) = component.record().map(|record| &record.assignment) else { return false };
    (group.has_other_primary(instance) || group.view.kind.is_leaderless())
        && planner::can_do_without(&instance.name, assignment, component.spec.durability)
}
