//! PostgreSQL 13 to 19.
//!
//! A timeline's number is always the epoch that began it. That makes timelines unique, which
//! PostgreSQL itself does not promise, and lets a log's end be ranked without asking anyone.

mod accounts;
mod alter_system;
mod archive;
mod audit;
mod backup;
mod base_backup;
mod bootstrap;
mod config;
mod control;
pub mod extensions;
mod import;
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
mod software;
mod staging;
mod standby;
mod tablespaces;
mod timelines;
mod tuning;
pub mod upgrade;
mod upstream;
mod verifier;
mod wal;

use std::{collections::BTreeSet, io};

use async_trait::async_trait;
use ballast_backup::Download;
use ballast_model::{Extensions, Incarnation, Inspection, Source, UpgradeTarget, Version};
use ballast_protocol::{
    ConfigStatus,
    appointed::AppointedStep,
    member::{Configuration, Data, Outcome, Probe, Shutdown, VolumeFacts},
};
use tokio::time::Instant;

use self::{
    config::Settings,
    layout::Layout,
    logical::Logical,
    provisions::ProvisioningTask,
    session::Session,
    software::Software,
    tuning::Values,
    upgrade::{Staging, Upgrades},
};
use crate::{
    Appointed, Context, Environment, Inheritable, Restorable, Server, Standby, StepResult, Upgradable, files,
    persisted::Persisted, process::Process,
};

pub use self::backup::BackupSource;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{}", session::describe(.0))]
    Sql(#[from] tokio_postgres::Error),
    #[error("the server did not answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
    #[error("the replication of {0} keeps failing; the log of the importing primary says why")]
    Subscription(String),
    #[error("{0}")]
    Unexpected(String),
}

type Result<T> = std::result::Result<T, Error>;

pub struct Postgresql {
    environment: Environment,
    /// These four are as in [`Software`].
    major: Option<u32>,
    layout: Layout,
    preloaded: extensions::Preloaded,
    unloadable: extensions::Unloadable,
    /// Those of the image's major.
    extensions: Extensions,
    upgrades: Upgrades,
    asked_major: Option<u32>,
    audit: Option<audit::Audit>,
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
    provisioning: Option<ProvisioningTask>,
    imports: import::Imports,
}

impl Postgresql {
    /// Fails if the image has no PostgreSQL.
    pub async fn new(
        environment: Environment,
        version: Option<&Version>,
        wanted: &Extensions,
        target: Option<&UpgradeTarget>,
    ) -> io::Result<Self> {
        let (volume, asked_major) = (&environment.volume, version.and_then(Version::major));
        let found = Layout::new(volume, &layout::program_of(asked_major)?, Default::default());
        // Data that is in use keeps its major, whichever others the image has.
        let is_in_use = !environment.is_foreign && !found.incomplete.exists();
        let major = found.data_major().ok().filter(|_| is_in_use).or(asked_major);
        let staging = match environment.is_foreign {
            true => Staging::on(volume),
            false => Staging::open(volume).and_then(|it| it.clear().map(|()| it))?,
        };
        let upgrades = Upgrades::new(staging, target).await;
        let Software { major, layout, preloaded, unloadable } = match upgrades.software_of(major) {
            Some(copied) => copied.clone(),
            None => Software::of_image(volume, major, wanted).await?,
        };
        let file = layout.root.join("persisted.json");
        let (logical, persisted) = match environment.is_foreign {
            true => (Logical::default(), Persisted::new(file)),
            false => (Logical::read(&layout)?, Persisted::read(file)?),
        };
        Ok(Self {
            logical,
            persisted,
            logged: 0,
            major,
            extensions: wanted.clone(),
            upgrades,
            preloaded,
            unloadable,
            asked_major,
            audit: None,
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
            provisioning: None,
            imports: Default::default(),
        })
    }

    /// A server that the step starts is to have the latest settings.
    fn before_step(&mut self, context: &Context) {
        if !self.is_running() {
            self.configuration = context.configuration.clone();
        }
    }

    /// The data that it is about to get is of the group's major, which its own may not be.
    async fn before_copy(&mut self, context: &Context) -> Result<()> {
        let Some(upgrade) = context.assignment.as_ref().and_then(|it| it.upgrade.as_ref()) else {
            return Ok(());
        };
        self.kill().await?;
        Ok(self.use_major(upgrade.data().version.major()).await?)
    }
}

#[async_trait(?Send)]
impl Server for Postgresql {
    fn data(&self) -> Data {
        let is_whole = self.layout.data.join("PG_VERSION").exists() && !self.layout.incomplete.exists();
        if is_whole { Data::Usable } else { Data::None }
    }

    fn discard(&mut self) -> io::Result<()> {
        files::create_dir(&self.layout.root)?;
        files::write(&self.layout.incomplete, "")
    }

