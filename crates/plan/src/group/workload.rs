//! Creating and removing members' pods.

use ballast_api::labels;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{
    Group, Work, claims,
    instance::{Instance, Volume},
    offline_expansion, rebuild,
};
use crate::{Action, Kind, Object, ownership::foreign};

const FAILED_POD_REST: std::time::Duration = std::time::Duration::from_secs(10);

pub fn wind_down(group: &Group, work: &mut Work) {
    let pods = group
        .instances
        .iter()
        .filter(|instance| group.is_deleting() || !group.would_lose_data(instance))
        .filter_map(|instance| instance.pod);
    work.actions.extend(pods.filter_map(|pod| Action::delete(Kind::Pod, &pod.metadata)));
    for instance in group.wanted().filter(|_| !group.is_deleting()) {
        claims::align_all(group, instance, work);
    }
}

pub fn converge(group: &Group, work: &mut Work) {
    for instance in group.instances {
        if is_needed(group, instance) {
            provide(group, instance, work)
        } else {
            remove(group, instance, work)
        }
    }
}

/// A member beyond `replicas` keeps its pod until it is known to hold nothing that matters.
pub fn is_needed(group: &Group, instance: &Instance) -> bool {
    let may_matter = match group.assignment() {
        Some(assignment) => assignment.members.contains_key(&instance.name),
        None => true,
    };
    instance.wanted || (may_matter && instance.has_volume())
}

fn provide(group: &Group, instance: &Instance, work: &mut Work) {
    claims::provide(group, instance, work);

    let mut wanted_pod =
        match instance.data.claim.and_then(|claim| claim.annotations().get(labels::INHERITED)) {
            Some(inherited) => group.render.pod_on_inherited_volume(&instance.name, inherited),
            None => group.render.pod(&instance.name),
        };
    let is_growing =
        |claim| offline_expansion::keeps_unmounted(claim, group.has_all_pods_but(instance), group.view.now);
    match (instance.pod, instance.other_pod) {
        (Some(pod), _) if pod.annotations().contains_key(labels::INSPECTS) => {
            work.actions.extend(Action::delete(Kind::Pod, &pod.metadata));
        }
        (Some(pod), _) if has_ended(pod) => {
            // A kubelet that turns a pod away does so at once, and would again.
            let has_rested =
                pod.creation_timestamp().is_none_or(|created| group.view.since(created.0) > FAILED_POD_REST);
            work.actions.extend(Action::delete(Kind::Pod, &pod.metadata).filter(|_| has_rested));
        }
        (Some(pod), _) if rebuild::is_stranded(group, instance, pod) => {
            work.actions.extend(Action::delete(Kind::Pod, &pod.metadata));
        }
        (Some(pod), _) if !instance.outdated => {
            wanted_pod.annotations_mut().retain(|key, _| key != labels::IMAGES && key != labels::FILES);
            work.actions.extend(Action::align_metadata(Kind::Pod, &pod.metadata, &wanted_pod.metadata));
        }
        (Some(_), _) => {}
        (None, Some(other)) => work.blockers.push(foreign(Kind::Pod, &other.metadata)),
        (None, None) if instance.claims().any(is_growing) => {}
        // Only once the claim has been seen to be ours, or the pod could mount a stranger's data.
        (None, None) if !group.has_claims() || instance.volumes().all(Volume::is_mountable) => {
            rebuild::pin(group, instance, &mut wanted_pod);
            work.actions.push(Action::Create(Object::Pod(wanted_pod.into())));
        }
        (None, None) => {}
    }
}

fn remove(group: &Group, instance: &Instance, work: &mut Work) {
    if let Some(pod) = instance.pod {
        return work.actions.extend(Action::delete(Kind::Pod, &pod.metadata));
    }
    claims::remove(group, instance, work);
}

/// Evicted or shut down with its node. The kubelet never restarts such a pod.
pub fn has_ended(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Failed" | "Succeeded"))
}
