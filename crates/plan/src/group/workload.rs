//! Creating and removing members' claims and pods.

use ballast_api::{Quantity, Retention, labels};
use ballast_model::{Blocker, Code};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;

use super::{
    Group, Work, rebuild,
    seat::{Seat, is_bound, may_hold_data},
};
use crate::{
    Action, Change, Kind, Object, Target,
    ownership::{Ownership, foreign, ownership},
};

const FAILED_POD_REST: std::time::Duration = std::time::Duration::from_secs(10);

pub fn wind_down(group: &Group, work: &mut Work) {
    let pods = group
        .seats
        .iter()
        .filter(|seat| group.is_deleting() || !group.would_lose_data(seat))
        .filter_map(|seat| seat.pod);
    work.actions.extend(pods.filter_map(|pod| Action::delete(Kind::Pod, &pod.metadata)));
    for seat in group.wanted().filter(|_| !group.is_deleting()) {
        seat.claim.inspect(|claim| align_claim(group, seat, claim, &group.render.claim(&seat.name), work));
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

/// As late as is safe, so that an upgrade that fails can be reverted.
fn is_committed_to_version(group: &Group, seat: &Seat) -> bool {
    let has_run_it =
        !seat.outdated && group.view.live(&seat.name).is_some_and(|it| it.server_version.is_some());
    let all_run_it = group.seats.iter().all(|seat| !seat.outdated && seat.pod.is_some() == seat.is_ready());
    (group.standing.is_serving && all_run_it) || (has_run_it && !group.render.definition.can_undo_upgrade)
}

fn provide(group: &Group, seat: &Seat, work: &mut Work) {
    let mut wanted_claim = group.render.claim(&seat.name);
    if is_committed_to_version(group, seat) {
        let spec = &group.observed.component.spec;
        let annotations = wanted_claim.annotations_mut();
        annotations.insert(labels::DATA_VERSION.into(), spec.version.to_string());
        annotations.insert(labels::DEFINITION.into(), spec.definition.clone());
        annotations
            .extend((!spec.decider.is_ballast()).then(|| (labels::SELF_ELECTING.into(), "true".into())));
    }
    match (seat.claim, seat.other_claim) {
        (Some(claim), _) => align_claim(group, seat, claim, &wanted_claim, work),
        (None, Some(other)) if ownership(&other.metadata, &group.owner) == Ownership::Released => {
            work.actions.extend(Action::align_metadata(
                Kind::PersistentVolumeClaim,
                &other.metadata,
                &wanted_claim.metadata,
            ));
        }
        (None, Some(other)) => work.blockers.push(foreign(Kind::PersistentVolumeClaim, &other.metadata)),
        (None, None) => work.actions.push(Action::Create(Object::Claim(wanted_claim.into()))),
    }
    let mut wanted_pod = group.render.pod(&seat.name);
    match (seat.pod, seat.other_pod) {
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
            wanted_pod.annotations_mut().remove(labels::IMAGES);
            work.actions.extend(Action::align_metadata(Kind::Pod, &pod.metadata, &wanted_pod.metadata));
        }
        (Some(_), _) => {}
        (None, Some(other)) => work.blockers.push(foreign(Kind::Pod, &other.metadata)),
        // Only once the claim has been seen to be ours, or the pod could mount a stranger's data.
        (None, None) if seat.claim.is_some_and(|claim| claim.metadata.deletion_timestamp.is_none()) => {
            rebuild::pin(group, seat, &mut wanted_pod);
            work.actions.push(Action::Create(Object::Pod(wanted_pod.into())));
        }
        (None, None) => {}
    }
}

fn align_claim(
    group: &Group,
    seat: &Seat,
    claim: &PersistentVolumeClaim,
    wanted: &PersistentVolumeClaim,
    work: &mut Work,
) {
    let template = group.render.shape(&seat.name).data_claim;
    let target = Target::new(Kind::PersistentVolumeClaim, &claim.metadata);
    let spec = claim.spec.clone().unwrap_or_default();
    let size =
        spec.resources.and_then(|resources| Quantity::from(resources.requests?.get("storage")?).bytes());
    let other_class =
        template.storage_class_name.is_some() && template.storage_class_name != spec.storage_class_name;
    let asked_otherwise =
        claim.annotations().get(labels::STORAGE_CLASS) != template.storage_class_name.as_ref();
    if !may_hold_data(claim) && (asked_otherwise || size != template.size.bytes()) {
        // A claim's spec cannot change, and one that was never bound holds nothing.
        return work.actions.extend(Action::delete(Kind::PersistentVolumeClaim, &claim.metadata));
    }
    if other_class || size > template.size.bytes() {
        let evidence =
            "a volume can neither shrink nor change its class; the template applies to new members";
        work.blockers.push(Blocker::new(Code::FieldIgnored, target.to_string(), evidence));
    }
    let grow = (is_bound(claim) && size < template.size.bytes())
        .then(|| Action::Patch(target, Change::Storage(template.size.clone())));
    work.actions.extend(
        Action::align_metadata(Kind::PersistentVolumeClaim, &claim.metadata, &wanted.metadata).or(grow),
    );
}

fn remove(group: &Group, seat: &Seat, work: &mut Work) {
    if let Some(pod) = seat.pod {
        return work.actions.extend(Action::delete(Kind::Pod, &pod.metadata));
    }
    let may_go = |claim: &&PersistentVolumeClaim| {
        let is_spare =
            group.observed.component.spec.when_scaled == Retention::Delete && group.standing.is_serving;
        is_spare || !may_hold_data(claim)
    };
    work.actions.extend(
        seat.claim
            .filter(may_go)
            .and_then(|claim| Action::delete(Kind::PersistentVolumeClaim, &claim.metadata)),
    );
}

/// Evicted or shut down with its node. The kubelet never restarts such a pod.
pub fn has_ended(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Failed" | "Succeeded"))
}
