//! The resources that Ballast serves.
//!
//! A front door, such as [`kubeblocks::Cluster`], is lowered to a [`Blueprint`] that knows no
//! dialect. The cluster planner turns that into [`Component`]s, one for each replica group.

pub mod addons;
mod blueprint;
mod catalogue;
mod commands;
mod component;
pub mod crds;
pub mod dataprotection;
mod door;
pub mod kubeblocks;
pub mod labels;
mod lowering;
pub mod operations;
mod quantity;
mod schema;
mod status;
pub mod zalando;

pub use blueprint::{Blueprint, Disposal, Existing, Lowered, Retention};
pub use catalogue::{Catalogue, catalogue};
pub use commands::Commands;
pub use component::{
    AccountSpec, AddOn, Archive, ClaimTemplate, Component, ComponentSpec, ComponentStatus, Founding,
    InstanceTemplate, LetterCase, Lifetimes, Live, MemberStatus, Mount, MoveIn, Naming, PasswordRecipe,
    PodInputs, PoolerSpec, Precedence, Rollout, RunAs, Runtime, Scheduling, SecretKey, ServiceSpec,
    ServiceStatus, Shape, Shard, Statements, TlsSource, TlsSpec, Window,
};
pub use door::Door;
pub use lowering::{
    limits::{excess, json_bytes},
    pooler::Pooler,
};
pub use quantity::{Quantity, Resources};
pub use schema::Opaque;
pub use status::{Conditions, Outline, Phase, Summary, one_line, whole_seconds};
