//! MySQL 8.0 and 8.4, with GTIDs and lossless semi-synchronous replication.
//!
//! Starting a server takes seconds, so a change of role never does. A process may therefore live on
//! while its member counts as stopped. It is then *parked*: read-only, closed, and following nobody.

mod accounts;
mod acks;
mod archive;
mod backup;
mod binlog;
mod config;
mod contact;
mod copy;
mod door;
mod events;
mod followers;
mod grant_tables;
mod gtid;
mod history;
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
mod restore;
mod seats;
mod server;
mod session;
mod set_persist;
mod standby;
mod table_names;
mod tuning;
mod upstream;

use std::{io, net::IpAddr};

use ballast_backup::Download;
use ballast_member::{Data, Outcome, Probe, Step};
use ballast_model::{Assignment, Password, Provisioning};
use tokio::time::Instant;

pub use self::backup::Tap;
use self::{layout::Layout, password::PeerSecret, server::Server};
use crate::backup::words;
use crate::{Context, Driver, Environment, files, persisted::Persisted};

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

pub struct Mysql {
    environment: Environment,
    network: Network,
    layout: Layout,
    server: Option<Server>,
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
    pub fn new(environment: Environment, network: Network) -> io::Result<Self> {
        let layout = Layout::find(&environment.volume)?;
        files::remove_tree(&layout.scratch)?;
        Ok(Self {
            persisted: Persisted::read(layout.persisted.clone())?,
            layout,
            environment,
            network,
            server: None,
            peer_secret: None,
            discard_at: None,
            offered_password: None,
            provisioning: None,
        })
    }

    async fn try_perform(&mut self, step: &Step, context: &Context) -> Result<Outcome> {
        match step {
            Step::Configure(configuration) => {
                self.change_seat(context).await?;
                return Ok(Outcome::Configured(self.configure(configuration).await?));
            }
            Step::Start(acks) => {
                return Ok(Outcome::Started { as_primary: self.start_to_lead(acks, context).await? });
            }
            Step::Locate => return Ok(Outcome::Located(self.locate(context).await?)),
            Step::Compare(upstream, _) => {
                return Ok(Outcome::Compared(self.compare(upstream, context).await?));
            }
            Step::Promote(acks) => return Ok(Outcome::InForceFrom(self.promote(acks, context).await?)),
            Step::Await(acks) => return Ok(Outcome::InForceFrom(self.await_acks(acks, context).await?)),
            Step::Initialize => self.initialize(context).await?,
            Step::Copy(upstream) => self.copy(upstream, context).await?,
            Step::Rewind(upstream) => self.rebuild(upstream, context).await?,
            Step::Stop(shutdown) => self.stop(*shutdown, context).await?,
            Step::Detach => self.detach(context).await?,
            Step::Follow(upstream) => self.follow(upstream, context).await?,
            Step::Retain(members) => self.retain(members, context).await?,
            Step::Open => self.open().await?,
            Step::ApplyAccounts => self.apply_accounts(context).await?,
            Step::Mirror(_) => return Err(unexpected("it follows no server outside its group")),
            Step::Launch | Step::Attend => return Err(unexpected("it elects nobody itself")),
        }
        Ok(Outcome::Done)
    }

    fn server(&mut self) -> Result<&mut Server> {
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

impl Driver for Mysql {
    fn data(&self) -> Data {
        let is_whole = self.layout.data.join("mysql.ibd").exists() && !self.layout.incomplete.exists();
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
        Probe { provisioning: self.provisioning.as_ref().map(|it| it.0.clone()), ..self.look(context).await }
    }

    fn is_writing_unlogged(&self) -> bool {
        self.layout.loading.exists()
    }

    fn tap(&self, context: &Context) -> Option<crate::Tap> {
        self.make_tap(context).map(crate::Tap::Mysql)
    }

    async fn restore(&mut self, from: &Download, context: &Context) -> io::Result<()> {
        self.restore_backup(from, context).await.map_err(words)
    }

    async fn examine(&mut self, context: &Context) -> io::Result<String> {
        self.check_data(context).await.map_err(words)
    }

    async fn exited(&mut self) {
        match &mut self.server {
            Some(server) => server.process.wait().await,
            None => std::future::pending().await,
        }
    }
}

fn unexpected(what: impl Into<String>) -> Error {
    Error::Unexpected(what.into())
}

fn assignment(context: &Context) -> Result<&Assignment> {
    context.assignment.as_ref().ok_or_else(|| unexpected("it has no assignment"))
}
