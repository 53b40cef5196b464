//! The operator's decisions. Each planner is a pure function of spec, record, observation and time.
//!
//! - [`backup`] takes, verifies and expires backups.
//! - [`cluster`] makes and deletes a cluster's Components and Secrets.
//! - [`group`] runs one Component: its pods, claims and Services.
//! - [`operation`] carries out one OpsRequest.
//! - [`protocol`] keeps a group's record. [`appointed`] picks its primary, or [`elected`] follows the engine's pick.
//! - [`shards`] shares slots out among shards.

mod action;
pub mod appointed;
pub mod backup;
pub mod cluster;
pub mod elected;
mod ensemble;
pub mod group;
mod init_accounts;
pub mod operation;
mod ownership;
mod pod;
pub mod protocol;
pub mod shards;

pub use action::{Action, Change, Edits, Kind, Object, Target, refusal};
pub use ownership::obstacle;
