//! The operator's side of the protocol: from a record and a view to the next record.
//!
//! [`decide()`] bootstraps a group, rebuilds a lost record, or hands the record to the planner of its kind. [`online`]
//! does that twice during an online upgrade. The other functions answer what the group planner needs to know about any kind of group.

mod blockers;
mod bootstrap;
mod decide;
mod health;
mod kind;
pub mod online;
mod rebuild;

pub use blockers::member_blocker;
pub use bootstrap::inherited_primary;
pub use decide::{cancel_import, decide, pre_terminate};
pub use health::{can_do_without, has_settled_members, health};

pub use crate::common::{logical_slots::lost_slots, restart::settings_blockers, trial::has_settings};
