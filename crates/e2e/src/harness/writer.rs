//! A client that inserts rows without pause, and remembers which were acknowledged.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::{Database, Engine, eventually};

/// Leaves the two cores something for the database.
const PACE: Duration = Duration::from_millis(5);

#[derive(Clone, Default)]
pub struct Ledger {
    acknowledged: Vec<(u64, Instant)>,
    failures: usize,
    /// Positions in `acknowledged` of rows that an asynchronous engine was allowed to lose.
    at_risk: Vec<Range<usize>>,
}

pub struct Writer {
    ledger: watch::Receiver<Ledger>,
    at_risk: RefCell<Vec<Range<usize>>>,
    task: JoinHandle<()>,
}

impl Writer {
    pub async fn start<E: Engine>(db: &Database<E>) -> Result<Self> {
        Self::start_at::<E>(eventually("the write Service", async || db.application().await).await?).await
    }

    /// Writes to any server, whoever runs it.
    pub async fn start_at<E: Engine>(login: E::Login) -> Result<Self> {
        Self::start_within::<E>(login, E::DEADLINE).await
    }

    /// It counts no write as failed for being slow, as when a pooler holds it.
    pub async fn patient<E: Engine>(login: E::Login) -> Result<Self> {
        Self::start_within::<E>(login, Duration::from_secs(120)).await
    }

    pub async fn start_within<E: Engine>(login: E::Login, deadline: Duration) -> Result<Self> {
        Self::start_paced::<E>(login, deadline, PACE).await
    }

    /// It rests for `pace` after each write.
    pub async fn start_paced<E: Engine>(login: E::Login, deadline: Duration, pace: Duration) -> Result<Self> {
        eventually("the ledger", async || E::open(&login).await?.create_ledger().await).await?;
        let (sender, ledger) = watch::channel(Ledger::default());
        Ok(Self {
            ledger,
            at_risk: RefCell::default(),
            task: tokio::spawn(write::<E>(login, deadline, pace, sender)),
        })
    }

    /// Waits for this many further writes to be acknowledged.
    pub async fn more(&self, count: usize) -> Result<()> {
        let goal = self.ledger.borrow().len() + count;
        eventually("writes to be acknowledged", async || {
            ensure!(self.ledger.borrow().len() >= goal, "too few so far");
            Ok(())
        })
        .await
    }

    /// Causes an unplanned fault, which must be healed when `fault` ends. An asynchronous engine may lose
    /// what is written from just before it until the cluster is whole, and still nothing else.
    pub async fn through<E: Engine, T>(
        &self,
        db: &Database<E>,
        fault: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if E::IS_SYNCHRONOUS {
            return fault.await;
        }
        let safe = self.so_far();
        safe.verify(db).await?;
        let outcome = fault.await?;
        self.more(20).await?;
        db.running().await?;
        self.at_risk.borrow_mut().push(safe.len()..self.ledger.borrow().len());
        Ok(outcome)
    }

    pub fn so_far(&self) -> Ledger {
        Ledger { at_risk: self.at_risk.borrow().clone(), ..self.ledger.borrow().clone() }
    }

    /// How many attempts to connect or to write have failed or run out of time.
    pub fn failures(&self) -> usize {
        self.ledger.borrow().failures
    }

    pub async fn stop(mut self) -> Result<Ledger> {
        self.task.abort();
        ensure!((&mut self.task).await.is_err_and(|error| error.is_cancelled()), "the writer crashed");
        Ok(self.so_far())
    }

    /// Waits for writes to work and the cluster to be whole, then checks every row on every member.
    pub async fn verify<E: Engine>(self, db: &Database<E>) -> Result<()> {
        db.running().await?;
        self.more(20).await?;
        self.stop().await?.verify(db).await
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn write<E: Engine>(
    login: E::Login,
    deadline: Duration,
    pace: Duration,
    ledger: watch::Sender<Ledger>,
) {
    let mut connection = None;
    // From a random start, so that one table can take several writers.
    for id in u64::from(rand::random::<u32>() >> 1) << 32.. {
        if connection.is_none() {
            connection = timeout(deadline, E::open(&login)).await.ok().and_then(Result::ok);
        }
        if let Some(session) = &connection {
            match timeout(deadline, session.append(id)).await {
                Ok(Ok(())) => ledger.send_modify(|ledger| ledger.acknowledged.push((id, Instant::now()))),
                _ => connection = None,
            }
        }
        if connection.is_none() {
            ledger.send_modify(|ledger| ledger.failures += 1);
        }
        sleep(pace).await;
    }
}

impl Ledger {
    pub fn len(&self) -> usize {
        self.acknowledged.len()
    }

    /// Adds what another writer was promised.
    pub fn extend(&mut self, other: Self) {
        let offset = self.len();
        self.at_risk.extend(other.at_risk.iter().map(|range| range.start + offset..range.end + offset));
        self.acknowledged.extend(other.acknowledged);
        self.failures += other.failures;
    }

    pub fn longest_gap(&self) -> Duration {
        self.longest_pause().map(|(from, until)| until - from).unwrap_or_default()
    }

    /// The times of the two acknowledgements around the longest gap.
    pub fn longest_pause(&self) -> Option<(Instant, Instant)> {
        let pauses = self.acknowledged.windows(2).map(|pair| (pair[0].1, pair[1].1));
        pauses.max_by_key(|(from, until)| *until - *from)
    }

    /// How many of the acknowledged rows this server has.
    pub async fn found_in(&self, session: &impl Engine) -> Result<usize> {
        let present = BTreeSet::from_iter(session.ledger().await?);
        Ok(self.acknowledged.iter().filter(|(id, _)| present.contains(id)).count())
    }

    pub async fn is_in(&self, session: &impl Engine) -> Result<()> {
        let found = self.found_in(session).await?;
        ensure!(found == self.len(), "only {found} of {} acknowledged rows are there", self.len());
        Ok(())
    }

    pub async fn verify<E: Engine>(&self, db: &Database<E>) -> Result<()> {
        let has_all = async |session: &E| {
            let present = BTreeSet::from_iter(session.ledger().await?);
            let is_owed = |position: &usize| !self.at_risk.iter().any(|range| range.contains(position));
            let is_lost = |position: &usize| !present.contains(&self.acknowledged[*position].0);
            let lost: Vec<usize> = (0..self.len()).filter(is_owed).filter(is_lost).collect();
            if let (Some(first), Some(last)) = (lost.first(), lost.last()) {
                let age = self.acknowledged[*first].1.elapsed();
                bail!(
                    "{} of {} acknowledged rows are missing, from number {first} ({age:.1?} ago) to {last}",
                    lost.len(),
                    self.len()
                );
            }
            Ok(())
        };
        has_all(&db.connect().await?).await?;
        db.on_every_member(has_all).await
    }
}
