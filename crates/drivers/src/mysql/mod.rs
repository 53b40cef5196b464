//! MySQL 8.0, 8.4 and 9, with GTIDs and lossless semi-synchronous replication.
//!
//! Starting a server takes seconds, so a change of role never does. A process may therefore live on
//! while its member counts as stopped. It is then *parked*: read-only, closed, and following nobody.

mod accounts;
mod acks;
mod archive;
mod backup;
mod binlog;
mod client_gate;
mod config;
mod contact;
mod copy;
mod events;
mod followers;
mod grant_tables;
mod gtid;
mod history;
mod import;
mod layout;
mod load;
mod logs;
mod metrics;
mod own_accounts;
mod password;
mod primary;
mod probe;
mod provisions;
mod purge;
mod query_log;
mod relay;
mod replication_accounts;
mod restore;
mod server;
mod session;
mod set_persist;
mod standby;
mod table_names;
mod tuning;
mod upgrade_check;
mod upstream;

use std::{io, net::IpAddr};

use async_trait::async_trait;
use ballast_backup::Download;
use ballast_model::{Password, Provisioning};
use ballast_protocol::{
    Assignment, ConfigStatus,
    appointed::AppointedStep,
    member::{Configuration, Data, Outcome, Probe, Shutdown, VolumeFacts},
};
use tokio::time::Instant;

use self::{layout::Layout, password::PeerSecret, server::Mysqld};
use crate::{Appointed, Context, Environment, Restorable, Server, StepResult, files, persisted::Persisted};

