//! Which other objects a change concerns.

use ballast_api::{Component, labels, operations::OpsRequest};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::{Operator, backups, triggers::Subject, watches::Guarded};

/// Runs a pass for each of a cluster's requests that has not ended.
pub fn nudge_requests(operator: &Operator, neighbour: &impl ResourceExt, cluster: &str) {
    let namespace = neighbour.namespace().unwrap_or_default();
    for request in operator.caches.requests.starting_with(&namespace, "") {
        if request.0.as_ref().is_ok_and(|it| it.spec.cluster_name == cluster && !it.phase().is_final()) {
            operator.triggers.pull(Subject::OpsRequest, &namespace, &request.name_any());
        }
    }
}

pub fn component_changed(operator: &Operator, component: &Guarded<Component>) {
    operator.triggers.cluster_of(component);
    component.0.iter().for_each(|component| backups::component_changed(operator, component));
    for link in component.0.iter().flat_map(|component| &component.spec.links) {
        operator.triggers.group(&component.namespace().unwrap_or_default(), link);
    }
    component.labels().get(labels::CLUSTER).inspect(|cluster| nudge_requests(operator, component, cluster));
}

pub fn request_changed(operator: &Operator, request: &Guarded<OpsRequest>) {
    if let Ok(request) = &request.0 {
        operator.triggers.pull(
            Subject::Cluster,
            &request.namespace().unwrap_or_default(),
            &request.spec.cluster_name,
        );
        nudge_requests(operator, request, &request.spec.cluster_name);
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
