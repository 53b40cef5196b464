//! Finds the first thing that keeps each member from working, in its source's own words.

use std::time::Duration;

use ballast_api::Quantity;
use ballast_model::{Blocker, Code};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, PersistentVolumeClaim, Pod};
use kube::ResourceExt;

use super::{
    Group, Note, Work,
    seat::{Seat, is_bound},
    workload,
};
use crate::{Kind, Target, appointed};

/// After this long, a wait that is normal at first is reported as a fault. It still goes on.
const CLAIM_PATIENCE: Duration = Duration::from_secs(30);
const AGENT_PATIENCE: Duration = Duration::from_secs(10);
const LAST_LINES: usize = 6;
const SAVE_THE_VOLUME: &str = "Do not delete the pod: the volume would go with it, and may be the only copy. \
    Set the PersistentVolume's reclaim policy to Retain, or move the primary to a member whose claim is intact.";

pub fn explain(group: &Group, work: &mut Work) {
    work.blockers.extend(group.observed.refusals.iter().cloned());
    for seat in &group.seats {
        let in_use = !group.is_winding_down() && workload::is_needed(group, seat);
        let claim = seat
            .claim
            .filter(|_| in_use || group.would_lose_data(seat) && !group.is_deleting())
            .and_then(|claim| claim_blocker(group, seat, claim));
        let pod = seat.pod.and_then(|pod| pod_blocker(group, seat, pod, in_use));
        let only_awaits_claim = |pod: &Blocker| {
            pod.code == Code::Unschedulable && pod.evidence.to_lowercase().contains("persistentvolumeclaim")
        };
        work.blockers.extend(pod.filter(|pod| claim.is_none() || !only_awaits_claim(pod)));
        work.blockers.extend(claim);
    }
}

pub fn wanted_notes(group: &Group) -> Vec<String> {
    let claims = group
        .seats
        .iter()
        .filter_map(|seat| seat.claim.filter(|claim| !is_bound(claim) || shortfall(claim).is_some())?.uid());
    let starting = group
        .seats
        .iter()
        .filter(|seat| seat.node.is_some() && !seat.is_running(&group.render.definition.container));
    claims.chain(starting.filter_map(|seat| seat.staying_pod()?.uid())).collect()
}

fn note<'a>(group: &'a Group, object: &impl ResourceExt) -> Option<&'a Note> {
    group.observed.notes.get(&object.uid()?)
}

