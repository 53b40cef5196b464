//! The resources that Ballast serves.
//!
//! A front door, such as [`kubeblocks::Cluster`], is lowered to a [`Blueprint`] that knows no
//! dialect. The cluster planner turns that into [`Component`]s, one for each replica group.

mod blueprint;
mod component;
pub mod crds;
pub mod kubeblocks;
pub mod labels;
pub mod operations;
mod quantity;
mod schema;
mod status;

pub use blueprint::{Blueprint, Disposal, Existing, Lowered, Retention};
pub use component::{
    AccountSpec, ClaimTemplate, Component, ComponentSpec, ComponentStatus, InstanceTemplate, LetterCase,
    MemberStatus, Naming, PasswordRecipe, PodInputs, Rollout, Scheduling, SecretKey, ServiceSpec,
    ServiceStatus, Shape, Shard,
};
pub use quantity::{Quantity, Resources};
pub use schema::Opaque;
pub use status::{Conditions, Phase, Summary, one_line, whole_seconds};
