//! Creating and removing members' pods.

use ballast_api::labels;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{
    Group, Work, claims, rebuild,
    seat::{Seat, Volume},
};
use crate::{Action, Kind, Object, ownership::foreign};

const FAILED_POD_REST: std::time::Duration = std::time::Duration::from_secs(10);

pub fn wind_down(group: &Group, work: &mut Work) {
    let pods = group
        .seats
        .iter()
        .filter(|seat| group.is_deleting() || !group.would_lose_data(seat))
        .filter_map(|seat| seat.pod);
    work.actions.extend(pods.filter_map(|pod| Action::delete(Kind::Pod, &pod.metadata)));
    for seat in group.wanted().filter(|_| !group.is_deleting()) {
        claims::align_all(group, seat, work);
    }
}

pub fn converge(group: &Group, work: &mut Work) {
    for seat in &group.seats {
        if is_needed(group, seat) { provide(group, seat, work) } else { remove(group, seat, work) }
    }
}

/// A member beyond `replicas` keeps its pod until it is known to hold nothing that matters.
pub fn is_needed(group: &Group, seat: &Seat) -> bool {
    let may_matter = match group.assignment() {
        Some(assignment) => assignment.members.contains_key(&seat.name),
        None => true,
    };
    seat.wanted || (may_matter && seat.has_volume())
}

fn provide(group: &Group, seat: &Seat, work: &mut Work) {
    claims::provide(group, seat, work);

    let mut wanted_pod = match seat.data.claim.and_then(|claim| claim.annotations().get(labels::INHERITED)) {
        Some(inherited) => group.render.heir(&seat.name, inherited),
        None => group.render.pod(&seat.name),
    };
    match (seat.pod, seat.other_pod) {
        (Some(pod), _) if pod.annotations().contains_key(labels::INSPECTS) => {
            work.actions.extend(Action::delete(Kind::Pod, &pod.metadata));
        }
        (Some(pod), _) if has_ended(pod) => {
            // A kubelet that turns a pod away does so at once, and would again.
            let has_rested =
                pod.creation_timestamp().is_none_or(|created| group.view.since(created.0) > FAILED_POD_REST);
            work.actions.extend(Action::delete(Kind::Pod, &pod.metadata).filter(|_| has_rested));
        }
        (Some(pod), _) if rebuild::is_stranded(group, seat, pod) => {
            work.actions.extend(Action::delete(Kind::Pod, &pod.metadata));
        }
        (Some(pod), _) if !seat.outdated => {
            wanted_pod.annotations_mut().retain(|key, _| key != labels::IMAGES && key != labels::FILES);
            work.actions.extend(Action::align_metadata(Kind::Pod, &pod.metadata, &wanted_pod.metadata));
        }
        (Some(_), _) => {}
        (None, Some(other)) => work.blockers.push(foreign(Kind::Pod, &other.metadata)),
        // Only once the claim has been seen to be ours, or the pod could mount a stranger's data.
        (None, None) if group.render.definition.is_stateless || seat.volumes().all(Volume::is_mountable) => {
            rebuild::pin(group, seat, &mut wanted_pod);
            work.actions.push(Action::Create(Object::Pod(wanted_pod.into())));
        }
        (None, None) => {}
    }
}

fn remove(group: &Group, seat: &Seat, work: &mut Work) {
    if let Some(pod) = seat.pod {
        return work.actions.extend(Action::delete(Kind::Pod, &pod.metadata));
    }
    claims::remove(group, seat, work);
}

/// Evicted or shut down with its node. The kubelet never restarts such a pod.
pub fn has_ended(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Failed" | "Succeeded"))
}
