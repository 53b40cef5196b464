//! The group planner: one Component's record, pods, claims, Services and status.
//!
//! [`plan()`] runs the stages of a pass in order, and each returns a value:
//!
//! 1. `instance` sorts the [`Observed`] objects by member name, and `view` makes the protocol's view of them.
//! 2. `ballast_protocol::planner` decides the next record.
//! 3. `services`, `routing`, `workload`, `rollout` and `rebuild` each add the actions and blockers that follow from it.
//! 4. `orders` says what the agents are sent, and `status` what is stored.
//!
//! During an online upgrade, `online_upgrade` makes a second group of the new members, which goes through the same stages.
//!
//! There is no global health gate. Each action has its own preconditions, so that a corrected spec, a stop or a delete
//! works from every broken state.

mod addon;
mod address_book;
mod agents;
mod claim_sizes;
mod claims;
mod completion;
mod context;
mod credentials;
mod crowding;
mod damage;
mod diagnosis;
mod growth;
mod import;
mod instance;
mod limits;
mod migration;
mod moving_in;
mod observed;
mod offline_expansion;
mod online_upgrade;
mod orders;
mod outdated;
mod pass;
mod patience;
mod placement;
mod pod_diagnosis;
mod pooling;
mod rebuild;
mod remedies;
mod resize;
mod restore_point;
mod rollout;
mod routing;
mod series_upgrade;
mod services;
mod status;
mod view;
mod workload;

use context::{Group, Work};
pub use diagnosis::EvidenceRequest;
pub use observed::{Agent, NodeState, Note, Observed, strip};
pub use pass::{Delivery, Plan, plan};
pub use placement::volume_node;
pub use restore_point::{RestorePoint, restore_points};
