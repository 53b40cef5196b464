//! A real three-node Kubernetes on one Linux machine, with faults on demand. See `docs/lab.md`.
//!
//! [`prepare`] fills the cache. [`up`] starts the daemon `ballast-labd`, which owns every process, mount and network of the lab.
//! [`Lab`] drives that daemon through a socket, and so works from the host and the client host alike.

#[doc(hidden)]
pub mod cgroup;
#[doc(hidden)]
pub mod control;
#[doc(hidden)]
pub mod debian;
mod handle;
pub mod image;
mod lifecycle;
#[doc(hidden)]
pub mod paths;
mod release;
pub mod shell;
pub mod tools;
mod topology;
#[doc(hidden)]
pub mod wait;

pub use control::{NodeAction, Power, Timings};
pub use handle::Lab;
pub use image::catalog::Engines;
pub use lifecycle::{Images, Setup, check_prerequisites, down, prepare, up};
pub use release::{NAMESPACE, Product, RELEASE};
pub use topology::{Host, Network, Node};
