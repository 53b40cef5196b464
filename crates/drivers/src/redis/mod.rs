//! Redis 7 and 8: appointed, watched by Sentinel, Sentinel itself, and as a shard of a cluster.
//!
//! All four run the same program the same way. In the last three the engine elects, and
//! `ballast_protocol::elected::redis` decides what the driver does about it.

mod accounts;
mod appointed;
mod backup;
mod client;
mod cluster;
mod config;

mod layout;
mod liveness;
mod metrics;
mod offset;
mod saved_state;
mod sentinel;
mod server;

mod tuning;
mod users;
mod watched;

use std::io;

use async_trait::async_trait;
use ballast_backup::Download;
use ballast_model::{Engine, Epoch, Incarnation, Password};
use ballast_protocol::{
    ConfigStatus,
    elected::{
        Launch,
        redis::{
            Info, Membership,
            watched::{RoleConfig, Watch},
        },
    },
    member::{Configuration, Data, Health, Probe, Shutdown, VolumeFacts},
};
use tokio::time::Instant;

use self::{
    client::{Client, Remotes},
    config::Values,
    layout::Layout,
    liveness::Heard,
    offset::Offset,
    saved_state::SavedState,
};
use crate::{
    Appointed, Context, Environment, Restorable, SelfElecting, Server, StepResult, process::Process,
};

pub use accounts::become_client;

pub use self::backup::BackupSource;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{0}")]
    Redis(#[from] redis::RedisError),
    #[error("the server did not answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
    #[error("{0}")]
    Unexpected(String),
}

impl Error {
    fn is_denial(&self) -> bool {
        matches!(self, Self::Redis(it) if it.kind() == redis::ErrorKind::AuthenticationFailed || it.code() == Some("NOPERM"))
    }

    fn is_busy(&self) -> bool {
        matches!(self, Self::Redis(it) if it.code() == Some("BUSY"))
    }
}

type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Appointed,
    Watched,
    Sentinel,
    Cluster,
}

pub struct Redis {
    engine: Engine,
    incarnation: Incarnation,
    layout: Layout,
    saved_state: SavedState,
    offset: Offset,
    /// The agent's own, drawn each time it starts.
    password: Password,
    configuration: Configuration,
    remotes: Remotes,
    runtime: Runtime,
}

/// What ends with the server's process.
struct Runtime {
    server: Option<Process>,
    client: Option<Client>,
    heard: Heard,
    role_config: RoleConfig,
    /// What the server has of the settings that follow from its role and the address book.
    aligned: Values,
    /// What it has of the others, and those that only a restart would change.
    tuned: Values,
    outstanding: Vec<String>,
    /// It has had a primary's whole data.
    has_synced: bool,
    /// How many other members the engine could elect, whether or not they have this server's last writes.
    successors: usize,
    /// At the last look it took writes, followed a primary, or watched one.
    is_working: bool,
    saved_at: Option<std::time::SystemTime>,
    /// What the server was last told of Ballast's accounts, and how it then listed them.
    rules: Vec<Vec<String>>,
    listed: Option<Vec<Vec<u8>>>,
    /// In an appointed group: the epoch of the primary that it follows.
    following: Option<Epoch>,
    sharing: Option<users::Sharing>,
    /// The origin of the times in `watch`.
    began: Instant,
    watch: Watch,
    sentinel_state: sentinel::SentinelState,
    node_state: cluster::NodeState,
}

impl Default for Runtime {
    fn default() -> Self {
        Self {
            server: None,
            client: None,
            heard: Heard::at(Instant::now()),
            role_config: RoleConfig::default(),
            aligned: Values::new(),
            tuned: Values::new(),
            outstanding: Vec::new(),
            has_synced: false,
            successors: 0,
            is_working: false,
            saved_at: None,
            rules: Vec::new(),
            listed: None,
            following: None,
            sharing: None,
            began: Instant::now(),
            watch: Default::default(),
            sentinel_state: Default::default(),
            node_state: Default::default(),
        }
    }
}

/// Nothing, until the agent has heard the operator.
fn membership<'a>(me: &'a Incarnation, context: &'a Context) -> Option<Membership<'a>> {
    Some(Membership {
        me,
        assignment: context.assignment.as_ref()?,
        address_book: context.address_book.as_ref()?,
    })
}

impl Redis {
    /// Fails if the image has no Redis.
    pub fn new(engine: Engine, environment: Environment) -> io::Result<Self> {
        let layout = Layout::find(&environment.volume)?;
        Ok(Self {
            engine,
            incarnation: environment.incarnation,
            saved_state: SavedState::read(&layout)?,
            offset: Offset::read(&layout)?,
            layout,
            password: Password::new(format!("{:032x}", rand::random::<u128>())),
            configuration: Configuration::default(),
            remotes: Remotes::default(),
            runtime: Runtime::default(),
        })
    }

