//! What a running member of a self-electing group reports.

use ballast_model::{Role, Slots};
use jiff::Timestamp;

use crate::{addon::AddOnStatus, ensemble::EnsembleStatus};

/// A running member, as its engine sees it. The `format` module has the serialized form.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peer {
    /// Absent until the engine has given it one, and in a leaderless group.
    pub role: Option<Role>,
    /// The engine's count of elections. Of two members that say that they are primary, the one with the higher term is.
    pub term: u64,
    /// It does what its role asks: it takes writes, or follows the primary.
    pub is_working: bool,
    /// It has followed the primary since it started, and the voters know it.
    pub is_electable: bool,
    /// What it has yet to get or to do.
    pub waits_for: Option<String>,
    pub details: Option<PeerDetails>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PeerDetails {
    /// The slots that it owns.
    ShardPrimary(Slots),
    Ensemble(Box<EnsembleStatus>),
    AddOn(Box<AddOnStatus>),
    /// It holds its clients for the pause that was asked for at this time, and has no transaction left.
    PausedPooler(Timestamp),
}

impl Peer {
    pub fn is_primary(&self) -> bool {
        self.role == Some(Role::Primary)
    }

    pub fn is_following(&self) -> bool {
        self.is_working && self.role == Some(Role::Secondary)
    }

    pub fn slots(&self) -> Option<&Slots> {
        if let Some(PeerDetails::ShardPrimary(slots)) = &self.details { Some(slots) } else { None }
    }

    pub fn ensemble(&self) -> Option<&EnsembleStatus> {
        if let Some(PeerDetails::Ensemble(status)) = &self.details { Some(status) } else { None }
    }

    pub fn addon(&self) -> Option<&AddOnStatus> {
        if let Some(PeerDetails::AddOn(status)) = &self.details { Some(status) } else { None }
    }

    pub fn pooler_pause(&self) -> Option<Timestamp> {
        if let Some(PeerDetails::PausedPooler(pause)) = self.details { Some(pause) } else { None }
    }
}
