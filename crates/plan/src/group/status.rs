//! A Component's status. `Running` means that nothing at all is awaited.

use std::time::Duration;

use ballast_api::{ComponentStatus, Conditions, MemberStatus, Phase, Summary};
use ballast_model::{Blocker, Code, MemberName, Severity};

use super::{Group, Work, routing};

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
    group.serving_primary().is_none() && began.is_some_and(|began| group.view.since(began) < HANDOVER)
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
    let primary =
        group.serving_primary().filter(|primary| routing::routed_to(group).as_ref() == Some(*primary));
    let mut blockers = work.blockers.clone();
    let was_running = component.current_summary().is_some_and(|summary| summary.phase == Phase::Running);
    let awaits_nothing = blockers.iter().all(|blocker| blocker.severity() == Severity::Notice);
    // Moving a label is no reason to leave Running, but Running is not reached before it is done.
    if awaits_nothing
        && !group.is_winding_down()
        && (primary.is_none() || !was_running && !work.actions.is_empty())
    {
        let evidence = work.actions.first().map_or("no primary serves yet".to_owned(), ToString::to_string);
        blockers.push(Blocker::new(Code::Reconciling, &group.view.group, evidence));
    }
    let worst = blockers.iter().map(Blocker::severity).min().filter(|worst| *worst != Severity::Notice);
    let phase = phase(group, previous.summary.phase, worst, primary.is_some());
    let mut summary = Summary::new(generation, phase, blockers, &previous.summary, now);
    let conditions = Conditions { previous: &previous.summary, generation, now };
    summary.conditions = vec![
        conditions.explained("Ready", phase == Phase::Running, &summary),
        conditions.explained("Available", primary.is_some(), &summary),
    ];
    let version =
        |name: &MemberName| group.view.heard.get(name).and_then(|heard| heard.report.server_version.clone());
    let members = group.seats.iter().filter(|seat| seat.pod.is_some()).map(|seat| MemberStatus {
        name: seat.name.clone(),
        role: routing::role(group, seat),
        witness: group
            .assignment()
            .is_some_and(|it| it.quorums().flat_map(|quorum| &quorum.members).any(|it| it.name == seat.name)),
        node: seat.node.map(|(name, _)| name.to_owned()),
        running_version: version(&seat.name),
    });
    ComponentStatus {
        summary,
        primary: primary.cloned(),
        running_version: primary.and_then(version).or(previous.running_version),
        members: members.collect(),
        record: group.record.clone(),
    }
}

fn phase(group: &Group, previous: Phase, worst: Option<Severity>, serving: bool) -> Phase {
    let has_pods = group.seats.iter().any(|seat| seat.pod.is_some());
    match (previous, worst) {
        _ if group.is_deleting() => Phase::Deleting,
        _ if group.is_winding_down() && has_pods => Phase::Stopping,
        _ if group.is_winding_down() => Phase::Stopped,
        (_, None) => Phase::Running,
        (Phase::Creating, _) => Phase::Creating,
        (Phase::Stopping | Phase::Stopped | Phase::Starting, _) => Phase::Starting,
        (_, Some(Severity::Fault)) if serving => Phase::Abnormal,
        (_, Some(Severity::Fault)) => Phase::Failed,
        (_, Some(_)) => Phase::Updating,
    }
}
