//! KubeBlocks' `OpsRequest`: its schema, and the edit that each one means for a cluster of either dialect.

mod edit;
mod effect;
mod payload;

mod spec;
mod status;
mod subject;
mod translate;
mod validation;

pub use edit::{Edit, Root, apply, diff};
pub use effect::{RequestEffect, RequestTarget};
pub use payload::*;
pub use spec::{DEPENDS_ON, OpsRequest, OpsRequestSpec, OpsType};
pub use status::{
    ComponentProgress, Goal, OpsPhase, OpsStatus, ProgressDetail, Resharding, Script, StepStatus,
};
pub use subject::Subject;
pub use translate::from_old_group;
pub use validation::validate;
