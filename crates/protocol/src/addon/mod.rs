//! Groups whose engine an add-on declares. Ballast knows such an engine only by its lifecycle actions.
//!
//! The engine elects its primary, as in [`crate::elected`], or has none, as in [`crate::leaderless`]. The record adds
//! which actions have run, and the one that is to run now. An action is recorded before it runs, and again once it has
//! worked, so it runs at least once however the operator or the agents fail.

pub(crate) mod planner;
mod state;
mod status;

pub use planner::change_of_members;
pub use state::{
    ActionKind, ActionState, AddOnState, DesiredActions, Leadership, PendingAction, ShardTransition,
};
pub use status::AddOnStatus;
