//! PostgreSQL 14 to 18.
//!
//! A timeline's number is always the epoch that began it. That makes timelines unique, which
//! PostgreSQL itself does not promise, and lets a log's end be ranked without asking anyone.

mod accounts;
mod alter_system;
mod archive;
mod backup;
mod base_backup;
mod config;
mod control;
mod founding;
mod inspection;
mod layout;
mod logical;
mod metrics;
mod outside;
mod primary;
mod probe;
mod provisions;
mod rejoin;
mod restore;
mod roles;
mod server;
pub(crate) mod session;
mod slots;
mod staging;
mod standby;
mod tablespaces;
mod timelines;
mod tuning;
mod upstream;
mod verifier;
mod wal;

use std::{collections::BTreeSet, io};

use ballast_backup::Download;
use ballast_member::{Configuration, Data, Outcome, Probe, Shutdown, Step};
use ballast_model::{Incarnation, Inspection, LogicalSlots};
use tokio::time::Instant;

pub use self::backup::Tap;
use self::{
    config::Settings, layout::Layout, logical::Logical, provisions::Errand, session::Session, tuning::Values,
};
use crate::backup::words;
use crate::{Context, Driver, Environment, files, persisted::Persisted, process::Process};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{}", session::describe(.0))]
    Sql(#[from] tokio_postgres::Error),
    #[error("the server did not answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
    #[error("{0}")]
    Unexpected(String),
}

type Result<T> = std::result::Result<T, Error>;

pub struct Postgresql {
    environment: Environment,
    layout: Layout,
    /// What the configuration files say.
    settings: Settings,
    configuration: Configuration,
    /// What the running server was started with, and what it was last found to accept.
    booted: Values,
    judged: Values,
    /// An extension checks its own settings only once a server has loaded it.
    is_read_back: bool,
    server: Option<Process>,
    session: Option<Session>,
    /// When a new connection last got an answer.
    connected_at: Instant,
    /// The checkpointer is known to have seen a non-empty standby list. Until it has, commits do not wait.
    commits_wait: bool,
    slots: BTreeSet<Incarnation>,
    /// The server last ended for want of a folder, which is there now.
    has_new_tablespace: bool,
    logical: Logical,
    persisted: Persisted,
    /// The end of its log at the last look.
    logged: u64,
    verified: Option<accounts::Verified>,
    /// The work on what the manifest declares, beside the steps.
    errand: Option<Errand>,
}

impl Postgresql {
    /// Fails if the image has no PostgreSQL.
    pub fn new(environment: Environment) -> io::Result<Self> {
        let layout = Layout::find(&environment.volume)?;
        Ok(Self {
            logical: Logical::read(&layout)?,
            persisted: Persisted::read(layout.root.join("persisted.json"))?,
            logged: 0,
            layout,
            environment,
            settings: Settings::default(),
            configuration: Configuration::default(),
            booted: Values::new(),
            judged: Values::new(),
            is_read_back: false,
            server: None,
            session: None,
            connected_at: Instant::now(),
            commits_wait: false,
            slots: BTreeSet::new(),
            has_new_tablespace: false,
            verified: None,
            errand: None,
        })
    }

    async fn try_perform(&mut self, step: &Step, context: &Context) -> Result<Outcome> {
        // The election is to know of a slot that was made since the last look.
        if *step == Step::Stop(Shutdown::Clean)
            && self.settings.acks.is_some()
            && let Err(error) = self.lead_slots(context).await
        {
            tracing::warn!(%error, "could not look at the logical slots");
        }
        if matches!(step, Step::Stop(_) | Step::Copy(_) | Step::Rewind(_)) {
            self.settings.open = false;
        }
        if !self.is_running() {
            self.configuration = context.configuration.clone();
        }
        match step {
            Step::Configure(configuration) => {
                return Ok(Outcome::Configured(self.configure(configuration).await?));
            }
            Step::Start(acks) => return Ok(Outcome::Started { as_primary: self.start_to_lead(acks).await? }),
            Step::Locate => return Ok(Outcome::Located(self.locate().await?)),
            Step::Compare(upstream, end) => {
                return Ok(Outcome::Compared(self.compare(upstream, *end, context).await?));
            }
            Step::Promote(acks) => return Ok(Outcome::InForceFrom(self.promote(acks).await?)),
            Step::Await(acks) => return Ok(Outcome::InForceFrom(self.await_acks(acks).await?)),
            Step::Initialize => self.initialize(context).await?,
            Step::Copy(upstream) => self.copy(upstream, context).await?,
            Step::Rewind(upstream) => self.rewind(upstream, context).await?,
            Step::Stop(shutdown) => self.stop(*shutdown).await?,
            Step::Detach => self.detach().await?,
            Step::Follow(upstream) => self.follow(upstream, context).await?,
            Step::Retain(members) => self.retain(members).await?,
            Step::Open => self.open().await?,
            Step::Mirror(source) => self.mirror(source, context).await?,
            Step::ApplyAccounts => self.apply_accounts(context).await?,
            Step::Launch | Step::Attend => return Err(Error::Unexpected("it elects nobody itself".into())),
        }
        Ok(Outcome::Done)
    }
}

impl Driver for Postgresql {
    fn data(&self) -> Data {
        let is_whole = self.layout.data.join("PG_VERSION").exists() && !self.layout.incomplete.exists();
        if is_whole { Data::Usable } else { Data::None }
    }

    fn discard(&mut self) -> io::Result<()> {
        files::create_dir(&self.layout.root)?;
        files::write(&self.layout.incomplete, "")
    }

    async fn perform(&mut self, step: &Step, context: &Context) -> Outcome {
        self.try_perform(step, context).await.unwrap_or_else(|error| Outcome::Failed(error.to_string()))
    }

    async fn probe(&mut self, context: &Context) -> Probe {
        let probe = self.look(context).await;
        Probe { provisioning: self.run_errand(&probe.health, context), ..probe }
    }

    fn logical_slots(&self) -> Option<LogicalSlots> {
        Some(self.report_logical_slots())
    }

    async fn inspect(&self) -> Inspection {
        inspection::inspect(&self.layout).await
    }

    fn inherit(&mut self, component: &str) -> io::Result<()> {
        self.drop_member_slots(component).and_then(|()| self.disown())
    }

    fn tap(&self, _: &Context) -> Option<crate::Tap> {
        Some(crate::Tap::Postgresql(Tap { layout: self.layout.clone(), logged: self.logged }))
    }

    async fn restore(&mut self, from: &Download, context: &Context) -> io::Result<()> {
        self.restore_backup(from, context).await.map_err(words)
    }

    async fn examine(&mut self, _: &Context) -> io::Result<String> {
        self.check_data().await.map_err(words)
    }

    async fn exited(&mut self) {
        match &mut self.server {
            Some(server) => server.wait().await,
            None => std::future::pending().await,
        }
    }
}
