//! A Component's status. `Running` means that nothing at all is awaited.

use std::time::Duration;

use ballast_api::{ComponentStatus, Conditions, MemberStatus, Phase, Summary, labels};
use ballast_model::Office;
use ballast_model::{Blocker, Code, MemberName, Severity};

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use super::{Group, Work, circle, completion, diagnosis, patience, remedies, routing, seat::Seat, services};
use crate::{elected, protocol};

/// Agents need this long to find a new operator. Until then their silence says nothing.
const WARM_UP: Duration = Duration::from_secs(10);

/// A change of primary should be over by then.
const HANDOVER: Duration = Duration::from_secs(2);

/// Whether the status stays as it is for now, apart from the record.
pub fn is_held_back(group: &Group) -> bool {
    is_warming_up(group) || is_handing_over(group)
}

/// Describing each moment of it would take writes that the next step has to queue behind.
fn is_handing_over(group: &Group) -> bool {
    let Some(record) = group.observed.component.record().filter(|it| Some(*it) == group.record.as_ref())
    else {
        return false;
    };
    let began = record.election.as_ref().map(|it| it.since).or(record.successions.last().map(|it| it.at));
    !group.standing.is_serving && began.is_some_and(|began| group.view.since(began) < HANDOVER)
}

fn is_warming_up(group: &Group) -> bool {
    group.view.listening_for < WARM_UP
        && group.seats.iter().any(|seat| seat.is_ready() && seat.agent.is_none())
}

pub fn status(group: &Group, work: &Work) -> ComponentStatus {
    let component = group.observed.component;
    let previous = component.status.clone().unwrap_or_default();
    if is_held_back(group) {
        return ComponentStatus { record: group.record.clone(), ..previous };
    }
    let (generation, now) = (component.metadata.generation, group.observed.now);
    let served_by = completion::write_target(group).ok();
    let (is_available, primary) = (served_by.is_some(), served_by.flatten());
    let mut blockers = work.blockers.clone();
    if blockers.iter().all(|blocker| blocker.severity() == Severity::Notice) {
        blockers.extend(completion::check(group, &work.actions).err());
    }
    let service = match is_available {
        true => Service::Up,
        false if patience::is_failing_over(group, &blockers) => Service::FailingOver,
        false => Service::Down,
    };
    let blockers = remedies::tailor(group, blockers);
    let worst = blockers.iter().map(Blocker::severity).min().filter(|worst| *worst != Severity::Notice);
    let is_restoring = !group.is_winding_down()
        && group
            .assignment()
            .is_some_and(|it| it.office == Office::Founding && it.origin.restore().is_some());
    let phase = match is_restoring {
        true if blockers.iter().any(|it| it.code == Code::RestoreFailed) => Phase::Failed,
        true => Phase::Creating,
        false => phase(group, previous.summary.phase, worst, service),
    };
    let mut summary = Summary::new(generation, phase, blockers, &previous.summary, now);
    let conditions = Conditions { previous: &previous.summary, generation, now };
    summary.conditions = vec![
        conditions.explained("Ready", phase == Phase::Running, &summary),
        conditions.explained("Available", is_available, &summary),
    ];
    let members =
        group.seats.iter().filter(|seat| seat.wanted || seat.pod.is_some()).map(|seat| member(group, seat));
    ComponentStatus {
        summary,
        primary: primary.cloned(),
        running_version: primary
            .or(group.standing.current.first())
            .and_then(|name| server_version(group, name))
            .or(previous.running_version),
        slots: group
            .assignment()
            .filter(|_| !group.is_winding_down())
            .and_then(|it| elected::slots(it, &group.view)),
        members: members.collect(),
        restored: group
            .seats
            .iter()
            .find_map(|seat| Some(group.view.live(&seat.name)?.backups.restore.as_ref()?.progress)),
        services: services::status(group),
        record: group.record.clone(),
    }
}

enum Service {
    Up,
    FailingOver,
    Down,
}

/// Only the lack of any blocker but notices makes it `Running`.
fn phase(group: &Group, previous: Phase, worst: Option<Severity>, service: Service) -> Phase {
    let has_pods = group.seats.iter().any(|seat| seat.pod.is_some());
    match (previous, worst) {
        _ if group.is_deleting() => Phase::Deleting,
        _ if group.is_winding_down() && has_pods => Phase::Stopping,
        _ if group.is_winding_down() => Phase::Stopped,
        (_, None) => Phase::Running,
        (Phase::Creating, _) => Phase::Creating,
        (Phase::Stopping | Phase::Stopped | Phase::Starting, _) => Phase::Starting,
        (_, Some(Severity::Fault)) => match service {
            Service::Up => Phase::Abnormal,
            Service::FailingOver => Phase::Updating,
            Service::Down => Phase::Failed,
        },
        (_, Some(_)) => Phase::Updating,
    }
}

fn server_version(group: &Group, name: &MemberName) -> Option<String> {
    group.view.heard.get(name)?.report.server_version.clone()
}

fn member(group: &Group, seat: &Seat) -> MemberStatus {
    let (assignment, role) = (group.assignment(), routing::role(group, seat));
    let awaits_pod = |claim: &PersistentVolumeClaim| {
        let mut conditions = claim.status.iter().flat_map(|status| status.conditions.iter().flatten());
        seat.pod.is_none() && conditions.any(|it| it.type_ == "FileSystemResizePending")
    };
    let size =
        |claim| if awaits_pod(claim) { diagnosis::asked_size(claim) } else { diagnosis::capacity(claim) };
    MemberStatus {
        name: seat.name.clone(),
        role,
        witness: assignment.is_some_and(|it| it.has_witness_named(&seat.name)),
        ready: seat.is_ready()
            && (role.is_some()
                || group.standing.current.contains(&seat.name) && group.view.family.is_leaderless)
            && group.view.live(&seat.name).is_some(),
        up_to_date: seat.pod.is_some()
            && !seat.outdated
            && group.record.as_ref().is_some_and(|it| protocol::has_settings(&seat.name, it, &group.view)),
        node: seat.node.map(|(name, _)| name.to_owned()),
        address: circle::address(seat),
        node_address: seat.pod.and_then(|pod| pod.status.as_ref()?.host_ip.clone()),
        endpoint: circle::endpoint(group, seat),
        running_version: server_version(group, &seat.name),
        pod_uid: seat.pod.and_then(ResourceExt::uid),
        claim_uid: seat.data.claim.and_then(ResourceExt::uid),
        has_tls: seat.pod.is_some_and(|pod| pod.annotations().contains_key(labels::TLS)),
        tls: group.view.live(&seat.name).and_then(|report| report.tls.clone()),
        storage: seat.data.claim.and_then(size),
        extra_storage: seat
            .extra
            .iter()
            .filter_map(|it| Some((it.template.name.clone(), size(it.claim?)?)))
            .collect(),
    }
}
