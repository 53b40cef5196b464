//! What a member knows about its server. Where a step's effect is uncertain, it assumes the more dangerous outcome.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ballast_model::{Incarnation, Source};

use crate::{
    RecordEpoch,
    appointed::{Acks, Follower, Upstream},
    elected::Peer,
};

#[derive(Clone, Debug)]
pub enum Server {
    Stopped,
    /// It may be running in any role, and must be stopped before anything else is done.
    Uncertain,
    Standby(StandbyServer),
    Primary(PrimaryServer),
    /// Of a self-electing group.
    Peer(PeerServer),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Liveness {
    #[default]
    Starting,
    Answering,
    Unresponsive,
}

#[derive(Clone, Debug, Default)]
pub struct StandbyServer {
    pub liveness: Liveness,
    pub open: bool,
    pub link: Option<PrimaryLink>,
    pub source_link: Option<SourceLink>,
    pub received: u64,
    /// When it last streamed from a primary whose history it had checked.
    pub streamed_at: Option<Duration>,
}

/// A standby's replication from the group's primary.
#[derive(Clone, Debug)]
pub struct PrimaryLink {
    pub upstream: Upstream,
    pub record_epoch: RecordEpoch,
    pub streaming: bool,
    /// When it last streamed, or was given the chance to.
    pub worked_at: Duration,
    /// A probe found that it has not worked for too long.
    pub stalled: bool,
}

/// A standby's replication from a server outside the group.
#[derive(Clone, Debug)]
pub struct SourceLink {
    pub source: Source,
    pub streaming: bool,
    /// When it last streamed, or was given the chance to.
    pub worked_at: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct PrimaryServer {
    pub record_epoch: RecordEpoch,
    pub liveness: Liveness,
    pub open: bool,
    pub in_force: Option<InForce>,
    pub followers: BTreeMap<Incarnation, Follower>,
    /// When each member of the quorum last streamed with its agent answering, or was first expected to.
    pub present_at: BTreeMap<Incarnation, Duration>,
    pub absent: BTreeSet<Incarnation>,
}

/// The acknowledgements that a primary waits for.
#[derive(Clone, Debug)]
pub struct InForce {
    pub acks: Acks,
    pub from_offset: u64,
    /// Enough of those replicas hold everything before `from_offset`.
    pub complete: bool,
}

#[derive(Clone, Debug, Default)]
pub struct PeerServer {
    pub liveness: Liveness,
    pub peer: Peer,
    pub has_followers: bool,
    pub needs_reconcile: bool,
    pub reconciled_at: Duration,
    pub worked_at: Option<Duration>,
}

impl InForce {
    pub fn new(acks: Acks, from_offset: u64) -> Self {
        Self { complete: acks.copies == 0, acks, from_offset }
    }
}

impl Server {
    pub fn is_stopped(&self) -> bool {
        matches!(self, Self::Stopped)
    }

    pub fn may_be_primary(&self) -> bool {
        matches!(self, Self::Primary(_) | Self::Uncertain)
    }

    pub fn as_primary(&self) -> Option<&PrimaryServer> {
        match self {
            Self::Primary(primary) => Some(primary),
            _ => None,
        }
    }

    /// Changes a standby, which is taken to be starting if the server was anything else.
    pub fn edit_standby(&mut self, change: impl FnOnce(&mut StandbyServer)) {
        let mut standby = match std::mem::replace(self, Self::Uncertain) {
            Self::Standby(standby) => standby,
            _ => StandbyServer::default(),
        };
        change(&mut standby);
        *self = Self::Standby(standby);
    }

    pub fn set_liveness(&mut self, new: Liveness) {
        match self {
            Self::Standby(StandbyServer { liveness, .. })
            | Self::Primary(PrimaryServer { liveness, .. })
            | Self::Peer(PeerServer { liveness, .. }) => *liveness = new,
            Self::Stopped | Self::Uncertain => {}
        }
    }
}
