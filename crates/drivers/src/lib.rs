//! Drivers carry out the steps of a member's state machine on a real database. There is a module for each engine.
//!
//! Every driver is a [`Server`], and is [`Appointed`] or [`SelfElecting`] by the kind of group that its engine forms.
//! The other traits in `server` are for what only some engines can do. A [`Context`] has what a step needs besides its
//! own arguments.

pub mod addon;
mod backup;
mod context;
mod entry;
pub mod etcd;
pub mod files;
mod import;
mod metrics;
pub mod mysql;
mod persisted;
pub mod pgbouncer;
pub mod postgresql;
mod process;
pub mod redis;
mod server;
pub mod task;
mod throttle;
pub mod tls;
pub mod zookeeper;

use std::io;

use ballast_model::Parameters;

pub use crate::{
    backup::{BackupSource, Cut, Unstored},
    context::{Context, Declared, Environment},
    server::{Appointed, Inheritable, Restorable, SelfElecting, Server, Standby, StepResult, Upgradable},
};

/// For work that would hold up heartbeats.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}

/// Manifests often quote a value as the engine's own file would.
fn unquoted(value: &str) -> &str {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote).filter(|it| !it.contains(quote));
    inside('\'').or_else(|| inside('"')).unwrap_or(value)
}

/// For an engine that reads its settings only when it starts: the names of those that differ.
fn changed(wanted: &Parameters, running: &Parameters) -> Vec<String> {
    let dropped = running.keys().filter(|name| !wanted.contains_key(*name));
    let changed = wanted.keys().filter(|name| wanted.get(*name) != running.get(*name));
    changed.chain(dropped).cloned().collect()
}
