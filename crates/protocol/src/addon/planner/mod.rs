//! Following an add-on's engine, and ordering its lifecycle actions.
//!
//! `actions` picks the one action that is due, and `runners` the members that are to run it. `copies` guards the last
//! copy of the data.

mod actions;
mod advance;
mod copies;
mod health;
mod rebuild;
mod runners;

pub use advance::{advance, pre_terminate};
pub use health::{change_of_members, failed_probe, health};
pub use rebuild::rebuild;
