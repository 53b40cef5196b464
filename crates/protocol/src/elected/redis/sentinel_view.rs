//! What one Sentinel says about the group that it watches.

use crate::elected::redis::Address;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SentinelView {
    /// Rises with each failover.
    pub epoch: u64,
    pub primary: Address,
    pub is_down: bool,
    pub reply: Reply,
    pub down_after_ms: u64,
    /// It has begun a failover, and promoted nobody yet.
    pub is_undecided: bool,
    pub is_failing_over: bool,
    pub quorum: u32,
    pub replicas: Vec<Known>,
    pub sentinels: Vec<Known>,
}

/// What the Sentinel last got from the primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    AsPrimary,
    AsReplica,
    /// A ping is pending, or there is no link to send one over.
    Pending,
}

/// A replica or another Sentinel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Known {
    pub id: String,
    pub address: Address,
    pub is_up: bool,
    /// It is a replica, and has said that it follows a primary.
    pub is_linked: bool,
    pub priority: u32,
}

impl SentinelView {
    /// The replica at this address, if the Sentinel could promote it.
    pub fn replica(&self, address: &Address) -> Option<&Known> {
        self.replicas.iter().find(|it| it.address == *address && it.is_up && it.is_linked && it.priority > 0)
    }

    /// Whether a failover that this Sentinel began now would promote that replica.
    pub fn would_pick(&self, address: &Address) -> bool {
        let is_unbeaten = |priority| {
            self.replicas
                .iter()
                .all(|it| it.address == *address || !it.is_up || !(1..=priority).contains(&it.priority))
        };
        !self.is_failing_over && self.replica(address).is_some_and(|it| is_unbeaten(it.priority))
    }
}