    fn mode(&self, context: &Context) -> Mode {
        match self.engine {
            Engine::RedisSentinel => Mode::Sentinel,
            Engine::RedisCluster => Mode::Cluster,
            _ if context.assignment.as_ref().is_none_or(|it| it.decider().is_ballast()) => Mode::Appointed,
            _ => Mode::Watched,
        }
    }

    async fn health(&mut self, info: &Info, context: &Context) -> Result<Health> {
        let me = self.incarnation.clone();
        match (self.mode(context), membership(&me, context)) {
            (Mode::Appointed, _) => Ok(self.appointed_health(info, context)),
            (_, None) => Ok(Health::Starting),
            (Mode::Watched, Some(membership)) => Ok(self.watched_health(info, membership).await),
            (Mode::Sentinel, Some(membership)) => self.sentinel_health(membership).await,
            (Mode::Cluster, Some(membership)) => self.cluster_health(info, membership).await,
        }
    }
}

#[async_trait(?Send)]
impl Server for Redis {
    fn data(&self) -> Data {
        if self.saved_state.has_data { Data::Usable } else { Data::None }
    }

    fn discard(&mut self) -> io::Result<()> {
        self.note(|saved_state| (saved_state.has_data, saved_state.last_primacy) = (false, None))
    }

    async fn initialize(&mut self, context: &Context) -> StepResult {
        Ok(self.create_data(context)?)
    }

    async fn stop(&mut self, shutdown: Shutdown, context: &Context) -> StepResult {
        if shutdown == Shutdown::Clean && matches!(self.mode(context), Mode::Watched | Mode::Cluster) {
            // It may have been elected since the last probe, and must remember that.
            self.look(context).await;
        }
        Ok(self.stop_server(shutdown).await?)
    }

    async fn configure(&mut self, wanted: &Configuration, context: &Context) -> StepResult<ConfigStatus> {
        Ok(self.apply_settings(wanted, context).await?)
    }

    async fn apply_accounts(&mut self, context: &Context) -> StepResult {
        Ok(self.set_accounts(context).await?)
    }

    async fn probe(&mut self, context: &Context) -> Probe {
        self.look(context).await
    }

    fn volume_facts(&self) -> VolumeFacts {
        let replicated =
            self.offset.last().filter(|_| self.saved_state.has_data && !self.runtime.is_working).cloned();
        VolumeFacts { last_primacy: self.saved_state.last_primacy, replicated, ..VolumeFacts::default() }
    }

    async fn exited(&mut self) {
        match &mut self.runtime.server {
            Some(server) => server.wait().await,
            None => std::future::pending().await,
        }
    }

    fn as_appointed(&mut self) -> Option<&mut dyn Appointed> {
        Some(self)
    }

    fn as_self_electing(&mut self) -> Option<&mut dyn SelfElecting> {
        Some(self)
    }

    fn as_restorable(&mut self) -> Option<&mut dyn Restorable> {
        Some(self)
    }
}

#[async_trait(?Send)]
impl SelfElecting for Redis {
    async fn launch(&mut self, context: &Context) -> StepResult<Launch> {
        let me = self.incarnation.clone();
        let Some(membership) = membership(&me, context) else {
            return Ok(Launch::Waiting("the operator has not told it where the others are".into()));
        };
        Ok(match self.mode(context) {
            _ if membership.address().is_none() => {
                Launch::Waiting("its own Service has no address yet".into())
            }
            Mode::Sentinel => self.launch_sentinel(membership, context).await?,
            Mode::Cluster => self.launch_node(membership, context).await?,
            Mode::Watched | Mode::Appointed => self.launch_watched(membership, context).await?,
        })
    }

    async fn reconcile(&mut self, context: &Context) -> StepResult {
        let me = self.incarnation.clone();
        let Some(membership) = membership(&me, context) else { return Ok(()) };
        Ok(match self.mode(context) {
            Mode::Sentinel => self.reconcile_sentinel(membership, context).await,
            Mode::Cluster => self.reconcile_cluster(membership, context).await,
            Mode::Watched | Mode::Appointed => self.reconcile_watched(membership, context).await,
        }?)
    }
}

#[async_trait(?Send)]
impl Restorable for Redis {
    fn backup_source(&self, _: &Context) -> Option<crate::BackupSource> {
        let (layout, password) = (self.layout.clone(), self.password.clone());
        Some(crate::BackupSource::Redis(BackupSource { layout, password, managed: self.managed_users() }))
    }

    async fn restore(&mut self, from: &Download, context: &Context) -> StepResult {
        Ok(self.restore_backup(from, context).await?)
    }

    async fn verify(&mut self, _: &Context) -> StepResult<String> {
        Ok(self.check_data().await?)
    }
}
