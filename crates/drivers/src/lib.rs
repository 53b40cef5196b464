//! Drivers carry out the state machine's steps on a real database. They decide nothing.

pub mod files;
pub mod postgresql;
mod process;

use std::{io, path::PathBuf};

use ballast_member::{Configuration, Data, Outcome, Probe, Step};
use ballast_model::{Incarnation, Password, Progress, protocol::Account};
use tokio::sync::watch;

/// What does not change while an agent runs.
#[derive(Clone, Debug)]
pub struct Environment {
    pub volume: PathBuf,
    pub incarnation: Incarnation,
}

/// What a step may need besides its own arguments.
#[derive(Clone)]
pub struct Context {
    pub replication_password: Option<Password>,
    pub accounts: Vec<Account>,
    pub disabled_accounts: Vec<String>,
    /// For a server that the step starts.
    pub configuration: Configuration,
    pub progress: watch::Sender<Progress>,
}

/// Every future here may be dropped at any point, and must then leave no helper process running.
pub trait Driver {
    fn data(&self) -> Data;

    /// Durably marks the data as not worth keeping.
    fn discard(&mut self) -> io::Result<()>;

    fn perform(&mut self, step: &Step, context: &Context) -> impl Future<Output = Outcome>;

    fn probe(&mut self) -> impl Future<Output = Probe>;

    /// Returns when the server's process ends, and never if there is none.
    fn exited(&mut self) -> impl Future<Output = ()>;
}
