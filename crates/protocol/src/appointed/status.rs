//! What the primary of an appointed group reports.

use std::collections::{BTreeMap, BTreeSet};

use ballast_model::Incarnation;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PrimaryStatus {
    /// It admits clients.
    pub open: bool,
    /// The accounts that it was last sent are in the database.
    pub accounts_applied: bool,
    #[serde(rename = "witnesses")]
    pub quorum: QuorumChange,
    /// The members that stream from it now.
    pub followers: BTreeMap<Incarnation, ReplicaStatus>,
    /// The members of the quorum that it has given up on.
    pub absent: BTreeSet<Incarnation>,
}

/// How far the primary is with the quorum in its assignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QuorumChange {
    Pending,
    /// New commits wait for this quorum and no other.
    InForce,
    /// The quorum also holds every earlier commit.
    Complete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReplicaStatus {
    Current,
    /// It keeps up with receiving the log, but not with applying it.
    Lagging,
}
