//! How an engine's members replicate, which decides the kind of group that they form.

use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What an acknowledged commit survives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Durability {
    /// Commits wait for a replica while there is one.
    #[default]
    Preferred,
    /// Commits always wait for a replica.
    Required,
    /// Commits never wait, so a failover may lose the last of them.
    Async,
}

/// Who picks a group's primary. It is fixed when the group is bootstrapped: a group never has two deciders.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Decider {
    #[default]
    Ballast,
    /// Ballast follows the engine's choice, and routes to it.
    Engine,
}

impl Decider {
    pub fn is_ballast(&self) -> bool {
        *self == Self::Ballast
    }
}

/// How an engine's members replicate. Only an add-on's is ever stored, so a stored one is read back as `AddOn`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredReplication", into = "StoredReplication")]
pub enum Replication {
    /// Ballast picks the primary, unless a group of watchers does.
    Appointed {
        /// Whether a commit can wait for a replica.
        can_be_synchronous: bool,
    },
    /// Each group is a shard, and the other shards elect its primary.
    Sharded { shards: RangeInclusive<u32> },
    /// The engine commits by a majority of a member list, which Ballast has to keep.
    Ensemble { can_transfer_leadership: bool },
    /// Its members elect the primary of another group, which has the Definition of this name.
    Watcher { watches: String },
    /// Its members keep nothing, have no claims, and are equals.
    Stateless,
    AddOn {
        /// It declares a switchover action.
        can_switch_over: bool,
        /// It declares no volume.
        is_stateless: bool,
    },
}

impl Default for Replication {
    fn default() -> Self {
        Self::AddOn { can_switch_over: false, is_stateless: false }
    }
}

impl Replication {
    /// Who picks the primary, unless a group of watchers does.
    pub fn decider(&self) -> Decider {
        if matches!(self, Self::Appointed { .. }) { Decider::Ballast } else { Decider::Engine }
    }

    /// Whether a primary can pass its role to a member of Ballast's choice.
    pub fn can_switch_over(&self) -> bool {
        match *self {
            Self::Appointed { .. } | Self::Sharded { .. } => true,
            Self::Ensemble { can_transfer_leadership: can } | Self::AddOn { can_switch_over: can, .. } => can,
            Self::Watcher { .. } | Self::Stateless => false,
        }
    }

    pub fn is_ensemble(&self) -> bool {
        matches!(self, Self::Ensemble { .. })
    }

    pub fn is_stateless(&self) -> bool {
        matches!(self, Self::Stateless | Self::AddOn { is_stateless: true, .. })
    }

    /// How many shards there may be, if the engine shards by itself.
    pub fn shards(&self) -> Option<&RangeInclusive<u32>> {
        if let Self::Sharded { shards } = self { Some(shards) } else { None }
    }

    pub fn watches(&self) -> Option<&String> {
        if let Self::Watcher { watches } = self { Some(watches) } else { None }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct StoredReplication {
    decider: Decider,
    #[serde(rename = "canHandOver")]
    can_switch_over: bool,
    is_stateless: bool,
}

impl From<Replication> for StoredReplication {
    fn from(it: Replication) -> Self {
        Self { decider: it.decider(), can_switch_over: it.can_switch_over(), is_stateless: it.is_stateless() }
    }
}

impl From<StoredReplication> for Replication {
    fn from(StoredReplication { can_switch_over, is_stateless, .. }: StoredReplication) -> Self {
        Self::AddOn { can_switch_over, is_stateless }
    }
}
