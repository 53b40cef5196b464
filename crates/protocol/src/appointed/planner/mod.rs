//! Who is primary in an appointed group, and which replicas its commits wait for.
//!
//! While the group serves, `failure` watches the primary and `quorum` follows the replicas. A failure opens an
//! `election` at once. A `switchover` opens one after the primary has shut down, and an `upgrade` after every member has.
//! `import` decides when a group that copies a running source may admit clients.

mod advance;
mod election;
mod failure;
mod health;
mod import;
mod quorum;
mod rebuild;
pub mod standby;
mod switchover;
mod upgrade;

pub use advance::{advance, skip_epoch};
pub use health::{health, member_blocker};
pub use import::progress as import_progress;
pub use quorum::first_state;
pub use rebuild::rebuild;
pub use switchover::pause_poolers;
pub use upgrade::MOST_ATTEMPTS;
