//! The OpsRequest resource.

use kube::{CustomResource, Resource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{OpsStatus, payload::*};
use crate::{
    AnyCluster, Dialect, Opaque,
    kubeblocks::{Cluster, text},
    zalando::Postgresql,
};

/// An annotation that lists requests which must succeed first.
pub const DEPENDS_ON: &str = "operations.kubeblocks.io/dependent-on-successful-ops";

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "operations.kubeblocks.io",
    version = "v1alpha1",
    kind = "OpsRequest",
    namespaced,
    shortname = "ops",
    category = "kubeblocks",
    category = "all",
    status = "OpsStatus",
    doc = "One operation on a cluster.",
    validation = Rule::new("self.spec.type == oldSelf.spec.type && self.spec.clusterName == oldSelf.spec.clusterName")
        .message("type and clusterName cannot be changed; make a new request"),
    printcolumn = r#"{"name": "TYPE", "type": "string", "jsonPath": ".spec.type"}"#,
    printcolumn = r#"{"name": "CLUSTER", "type": "string", "jsonPath": ".spec.clusterName"}"#,
    printcolumn = r#"{"name": "STATUS", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "PROGRESS", "type": "string", "jsonPath": ".status.progress"}"#,
    printcolumn = r#"{"name": "AGE", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "REASON", "type": "string", "jsonPath": ".status.reason"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct OpsRequestSpec {
    /// A Cluster, or else a postgresql. Write pg/NAME for a postgresql that shares its name with a Cluster.
    #[schemars(length(max = 63))]
    pub cluster_name: String,
    #[serde(rename = "type")]
    pub type_: OpsType,
    /// Skips the queue, and lets a healthy member be rebuilt.
    pub force: Option<bool>,
    /// Keeps a forced request in the queue.
    pub enqueue_on_force: Option<bool>,
    /// Ends the request, and takes its edit back where that is possible.
    pub cancel: Option<bool>,
    /// How long to wait, after leaving the queue, for a cluster that the request can apply to.
    pub pre_condition_deadline_seconds: Option<u32>,
    /// The request is aborted this long after its start. Its edit stays.
    pub timeout_seconds: Option<u32>,
    pub ttl_seconds_after_succeed: Option<u32>,
    pub ttl_seconds_after_unsuccessful_completion: Option<u32>,
    pub start: Option<Vec<ComponentName>>,
    pub stop: Option<Vec<ComponentName>>,
    pub restart: Option<Vec<ComponentName>>,
    pub horizontal_scaling: Option<Vec<HorizontalScaling>>,
    pub vertical_scaling: Option<Vec<VerticalScaling>>,
    pub volume_expansion: Option<Vec<VolumeExpansion>>,
    pub upgrade: Option<Upgrade>,
    pub reconfigures: Option<Vec<Reconfigure>>,
    pub switchover: Option<Vec<Switchover>>,
    pub expose: Option<Vec<Expose>>,
    pub rebuild_from: Option<Vec<RebuildFrom>>,
    pub backup: Option<BackupRequest>,
    /// clusterName is then that of the new cluster.
    pub restore: Option<RestoreRequest>,
    #[serde(default)]
    pub custom: Opaque,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OpsType {
    #[default]
    Start,
    Stop,
    Restart,
    HorizontalScaling,
    VerticalScaling,
    VolumeExpansion,
    Upgrade,
    Reconfiguring,
    Switchover,
    Expose,
    RebuildInstance,
    Backup,
    Restore,
    Custom,
}

impl OpsType {
    /// It makes an object, and edits no cluster.
    pub fn creates(self) -> bool {
        matches!(self, Self::Backup | Self::Restore)
    }
}

/// The entries of a list that may be null.
pub fn each<T>(list: &Option<Vec<T>>) -> &[T] {
    list.as_deref().unwrap_or_default()
}

impl OpsRequestSpec {
    /// The cluster's own name, without the prefix that picks a dialect.
    pub fn cluster(&self) -> &str {
        self.cluster_name.strip_prefix(Postgresql::NAME_PREFIX).unwrap_or(&self.cluster_name)
    }

    pub fn is_only_for_zalando(&self) -> bool {
        self.cluster() != self.cluster_name
    }

    /// For each type: the field that holds its payload, and the component that each entry names, if any.
    pub fn payloads(&self) -> [(OpsType, &'static str, Vec<Option<&str>>); 11] {
        fn names<T>(list: &Option<Vec<T>>, name: fn(&T) -> &String) -> Vec<Option<&str>> {
            each(list).iter().map(|it| Some(name(it).trim())).collect()
        }
        let upgrades = self.upgrade.iter().flat_map(|it| names(&it.components, |it| &it.component_name));
        let switchovers = each(&self.switchover).iter().map(|it| {
            let of_object =
                || text(&it.component_object_name)?.strip_prefix(self.cluster())?.strip_prefix('-');
            text(&it.component_name).or_else(of_object)
        });
        [
            (OpsType::Start, "start", names(&self.start, |it| &it.component_name)),
            (OpsType::Stop, "stop", names(&self.stop, |it| &it.component_name)),
            (OpsType::Restart, "restart", names(&self.restart, |it| &it.component_name)),
            (
                OpsType::HorizontalScaling,
                "horizontalScaling",
                names(&self.horizontal_scaling, |it| &it.component_name),
            ),
            (
                OpsType::VerticalScaling,
                "verticalScaling",
                names(&self.vertical_scaling, |it| &it.component_name),
            ),
            (
                OpsType::VolumeExpansion,
                "volumeExpansion",
                names(&self.volume_expansion, |it| &it.component_name),
            ),
            (OpsType::Upgrade, "upgrade.components", upgrades.collect()),
            (OpsType::Reconfiguring, "reconfigures", names(&self.reconfigures, |it| &it.component_name)),
            (OpsType::Switchover, "switchover", switchovers.collect()),
            (
                OpsType::Expose,
                "expose",
                each(&self.expose).iter().map(|it| text(&it.component_name)).collect(),
            ),
            (OpsType::RebuildInstance, "rebuildFrom", names(&self.rebuild_from, |it| &it.component_name)),
        ]
    }

    /// The path of its own payload, and the component that each entry names.
    pub fn payload(&self) -> (String, Vec<Option<&str>>) {
        let own = self.payloads().into_iter().find(|(kind, ..)| *kind == self.type_);
        own.map(|(_, field, names)| (format!("spec.{field}"), names)).unwrap_or_default()
    }
}

impl OpsRequest {
    /// Which of the clusters of its name it is for. It stays with the kind of cluster that has adopted it.
    pub fn choose<'a>(&self, candidates: &'a [AnyCluster]) -> Option<&'a AnyCluster> {
        let owner = self
            .owner_references()
            .iter()
            .find(|it| it.kind == Cluster::kind(&()) || it.kind == Postgresql::kind(&()));
        let is_meant = |it: &&AnyCluster| match owner {
            Some(owner) => owner.kind == it.kind().kind,
            None => matches!(it, AnyCluster::Zalando(_)) || !self.spec.is_only_for_zalando(),
        };
        candidates.iter().filter(is_meant).min_by_key(|it| matches!(it, AnyCluster::Zalando(_)))
    }

    pub fn phase(&self) -> super::OpsPhase {
        self.status.as_ref().map(|status| status.phase).unwrap_or_default()
    }

    pub fn script(&self) -> Option<&super::Script> {
        self.status.as_ref()?.script.as_ref()
    }
}
