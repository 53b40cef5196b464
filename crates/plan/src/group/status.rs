//! A Component's status. `Running` means that nothing at all is awaited.

use std::time::Duration;

use ballast_api::{ComponentStatus, Conditions, MemberStatus, Phase, Summary, labels};
use ballast_model::{Blocker, Code, MemberName, Severity};
use ballast_protocol::{GroupPhase, planner};

use kube::ResourceExt;

use super::{
    Group, Work, address_book,
    claim_sizes::{asked_size, capacity},
    completion,
    instance::Instance,
    offline_expansion, patience, remedies, routing, series_upgrade, services,
};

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
    let began = record.election.as_ref().map(|it| it.since).or(record.primary_changes.last().map(|it| it.at));
    !group.health.is_serving && began.is_some_and(|began| group.view.since(began) < HANDOVER)
}

fn is_warming_up(group: &Group) -> bool {
    group.view.listening_for < WARM_UP
        && group.instances.iter().any(|instance| instance.is_ready() && instance.agent.is_none())
}

/// `new` are the new members of an online upgrade.
pub fn status(group: &Group, new: Option<&Group>, work: &Work) -> ComponentStatus {
    let component = group.observed.component;
    let previous = component.status.clone().unwrap_or_default();
    let ignores_ops_requests = group.observed.platform.ignores_ops_requests;
    if is_held_back(group) {
        return ComponentStatus { record: group.record.clone(), ignores_ops_requests, ..previous };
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
            .is_some_and(|it| it.phase() == GroupPhase::Bootstrapping && it.origin.restore().is_some());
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
    let members = group
        .instances
        .iter()
        .filter(|instance| instance.wanted || instance.pod.is_some())
        .map(|instance| member(group, instance))
        .chain(new.iter().flat_map(|new| new.instances.iter().map(|it| member(new, it))));
    ComponentStatus {
        summary,
        primary: primary.cloned(),
        running_version: primary
            .or(group.health.current.first())
            .and_then(|name| server_version(group, name))
            .or(previous.running_version),
        cleared_version: series_upgrade::cleared_version(group),
        slots: group.record.as_ref().filter(|_| !group.is_winding_down()).and_then(|it| group.view.slots(it)),
        members: members.collect(),
        restored: group
            .instances
            .iter()
            .find_map(|instance| Some(group.view.live(&instance.name)?.backups.restore.as_ref()?.progress)),
        services: services::status(group),
        ignores_ops_requests,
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
    let has_pods = group.instances.iter().any(|instance| instance.pod.is_some());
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
    group.view.reports.get(name)?.report.server_version.clone()
}

fn member(group: &Group, instance: &Instance) -> MemberStatus {
    let (assignment, role) = (group.assignment(), routing::role(group, instance));
    let awaits_pod = |claim| instance.pod.is_none() && offline_expansion::awaits_file_system(claim).is_some();
    let size = |claim| if awaits_pod(claim) { asked_size(claim) } else { capacity(claim) };
    MemberStatus {
        name: instance.name.clone(),
        role,
        is_synchronous: assignment.is_some_and(|it| it.counts_on(&instance.name)),
        ready: instance.is_ready()
            && (role.is_some()
                || group.health.current.contains(&instance.name) && group.view.kind.is_leaderless())
            && group.view.live(&instance.name).is_some(),
        up_to_date: instance.pod.is_some()
            && !instance.outdated
            && group.record.as_ref().is_some_and(|it| planner::has_settings(&instance.name, it, &group.view)),
        node: instance.node.map(|(name, _)| name.to_owned()),
        address: instance.address(),
        node_address: instance.pod.and_then(|pod| pod.status.as_ref()?.host_ip.clone()),
        endpoint: address_book::endpoint(group, instance),
        running_version: server_version(group, &instance.name),
        pod_uid: instance.pod.and_then(ResourceExt::uid),
        claim_uid: instance.data.claim.and_then(ResourceExt::uid),
        has_tls: instance.pod.is_some_and(|pod| pod.annotations().contains_key(labels::TLS)),
        tls: group.view.live(&instance.name).and_then(|report| report.tls.clone()),
        storage: instance.data.claim.and_then(size),
        extra_storage: instance
            .extra
            .iter()
            .filter_map(|it| Some((it.template.name.clone(), size(it.claim?)?)))
            .collect(),
    }
}
