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

use ballast_backup::Download;
use ballast_member::{Data, Outcome, Probe, Step};
use ballast_model::{Incarnation, Parameters, ensemble::Ticket};
use tokio::{sync::watch, time::Instant};

pub use self::backup::Tap;
use self::{
    layout::Layout,
    probe::{Chore, Reading},
};

use crate::{
    Context, Driver, Environment,
    process::{self, Process},
    seat::SeatFile,
};

pub struct ZooKeeper {
    incarnation: Incarnation,
    peer_domain: String,
    java: PathBuf,
    /// Where the image has the jars.
    home: PathBuf,
    layout: Layout,
    seat: SeatFile,
    /// The length of the longest record that a server has refused to read.
    refused: Option<u64>,
    life: Option<Life>,
}

/// What ends with the server's process.
struct Life {
    server: Process,
    ticket: Ticket,
    /// With a fixed list: it runs under a spare number, to copy the leader without a vote.
    observes: bool,
    /// Its data is on the disk, and the seat file says so.
    has_noted: bool,
    settings: Parameters,
    logins: String,
    certified: Option<ballast_model::TlsStamp>,
    /// As it has stated it.
    version: Option<String>,
    /// As of the last look.
    wanted_logins: Option<String>,
    login: client::Login,
    logged: watch::Receiver<logging::Logged>,
    answered_at: Option<Instant>,
    purged_at: Instant,
    reading: Option<Reading>,
    chore: Option<Chore>,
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
            seat: SeatFile::open(&environment.volume)?,
            incarnation: environment.incarnation,
            refused: None,
            life: None,
        })
    }

    async fn try_perform(&mut self, step: &Step, context: &Context) -> io::Result<Outcome> {
        match step {
            // The server makes its own data, once it has a seat.
            Step::Initialize => self.seat.note(None, false)?,
            Step::Launch => return self.launch(context).await,
            Step::Stop(_) => self.stop().await,
            Step::Configure(wanted) => return Ok(Outcome::Configured(self.configure(wanted, context))),
            Step::Attend => self.attend(context).await?,
            _ => return Ok(Outcome::Failed("ZooKeeper has no such step".into())),
        }
        Ok(Outcome::Done)
    }
}

impl Driver for ZooKeeper {
    fn data(&self) -> Data {
        if self.seat.exists() { Data::Usable } else { Data::None }
    }

    fn discard(&mut self) -> io::Result<()> {
        self.seat.remove().and_then(|()| self.layout.erase())
    }

    async fn perform(&mut self, step: &Step, context: &Context) -> Outcome {
        self.try_perform(step, context).await.unwrap_or_else(|error| Outcome::Failed(error.to_string()))
    }

    async fn probe(&mut self, context: &Context) -> Probe {
        self.look(context).await
    }

    fn tap(&self, _: &Context) -> Option<crate::Tap> {
        Some(crate::Tap::ZooKeeper(Tap(self.layout.clone())))
    }

    async fn restore(&mut self, from: &Download, _: &Context) -> io::Result<()> {
        self.restore_backup(from).await
    }

    async fn examine(&mut self, _: &Context) -> io::Result<String> {
        self.check_data().await
    }

    async fn exited(&mut self) {
        match &mut self.life {
            Some(life) => life.server.wait().await,
            None => std::future::pending().await,
        }
    }
}
