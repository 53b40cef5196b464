//! The KubeBlocks dialect: its `Cluster`, what that lowers to, and how status reads in it.

mod findings;
mod lower;
mod names;
mod release;
mod requests;
mod spec;
mod status;
mod workload;

pub use lower::lower;
pub use names::FINALIZER;
pub use spec::{Cluster, ClusterComponent, ClusterSpec, TerminationPolicy};
pub use status::{ClusterStatus, ComponentSummary, status};
