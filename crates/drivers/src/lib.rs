//! Drivers carry out the state machine's steps on a real database. They decide nothing.

pub mod addon;
mod backup;
pub mod etcd;
pub mod files;
mod metrics;
pub mod mysql;
mod persisted;
pub mod pgbouncer;
pub mod postgresql;
mod process;
pub mod redis;
mod seat;
pub mod task;
mod throttle;
pub mod tls;
pub mod zookeeper;

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use ballast_backup::Download;
use ballast_member::{Configuration, Data, Outcome, Probe, Step};
use ballast_model::{
    Assignment, Circle, Concern, ExtraVolume, Incarnation, Inspection, LogicalSlots, Parameters, Password,
    Privilege, Progress, Provisions, Reign, Replicated,
    protocol::{Account, Backend},
};
use tokio::sync::watch;

pub use crate::backup::{Cut, Tap, Unstored};

/// What does not change while an agent runs.
#[derive(Clone, Debug)]
pub struct Environment {
    pub volume: PathBuf,
    pub extra_volumes: Vec<ExtraVolume>,
    pub incarnation: Incarnation,
}

/// What a step may need besides its own arguments.
#[derive(Clone, Default)]
pub struct Context {
    /// As it is on the volume.
    pub assignment: Option<Assignment>,
    /// Absent until this agent has heard the operator.
    pub circle: Option<Circle>,
    pub replication_password: Option<Password>,
    /// The engine's own.
    pub accounts: Vec<Account>,
    pub disabled_accounts: Vec<String>,
    /// How long a replaced password goes on working, in engines that let an account have two.
    pub password_overlap: Duration,
    /// For a server that the step starts.
    pub configuration: Configuration,
    pub progress: watch::Sender<Progress>,
    /// Absent until this agent has heard the operator.
    pub declared: Option<Arc<Declared>>,
    pub source_password: Option<Password>,
    pub primary_has_tls: bool,
    pub backend: Option<Backend>,
    /// Absent until this agent has heard the operator.
    pub brief: Option<Arc<ballast_model::addon::Brief>>,
    /// The last that it has heard of from a primary other than itself.
    pub persisted: Option<Parameters>,
    /// Absent unless the log is archived.
    pub unstored: Option<Unstored>,
}

impl Context {
    /// A person is at work on the server, which the agent then leaves alone.
    fn is_paused(&self) -> bool {
        self.assignment.as_ref().is_some_and(|it| it.paused)
    }
}

/// What the manifest wants inside the database.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declared {
    pub edition: String,
    pub provisions: Provisions,
    pub accounts: Vec<Account>,
}

impl Declared {
    pub fn of(credentials: &ballast_model::protocol::Credentials) -> Self {
        let accounts =
            credentials.accounts.iter().filter(|it| it.privilege == Privilege::Declared).cloned().collect();
        Self { edition: credentials.edition.clone(), provisions: credentials.provisions.clone(), accounts }
    }

    fn account(&self, user: &str) -> Option<&Account> {
        self.accounts.iter().find(|account| account.name == user)
    }
}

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

/// Every future here may be dropped at any point, and must then leave no helper process running.
pub trait Driver {
    fn data(&self) -> Data;

    /// Durably marks the data as not worth keeping.
    fn discard(&mut self) -> io::Result<()>;

    fn perform(&mut self, step: &Step, context: &Context) -> impl Future<Output = Outcome>;

    fn probe(&mut self, context: &Context) -> impl Future<Output = Probe>;

    fn reign(&self) -> Option<Reign> {
        None
    }

    /// As in [`ballast_model::Report`].
    fn replicated(&self) -> Option<Replicated> {
        None
    }

    /// Whether a client is writing what the log does not get, or was when the server stopped.
    fn is_writing_unlogged(&self) -> bool {
        false
    }

    /// `None` if the engine has no such thing.
    fn logical_slots(&self) -> Option<LogicalSlots> {
        None
    }

    /// Looks at a volume that another operator left, and writes nothing to it.
    fn inspect(&self) -> impl Future<Output = Inspection> {
        let objections = vec![(Concern::Volume, "this engine's volumes cannot be taken over".into())];
        std::future::ready(Inspection { objections, ..Inspection::default() })
    }

    /// Readies a volume that has passed that look. It can be repeated.
    fn inherit(&mut self, _component: &str) -> io::Result<()> {
        Ok(())
    }

    /// A way to the data that can be used while steps go on.
    fn tap(&self, _context: &Context) -> Option<Tap> {
        None
    }

    /// Replaces the data with a backup's. The data counts as whole only if all of it has checked out.
    fn restore(&mut self, _from: &Download, _context: &Context) -> impl Future<Output = io::Result<()>> {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }

    /// Has the engine read all of the data that was just restored, and says what it found. It serves nobody.
    fn examine(&mut self, _context: &Context) -> impl Future<Output = io::Result<String>> {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }

    /// Returns when the server's process ends, and never if there is none.
    fn exited(&mut self) -> impl Future<Output = ()>;
}
