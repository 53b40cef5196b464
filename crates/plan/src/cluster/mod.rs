//! The cluster planner: it alone creates and deletes Components, and the Secrets that they share.
//!
//! `pass` runs the stages, which are the other modules. All share `context`.

mod certificates;
mod context;
mod deletion;
mod delivery;
mod order;
mod pass;
mod protection;
mod restoring;
mod rotation;
mod secrets;
mod sharding;
pub(crate) mod transitions;
mod upgrade;

pub use context::{Observed, Plan, Recipient, RecipientState, SecretGenerator};
pub use deletion::handover_refusal;
pub use delivery::copies;
pub use pass::plan;
pub use restoring::sources as backup_sources;
