//! ZooKeeper 3.6 and later, which changes its member list while it runs, and 3.4, whose list is fixed.

mod backup;
mod client;
mod config;
mod layout;
mod logging;
mod logins;
mod long_records;
mod members;
mod metrics;
mod probe;
mod purge;
mod server;

use std::{io, path::PathBuf};

use async_trait::async_trait;
use ballast_backup::Download;
use ballast_model::{Incarnation, Parameters};
use ballast_protocol::{
    ConfigStatus,
    elected::Launch,
    ensemble::JoinToken,
    member::{Configuration, Data, Probe, Shutdown},
};
use tokio::{sync::watch, time::Instant};

use self::{
    layout::Layout,
    probe::{Reading, Remediation},
};
use crate::{
    Context, Environment, Restorable, SelfElecting, Server, StepResult,
    entry::JoinFile,
    process::{self, Process},
};

pub use self::backup::BackupSource;
pub struct ZooKeeper {
    incarnation: Incarnation,
    peer_domain: String,
    java: PathBuf,
    /// Where the image has the jars.
    home: PathBuf,
    layout: Layout,
    entry: JoinFile,
    /// The length of the longest record that a server has refused to read.
    refused: Option<u64>,
    runtime: Option<Runtime>,
}

/// What ends with the server's process.
struct Runtime {
    server: Process,
    join_token: JoinToken,
    /// With a fixed list: it runs under a spare number, to copy the leader without a vote.
    observes: bool,
    /// Its data is on the disk, and the [`JoinFile`] says so.
    has_noted: bool,
    settings: Parameters,
    logins: String,
    certified: Option<ballast_model::TlsDigests>,
    /// As it has stated it.
    version: Option<String>,
    /// As of the last look.
    wanted_logins: Option<String>,
    login: client::Login,
    logged: watch::Receiver<logging::Logged>,
    answered_at: Option<Instant>,
    purged_at: Instant,
    reading: Option<Reading>,
    remediation: Option<Remediation>,
    rests_until: Instant,
    /// Why the engine puts a change off.
    obstacle: Option<String>,
}

impl ZooKeeper {
    /// Fails if the image has no Java, or no ZooKeeper.
    pub fn new(environment: Environment, peer_domain: String) -> io::Result<Self> {
        Ok(Self {
            peer_domain,
            java: process::program("java")?,
            // The script is never run. The folder's name holds the version, so only PATH leads to it.
            home: process::program("zkServer.sh")?.ancestors().nth(2).map(PathBuf::from).unwrap_or_default(),
            layout: Layout::new(&environment),
            entry: JoinFile::open(&environment.volume)?,
            incarnation: environment.incarnation,
            refused: None,
            runtime: None,
        })
    }
}

#[async_trait(?Send)]
impl Server for ZooKeeper {
    fn data(&self) -> Data {
        if self.entry.exists() { Data::Usable } else { Data::None }
    }

    fn discard(&mut self) -> io::Result<()> {
        self.entry.remove().and_then(|()| self.layout.erase())
    }

    async fn initialize(&mut self, _: &Context) -> StepResult {
        // The server makes its own data, once it has an entry in the member list.
        Ok(self.entry.note(None, false)?)
    }

    async fn stop(&mut self, _: Shutdown, _: &Context) -> StepResult {
        self.stop_server().await;
        Ok(())
    }

    async fn configure(&mut self, wanted: &Configuration, context: &Context) -> StepResult<ConfigStatus> {
        Ok(self.check_settings(wanted, context))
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
impl SelfElecting for ZooKeeper {
    async fn launch(&mut self, context: &Context) -> StepResult<Launch> {
        Ok(self.start_server(context).await?)
    }

    async fn reconcile(&mut self, context: &Context) -> StepResult {
        Ok(self.remediate(context).await?)
    }
}

#[async_trait(?Send)]
impl Restorable for ZooKeeper {
    fn backup_source(&self, _: &Context) -> Option<crate::BackupSource> {
        Some(crate::BackupSource::ZooKeeper(BackupSource(self.layout.clone())))
    }

    async fn restore(&mut self, from: &Download, _: &Context) -> StepResult {
        Ok(self.restore_backup(from).await?)
    }

    async fn verify(&mut self, _: &Context) -> StepResult<String> {
        Ok(self.check_data().await?)
    }
}
