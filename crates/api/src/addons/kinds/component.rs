//! The ComponentDefinition resource.

use k8s_openapi::api::core::v1::{PodSpec, ServiceSpec};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DefinitionStatus, LifecycleActions, Variable};
use crate::{Opaque, Statements, kubeblocks::PasswordConfig, labels::Labels};

/// An engine: its pod, and the actions that run it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "apps.kubeblocks.io",
    version = "v1",
    kind = "ComponentDefinition",
    shortname = "cmpd",
    category = "kubeblocks",
    status = "DefinitionStatus",
    derive = "PartialEq",
    doc = "An engine: its pod, and the actions that run it.",
    printcolumn = r#"{"name": "SERVICE", "type": "string", "jsonPath": ".spec.serviceKind"}"#,
    printcolumn = r#"{"name": "SERVICE-VERSION", "type": "string", "jsonPath": ".status.serviceVersions"}"#,
    printcolumn = r#"{"name": "STATUS", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "AGE", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "REASON", "type": "string", "jsonPath": ".status.reason"}"#
)]
#[serde(rename_all = "camelCase", default)]
pub struct ComponentDefinitionSpec {
    pub provider: Option<String>,
    pub description: Option<String>,
    /// Also the scheme of the URI in each account's Secret.
    pub service_kind: Option<String>,
    /// Of the images in the runtime. A ComponentVersion adds others.
    pub service_version: Option<String>,
    pub labels: Option<Labels>,
    pub annotations: Option<Labels>,
    /// Its first container is the server.
    pub runtime: Option<PodSpec>,
    /// Those that a cluster can give claims for.
    pub volumes: Option<Vec<DeclaredVolume>>,
    pub services: Option<Vec<DeclaredService>>,
    pub configs: Option<Vec<FileTemplate>>,
    pub scripts: Option<Vec<FileTemplate>>,
    pub vars: Option<Vec<Variable>>,
    /// The one with the highest updatePriority is the primary's.
    pub roles: Option<Vec<DeclaredRole>>,
    pub system_accounts: Option<Vec<DeclaredAccount>>,
    pub lifecycle_actions: Option<LifecycleActions>,
    pub replicas_limit: Option<ReplicasLimit>,
    pub update_strategy: Option<String>,
    pub pod_management_policy: Opaque,
    pub pod_update_policy: Opaque,
    pub pod_upgrade_policy: Opaque,
    pub min_ready_seconds: Opaque,
    pub log_configs: Opaque,
    pub exporter: Opaque,
    pub tls: Opaque,
    pub available: Opaque,
    pub policy_rules: Opaque,
    pub service_ref_declarations: Opaque,
    pub host_network: Opaque,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DeclaredVolume {
    pub name: String,
    pub need_snapshot: Opaque,
    pub high_watermark: Opaque,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DeclaredService {
    /// What a cluster calls it.
    pub name: String,
    /// It follows the component's name.
    pub service_name: Option<String>,
    pub annotations: Option<Labels>,
    pub spec: Option<ServiceSpec>,
    pub role_selector: Option<String>,
    /// One for each pod.
    pub pod_service: Option<bool>,
    /// Only for a cluster that lists it.
    pub disable_auto_provision: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FileTemplate {
    pub name: String,
    /// A ConfigMap of Go templates, one for each file.
    pub template: String,
    /// The ConfigMap's. It defaults to default.
    pub namespace: Option<String>,
    pub volume_name: String,
    pub default_mode: Option<u32>,
    pub restart_on_file_change: Option<bool>,
    pub external_managed: Opaque,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DeclaredRole {
    pub name: String,
    pub update_priority: Option<i32>,
    /// Members are disturbed one at a time either way.
    pub participates_in_quorum: Option<bool>,
    pub is_exclusive: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DeclaredAccount {
    pub name: String,
    /// The engine or its postProvision makes it, not accountProvision.
    pub init_account: Option<bool>,
    pub statement: Option<Statements>,
    pub password_generation_policy: Option<PasswordConfig>,
    pub password_config: Option<PasswordConfig>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ReplicasLimit {
    pub min_replicas: Option<u32>,
    pub max_replicas: Option<u32>,
}
