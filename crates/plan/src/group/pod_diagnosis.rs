//! Why a pod does not work, in the words of the scheduler, the kubelet or its agent.

use std::time::Duration;

use ballast_model::{Blocker, Code, addon::MASK};
use ballast_protocol::{describe, messages::LinkFailure, planner};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod};
use kube::ResourceExt;

use super::{
    Group, Note, addon,
    instance::{Instance, is_bound},
    placement::stranded,
    workload,
};

/// An agent that has not connected by then is asked why.
const AGENT_PATIENCE: Duration = Duration::from_secs(6);
/// A container that has run this long is taken to have got over its last crash.
const RECOVERED_AFTER: Duration = Duration::from_secs(10);
const LAST_LINES: usize = 6;

pub fn blocker(group: &Group, instance: &Instance, pod: &Pod, in_use: bool) -> Option<Blocker> {
    let blocker = |(code, evidence): (Code, String)| Blocker::on_pod(code, &instance.name, evidence);
    let report = group.view.live(&instance.name);
    if let Some((name, why)) = instance
        .node
        .and_then(|(name, node)| Some((name, node.trouble.as_ref()?)))
        .filter(|_| report.is_none())
    {
        let code =
            if why.contains("NetworkReady=false") { Code::PodNetworkDown } else { Code::NodeUnreachable };
        return Some(blocker((code, format!("its node {name} is not ready: {why}"))));
    }
    if pod.metadata.deletion_timestamp.is_some() || !in_use {
        return Some(match pod.finalizers() {
            [] => blocker((Code::PodTerminating, "it is shutting down".into())),
            finalizers => blocker((
                Code::PodTerminating,
                format!("it is held by the finalizers {}", finalizers.join(", ")),
            ))
            .with_remedy("If it does not pass, check the controllers that set these finalizers."),
        });
    }
    let Some(report) = report else {
        let cause = placement(group, instance, pod).or_else(|| container_trouble(group, pod, ""));
        return Some(blocker(cause.unwrap_or_else(|| silence(group, instance, pod))));
    };
    if pod.annotations().contains_key(ballast_api::labels::INSPECTS) {
        return None;
    }
    // A pod's status can be long out of date, so of its own container the agent has the last word.
    let sidecar =
        container_trouble(group, pod, &group.render.definition.container).filter(|_| !instance.is_ready());
    let unready = (!instance.is_ready() && group.health.is_serving)
        .then(|| (Code::PodStarting, format!("it is not marked ready; {}", describe(&report.state))));
    let of_member = || planner::member_blocker(&instance.name, report, group.assignment(), &group.view);
    sidecar.map(blocker).or_else(of_member).or(unready.map(blocker))
}

fn placement(group: &Group, instance: &Instance, pod: &Pod) -> Option<(Code, String)> {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    if let Some(condition) = conditions.find(|it| it.type_ == "PodScheduled" && it.status == "False") {
        let words = condition.message.as_deref().unwrap_or("the scheduler gave no reason");
        return Some(match stranded(group, instance, words) {
            Some(evidence) => (Code::VolumeUnreachable, evidence),
            None => (Code::Unschedulable, words.to_owned()),
        });
    }
    if let Some(status) = pod.status.as_ref().filter(|_| workload::has_ended(pod)) {
        let words = [&status.phase, &status.reason, &status.message].into_iter().flatten();
        return Some((Code::PodFailed, words.cloned().collect::<Vec<_>>().join(": ")));
    }
    let awaits_only_scheduler = instance.node.is_none()
        && instance.data.claim.is_some()
        && instance
            .claims()
            .all(|claim| is_bound(claim) || group.note(claim).is_some_and(Note::awaits_scheduler));
    let spec = pod.spec.as_ref().filter(|_| awaits_only_scheduler && group.is_overdue(pod))?;
    let evidence = match &spec.node_name {
        Some(node) => format!("there is no node {node}"),
        None => {
            format!("the scheduler {} has not placed it", spec.scheduler_name.as_deref().unwrap_or_default())
        }
    };
    Some((Code::Unschedulable, evidence))
}

