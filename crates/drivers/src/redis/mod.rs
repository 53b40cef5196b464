//! Redis 7 and 8: appointed, watched by Sentinel, Sentinel itself, and as a shard of a cluster.
//!
//! All four run the same program the same way. In the last three the engine elects, and each has a
//! pure function from what the server reports to the chores that would put it right.

mod accounts;
mod appointed;
mod backup;
mod client;
mod cluster;
mod config;
mod info;
mod layout;
mod liveness;
mod memo;
mod metrics;
mod offset;
mod sentinel;
mod server;
#[cfg(test)]
mod tests;
mod tuning;
mod users;
mod watched;

use std::io;

pub use accounts::become_client;
use ballast_backup::Download;
use ballast_member::{Configuration, Data, Health, Outcome, Probe, Shutdown, Step};
use ballast_model::{
    Assignment, Circle, Contact, Endpoint, Engine, Epoch, Incarnation, Password, Reign, Replicated,
};
use tokio::time::Instant;

pub use self::backup::Tap;
use self::{
    client::{Address, Client, Remotes},
    config::{Stance, Values},
    info::Info,
    layout::Layout,
    liveness::Heard,
    memo::Memo,
    offset::Offset,
};
use crate::backup::words;
use crate::{Context, Driver, Environment, process::Process};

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
    memo: Memo,
    offset: Offset,
    /// The agent's own, drawn each time it starts.
    password: Password,
    configuration: Configuration,
    remotes: Remotes,
    life: Life,
}

/// What ends with the server's process.
struct Life {
    server: Option<Process>,
    client: Option<Client>,
    heard: Heard,
    stance: Stance,
    /// What the server has of the values that follow from its stance and its circle.
    aligned: Values,
    /// What it has of the others, and those that only a restart would change.
    tuned: Values,
    outstanding: Vec<String>,
    /// It has had a primary's whole data.
    has_synced: bool,
    /// At the last look it took writes, followed a primary, or watched one.
    is_working: bool,
    saved_at: Option<std::time::SystemTime>,
    /// What the server was last told of Ballast's accounts, and how it then listed them.
    rules: Vec<Vec<String>>,
    listed: Option<Vec<Vec<u8>>>,
    /// In an appointed group: the epoch of the primary that it follows.
    following: Option<Epoch>,
    sharing: Option<users::Sharing>,
    watch: watched::Watch,
    post: sentinel::Post,
    errands: cluster::Errands,
}

impl Default for Life {
    fn default() -> Self {
        Self {
            server: None,
            client: None,
            heard: Heard::at(Instant::now()),
            stance: Stance::default(),
            aligned: Values::new(),
            tuned: Values::new(),
            outstanding: Vec::new(),
            has_synced: false,
            is_working: false,
            saved_at: None,
            rules: Vec::new(),
            listed: None,
            following: None,
            sharing: None,
            watch: Default::default(),
            post: Default::default(),
            errands: Default::default(),
        }
    }
}

/// What a member of a self-electing group has been told.
#[derive(Clone, Copy)]
struct Charter<'a> {
    me: &'a Incarnation,
    assignment: &'a Assignment,
    circle: &'a Circle,
}

impl<'a> Charter<'a> {
    fn of(me: &'a Incarnation, context: &'a Context) -> Option<Self> {
        Some(Self { me, assignment: context.assignment.as_ref()?, circle: context.circle.as_ref()? })
    }

    fn endpoint(&self) -> Option<&'a Endpoint> {
        self.circle.own.contact(self.me)?.endpoint.as_ref()
    }

    fn is_heir(&self) -> bool {
        self.assignment.is_heir(self.me)
    }

    fn is_rightful(&self) -> bool {
        self.assignment.rightful().incarnation == *self.me
    }
}

/// Sentinels and cluster nodes go by this, so a wiped volume is a new one to the engine too.
fn node_id(incarnation: &Incarnation) -> String {
    format!("{incarnation:0>40}")
}

/// A member announces itself only as it connects, which may have been before it knew its Service.
fn is_at(address: &Address, contact: &Contact) -> bool {
    contact.endpoint.as_ref().is_some_and(|endpoint| *address == endpoint.into())
        || contact.address.is_some_and(|pod| pod.to_string() == address.host)
}

impl Redis {
    /// Fails if the image has no Redis.
    pub fn new(engine: Engine, environment: Environment) -> io::Result<Self> {
        let layout = Layout::find(&environment.volume)?;
        Ok(Self {
            engine,
            incarnation: environment.incarnation,
            memo: Memo::read(&layout)?,
            offset: Offset::read(&layout)?,
            layout,
            password: Password::new(format!("{:032x}", rand::random::<u128>())),
            configuration: Configuration::default(),
            remotes: Remotes::default(),
            life: Life::default(),
        })
    }

