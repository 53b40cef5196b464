//! etcd 3.5 and 3.6.

mod backup;
mod chores;
mod flags;
mod gateway;
mod probe;
mod root;
mod server;
mod token;

use std::{io, path::PathBuf};

use ballast_backup::Download;
use ballast_member::{Data, Outcome, Probe, Step};
use ballast_model::{
    Assignment, Incarnation, Parameters, Stamp,
    ensemble::{Ensemble, Ticket},
};
use tokio::time::Instant;

pub use self::backup::Tap;
use self::{chores::Chore, gateway::Gateway};
use crate::backup::words;
use crate::{
    Context, Driver, Environment, files,
    process::{self, Process},
    seat::SeatFile,
};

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
    seat: SeatFile,
    gateway: Gateway,
    life: Option<Life>,
}

/// What ends with the server's process.
struct Life {
    server: Process,
    ticket: Ticket,
    settings: Parameters,
    /// It reads its own certificate at each handshake, and the authorities only when it starts.
    trusts: Option<String>,
    answered_at: Option<Instant>,
    /// What the last look found to do.
    chore: Option<Chore>,
    rests_until: Instant,
    /// Why the engine puts a change off.
    obstacle: Option<String>,
    /// The assignment under which it last wrote to the log as leader.
    wrote_under: Option<Stamp>,
    root: Option<root::Checked>,
    /// The last [`Step::Configure`] has said that its signing key is a former one.
    has_told_of_key: bool,
}

fn ensemble(context: &Context) -> Option<(&Assignment, &Ensemble)> {
    let assignment = context.assignment.as_ref()?;
    Some((assignment, assignment.ensemble.as_ref()?))
}

impl Etcd {
    /// Fails if the image has no etcd.
    pub fn new(environment: Environment, peer_domain: String) -> io::Result<Self> {
        Ok(Self {
            incarnation: environment.incarnation,
            peer_domain,
            program: process::program("etcd")?,
            data: environment.volume.join("default.etcd"),
            seat: SeatFile::open(&environment.volume)?,
            gateway: Gateway::new(None),
            life: None,
        })
    }

    async fn try_perform(&mut self, step: &Step, context: &Context) -> Result<Outcome> {
        match step {
            // The server makes its own data, once it has a seat.
            Step::Initialize => self.seat.note(None, false)?,
            Step::Launch => return self.launch(context),
            Step::Stop(shutdown) => self.stop(*shutdown).await,
            Step::Configure(wanted) => {
                return Ok(Outcome::Configured(self.configure(wanted, context).await?));
            }
            Step::Attend => self.attend(context).await?,
            _ => return Ok(Outcome::Failed("etcd has no such step".into())),
        }
        Ok(Outcome::Done)
    }
}

impl Driver for Etcd {
    fn data(&self) -> Data {
        if self.seat.exists() { Data::Usable } else { Data::None }
    }

    fn discard(&mut self) -> io::Result<()> {
        self.seat.remove().and_then(|()| files::remove_tree(&self.data))
    }

    async fn perform(&mut self, step: &Step, context: &Context) -> Outcome {
        self.try_perform(step, context).await.unwrap_or_else(|error| Outcome::Failed(error.to_string()))
    }

    async fn probe(&mut self, context: &Context) -> Probe {
        self.look(context).await
    }

    fn tap(&self, _: &Context) -> Option<crate::Tap> {
        Some(crate::Tap::Etcd(Tap(self.gateway.key().cloned())))
    }

    async fn restore(&mut self, from: &Download, context: &Context) -> io::Result<()> {
        self.restore_backup(from, context).await.map_err(words)
    }

    async fn examine(&mut self, _: &Context) -> io::Result<String> {
        self.check_data().await.map_err(words)
    }

    async fn exited(&mut self) {
        match &mut self.life {
            Some(life) => life.server.wait().await,
            None => std::future::pending().await,
        }
    }
}
