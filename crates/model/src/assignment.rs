//! What a group's members are told. Every member gets the same assignment and derives its own duty.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Incarnation, Lineage, MemberId, MemberName, Origin, Settings, ensemble::Ensemble};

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

/// Who picks a group's primary. It is fixed when the group is founded: a group never has two deciders.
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

/// Whom Ballast asks a self-electing group to make its primary.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heir {
    pub member: MemberId,
    /// It need not wait for a vote: the former primary is known to be stopped, or a person has said so.
    pub forced: bool,
}

/// Counts elections. At most one member is ever primary in an epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Epoch(pub u32);

impl Epoch {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// An epoch of one record. A rebuilt record outranks whatever the lost one had handed out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Term {
    /// When the record was founded or last rebuilt, in Unix seconds.
    pub made: i64,
    pub epoch: Epoch,
}

/// Orders the assignments of a lineage. A member never goes back to a lower one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    #[serde(flatten)]
    pub term: Term,
    pub revision: u64,
}

/// A set of witnesses, and how many of them hold each commit before it is acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quorum {
    pub members: BTreeSet<MemberId>,
    /// Zero means asynchronous: the members are only candidates, and grant the primary its lease.
    pub copies: usize,
}

impl Quorum {
    pub fn alone(primary: &MemberId) -> Self {
        Self { members: BTreeSet::from([primary.clone()]), copies: 1 }
    }

    pub fn is_alone(&self, primary: &MemberId) -> bool {
        self.members.contains(primary)
    }

    pub fn is_async(&self) -> bool {
        self.copies == 0
    }

    /// How many members must be fenced before the rest cannot acknowledge a commit, and
    /// before one of the fenced is sure to hold each commit: n - k + 1.
    pub fn answers_needed(&self) -> usize {
        if self.is_async() { 1 } else { (self.members.len() + 1).saturating_sub(self.copies) }
    }
}

/// Whether the last recorded primary is still meant to be one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Office {
    /// It creates the first data, and serves nobody.
    Founding,
    Held,
    /// It shuts down cleanly while the others still follow it, or has its engine hand over to the heir.
    Yielding,
    /// Nobody is primary. Every member stops following and reports its position. In a self-electing
    /// group: the engine cannot elect anybody by itself, and the heir is to stand.
    Vacant,
    /// Every member follows a server outside the group. The primary is only where the write Service leads.
    Mirroring,
    /// They stop that, and report their positions, so that one can be promoted.
    Parting,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    pub lineage: Lineage,
    pub stamp: Stamp,
    /// The last recorded primary. Its volume holds every acknowledged commit.
    pub primary: MemberId,
    pub office: Office,
    /// The quorum that the primary is to wait for.
    pub witnesses: Quorum,
    /// Quorums that may still be the only holders of a commit, until `witnesses` hold everything.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outgoing: Vec<Quorum>,
    pub members: BTreeMap<MemberName, Incarnation>,
    /// Deposed asynchronous primaries that may still be serving on a lease.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub leaseholders: BTreeSet<MemberId>,
    pub suspect_after_ms: u32,
    #[serde(default)]
    pub paused: bool,
    #[serde(default, skip_serializing_if = "Settings::is_empty")]
    pub settings: Settings,
    #[serde(default, skip_serializing_if = "Decider::is_ballast")]
    pub decider: Decider,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heir: Option<Heir>,
    /// If the engine commits by majority.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ensemble: Option<Ensemble>,
    #[serde(default, skip_serializing_if = "Origin::is_empty")]
    pub origin: Origin,
    /// If the engine is an add-on's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agenda: Option<Box<crate::addon::Agenda>>,
}

impl Assignment {
    pub fn term(&self) -> Term {
        self.stamp.term
    }

    pub fn epoch(&self) -> Epoch {
        self.stamp.term.epoch
    }

    /// Until this holds, no member has served a client.
    pub fn is_bootstrapped(&self) -> bool {
        self.office != Office::Founding
    }

    pub fn suspect_after(&self) -> Duration {
        Duration::from_millis(self.suspect_after_ms.into())
    }

    /// Every acknowledged commit is held by one of these, so an election must consult them all.
    pub fn quorums(&self) -> impl Iterator<Item = &Quorum> {
        self.outgoing.iter().chain([&self.witnesses])
    }

    pub fn is_witness(&self, member: &MemberId) -> bool {
        self.quorums().any(|quorum| quorum.members.contains(member))
    }

    /// Whichever volume it had when it became one.
    pub fn has_witness_named(&self, name: &MemberName) -> bool {
        self.quorums().flat_map(|quorum| &quorum.members).any(|it| it.name == *name)
    }

    pub fn is_member(&self, member: &MemberId) -> bool {
        self.members.get(&member.name) == Some(&member.incarnation)
    }

    pub fn is_heir(&self, incarnation: &Incarnation) -> bool {
        self.heir.as_ref().is_some_and(|heir| heir.member.incarnation == *incarnation)
    }

    /// The primary, unless another member is nominated in its place.
    pub fn rightful(&self) -> &MemberId {
        self.heir.as_ref().filter(|_| self.office == Office::Vacant).map_or(&self.primary, |it| &it.member)
    }

    pub fn member_ids(&self) -> impl Iterator<Item = MemberId> {
        self.members
            .iter()
            .map(|(name, incarnation)| MemberId { name: name.clone(), incarnation: incarnation.clone() })
    }
}
