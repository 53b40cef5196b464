//! The resources that Ballast serves.
//!
//! A front door, such as [`kubeblocks::Cluster`], is lowered to a [`Blueprint`] that knows no
//! dialect. The cluster planner turns that into [`Component`]s, one for each replica group.

mod blueprint;
mod component;
pub mod crds;
pub mod kubeblocks;
pub mod labels;
mod quantity;
mod schema;
mod status;

pub use blueprint::{Blueprint, Disposal, Existing, Lowered, Retention};
pub use component::{
    AccountSpec, ClaimTemplate, Component, ComponentSpec, ComponentStatus, MemberStatus, Naming, PodInputs,
    Scheduling, ServiceSpec,
};
pub use quantity::{Quantity, Resources};
pub use status::{Conditions, Phase, Summary};
