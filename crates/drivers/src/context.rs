//! What a driver is given.

use std::{path::PathBuf, sync::Arc, time::Duration};

use ballast_model::{
    ExtraVolume, Incarnation, Parameters, Password, Privilege, Progress, Provisions, addon::AddOnInputs,
};
use ballast_protocol::{
    AddressBook, Assignment,
    member::Configuration,
    messages::{Account, Backend, Credentials},
};
use tokio::sync::watch;

use crate::backup::Unstored;

/// What does not change while an agent runs.
#[derive(Clone, Debug)]
pub struct Environment {
    pub volume: PathBuf,
    pub extra_volumes: Vec<ExtraVolume>,
    pub incarnation: Incarnation,
    /// When the agent started, the volume was not Ballast's. The agent may then have no right to read it.
    pub is_foreign: bool,
}

/// What a step may need besides its own arguments.
#[derive(Clone, Default)]
pub struct Context {
    /// As it is on the volume.
    pub assignment: Option<Assignment>,
    /// Absent until this agent has heard the operator.
    pub address_book: Option<AddressBook>,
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
    pub addon_inputs: Option<Arc<AddOnInputs>>,
    /// The last that it has heard of from a primary other than itself.
    pub persisted: Option<Parameters>,
    /// Absent unless the log is archived.
    pub unstored: Option<Unstored>,
    /// The later series of MySQL that a primary is to check its data for.
    pub next_version: Option<ballast_model::Version>,
}

impl Context {
    /// A person is at work on the server, which the agent then leaves alone.
    pub(crate) fn is_paused(&self) -> bool {
        self.assignment.as_ref().is_some_and(|it| it.paused)
    }
}

/// What the manifest wants inside the database.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declared {
    pub digest: String,
    pub provisions: Provisions,
    pub accounts: Vec<Account>,
}

impl Declared {
    pub fn of(credentials: &Credentials) -> Self {
        let accounts =
            credentials.accounts.iter().filter(|it| it.privilege == Privilege::Declared).cloned().collect();
        Self { digest: credentials.digest.clone(), provisions: credentials.provisions.clone(), accounts }
    }

    pub(crate) fn account(&self, user: &str) -> Option<&Account> {
        self.accounts.iter().find(|account| account.name == user)
    }
}
