//! What the agents of a self-electing Redis decide, from what their servers say. The driver only asks and tells.
//!
//! [`watched`] is a server whose primary the Sentinels pick, [`sentinel`] is one of those Sentinels, and [`cluster`] is
//! a node of Redis Cluster. Each compares the server's view with the assignment and the address book, and returns the
//! remediation that would bring it closer. Nothing is done only once, so forming a group and mending it are the same.

mod address;
pub mod cluster;
mod info;
mod membership;
pub mod nodes;
pub mod sentinel;
mod sentinel_view;
pub mod watched;

pub use address::Address;
pub use info::{Info, Replica};
pub use membership::{Membership, node_id};
pub use sentinel_view::{Known, Reply, SentinelView};
