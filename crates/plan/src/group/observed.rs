//! What the operator has observed about one Component.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use ballast_api::{Catalogue, Component};
use ballast_model::{Blocker, Capability, Commands, Lineage};
use ballast_protocol::{LastReport, messages::LinkFailure};
use ballast_render::Platform;
use jiff::Timestamp;
use k8s_openapi::api::{
    core::v1::{Container, PersistentVolumeClaim, Pod, PodSpec, Secret, Service},
    discovery::v1::EndpointSlice,
    policy::v1::PodDisruptionBudget,
};

use super::RestorePoint;

/// One look at a Component. The lists hold every object whose name could be its, whoever owns it.
#[derive(Clone)]
pub struct Observed<'a> {
    pub component: &'a Component,
    pub catalogue: &'a Catalogue,
    pub platform: &'a Platform,
    pub now: Timestamp,
    pub listening_for: Duration,
    pub fresh_lineage: Lineage,
    /// The Components that its spec links it to.
    pub linked: Vec<Arc<Component>>,
    /// Perhaps [stripped](strip).
    pub pods: Vec<Arc<Pod>>,
    pub claims: Vec<Arc<PersistentVolumeClaim>>,
    pub services: Vec<Arc<Service>>,
    pub budgets: Vec<Arc<PodDisruptionBudget>>,
    pub secrets: Vec<Arc<Secret>>,
    pub slice: Option<Arc<EndpointSlice>>,
    /// The agents of the poolers that lead to its primary.
    pub poolers: Vec<LastReport>,
    pub nodes: BTreeMap<String, NodeState>,
    /// By the UID of their pod, so that a namesake from an earlier pod is never heard.
    pub agents: BTreeMap<String, Agent>,
    /// The latest Event about an object, by its UID.
    pub notes: BTreeMap<String, Note>,
    /// By the UID of a pod: why its agent has no connection.
    pub link_failures: BTreeMap<String, LinkFailure>,
    /// By the UID of a pod: the end of the log of somebody else's container that crashed.
    pub last_lines: BTreeMap<String, String>,
    /// What the API server refused in the last pass.
    pub refusals: Vec<Blocker>,
    /// What Backups ask of its members.
    pub jobs: BTreeMap<String, ballast_model::backup::Job>,
    /// The time that a restore waits for its archive to reach.
    pub flush: Option<jiff::Timestamp>,
    /// What it could be restored from.
    pub backups: Vec<RestorePoint>,
    pub commands: Commands,
}

impl Observed<'_> {
    pub(super) fn is_deleting(&self) -> bool {
        self.component.metadata.deletion_timestamp.is_some()
    }

    pub(super) fn is_winding_down(&self) -> bool {
        self.is_deleting() || self.component.spec.stopped
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeState {
    pub cordoned: bool,
    /// Why Kubernetes calls it not ready.
    pub trouble: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Agent {
    pub address: IpAddr,
    pub capabilities: BTreeSet<Capability>,
    pub last_report: LastReport,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

impl Note {
    /// Of a claim: the scheduler's own message then says why it waits.
    pub fn awaits_scheduler(&self) -> bool {
        self.reason.starts_with("WaitFor")
    }
}

/// Keeps of a pod what planners read. The rest would be most of the operator's memory.
pub fn strip(pod: &mut Pod) {
    let sized = |all: Vec<Container>| {
        all.into_iter()
            .map(|it| Container { name: it.name, resources: it.resources, ..Container::default() })
            .collect()
    };
    pod.spec = pod.spec.take().map(|spec| PodSpec {
        node_name: spec.node_name,
        scheduler_name: spec.scheduler_name,
        containers: sized(spec.containers),
        init_containers: spec.init_containers.map(sized),
        ..PodSpec::default()
    });
    if let Some(status) = &mut pod.status {
        for container in
            status.init_container_statuses.iter_mut().chain(&mut status.container_statuses).flatten()
        {
            (container.volume_mounts, container.user, container.allocated_resources) = (None, None, None);
        }
    }
}
