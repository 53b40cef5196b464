//! Replacing pods whose inputs have changed: one at a time, replicas first, halting at the first
//! that does not come back.

use ballast_model::{Blocker, Code, Follower, MemberName};
use k8s_openapi::api::core::v1::Pod;

use ballast_api::labels;
use kube::ResourceExt;

use super::{Group, Work, diagnosis, seat::Seat};
use crate::{Action, Kind, appointed};

pub fn converge(group: &Group, work: &mut Work) {
    let wanted = || group.seats.iter().filter(|seat| seat.wanted);
    // With no primary to follow no pod is ready, and the most that one can show is that nothing fails.
    let waits_for_primary = |seat: &Seat| {
        group.serving_primary().is_none()
            && group.view.live(&seat.name).is_some_and(|it| it.failure.is_none() && !it.terminating)
    };
    let new_pods_work = wanted().all(|seat| {
        (seat.outdated && seat.staying_pod().is_some()) || seat.is_ready() || waits_for_primary(seat)
    });
    let is_settled = is_settled(group);
    let primary = group.assignment().map(|assignment| &assignment.primary.name);
    let next = wanted().filter(|seat| seat.outdated).max_by_key(|seat| Some(&seat.name) != primary);
    for seat in wanted() {
        let Some(pod) = seat.staying_pod() else { continue };
        let is_its_turn = next.is_some_and(|next| next.name == seat.name);
        // A pod that serves nobody needs no turn: the edit may be what mends it.
        let replace = match seat.is_running(&group.render.definition.container) {
            false => seat.outdated || pulls_other_images(group, pod) || seat.is_doomed(),
            true if !seat.is_ready() => {
                seat.outdated && new_pods_work && is_its_turn_among_broken(group, seat)
            }
            true => is_its_turn && is_settled && (Some(&seat.name) != primary || !can_hand_over(group, seat)),
        };
        if replace && !group.would_lose_data(seat) {
            work.actions.extend(Action::delete(Kind::Pod, &pod.metadata));
        }
        if seat.outdated {
            work.blockers.push(Blocker::on_pod(
                Code::RollingOut,
                &seat.name,
                "its pod was made from an earlier spec",
            ));
        }
    }
}

/// The primary, if it is the last member with an outdated pod and so should hand over now.
pub fn primary_due(group: &Group) -> Option<MemberName> {
    let primary = group.serving_primary()?;
    let only_primary =
        group.seats.iter().filter(|seat| seat.wanted).all(|seat| seat.outdated == (seat.name == *primary));
    (only_primary && is_settled(group)).then(|| primary.clone())
}

/// Every member is there and caught up, so one may go.
fn is_settled(group: &Group) -> bool {
    let Some(assignment) = group.assignment().filter(|assignment| assignment.outgoing.is_empty()) else {
        return false;
    };
    let Some(primary) = appointed::serving_primary(assignment, &group.view) else { return false };
    group.seats.iter().filter(|seat| seat.wanted).all(|seat| {
        let incarnation = group
            .view
            .live(&seat.name)
            .filter(|report| !report.terminating)
            .map(|report| &report.incarnation);
        let is_current = incarnation.is_some_and(|it| {
            *it == assignment.primary.incarnation || primary.followers.get(it) == Some(&Follower::Current)
        });
        seat.is_ready() && is_current
    })
}

fn can_hand_over(group: &Group, primary: &Seat) -> bool {
    group
        .seats
        .iter()
        .any(|seat| seat.wanted && seat.name != primary.name && group.view.departure(&seat.name).is_none())
}

fn is_its_turn_among_broken(group: &Group, seat: &Seat) -> bool {
    let first = group.seats.iter().find(|seat| seat.wanted && seat.outdated && !seat.is_ready());
    first.is_some_and(|first| first.name == seat.name)
}

/// The chart's images are no input of the user's, but a pod that cannot pull its own gains by the new ones.
fn pulls_other_images(group: &Group, pod: &Pod) -> bool {
    diagnosis::failed_pull(pod).is_some()
        && pod.annotations().get(labels::IMAGES) != Some(&group.render.images())
}