pub use self::{
    backup::{BackupSource, LocalClone},
    upgrade_check::preview,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{}", session::describe(.0))]
    Sql(#[from] mysql_async::Error),
    #[error("the server did not answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
    #[error("{0}")]
    Unexpected(String),
}

type Result<T> = std::result::Result<T, Error>;

/// How members reach each other's servers.
#[derive(Clone, Debug)]
pub struct Network {
    pub address: IpAddr,
    /// A member's name followed by this resolves to it.
    pub peer_domain: String,
}

/// Has the agent at this address make a local clone, and gives that as a tar.
pub type FetchClone = Box<
    dyn Fn(IpAddr) -> std::pin::Pin<Box<dyn Future<Output = io::Result<ballast_backup::Reader<'static>>>>>,
>;

pub struct Mysql {
    fetch_clone: FetchClone,
    environment: Environment,
    network: Network,
    layout: Layout,
    server: Option<Mysqld>,
    peer_secret: Option<PeerSecret>,
    /// When a replaced password is next to stop working.
    discard_at: Option<Instant>,
    /// What the clients' option file holds.
    offered_password: Option<Password>,
    /// What came of the last attempt at users and databases, and when.
    provisioning: Option<(Provisioning, Instant)>,
    persisted: Persisted,
}

impl Mysql {
    /// Fails if the image has no MySQL.
    pub fn new(environment: Environment, network: Network, fetch_clone: FetchClone) -> io::Result<Self> {
        let layout = Layout::find(&environment.volume)?;
        files::remove_tree(&layout.scratch)?;
        Ok(Self {
            persisted: Persisted::read(layout.persisted.clone())?,
            layout,
            environment,
            network,
            fetch_clone,
            server: None,
            peer_secret: None,
            discard_at: None,
            offered_password: None,
            provisioning: None,
        })
    }

    fn server(&mut self) -> Result<&mut Mysqld> {
        self.server.as_mut().ok_or_else(|| unexpected("the server is not running"))
    }

    fn peer_secret(&mut self, context: &Context) -> Result<PeerSecret> {
        let password = context.replication_password.as_ref();
        let password =
            password.ok_or_else(|| unexpected("the operator has not sent the replication password"))?;
        self.peer_secret.take_if(|secret| secret.source != *password);
        Ok(self.peer_secret.get_or_insert_with(|| PeerSecret::derive(password)).clone())
    }
}

#[async_trait(?Send)]
impl Server for Mysql {
    fn data(&self) -> Data {
        let is_whole = self.layout.data.join("mysql.ibd").exists() && !self.layout.incomplete.exists();
        if is_whole { Data::Usable } else { Data::None }
    }

    fn volume_facts(&self) -> VolumeFacts {
        VolumeFacts { is_writing_unlogged: self.layout.loading.exists(), ..VolumeFacts::default() }
    }

    fn discard(&mut self) -> io::Result<()> {
        files::create_dir(&self.layout.root)?;
        files::write(&self.layout.incomplete, "")
    }

    async fn initialize(&mut self, context: &Context) -> StepResult {
        Ok(self.create_data(context).await?)
    }

    async fn stop(&mut self, shutdown: Shutdown, context: &Context) -> StepResult {
        Ok(self.stop_server(shutdown, context).await?)
    }

    async fn configure(&mut self, wanted: &Configuration, context: &Context) -> StepResult<ConfigStatus> {
        self.change_replication_account(context).await?;
        Ok(self.apply_settings(wanted).await?)
    }

    async fn apply_accounts(&mut self, context: &Context) -> StepResult {
        Ok(self.set_accounts(context).await?)
    }

    async fn probe(&mut self, context: &Context) -> Probe {
        Probe { provisioning: self.provisioning.as_ref().map(|it| it.0.clone()), ..self.look(context).await }
    }

    async fn exited(&mut self) {
        match &mut self.server {
            Some(server) => server.process.wait().await,
            None => std::future::pending().await,
        }
    }

    fn as_appointed(&mut self) -> Option<&mut dyn Appointed> {
        Some(self)
    }

    fn as_restorable(&mut self) -> Option<&mut dyn Restorable> {
        Some(self)
    }
}

#[async_trait(?Send)]
impl Appointed for Mysql {
    async fn perform(&mut self, step: &AppointedStep, context: &Context) -> StepResult<Outcome> {
        match step {
            AppointedStep::Start(acks) => {
                return Ok(Outcome::Started { as_primary: self.start_to_lead(acks, context).await? });
            }
            AppointedStep::Locate => return Ok(Outcome::Located(self.locate(context).await?)),
            AppointedStep::Compare(upstream, _) => {
                return Ok(Outcome::Compared(self.compare(upstream, context).await?));
            }
            AppointedStep::Promote(acks) => {
                return Ok(Outcome::InForceFrom(self.promote(acks, context).await?));
            }
            AppointedStep::Await(acks) => {
                return Ok(Outcome::InForceFrom(self.await_acks(acks, context).await?));
            }
            AppointedStep::Copy(upstream) => self.copy(upstream, context).await?,
            AppointedStep::Rewind(upstream) => self.rebuild(upstream, context).await?,
            AppointedStep::Detach => self.detach(context).await?,
            AppointedStep::Follow(upstream) => self.follow(upstream, context).await?,
            AppointedStep::Retain(members) => self.retain(members, context).await?,
            AppointedStep::Open => self.open().await?,
        }
        Ok(Outcome::Done)
    }
}

#[async_trait(?Send)]
impl Restorable for Mysql {
    fn backup_source(&self, context: &Context) -> Option<crate::BackupSource> {
        self.make_backup_source(context).map(crate::BackupSource::Mysql)
    }

    async fn restore(&mut self, from: &Download, context: &Context) -> StepResult {
        Ok(self.restore_backup(from, context).await?)
    }

    async fn verify(&mut self, context: &Context) -> StepResult<String> {
        Ok(self.check_data(context).await?)
    }
}

fn unexpected(what: impl Into<String>) -> Error {
    Error::Unexpected(what.into())
}

fn assignment(context: &Context) -> Result<&Assignment> {
    context.assignment.as_ref().ok_or_else(|| unexpected("it has no assignment"))
}