/// Says so if a bound claim has less than it asks for.
fn shortfall(claim: &PersistentVolumeClaim) -> Option<String> {
    let asked = Quantity::from(claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")?);
    let has = Quantity::from(claim.status.as_ref()?.capacity.as_ref()?.get("storage")?);
    (has.bytes() < asked.bytes()).then(|| format!("it has {has} of {asked}"))
}

fn claim_blocker(group: &Group, seat: &Seat, claim: &PersistentVolumeClaim) -> Option<Blocker> {
    let object = Target::new(Kind::PersistentVolumeClaim, &claim.metadata).to_string();
    if claim.metadata.deletion_timestamp.is_some() {
        let blocker = Blocker::new(Code::ClaimDeleted, object, "it is being deleted");
        return Some(if group.would_lose_data(seat) {
            blocker.with_remedy(SAVE_THE_VOLUME)
        } else {
            blocker
        });
    }
    if is_bound(claim) {
        let note = note(group, claim);
        let code =
            if note.is_some_and(|note| note.warning) { Code::ClaimNotGrowing } else { Code::ClaimGrowing };
        return Some(Blocker::new(
            code,
            object,
            format!("{}. {}", shortfall(claim)?, note.map_or("", |note| &note.message)),
        ));
    }
    let is_overdue =
        claim.creation_timestamp().is_some_and(|created| group.view.since(created.0) > CLAIM_PATIENCE);
    let (is_fault, evidence) = match note(group, claim) {
        // These wait for the scheduler, whose own message says why.
        Some(note) if note.reason.starts_with("WaitFor") => (false, note.message.as_str()),
        Some(note) => (note.warning || is_overdue, note.message.as_str()),
        None => (is_overdue, "no volume is bound to it, and no provisioner has said why"),
    };
    Some(Blocker::new(if is_fault { Code::ClaimUnbound } else { Code::ClaimPending }, object, evidence))
}

fn pod_blocker(group: &Group, seat: &Seat, pod: &Pod, in_use: bool) -> Option<Blocker> {
    let blocker = |code, evidence: &str| Some(Blocker::on_pod(code, &seat.name, evidence));
    let report = group.view.live(&seat.name);
    if let Some((name, why)) =
        seat.node.and_then(|(name, node)| Some((name, node.trouble.as_ref()?))).filter(|_| report.is_none())
    {
        return blocker(Code::NodeUnreachable, &format!("its node {name} is not ready: {why}"));
    }
    if pod.metadata.deletion_timestamp.is_some() || !in_use {
        return match pod.finalizers() {
            [] => blocker(Code::PodTerminating, "it is shutting down"),
            finalizers => blocker(
                Code::PodTerminating,
                &format!("it is held by the finalizers {}", finalizers.join(", ")),
            ),
        };
    }
    // A pod's status can be long out of date, so its agent has the last word.
    if let Some(report) = report {
        let unready = (!seat.is_ready())
            .then(|| Blocker::on_pod(Code::PodStarting, &seat.name, "it is not yet marked ready"));
        return appointed::member_blocker(&seat.name, report, group.assignment(), &group.view)
            .or(unready.filter(|_| group.serving_primary().is_some()));
    }
    startup_blocker(group, seat, pod).or_else(|| silent_agent(group, seat, pod))
}

fn startup_blocker(group: &Group, seat: &Seat, pod: &Pod) -> Option<Blocker> {
    let blocker = |code, evidence: &str| Some(Blocker::on_pod(code, &seat.name, evidence));
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    if let Some(condition) = conditions.find(|it| it.type_ == "PodScheduled" && it.status == "False") {
        return blocker(
            Code::Unschedulable,
            condition.message.as_deref().unwrap_or("the scheduler gave no reason"),
        );
    }
    if let Some(status) = pod.status.as_ref().filter(|_| workload::has_ended(pod)) {
        let words = [&status.phase, &status.reason, &status.message].into_iter().flatten();
        return blocker(Code::PodFailed, &words.cloned().collect::<Vec<_>>().join(": "));
    }
    let is_overdue =
        pod.creation_timestamp().is_some_and(|created| group.view.since(created.0) > CLAIM_PATIENCE);
    if let Some(spec) = pod.spec.as_ref().filter(|_| {
        is_overdue
            && seat.node.is_none()
            && seat.claim.is_some_and(|it| {
                is_bound(it) || note(group, it).is_some_and(|it| it.reason.starts_with("WaitFor"))
            })
    }) {
        let evidence = match &spec.node_name {
            Some(node) => format!("there is no node {node}"),
            None => format!(
                "the scheduler {} has not placed it",
                spec.scheduler_name.as_deref().unwrap_or_default()
            ),
        };
        return blocker(Code::Unschedulable, &evidence);
    }
    if let Some(message) = failed_pull(pod) {
        return blocker(Code::ImagePullFailed, message);
    }
    if let Some((container, end)) =
        containers(pod).find_map(|container| Some((container, crash(group, container)?)))
    {
        let reason = end.reason.as_deref().unwrap_or_default();
        let lines: Vec<&str> = end.message.as_deref().unwrap_or_default().lines().collect();
        let last_lines = lines[lines.len().saturating_sub(LAST_LINES)..].join("\n");
        let evidence = format!(
            "container {} exited with code {} ({reason}): {last_lines}",
            container.name, end.exit_code
        );
        return blocker(
            if reason == "OOMKilled" { Code::OutOfMemory } else { Code::ContainerCrashed },
            &evidence,
        );
    }
    waiting(pod, |reason| reason.ends_with("Error"))
        .and_then(|message| blocker(Code::PodSetupFailed, message))
}

fn silent_agent(group: &Group, seat: &Seat, pod: &Pod) -> Option<Blocker> {
    let running =
        seat.container(&group.render.definition.container).and_then(|it| it.state.as_ref()?.running.as_ref());
    let age =
        running.and_then(|running| running.started_at.as_ref()).map(|started| group.view.since(started.0));
    let (code, evidence) = match (age, note(group, pod)) {
        (Some(age), _) if age > AGENT_PATIENCE && seat.agent.is_some() => {
            (Code::AgentUnreachable, "its agent has stopped answering".into())
        }
        (Some(age), _) if age > AGENT_PATIENCE => {
            let host = &group.observed.platform.operator_host;
            (Code::AgentUnreachable, format!("its container runs, but its agent has not connected to {host}"))
        }
        (Some(_), _) => (Code::PodStarting, "its agent is starting".into()),
        (None, Some(note)) if note.warning && note.reason != "FailedScheduling" => {
            (Code::PodSetupFailed, note.message.clone())
        }
        (None, Some(note)) => (Code::PodStarting, note.message.clone()),
        (None, None) if seat.node.is_none() => (Code::PodStarting, "it has not been given a node yet".into()),
        (None, None) => (Code::PodStarting, "its containers are being created".into()),
    };
    Some(Blocker::on_pod(code, &seat.name, evidence))
}

pub fn failed_pull(pod: &Pod) -> Option<&str> {
    waiting(pod, |reason| reason.contains("Image"))
}

fn waiting(pod: &Pod, is_cause: fn(&str) -> bool) -> Option<&str> {
    let mut states = containers(pod).filter_map(|container| container.state.as_ref()?.waiting.as_ref());
    let state = states.find(|state| state.reason.as_deref().is_some_and(is_cause))?;
    state.message.as_deref().or(state.reason.as_deref())
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| status.init_container_statuses.iter().chain(&status.container_statuses))
        .flatten()
}

/// How a container last ended, unless it has since finished its job or run for a good while.
fn crash<'a>(group: &Group, container: &'a ContainerStatus) -> Option<&'a ContainerStateTerminated> {
    let state = container.state.as_ref()?;
    let started = state.running.as_ref().and_then(|running| running.started_at.as_ref());
    if started.is_some_and(|started| group.view.since(started.0) > AGENT_PATIENCE) {
        return None;
    }
    let end = state.terminated.as_ref().or(container.last_state.as_ref()?.terminated.as_ref())?;
    (end.exit_code != 0 || state.waiting.is_some()).then_some(end)
}
