//! Giving up a member's volume, on request or because it is [damaged](super::damage), so that it is copied afresh.

use ballast_api::labels;
use ballast_model::{Blocker, Code, MemberName};
use k8s_openapi::api::core::v1::{NodeSelectorRequirement, Pod};
use kube::ResourceExt;

use super::{Group, Work, claims, damage, seat::Seat};
use crate::{Action, Kind, appointed};

fn requested<'a>(group: &'a Group) -> impl Iterator<Item = &'a Seat<'a>> {
    let requests = &group.observed.component.spec.requests.rebuild;
    group.wanted().filter(|seat| {
        let named = requests.get(&seat.name).and_then(|rebuild| rebuild.claim.clone());
        (named.is_some() && seat.data.claim.and_then(ResourceExt::uid) == named)
            || damage::is_confirmed(group, seat)
    })
}

pub fn is_under_way(group: &Group, seat: &Seat) -> bool {
    group.observed.component.spec.requests.rebuild.contains_key(&seat.name)
        || requested(group).any(|it| it.name == seat.name)
}

/// The member whose turn it is: a replica before the primary, and none while another is still copying.
pub fn due(group: &Group) -> Option<MemberName> {
    let requests = &group.observed.component.spec.requests.rebuild;
    let is_waiting = |seat: &Seat| requested(group).any(|it| it.name == seat.name);
    let is_busy =
        group.wanted().any(|seat| requests.contains_key(&seat.name) && !is_waiting(seat) && !seat.is_ready());
    let primary = group.assignment().map(|assignment| &assignment.primary.name);
    let next = requested(group).min_by_key(|seat| (!seat.is_doomed(), Some(&seat.name) == primary));
    next.filter(|seat| !is_busy || seat.is_doomed()).map(|seat| seat.name.clone())
}

pub fn converge(group: &Group, work: &mut Work) {
    let due = due(group);
    for seat in requested(group) {
        let evidence = if due.as_ref() != Some(&seat.name) {
            "it waits for its turn"
        } else if is_dispensable(group, seat) {
            // The claim goes first, or a new pod could mount it again.
            let pod = || Action::delete(Kind::Pod, &seat.pod?.metadata);
            work.actions.extend(claims::delete_next(seat).or_else(pod));
            "its volume is being deleted"
        } else {
            "its volume is kept until another member is primary and commits no longer rest on it"
        };
        work.blockers.push(Blocker::on_pod(Code::Rebuilding, &seat.name, evidence));
    }
}

/// Where a member's new volume is asked to be.
fn asked_node<'a>(group: &'a Group, seat: &Seat) -> Option<&'a String> {
    group.observed.component.spec.requests.rebuild.get(&seat.name)?.node.as_ref()
}

/// The first pod's node decides where its volume is made.
pub fn pin(group: &Group, seat: &Seat, pod: &mut Pod) {
    let Some(node) = asked_node(group, seat).filter(|_| !seat.has_volume()) else { return };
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
pub fn is_stranded(group: &Group, seat: &Seat, pod: &Pod) -> bool {
    let is_placed = pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
    !is_placed && pod.annotations().get(labels::PINNED).is_some_and(|it| Some(it) != asked_node(group, seat))
}

/// Judged by the stored record, since an election would be.
fn is_dispensable(group: &Group, seat: &Seat) -> bool {
    let component = group.observed.component;
    let Some(assignment) = component.record().map(|record| &record.assignment) else { return false };
    (group.has_other_primary(seat) || group.view.family.is_leaderless)
        && assignment.ensemble.as_ref().is_none_or(|it| !it.has(&seat.name))
        && !crate::elected::errands::has_joined(assignment, &seat.name)
        && appointed::can_do_without(&seat.name, assignment, component.spec.durability)
}
