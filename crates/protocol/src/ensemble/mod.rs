//! Groups whose engine commits by a majority of a member list: etcd and ZooKeeper.
//!
//! The engine elects its leader, as in [`crate::elected`], and its own member list is the truth. The record adds which
//! volume each entry belongs to, and the one change that is under way. Four rules keep the group to one quorum:
//!
//! - The entries follow a list that the leader read through a quorum, after it had stored the current assignment and
//!   committed a write. So no change from an earlier assignment can still be under way.
//! - An entry belongs to one volume, under a [`JoinToken`]. A server starts only under its own token, and never without
//!   the data that it had there.
//! - A change begins only when most voters have stored the assignment, so a record that is rebuilt from most voters
//!   misses none.
//! - A recovery is offered only when so much data is known to be lost that the rest could never form a quorum, even
//!   after one unrecorded change.
//!
//! A member that is merely silent keeps its entry for ever. Only the spec, or the loss of its data, ends one.

pub(crate) mod member;
mod numbered;
pub(crate) mod planner;
mod start;
mod state;
mod status;

pub use start::{JoinRecord, Start};
pub use state::{
    Change, Ensemble, EnsembleRules, EnsembleState, Holder, JoinMode, JoinToken, ListedMember, MemberEntry,
    majority,
};
pub use status::{EnsembleStatus, MemberList};
