//! What a lifecycle carries from one step to the next.

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::{Step, backups::CompletedBackup, test_name};
use crate::harness::{
    Archived, Consumer, Database, Engine, Feature, Filling, Ledger, Profile, Site, Writer, runner::Turn,
};

/// Every row is read again after every step, so there must not be too many.
const PACE: Duration = Duration::from_millis(50);
/// Enough for a handshake on a busy machine, and for a pooler to hold its client through a switchover.
const DEADLINE: Duration = Duration::from_secs(3);
pub const FIRST_ROWS: Filling = Filling(300);

pub struct Lifecycle<E> {
    /// The cluster that was bootstrapped, or the last that was restored.
    pub db: Database<E>,
    /// Every write of the earlier steps that this cluster must have.
    pub ledger: Ledger,
    pub consumer: Option<Consumer>,
    pub backup: Option<CompletedBackup>,
    /// The first cluster's archive, with every write that it must have.
    pub archive: Option<(Archived, Ledger)>,
    pub turn: Rc<Turn>,
}

impl<E: Engine> Lifecycle<E> {
    pub async fn run(site: Site, turn: Rc<Turn>, steps: Vec<Step>) -> Result<()> {
        let found = async {
            let db = site.create_with_everything::<E>(&Profile::smallest::<E>()).await?;
            FIRST_ROWS.pour_into(&db).await?;
            db.customize().await.map(|consumer| (db, consumer))
        };
        let (db, consumer) = timed::<E, _>("bootstrap", found).await.context("the bootstrap failed")?;
        let mut life = Self { db, consumer, ledger: Ledger::default(), backup: None, archive: None, turn };
        for step in steps {
            let name = step.name::<E>();
            timed::<E, _>(&name, step.take(&mut life)).await.with_context(|| {
                format!("the step {name} failed (alone: cargo xtask test {})", test_name::<E>(&name))
            })?;
        }
        Ok(())
    }

    /// Returns once each has had writes acknowledged.
    pub async fn writers(&self) -> Result<Writers> {
        let start = |login| Writer::start_paced::<E>(login, E::DEADLINE.max(DEADLINE), PACE);
        let direct = start(self.db.application().await?).await?;
        let pooled = match self.db.pooled().await? {
            Some(login) => Some(start(login).await?),
            None => None,
        };
        let writers = Writers { direct, pooled };
        writers.more(10).await.map(|()| writers)
    }

    /// Ends a step: the cluster is whole, takes writes, has its features and no gap in its archive, and has every row on every member.
    pub async fn verify(&mut self, writers: Writers) -> Result<()> {
        self.db.running().await?;
        writers.more(10).await?;
        self.ledger.extend(writers.stop().await?);
        self.ledger.verify(&self.db).await?;
        if E::has(Feature::Archive) {
            self.db.site.archive_of(&self.db.name).await?.reaches(Timestamp::MIN).await?;
        }
        self.db.is_customized(self.consumer.as_ref()).await?;
        self.db.has_its_features().await
    }
}

async fn timed<E: Engine, T>(name: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let started = Instant::now();
    let value = work.await?;
    println!("    {}: {name}, {} s", E::TITLE, started.elapsed().as_secs());
    Ok(value)
}

pub struct Writers {
    pub direct: Writer,
    pooled: Option<Writer>,
}

impl Writers {
    /// Waits until each has had this many further writes acknowledged.
    pub async fn more(&self, count: usize) -> Result<()> {
        let pooled = async {
            match &self.pooled {
                Some(writer) => writer.more(count).await.context("through the pooler"),
                None => Ok(()),
            }
        };
        tokio::try_join!(self.direct.more(count), pooled).map(drop)
    }

    pub async fn stop(self) -> Result<Ledger> {
        let mut ledger = self.direct.stop().await?;
        if let Some(writer) = self.pooled {
            ledger.extend(writer.stop().await?);
        }
        Ok(ledger)
    }
}
