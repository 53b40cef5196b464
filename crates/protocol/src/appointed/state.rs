//! An appointed group's part of the assignment.

use std::collections::BTreeSet;

use ballast_model::MemberId;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AppointedState {
    /// The last recorded primary. Its volume holds every acknowledged commit.
    pub primary: MemberId,
    pub phase: AppointedPhase,
    /// The replicas that the primary is to wait for.
    pub quorum: Quorum,
    /// Earlier quorums, which may be the only holders of some commit until `quorum` has caught up.
    pub outgoing: Vec<Quorum>,
    /// Deposed asynchronous primaries that may still be serving on a lease.
    pub leaseholders: BTreeSet<MemberId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AppointedPhase {
    Serving,
    /// The primary shuts down cleanly while the replicas still follow it, so that they get its whole log.
    SwitchingOver,
    /// Nobody is primary. Every member stops following, and reports where its log ends.
    Electing,
}

/// A set of synchronous replicas, and how many of them hold each commit before it is acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quorum {
    pub members: BTreeSet<MemberId>,
    /// Zero means asynchronous: the members are only candidates, and grant the primary its lease.
    pub copies: usize,
}

/// Every member follows the outside server by itself, so there is nothing to elect or to fence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StandbyState {
    /// The member that the write Service leads to, and that uses the source's replication slot.
    pub leader: MemberId,
    pub phase: StandbyPhase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StandbyPhase {
    Following,
    /// Every member stops following and reports where its log ends, so that one can become primary.
    Promoting,
}

impl Quorum {
    /// The primary waits for no replica.
    pub fn alone(primary: &MemberId) -> Self {
        Self { members: BTreeSet::from([primary.clone()]), copies: 1 }
    }

    /// Nobody can acknowledge, so writes wait.
    pub(crate) fn nobody() -> Self {
        Self { members: BTreeSet::new(), copies: 1 }
    }

    pub fn is_alone(&self, primary: &MemberId) -> bool {
        self.members.contains(primary)
    }

    pub fn is_async(&self) -> bool {
        self.copies == 0
    }

    /// How many members an election must fence: n - k + 1. The rest then cannot acknowledge a commit, and one of the
    /// fenced holds each earlier commit.
    pub fn answers_needed(&self) -> usize {
        if self.is_async() { 1 } else { (self.members.len() + 1).saturating_sub(self.copies) }
    }
}

impl AppointedState {
    /// A new primary is its own quorum, until replicas hold its log.
    pub fn serving(primary: MemberId) -> Self {
        let quorum = Quorum::alone(&primary);
        Self {
            primary,
            phase: AppointedPhase::Serving,
            quorum,
            outgoing: Vec::new(),
            leaseholders: BTreeSet::new(),
        }
    }

    /// Every acknowledged commit is held by one of these, so an election must consult them all.
    pub fn quorums(&self) -> impl Iterator<Item = &Quorum> {
        self.outgoing.iter().chain([&self.quorum])
    }

    pub fn quorum_members(&self) -> impl Iterator<Item = &MemberId> {
        self.quorums().flat_map(|quorum| &quorum.members)
    }

    pub fn is_in_quorum(&self, member: &MemberId) -> bool {
        self.quorums().any(|quorum| quorum.members.contains(member))
    }

    /// Whether some commit may have been acknowledged without any replica.
    pub fn is_async(&self) -> bool {
        self.quorums().any(Quorum::is_async)
    }

    /// The former quorum stays in the record until the primary has confirmed that the new one holds everything.
    pub(crate) fn change_quorum(&mut self, quorum: Quorum) {
        if self.quorum != quorum {
            self.outgoing.retain(|outgoing| *outgoing != quorum);
            self.outgoing.push(std::mem::replace(&mut self.quorum, quorum));
        }
    }
}
