//! Following an engine's choice of primary.
//!
//! `primary` finds out who that is and asks for switchovers. `no_primary` steps in when the engine cannot elect anybody.
//! The planners of ensembles and add-ons put the same parts together in their own ways.

mod advance;
mod health;
mod no_primary;
pub mod primary;
mod rebuild;

pub use advance::advance;
pub use health::{health, member_blocker};
pub use rebuild::rebuild;
