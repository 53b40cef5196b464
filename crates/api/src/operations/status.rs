//! The status of an OpsRequest, which also stores how far it has got.

use std::collections::{BTreeMap, BTreeSet};

use ballast_model::{Blocker, Format, MemberName};
use ballast_protocol::Requests;
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Edit;
use crate::schema::whole_object;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OpsPhase {
    #[default]
    Pending,
    Creating,
    Running,
    Cancelling,
    Succeed,
    Failed,
    Cancelled,
    Aborted,
}

impl OpsPhase {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeed | Self::Failed | Self::Cancelled | Self::Aborted)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct OpsStatus {
    #[schemars(with = "String")]
    pub phase: OpsPhase,
    /// Such as 1/3: pods, claims, Services or slots.
    pub progress: String,
    /// The message, on one line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What it waits for, or why it ended as it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Its own cause and its cluster's. It has at least one until it ends.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blockers: Vec<Blocker>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub components: BTreeMap<String, ComponentProgress>,
    /// When it left the queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_timestamp: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_timestamp: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cancel_timestamp: Option<Time>,
    /// A generation of the cluster that has its edit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_generation: Option<i64>,
    /// Its resourceVersion when first seen, which orders requests that were made in the same second.
    #[serde(rename = "ticket", skip_serializing_if = "Option::is_none")]
    pub queue_position: Option<String>,
    /// What it was found to mean when it started. Do not edit it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "whole_object")]
    pub script: Option<Script>,
}

impl OpsStatus {
    /// The progress before anything has been counted.
    pub const UNCOUNTED: &str = "-/-";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ComponentProgress {
    #[schemars(with = "String")]
    pub phase: crate::Phase,
    pub progress_details: Vec<ProgressDetail>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProgressDetail {
    pub object_key: String,
    #[schemars(with = "String")]
    pub status: StepStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepStatus {
    Processing,
    Succeed,
}

/// A request in absolute terms, stored before any of it is done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Script {
    pub format: Format<1>,
    pub cluster_uid: String,
    pub written: Timestamp,
    /// The generation of the request that it was written from.
    pub generation: Option<i64>,
    pub edits: Vec<Edit>,
    /// By the name of the Component.
    pub goals: BTreeMap<String, Goal>,
    /// By the name of the sharding.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reshardings: BTreeMap<String, Resharding>,
    /// The Components are no longer asked for anything.
    pub withdrawn: bool,
    /// It fails with this, once its edits are taken back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Goal {
    /// What is asked of the Component that is no edit of the cluster.
    pub requests: Requests,
    /// The members that progress is counted in.
    pub members: BTreeSet<MemberName>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub services: BTreeSet<String>,
    /// The sharding, if the Component is a shard. It may then come or go while the request runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sharding: Option<String>,
}

/// Numbers of shards.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resharding {
    pub from: usize,
    pub to: usize,
}
