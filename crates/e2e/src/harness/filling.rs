//! Rows that are there before anything happens, and that nothing may lose.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Database, Engine};

/// This many rows of the ledger, with ids below any writer's.
#[derive(Clone, Copy)]
pub struct Filling(pub u64);

impl Filling {
    pub async fn pour(self, session: &impl Engine) -> Result<()> {
        session.create_ledger().await?;
        stream::iter(0..self.0).map(Ok).try_for_each_concurrent(64, |id| session.append(id)).await
    }

    pub async fn is_in(self, session: &impl Engine) -> Result<()> {
        let found: BTreeSet<u64> = session.ledger().await?.into_iter().filter(|id| *id < self.0).collect();
        ensure!(found.len() as u64 == self.0, "only {} of the first {} rows are there", found.len(), self.0);
        Ok(())
    }

    /// Returns once every member has it.
    pub async fn pour_into<E: Engine>(self, db: &Database<E>) -> Result<Self> {
        self.pour(&db.connect().await?).await?;
        self.verify(db).await.map(|()| self)
    }

    pub async fn verify<E: Engine>(self, db: &Database<E>) -> Result<()> {
        self.is_in(&db.connect().await?).await?;
        db.on_every_member(async |session| self.is_in(session).await).await
    }
}
