//! What only the member of an appointed group knows.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use ballast_model::{Incarnation, MemberId, Position};

use jiff::Timestamp;

use crate::appointed::{History, Staged};

/// Work that a new primary's first commits do not need waits this long, to leave them the processor.
pub const HEAD_START: Duration = Duration::from_secs(1);
/// A follower that has not streamed for this long starts over, which finds out why.
pub const STALL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default)]
pub struct AppointedMember {
    pub operator_heard: Option<Duration>,
    pub heartbeats: Heartbeats,
    /// The end of the log, found at a time in this epoch when nothing could add to it.
    pub fenced_at: Option<Position>,
    /// How the log relates to that of this epoch's primary.
    pub history: Option<History>,
    /// The members that the primary keeps its log for.
    pub retained: Option<BTreeSet<Incarnation>>,
    /// The member has been offered a later epoch, and could not store it.
    pub is_outranked: bool,
    /// The member has led or streamed since the agent started.
    pub has_replicated: bool,
    /// As in [`crate::Report`].
    pub has_unlogged_writes: bool,
    /// These two are as in [`crate::member::VolumeFacts`].
    pub data_major: Option<u32>,
    pub staged: Option<Staged>,
    /// The server has been readied for the upgrade of this epoch.
    pub is_quiesced: bool,
    /// The cut-over that it last turned its clients away for.
    pub closed_for: Option<Timestamp>,
}

/// What has been heard from the others in this epoch.
#[derive(Clone, Debug, Default)]
pub struct Heartbeats {
    /// On a primary: when it asked for the last lease that the operator granted.
    pub operator_lease: Option<Duration>,
    /// On a primary: when it sent the last heartbeat that each member acknowledged.
    pub acknowledged: BTreeMap<MemberId, Duration>,
    /// When the primary's agent or server was last heard.
    pub primary_heard: Option<Duration>,
    /// The heartbeat connection was closed from the primary's end.
    pub primary_hung_up: bool,
    /// Where the primary is, once it can be followed.
    pub primary_address: Option<IpAddr>,
    pub primary_has_tls: bool,
}

impl Heartbeats {
    pub fn acknowledged_within(&self, member: &MemberId, window: Duration, now: Duration) -> bool {
        self.acknowledged.get(member).is_some_and(|sent| now < *sent + window)
    }
}

impl AppointedMember {
    pub fn forget_epoch(&mut self) {
        (self.is_outranked, self.is_quiesced, self.heartbeats) = (false, false, Heartbeats::default());
        self.forget_log();
    }

    pub fn forget_log(&mut self) {
        (self.fenced_at, self.history) = (None, None);
    }

    pub fn needs_repair(&self) -> bool {
        matches!(self.history, Some(History::Diverged | History::TooOld))
    }
}