    async fn initialize(&mut self, context: &Context) -> StepResult {
        self.before_step(context);
        Ok(self.create_data(context).await?)
    }

    async fn stop(&mut self, shutdown: Shutdown, context: &Context) -> StepResult {
        // The election is to know of a slot that was made since the last probe.
        if shutdown == Shutdown::Clean
            && self.settings.acks.is_some()
            && let Err(error) = self.lead_slots(context).await
        {
            tracing::warn!(%error, "could not look at the logical slots");
        }
        self.settings.open = false;
        self.before_step(context);
        Ok(self.stop_server(shutdown).await?)
    }

    async fn configure(&mut self, wanted: &Configuration, context: &Context) -> StepResult<ConfigStatus> {
        self.before_step(context);
        Ok(self.apply_settings(wanted).await?)
    }

    async fn apply_accounts(&mut self, context: &Context) -> StepResult {
        self.before_step(context);
        Ok(self.set_accounts(context).await?)
    }

    async fn probe(&mut self, context: &Context) -> Probe {
        let mut probe = self.look(context).await;
        probe.blockers.extend(self.run_audit(&probe.health));
        let upgrade = self.run_upgrade_work(&probe.health, context);
        let import = self.run_imports(&probe.health, context);
        Probe { provisioning: self.run_provisioning(&probe.health, context), upgrade, import, ..probe }
    }

    fn volume_facts(&self) -> VolumeFacts {
        VolumeFacts {
            logical_slots: Some(self.report_logical_slots()),
            data_major: self.layout.data_major().ok(),
            staged: self.upgrades.staging.staged().cloned(),
            ..VolumeFacts::default()
        }
    }

    async fn exited(&mut self) {
        match &mut self.server {
            Some(server) => server.wait().await,
            None => std::future::pending().await,
        }
    }

    fn as_appointed(&mut self) -> Option<&mut dyn Appointed> {
        Some(self)
    }

    fn as_standby(&mut self) -> Option<&mut dyn Standby> {
        Some(self)
    }

    fn as_restorable(&mut self) -> Option<&mut dyn Restorable> {
        Some(self)
    }

    fn as_upgradable(&mut self) -> Option<&mut dyn Upgradable> {
        Some(self)
    }

    fn as_inheritable(&mut self) -> Option<&mut dyn Inheritable> {
        Some(self)
    }
}

#[async_trait(?Send)]
impl Appointed for Postgresql {
    async fn perform(&mut self, step: &AppointedStep, context: &Context) -> StepResult<Outcome> {
        if matches!(step, AppointedStep::Copy(_) | AppointedStep::Rewind(_)) {
            self.settings.open = false;
        }
        self.before_step(context);
        match step {
            AppointedStep::Start(acks) => {
                return Ok(Outcome::Started { as_primary: self.start_to_lead(acks).await? });
            }
            AppointedStep::Locate => return Ok(Outcome::Located(self.locate().await?)),
            AppointedStep::Compare(upstream, end) => {
                return Ok(Outcome::Compared(self.compare(upstream, *end, context).await?));
            }
            AppointedStep::Promote(acks) => return Ok(Outcome::InForceFrom(self.promote(acks).await?)),
            AppointedStep::Await(acks) => return Ok(Outcome::InForceFrom(self.await_acks(acks).await?)),
            AppointedStep::Copy(upstream) => self.copy(upstream, context).await?,
            AppointedStep::Rewind(upstream) => self.rewind(upstream, context).await?,
            AppointedStep::Detach => self.detach().await?,
            AppointedStep::Follow(upstream) => self.follow(upstream, context).await?,
            AppointedStep::Retain(members) => self.retain(members).await?,
            AppointedStep::Open => self.open().await?,
        }
        Ok(Outcome::Done)
    }
}

#[async_trait(?Send)]
impl Standby for Postgresql {
    async fn follow_source(&mut self, source: &Source, context: &Context) -> StepResult {
        self.before_step(context);
        Ok(self.stream_from(source, context).await?)
    }
}

#[async_trait(?Send)]
impl Restorable for Postgresql {
    fn backup_source(&self, _: &Context) -> Option<crate::BackupSource> {
        Some(crate::BackupSource::Postgresql(BackupSource {
            layout: self.layout.clone(),
            logged: self.logged,
        }))
    }

    async fn restore(&mut self, from: &Download, context: &Context) -> StepResult {
        self.before_copy(context).await?;
        Ok(self.restore_backup(from, context).await?)
    }

    async fn verify(&mut self, _: &Context) -> StepResult<String> {
        Ok(self.check_data().await?)
    }
}

#[async_trait(?Send)]
impl Inheritable for Postgresql {
    async fn inspect(&self) -> Inspection {
        inspection::inspect(&self.layout).await
    }

    fn inherit(&mut self, component: &str) -> io::Result<()> {
        self.drop_member_slots(component).and_then(|()| self.disown())
    }
}
