//! The operator's decisions. Each planner is a pure function of spec, record, observation and time.
//!
//! - [`cluster`] makes and deletes a cluster's Components and Secrets.
//! - [`group`] runs one Component: its pods, claims and Services.
//! - [`operation`] carries out one OpsRequest.
//! - [`appointed`] picks the primary and the witnesses. It knows neither Kubernetes nor an engine.

mod action;
pub mod appointed;
pub mod cluster;
pub mod group;
pub mod operation;
mod ownership;

pub use action::{Action, Change, Edits, Kind, Object, Target, refusal};
pub use ownership::obstacle;
