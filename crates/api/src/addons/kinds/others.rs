//! The ComponentVersion, ClusterDefinition and ShardingDefinition resources.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DefinitionStatus, ShardingActions};
use crate::Opaque;

/// The images of the versions of some engines.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "apps.kubeblocks.io",
    version = "v1",
    kind = "ComponentVersion",
    shortname = "cmpv",
    category = "kubeblocks",
    status = "DefinitionStatus",
    derive = "PartialEq",
    doc = "The images of the versions of some engines.",
    printcolumn = r#"{"name": "VERSIONS", "type": "string", "jsonPath": ".status.serviceVersions"}"#,
    printcolumn = r#"{"name": "STATUS", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "AGE", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "REASON", "type": "string", "jsonPath": ".status.reason"}"#
)]
#[serde(rename_all = "camelCase", default)]
pub struct ComponentVersionSpec {
    pub releases: Vec<DeclaredRelease>,
    pub compatibility_rules: Vec<CompatibilityRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DeclaredRelease {
    pub name: String,
    pub changes: Option<String>,
    pub service_version: String,
    /// By the name of a container or an action.
    pub images: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CompatibilityRule {
    /// Names, prefixes or regular expressions.
    pub comp_defs: Vec<String>,
    pub releases: Vec<String>,
}

/// The sets of components that clusters of an engine can have.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "apps.kubeblocks.io",
    version = "v1",
    kind = "ClusterDefinition",
    shortname = "cd",
    category = "kubeblocks",
    status = "DefinitionStatus",
    derive = "PartialEq",
    doc = "The sets of components that clusters of an engine can have.",
    printcolumn = r#"{"name": "TOPOLOGIES", "type": "string", "jsonPath": ".status.topologies"}"#,
    printcolumn = r#"{"name": "STATUS", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "AGE", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "REASON", "type": "string", "jsonPath": ".status.reason"}"#
)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterDefinitionSpec {
    pub topologies: Vec<DeclaredTopology>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DeclaredTopology {
    pub name: String,
    pub default: Option<bool>,
    pub components: Option<Vec<TopologyComponent>>,
    pub shardings: Option<Vec<TopologySharding>>,
    pub orders: Option<TopologyOrders>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TopologyComponent {
    pub name: String,
    pub comp_def: String,
    pub template: Opaque,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TopologySharding {
    pub name: String,
    pub sharding_def: String,
}

/// Each item is one stage, with commas between the names of those that go together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TopologyOrders {
    pub provision: Option<Vec<String>>,
    pub update: Option<Vec<String>>,
    pub terminate: Option<Vec<String>>,
}

/// How an engine runs as shards.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "apps.kubeblocks.io",
    version = "v1",
    kind = "ShardingDefinition",
    shortname = "sdd",
    category = "kubeblocks",
    status = "DefinitionStatus",
    derive = "PartialEq",
    doc = "How an engine runs as shards.",
    printcolumn = r#"{"name": "TEMPLATE", "type": "string", "jsonPath": ".spec.template.compDef"}"#,
    printcolumn = r#"{"name": "STATUS", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "AGE", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "REASON", "type": "string", "jsonPath": ".status.reason"}"#
)]
#[serde(rename_all = "camelCase", default)]
pub struct ShardingDefinitionSpec {
    pub template: ShardTemplate,
    pub shards_limit: Option<ShardsLimit>,
    pub system_accounts: Option<Vec<SharedAccount>>,
    pub lifecycle_actions: Option<ShardingActions>,
    pub provision_strategy: Opaque,
    pub update_strategy: Opaque,
    pub tls: Opaque,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ShardTemplate {
    pub comp_def: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ShardsLimit {
    pub min_shards: Option<u32>,
    pub max_shards: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SharedAccount {
    pub name: String,
    /// Every shard has the same password.
    pub shared: Option<bool>,
}
