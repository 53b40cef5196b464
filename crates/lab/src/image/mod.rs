//! Building OCI images without Docker.

mod addons;
mod archive;
mod base;
pub(crate) mod catalog;
mod conda;
pub mod debian_postgresql;
mod etcd;
mod layer;
mod mysql;
mod oci;
mod operator;
pub mod patroni;
pub mod pgbackrest;
mod pgbouncer;
pub mod pgvector;
mod postgresql;
mod redis;
#[doc(hidden)]
pub mod registry;
mod store;
pub mod two_majors;
mod zookeeper;

pub use archive::write_archive;
pub use oci::MANIFEST_TYPE;
pub use operator::OperatorBinaries;
pub use store::{Digest, Store};

/// The name of the lab's image for this version of an engine.
pub fn engine_image(engine: &str, version: &str) -> anyhow::Result<String> {
    catalog::find(engine, version).map(catalog::EngineImage::name)
}
