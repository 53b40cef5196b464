//! The messages between operator and agents, and between agents.
//!
//! A new operator must work with old agents, so fields are only ever added, with defaults.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use ballast_model::{
    Capability, Lineage, Lookup, MemberId, MemberName, Parameters, Password, Privilege, Provisions, Sizes,
    Tls, addon::AddOnInputs, backup::BackupTasks,
};
use serde::{Deserialize, Serialize};

use crate::{AddressBook, Assignment, RecordEpoch, Report};

pub const VERSION: u32 = 1;

pub const DIAGNOSTICS_PATH: &str = "/vitals";

/// How long an asynchronous primary may serve after asking for a lease that was granted.
pub const LEASE: Duration = Duration::from_secs(3);
/// How long a successor waits for such a lease, with a margin for clock drift and for stopping.
pub const LEASE_WAIT: Duration = Duration::from_millis(3500);

/// An agent's first message to the operator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hello {
    pub protocol: u32,
    pub agent_version: String,
    pub namespace: String,
    pub component: String,
    pub member: MemberName,
    pub pod_uid: String,
    pub address: IpAddr,
    #[serde(default)]
    pub capabilities: BTreeSet<Capability>,
}

/// A reading of the sender's clock. It is sent back, so that a lease counts from when it was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Sent(pub Duration);

/// A primary's question whether it still is one. Whoever says yes grants it a lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaseRequest {
    pub lineage: Lineage,
    #[serde(rename = "term")]
    pub record_epoch: RecordEpoch,
    pub primary: MemberId,
    pub sent: Sent,
}

impl LeaseRequest {
    pub fn is_granted_by(&self, assignment: &Assignment) -> bool {
        assignment.lineage == self.lineage
            && assignment.record_epoch() == self.record_epoch
            && assignment.primary() == Some(&self.primary)
    }

    /// By the group's own assignment, or by that of its online upgrade's new members.
    pub fn is_granted_in(&self, record: &crate::Record) -> bool {
        let new_members = record.online_upgrade.as_ref().and_then(|it| it.record.as_ref());
        [record].into_iter().chain(new_members).any(|it| self.is_granted_by(&it.assignment))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToOperator {
    Report(Box<Report>),
    Pong,
    /// From a primary that hears no peer.
    Ping,
    /// From an asynchronous primary that does not hear every peer.
    Lease(LeaseRequest),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToAgent {
    Orders(Box<Orders>),
    Ping,
    Pong,
    /// The record was read afresh after the request arrived, and upholds it.
    Lease(LeaseRequest),
}

/// The assignment, and what else an agent needs to carry it out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Orders {
    pub assignment: Assignment,
    /// Absent while a Secret is missing, which must not hold up a failover.
    pub credentials: Option<Credentials>,
    /// Hints only: whoever answers there must still prove who it is.
    pub addresses: BTreeMap<MemberName, IpAddr>,
    /// A pod and its claim can grow while it runs.
    #[serde(default)]
    pub sizes: BTreeMap<MemberName, Sizes>,
    #[serde(rename = "circle", default)]
    pub address_book: Option<AddressBook>,
    #[serde(default)]
    pub tls: Option<Tls>,
    #[serde(default)]
    pub backend: Option<Backend>,
    #[serde(rename = "duties", default)]
    pub backup_tasks: BackupTasks,
    #[serde(rename = "brief", default)]
    pub addon_inputs: Option<Box<AddOnInputs>>,
    /// As the primary reports them, while it serves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub persisted: Option<Parameters>,
    /// The later series of MySQL that the primary is to check its data for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_version: Option<ballast_model::Version>,
}

/// Where a pooler sends its clients.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Backend {
    pub host: String,
    pub port: u16,
    pub is_primary: bool,
    pub has_tls: bool,
    pub lookup: Lookup,
    pub password: Password,
    /// While it is set, new transactions wait. It is the time of the request, which the pooler reports back.
    #[serde(rename = "hush")]
    pub pooler_pause: Option<jiff::Timestamp>,
    /// The members behind a read Service. A pooler that knows whom it is connected to can tell when one is lost.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub replicas: BTreeSet<IpAddr>,
}

impl Backend {
    /// Of the servers that it leads to, as far as they are known.
    pub fn addresses(&self) -> BTreeSet<IpAddr> {
        self.replicas.iter().copied().chain(self.host.parse()).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    /// Ballast's own, so that changing a user's password cannot break replication.
    pub replication: Password,
    pub accounts: Vec<Account>,
    /// The accounts that may not log in, if they exist.
    #[serde(default)]
    pub disabled: Vec<String>,
    /// How long a replaced password goes on working, in engines that let an account have two.
    #[serde(default)]
    pub overlap: Duration,
    #[serde(default)]
    pub provisions: Provisions,
    /// Names this state of the provisions, for the report on them.
    #[serde(rename = "edition", default)]
    pub digest: String,
    /// For the server that the group's origin names.
    #[serde(default)]
    pub source_password: Option<Password>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub privilege: Privilege,
    pub password: Password,
}

/// What an agent tells whoever asks at [`DIAGNOSTICS_PATH`]. It changes too often for a report, and holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Diagnostics {
    /// Why it has no connection to the operator.
    pub link_failure: Option<LinkFailure>,
    /// On a primary: how much of its log each replica has yet to apply.
    pub lag_bytes: BTreeMap<MemberName, u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkFailure {
    Lookup(String),
    Connection(String),
}

/// A primary's heartbeat to each member that watches it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Heartbeat {
    #[serde(rename = "claim")]
    pub lease_request: LeaseRequest,
    /// Its server can be followed.
    pub promoted: bool,
    /// Its server has a certificate that its followers can verify.
    #[serde(default)]
    pub has_tls: bool,
}

/// A member's answer to a [`Heartbeat`] that its own assignment upholds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeartbeatAck {
    #[serde(rename = "claim")]
    pub lease_request: LeaseRequest,
    pub from: MemberId,
}
