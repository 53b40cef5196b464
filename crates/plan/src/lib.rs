//! The operator's decisions. Each planner is a pure function of spec, record, observation and time.
//!
//! - [`backup`] takes, verifies and expires backups.
//! - [`cluster`] makes and deletes a cluster's Components and Secrets.
//! - [`group`] runs one Component: its pods, claims and Services.
//! - [`operation`] carries out one OpsRequest.
//!
//! They decide about Kubernetes objects only. Who is primary, and which shard owns which slots, is left to
//! `ballast-protocol`. Each returns [`Action`]s, which the operator carries out.

mod action;
pub mod backup;
pub mod cluster;
pub mod group;
mod init_accounts;
pub mod operation;
mod ownership;
mod pod;

pub use action::{Action, Change, Edits, Kind, Object, Target, refusal};
pub use ownership::obstacle;