fn container_trouble(group: &Group, pod: &Pod, except: &str) -> Option<(Code, String)> {
    let others = || containers(pod).filter(|container| container.name != except);
    if let Some(message) = waiting(others(), is_about_image) {
        return Some((Code::ImagePullFailed, message.to_owned()));
    }
    if let Some((container, end)) = others().find_map(|container| Some((container, crash(group, container)?)))
    {
        let reason = end.reason.as_deref().unwrap_or_default();
        let lines: Vec<&str> = end.message.as_deref().unwrap_or_default().lines().collect();
        let mut last_lines = lines[lines.len().saturating_sub(LAST_LINES)..].join("\n");
        if let Some(logged) = group.observed.last_lines.get(&pod.uid()?).filter(|_| last_lines.is_empty()) {
            last_lines.clone_from(logged);
        }
        // An add-on's containers all have the passwords, and scripts that may print them.
        for password in addon::passwords(group) {
            last_lines = last_lines.replace(password.expose(), MASK);
        }
        let evidence = format!(
            "container {} exited with code {} ({reason}): {last_lines}",
            container.name, end.exit_code
        );
        return Some((
            if reason == "OOMKilled" { Code::OutOfMemory } else { Code::ContainerCrashed },
            evidence,
        ));
    }
    waiting(others(), |reason| reason.ends_with("Error"))
        .map(|message| (setup_code("", message), message.to_owned()))
}

/// The kubelet has one reason for many causes.
fn setup_code(reason: &str, message: &str) -> Code {
    let lacks_secret =
        (message.contains("secret \"") && message.contains("not found")) || message.contains(" in Secret ");
    match reason {
        _ if lacks_secret => Code::SecretMissing,
        "FailedMount" | "FailedAttachVolume" | "FailedMapVolume" => Code::MountFailed,
        // Its Event can come long before the pod's status.
        "Failed" if message.contains("pull image") || message.contains("ImagePull") => Code::ImagePullFailed,
        "NetworkNotReady" => Code::PodNetworkDown,
        "FailedCreatePodSandBox" if message.contains("network") => Code::PodNetworkDown,
        _ => Code::PodSetupFailed,
    }
}

/// Its container has run for a while, and its agent is not heard.
pub fn is_mute(group: &Group, instance: &Instance) -> bool {
    let started = instance
        .container(&group.render.definition.container)
        .and_then(|it| it.state.as_ref()?.running.as_ref()?.started_at.as_ref());
    group.view.live(&instance.name).is_none()
        && started.is_some_and(|started| group.view.since(started.0) > AGENT_PATIENCE)
}

fn silence(group: &Group, instance: &Instance, pod: &Pod) -> (Code, String) {
    let host = &group.observed.platform.operator_host;
    if is_mute(group, instance) {
        return match pod.uid().and_then(|uid| group.observed.link_failures.get(&uid)) {
            Some(LinkFailure::Lookup(why)) => {
                (Code::DnsFailure, format!("its agent cannot resolve {host}: {why}"))
            }
            Some(LinkFailure::Connection(why)) => {
                (Code::AgentUnreachable, format!("its agent is not connected to {host}: {why}"))
            }
            None if instance.agent.is_some() => {
                (Code::AgentUnreachable, "its agent has stopped answering".into())
            }
            None => (
                Code::AgentUnreachable,
                format!("its container runs, but its agent has not connected to {host}"),
            ),
        };
    }
    match group.note(pod) {
        _ if instance.is_running(&group.render.definition.container) => {
            (Code::PodStarting, "its agent is starting".into())
        }
        Some(note) if note.warning && note.reason != "FailedScheduling" => {
            (setup_code(&note.reason, &note.message), note.message.clone())
        }
        Some(note) => (Code::PodStarting, note.message.clone()),
        None if instance.node.is_none() => (Code::PodStarting, "it has not been given a node yet".into()),
        None => (Code::PodStarting, "its containers are being created".into()),
    }
}

/// Somebody else's container that crashed and left no message. The database's log may hold users' data.
pub fn wordless_crash<'a>(group: &Group, pod: &'a Pod) -> Option<&'a str> {
    let mut others = containers(pod).filter(|it| it.name != group.render.definition.container);
    others.find(|it| crash(group, it).is_some_and(|end| end.message.is_none())).map(|it| it.name.as_str())
}

pub fn failed_pull(pod: &Pod) -> Option<&str> {
    waiting(containers(pod), is_about_image)
}

fn is_about_image(reason: &str) -> bool {
    reason.contains("Image")
}

fn waiting<'a>(
    containers: impl Iterator<Item = &'a ContainerStatus>,
    is_cause: fn(&str) -> bool,
) -> Option<&'a str> {
    let mut states = containers.filter_map(|container| container.state.as_ref()?.waiting.as_ref());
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
    if started.is_some_and(|started| group.view.since(started.0) > RECOVERED_AFTER) {
        return None;
    }
    let end = state.terminated.as_ref().or(container.last_state.as_ref()?.terminated.as_ref())?;
    (end.exit_code != 0 || state.waiting.is_some()).then_some(end)
}
