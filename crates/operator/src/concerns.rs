//! Which other objects a change concerns.

use ballast_api::{Component, labels, operations::OpsRequest};
use ballast_plan::operation::affected;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::{Operator, api::Guarded, backups, operation::requests_for, triggers::Subject};

/// Runs a pass for those of a cluster's requests that the change may move on.
fn trigger_requests(operator: &Operator, neighbour: &impl ResourceExt, cluster: &str) {
    let namespace = neighbour.namespace().unwrap_or_default();
    let all = operator.caches.requests.starting_with(&namespace, "");
    for request in affected(&Vec::from_iter(requests_for(&all, cluster))) {
        operator.triggers.pull(Subject::OpsRequest, &namespace, &request.name_any());
    }
}

pub fn cluster_changed(operator: &Operator, cluster: &impl ResourceExt) {
    trigger_requests(operator, cluster, &cluster.name_any());
}

pub fn component_changed(operator: &Operator, component: &Guarded<Component>) {
    operator.triggers.cluster_of(component);
    component.0.iter().for_each(|component| backups::component_changed(operator, component));
    for link in component.0.iter().flat_map(|component| &component.spec.links) {
        operator.triggers.group(&component.namespace().unwrap_or_default(), link);
    }
    component.labels().get(labels::CLUSTER).inspect(|cluster| trigger_requests(operator, component, cluster));
}

pub fn request_changed(operator: &Operator, request: &Guarded<OpsRequest>) {
    if let Ok(request) = &request.0 {
        operator.triggers.cluster(&request.namespace().unwrap_or_default(), request.spec.cluster());
        trigger_requests(operator, request, request.spec.cluster());
    }
}

pub fn node_changed(operator: &Operator, node: &Node) {
    let has_member_there = |component: &Guarded<Component>| {
        let mut members = component.0.iter().flat_map(|it| &it.status).flat_map(|it| &it.members);
        members.any(|member| member.node == node.metadata.name)
    };
    for component in operator.caches.components.matching(has_member_there) {
        operator.triggers.group_of(&*component);
    }
}
