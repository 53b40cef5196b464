//! The operator's decisions. Each planner is a pure function of spec, record, observation and time.
//!
//! - [`cluster`] makes and deletes a cluster's Components and Secrets.
//! - [`group`] runs one Component: its pods, claims and Services.
//! - [`appointed`] picks the primary and the witnesses. It knows neither Kubernetes nor an engine.

mod action;
pub mod appointed;
pub mod cluster;
pub mod group;
mod ownership;

pub use action::{Action, Change, Edits, Kind, Object, Target};
pub use ownership::obstacle;
