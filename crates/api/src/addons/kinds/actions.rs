//! The lifecycle actions that an add-on declares.

use ballast_model::addon::Readiness;
use k8s_openapi::api::core::v1::EnvVar;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Opaque;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LifecycleActions {
    pub role_probe: Option<DeclaredAction>,
    pub available_probe: Option<DeclaredAction>,
    pub post_provision: Option<DeclaredAction>,
    pub pre_terminate: Option<DeclaredAction>,
    pub switchover: Option<DeclaredAction>,
    pub member_join: Option<DeclaredAction>,
    pub member_leave: Option<DeclaredAction>,
    pub account_provision: Option<DeclaredAction>,
    pub reconfigure: Option<DeclaredAction>,
    pub readonly: Opaque,
    pub readwrite: Opaque,
    pub data_dump: Opaque,
    pub data_load: Opaque,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ShardingActions {
    pub post_provision: Option<DeclaredAction>,
    pub pre_terminate: Option<DeclaredAction>,
    pub shard_add: Option<DeclaredAction>,
    pub shard_remove: Option<DeclaredAction>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DeclaredAction {
    pub exec: Option<Exec>,
    pub target_pod_selector: Option<Selector>,
    /// The role or the ordinal.
    pub matching_key: Option<String>,
    /// 0 means 30, and a negative number an hour.
    pub timeout_seconds: Option<i32>,
    pub pre_condition: Option<Readiness>,
    pub initial_delay_seconds: Option<u32>,
    pub period_seconds: Option<u32>,
    pub success_threshold: Option<u32>,
    pub failure_threshold: Option<u32>,
    pub retry_policy: Opaque,
    pub http: Opaque,
    pub grpc: Opaque,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Exec {
    pub command: Option<Vec<String>>,
    pub args: Option<Vec<String>>,
    pub env: Option<Vec<EnvVar>>,
    /// Without one, it runs in the server's container.
    pub image: Option<String>,
    /// Whose volume mounts that image gets.
    pub container: Option<String>,
    pub target_pod_selector: Option<Selector>,
    pub matching_key: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Selector {
    Any,
    All,
    Role,
    Ordinal,
}