    fn mode(&self, context: &Context) -> Mode {
        match self.engine {
            Engine::RedisSentinel => Mode::Sentinel,
            Engine::RedisCluster => Mode::Cluster,
            _ if context.assignment.as_ref().is_none_or(|it| it.decider.is_ballast()) => Mode::Appointed,
            _ => Mode::Watched,
        }
    }

    async fn try_perform(&mut self, step: &Step, context: &Context) -> Result<Outcome> {
        match step {
            Step::Initialize => self.initialize(context)?,
            Step::Stop(Shutdown::Clean) if matches!(self.mode(context), Mode::Watched | Mode::Cluster) => {
                // It may have been elected since the last look, and must remember that.
                self.look(context).await;
                self.stop(Shutdown::Clean).await?
            }
            Step::Stop(shutdown) => self.stop(*shutdown).await?,
            Step::ApplyAccounts => self.apply_accounts(context).await?,
            Step::Configure(wanted) => {
                return Ok(Outcome::Configured(self.configure(wanted, context).await?));
            }
            Step::Launch | Step::Attend => return self.perform_elected(step, context).await,
            _ => return self.perform_appointed(step, context).await,
        }
        Ok(Outcome::Done)
    }

    async fn perform_elected(&mut self, step: &Step, context: &Context) -> Result<Outcome> {
        let me = self.incarnation.clone();
        let Some(charter) = Charter::of(&me, context) else {
            return Ok(Outcome::Waiting("the operator has not told it where the others are".into()));
        };
        match (step, self.mode(context)) {
            (Step::Launch, _) if charter.endpoint().is_none() => {
                return Ok(Outcome::Waiting("its own Service has no address yet".into()));
            }
            (Step::Launch, Mode::Sentinel) => return self.launch_sentinel(charter, context).await,
            (Step::Launch, Mode::Cluster) => return self.launch_node(charter, context).await,
            (Step::Launch, _) => return self.launch_watched(charter, context).await,
            (_, Mode::Sentinel) => self.attend_sentinel(charter, context).await?,
            (_, Mode::Cluster) => self.attend_cluster(charter, context).await?,
            _ => self.attend_watched(charter, context).await?,
        }
        Ok(Outcome::Done)
    }

    async fn health(&mut self, info: &Info, context: &Context) -> Result<Health> {
        let me = self.incarnation.clone();
        match (self.mode(context), Charter::of(&me, context)) {
            (Mode::Appointed, _) => Ok(self.appointed_health(info, context)),
            (_, None) => Ok(Health::Starting),
            (Mode::Watched, Some(charter)) => Ok(self.watched_health(info, charter).await),
            (Mode::Sentinel, Some(charter)) => self.sentinel_health(charter).await,
            (Mode::Cluster, Some(charter)) => self.cluster_health(info, charter).await,
        }
    }
}

impl Driver for Redis {
    fn data(&self) -> Data {
        if self.memo.has_data { Data::Usable } else { Data::None }
    }

    fn discard(&mut self) -> io::Result<()> {
        self.note(|memo| (memo.has_data, memo.reign) = (false, None))
    }

    async fn perform(&mut self, step: &Step, context: &Context) -> Outcome {
        self.try_perform(step, context).await.unwrap_or_else(|error| Outcome::Failed(error.to_string()))
    }

    async fn probe(&mut self, context: &Context) -> Probe {
        self.look(context).await
    }

    fn reign(&self) -> Option<Reign> {
        self.memo.reign
    }

    fn replicated(&self) -> Option<Replicated> {
        self.offset.last().filter(|_| self.memo.has_data && !self.life.is_working).cloned()
    }

    fn tap(&self, _: &Context) -> Option<crate::Tap> {
        let (layout, password) = (self.layout.clone(), self.password.clone());
        Some(crate::Tap::Redis(Tap { layout, password, managed: self.managed_users() }))
    }

    async fn restore(&mut self, from: &Download, context: &Context) -> io::Result<()> {
        self.restore_backup(from, context).await.map_err(words)
    }

    async fn examine(&mut self, _: &Context) -> io::Result<String> {
        self.check_data().await.map_err(words)
    }

    async fn exited(&mut self) {
        match &mut self.life.server {
            Some(server) => server.wait().await,
            None => std::future::pending().await,
        }
    }
}
