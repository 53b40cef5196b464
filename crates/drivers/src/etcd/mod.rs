//! etcd 3.5 and 3.6.

mod backup;
mod flags;
mod gateway;
mod probe;
mod remediations;
mod root;
mod server;
mod token;

use std::{io, path::PathBuf};

use async_trait::async_trait;
use ballast_backup::Download;
use ballast_model::{Incarnation, Parameters};
use ballast_protocol::{
    Assignment, AssignmentVersion, ConfigStatus,
    elected::Launch,
    ensemble::{Ensemble, JoinToken},
    member::{Configuration, Data, Probe, Shutdown},
};
use tokio::time::Instant;

use self::{gateway::Gateway, remediations::Remediation};
use crate::{
    Context, Environment, Restorable, SelfElecting, Server, StepResult,
    entry::JoinFile,
    files,
    process::{self, Process},
};

pub use self::backup::BackupSource;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unanswered(String),
}

type Result<T> = std::result::Result<T, Error>;

pub struct Etcd {
    incarnation: Incarnation,
    peer_domain: String,
    program: PathBuf,
    data: PathBuf,
    entry: JoinFile,
    gateway: Gateway,
    runtime: Option<Runtime>,
}

/// What ends with the server's process.
struct Runtime {
    server: Process,
    join_token: JoinToken,
    settings: Parameters,
    /// It reads its own certificate at each handshake, and the authorities only when it starts.
    trusts: Option<String>,
    answered_at: Option<Instant>,
    /// What the last look found to do.
    remediation: Option<Remediation>,
    rests_until: Instant,
    /// Why the engine puts a change off.
    obstacle: Option<String>,
    /// The assignment under which it last wrote to the log as leader.
    wrote_under: Option<AssignmentVersion>,
    root: Option<root::Checked>,
    /// The last [`Server::configure`] has reported that the server's signing key is out of date.
    has_told_of_key: bool,
}

fn ensemble(context: &Context) -> Option<(&Assignment, &Ensemble)> {
    let assignment = context.assignment.as_ref()?;
    Some((assignment, assignment.ensemble()?))
}

impl Etcd {
    /// Fails if the image has no etcd.
    pub fn new(environment: Environment, peer_domain: String) -> io::Result<Self> {
        Ok(Self {
            incarnation: environment.incarnation,
            peer_domain,
            program: process::program("etcd")?,
            data: environment.volume.join("default.etcd"),
            entry: JoinFile::open(&environment.volume)?,
            gateway: Gateway::new(None),
            runtime: None,
        })
    }
}

#[async_trait(?Send)]
impl Server for Etcd {
    fn data(&self) -> Data {
        if self.entry.exists() { Data::Usable } else { Data::None }
    }

    fn discard(&mut self) -> io::Result<()> {
        self.entry.remove().and_then(|()| files::remove_tree(&self.data))
    }

    async fn initialize(&mut self, _: &Context) -> StepResult {
        // The server makes its own data, once it has an entry in the member list.
        Ok(self.entry.note(None, false)?)
    }

    async fn stop(&mut self, shutdown: Shutdown, _: &Context) -> StepResult {
        self.stop_server(shutdown).await;
        Ok(())
    }

    async fn configure(&mut self, wanted: &Configuration, context: &Context) -> StepResult<ConfigStatus> {
        Ok(self.check_settings(wanted, context).await?)
    }

    async fn probe(&mut self, context: &Context) -> Probe {
        self.look(context).await
    }

    async fn exited(&mut self) {
        match &mut self.runtime {
            Some(runtime) => runtime.server.wait().await,
            None => std::future::pending().await,
        }
    }

    fn as_self_electing(&mut self) -> Option<&mut dyn SelfElecting> {
        Some(self)
    }

    fn as_restorable(&mut self) -> Option<&mut dyn Restorable> {
        Some(self)
    }
}

#[async_trait(?Send)]
impl SelfElecting for Etcd {
    async fn launch(&mut self, context: &Context) -> StepResult<Launch> {
        Ok(self.start_server(context)?)
    }

    async fn reconcile(&mut self, context: &Context) -> StepResult {
        Ok(self.remediate(context).await?)
    }
}

#[async_trait(?Send)]
impl Restorable for Etcd {
    fn backup_source(&self, _: &Context) -> Option<crate::BackupSource> {
        Some(crate::BackupSource::Etcd(BackupSource(self.gateway.key().cloned())))
    }

    async fn restore(&mut self, from: &Download, context: &Context) -> StepResult {
        Ok(self.restore_backup(from, context).await?)
    }

    async fn verify(&mut self, _: &Context) -> StepResult<String> {
        Ok(self.check_data().await?)
    }
}
