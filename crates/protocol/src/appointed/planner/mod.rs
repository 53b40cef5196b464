//! Who is primary in an appointed group, and which replicas its commits wait for.
//!
//! While the group serves, `failure` watches the primary and `quorum` follows the replicas. A failure opens an
//! `election` at once. A `switchover` opens one after the primary has shut down, and an `upgrade` after every member has.

mod advance;
mod election;
mod failure;
mod health;
mod quorum;
mod rebuild;
pub mod standby;
mod switchover;
mod upgrade;

pub use advance::{advance, skip_first_epoch};
pub use health::{health, member_blocker};
pub use quorum::first_state;
pub use rebuild::rebuild;
