//! Groups whose members are equals: Sentinels, and poolers. Their agents run the steps of [`crate::elected`].

pub(crate) mod planner;
mod state;

pub use state::{Availability, LeaderlessState};
