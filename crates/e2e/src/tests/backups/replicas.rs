//! A backup from a replica has every commit from before it was asked for.

use anyhow::{Result, ensure};
use ballast_model::Code;
use serde_json::json;

use super::archive::{add, restores_exactly};
use crate::harness::{Database, Engine, Manifest, MySql, Site, Sql};

pub trait HeldUp: Engine {
    /// Keeps the replica from applying anything until this session with it ends.
    async fn hold_up(&self, primary: &Self) -> Result<()>;
}

impl HeldUp for Sql {
    async fn hold_up(&self, primary: &Self) -> Result<()> {
        self.run("BEGIN; LOCK TABLE ledger IN ACCESS SHARE MODE").await?;
        primary.run("BEGIN; LOCK TABLE ledger; COMMIT").await
    }
}

impl HeldUp for MySql {
    async fn hold_up(&self, _: &Self) -> Result<()> {
        self.run("LOCK TABLES test.ledger READ").await
    }
}

pub async fn a_lagging_replica_backs_up_every_earlier_commit<E: HeldUp>(site: Site) -> Result<()> {
    site.store().await?;
    let db: Database<E> = site.create_of(&Manifest::of::<E>(2).backed_up(&site, json!({}))).await?;
    db.running().await?;
    let (primary, replica) = (db.connect().await?, db.replicas().await?.remove(0));
    add(&primary, 0..10).await?;
    db.members_agree().await?;
    let reader = db.connect_member(&replica).await?;
    reader.hold_up(&primary).await?;
    add(&primary, 10..20).await?;
    let backup = db.begin_backup("first").await?;
    ensure!(backup.is_underway().await? == replica, "the primary takes it");
    db.lists(Code::ReplicaLagging, &replica).await?;
    drop(reader);
    backup.completes().await?;
    db.delete().await?;

    restores_exactly::<E>(&site, "first", None, 0..20).await
}
