//! PostgreSQL's tablespaces.

use anyhow::Result;

use super::{archiving, begin_restore, filled};
use crate::harness::{Database, Engine, Request, Site, Sql};

/// With a table of the same name in it. Only the primary is given the folder.
async fn create(db: &Database, name: &str) -> Result<()> {
    let folder = format!("{}/spaces/{name}", Sql::DATA_PATH);
    db.exec(&db.primary().await?, &["mkdir", "-p", &folder]).await?;
    let session = db.connect().await?;
    session.run(&format!("CREATE TABLESPACE {name} LOCATION '{folder}'")).await?;
    session
        .run(&format!("CREATE TABLE {name} TABLESPACE {name} AS SELECT generate_series(1, 1000) id"))
        .await?;
    has(db, name).await
}

async fn has(db: &Database, name: &str) -> Result<()> {
    db.running().await?;
    db.on_every_member(async |it| it.expect(&format!("SELECT sum(id) FROM {name}"), "500500").await).await
}

pub async fn reach_replicas_backups_and_restores(site: Site) -> Result<()> {
    site.store().await?;
    let db = filled(&site, 2, archiving()).await?;
    let archive = site.archive_of(&db.name).await?;
    create(&db, "early").await?;
    db.back_up("between").await?.verify().await?;
    create(&db, "late").await?;
    db.operate(Request::rebuild(&db.replicas().await?[0], true).with("force", true)).await?;
    has(&db, "late").await?;

    let copy = begin_restore(&site, &archive.name).await?;
    has(&copy, "early").await?;
    has(&copy, "late").await
}
