//! A member of an appointed group.
//!
//! `authority` says whether it may act as primary, by heartbeats and leases. `primary`, `replica` and `standby` pick
//! its next `step` in each role, and `outcome` notes what came of it in `state`. An `upgrade` comes before any role.

pub mod authority;
mod outcome;
mod primary;
mod replica;
mod standby;
pub mod state;
pub mod step;
mod upgrade;
