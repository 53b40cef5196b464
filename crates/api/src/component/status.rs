//! The status of a Component.

use std::{collections::BTreeMap, net::IpAddr};

use ballast_model::{MemberName, Role, Slots, TlsDigests};
use ballast_protocol::{Endpoint, Record};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Quantity, Summary, schema::whole_object};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ComponentStatus {
    #[serde(flatten)]
    pub summary: Summary,
    /// The member that takes writes now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primary: Option<MemberName>,
    /// As the primary's server states it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_version: Option<String>,
    /// The spec's `nextVersion`, once the data has been checked and backed up for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub cleared_version: Option<ballast_model::Version>,
    /// What a shard owns, while its primary serves and knows every other member.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub slots: Option<Slots>,
    /// Those that are wanted, and those that still have a pod.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<MemberStatus>,
    /// While a member reads a backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored: Option<ballast_model::Progress>,
    /// Those that exist.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceStatus>,
    /// The operator serves no OpsRequests, so the command line must make none.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ignores_ops_requests: bool,
    /// Who is primary, and who holds each commit. Failover rests on it: do not edit it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "whole_object")]
    pub record: Option<Record>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberStatus {
    pub name: MemberName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// Commits may wait for it.
    #[serde(rename = "witness", default)]
    pub is_synchronous: bool,
    #[serde(default)]
    pub ready: bool,
    /// Its pod and its server's settings are as the spec says.
    #[serde(default)]
    pub up_to_date: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// That node's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_address: Option<String>,
    /// Its pod's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub address: Option<IpAddr>,
    /// What it tells clients and other members.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Endpoint>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub running_version: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_uid: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim_uid: Option<String>,
    /// Its volume's size. While it has no pod, the size that the next will find.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage: Option<Quantity>,
    /// Likewise, for its other volumes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub extra_storage: BTreeMap<String, Quantity>,
    /// Its pod was made to have a certificate.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_tls: bool,
    /// What its server has loaded, while that runs and is heard of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<TlsDigests>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceStatus {
    pub name: String,
    /// It is as the spec says, and has its load balancer if it asks for one.
    pub ready: bool,
    /// Where clients outside Kubernetes reach it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external: Option<String>,
}
