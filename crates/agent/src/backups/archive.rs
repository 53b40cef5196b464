//! Keeps the archive of the log up to date. A primary stores pieces; the others only keep what it has not stored.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use ballast_backup::{Gateway, Keys, log};
use ballast_drivers::Cut;
use ballast_model::backup::Coverage;
use jiff::Timestamp;
use tokio::{sync::watch, time::sleep};

use super::{Destination, Source};
use crate::options::Options;

/// At most about this much is lost together with every volume.
const EVERY: Duration = Duration::from_secs(10);
/// An idle primary says this often that the archive lacks nothing, so that the range goes on growing.
const WHEN_IDLE: Duration = Duration::from_secs(60);
const ON_STANDBY: Duration = Duration::from_secs(30);
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
/// Long enough for a gateway to restart without a word in status.
const PATIENCE: Duration = Duration::from_secs(8);

pub async fn run(
    options: Arc<Options>,
    source: watch::Receiver<Option<Source>>,
    mut destination: watch::Receiver<Option<Destination>>,
    flush: watch::Receiver<Option<Timestamp>>,
    failure: watch::Sender<Option<String>>,
) {
    loop {
        failure.send_replace(None);
        let current = destination.borrow_and_update().clone();
        let work = async {
            match current {
                Some(destination) => {
                    Archiver::new(&options, destination, flush.clone()).run(&source, &failure).await
                }
                None => let_go(&source).await,
            }
        };
        tokio::select! {
            () = work => {}
            changed = destination.changed() => if changed.is_err() { return },
        }
    }
}

async fn let_go(source: &watch::Receiver<Option<Source>>) {
    loop {
        sleep(EVERY).await;
        let current = source.borrow().clone();
        if let Some(Source { tap, .. }) = current
            && tap.hold(None).await.is_ok()
        {
            return std::future::pending().await;
        }
    }
}

struct Archiver {
    gateway: Gateway,
    destination: Destination,
    /// The time that a restore waits for the archive to reach.
    flush: watch::Receiver<Option<Timestamp>>,
    keys: Option<Keys>,
    coverage: Coverage,
    /// Nobody else has added to the archive since it was read.
    is_current: bool,
    stored_at: Option<Instant>,
    /// Of the last piece that it stored.
    through: Option<Timestamp>,
}

impl Archiver {
    fn new(options: &Options, destination: Destination, flush: watch::Receiver<Option<Timestamp>>) -> Self {
        let gateway = super::gateway(options, &destination.vault, PATIENCE, Default::default());
        Self {
            gateway,
            destination,
            flush,
            keys: None,
            coverage: Coverage::default(),
            is_current: false,
            stored_at: None,
            through: None,
        }
    }

    async fn run(
        mut self,
        source: &watch::Receiver<Option<Source>>,
        failure: &watch::Sender<Option<String>>,
    ) {
        loop {
            let Some(current) = source.borrow().clone() else {
                self.is_current = false;
                sleep(BETWEEN_LOOKS).await;
                continue;
            };
            let outcome = self.round(&current).await;
            self.is_current = current.is_primary && outcome.is_ok();
            failure.send_replace(outcome.as_ref().err().map(ToString::to_string));
            let mut source = source.clone();
            // A fresh copy lacks the log from before it was made, and may be the next primary.
            let is_due = |now: &Source| {
                now.is_primary && (!current.is_primary || !now.followers.is_subset(&current.followers))
            };
            tokio::select! {
                () = sleep(outcome.unwrap_or(2 * BETWEEN_LOOKS)) => {}
                _ = source.wait_for(|it| it.as_ref().is_some_and(is_due)) => {}
                Ok(()) = self.flush.changed() => {}
            }
        }
    }

    /// Returns how long to rest.
    async fn round(&mut self, Source { tap, is_primary, .. }: &Source) -> io::Result<Duration> {
        let Destination { vault, passphrase } = &self.destination;
        // First, so that the log is kept even if the repository has never been reached.
        tap.hold(Some(&self.coverage)).await?;
        if !self.is_current {
            self.coverage = log::read_on(&self.gateway, vault, &self.coverage).await?;
        }
        if !is_primary {
            return Ok(ON_STANDBY);
        }
        self.destination.obstacle().map_or(Ok(()), |words| Err(io::Error::other(words)))?;
        let Cut { stretch, write } = tap.cut(&self.coverage).await?;
        let is_awaited = *self.flush.borrow() > self.through;
        if stretch.from == stretch.to
            && !is_awaited
            && self.stored_at.is_some_and(|at| at.elapsed() < WHEN_IDLE)
        {
            return Ok(EVERY);
        }
        // A store that was emptied, or exchanged for another, no longer has the key.
        if self.keys.as_ref().is_some_and(Keys::encrypt)
            && self.gateway.page(&vault.keys(), None).await?.is_empty()
        {
            self.keys = None;
        }
        let keys = match &mut self.keys {
            Some(keys) => keys,
            slot => slot.insert(Keys::for_writing(&self.gateway, vault, passphrase.as_ref()).await?),
        };
        log::store(&self.gateway, vault, keys, stretch, write).await?;
        self.coverage.add(stretch);
        (self.stored_at, self.through) = (Some(Instant::now()), stretch.through);
        Ok(match stretch.through {
            None => Duration::ZERO,
            through if through < *self.flush.borrow() => BETWEEN_LOOKS,
            Some(_) => EVERY,
        })
    }
}
