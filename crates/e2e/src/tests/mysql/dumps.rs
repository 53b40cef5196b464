//! Loading a dump as `mysqldump` writes it by default: with its source's GTIDs, and with the binary log off.

use anyhow::{Context, Result, ensure};
use ballast_model::Code;
use jiff::Timestamp;
use serde_json::json;

use super::{Db, manifest, started};
use crate::harness::{Engine, MySql, Site};

const ROWS: &str = "SELECT COUNT(*) FROM shop.loaded";

async fn dump_of_another(site: &Site, gtids: &str) -> Result<String> {
    let other: Db = site.create_of(&manifest(1).named("other")).await?;
    other.running().await?;
    let rows = "CREATE DATABASE shop; CREATE TABLE shop.loaded (id int PRIMARY KEY); INSERT INTO shop.loaded \
        WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100) SELECT i FROM n";
    other.connect().await?.run(rows).await?;
    let command = ["mysqldump", gtids, "--skip-extended-insert", "--skip-comments", "--databases", "shop"];
    let dump = other.exec(&other.member(0), &command).await?;
    ensure!(dump.contains("SQL_LOG_BIN= 0") && dump.contains("GTID_PURGED"), "{dump}");
    other.delete().await.map(|()| dump)
}

pub async fn a_slow_load_reaches_the_replica_and_the_archive(site: Site) -> Result<()> {
    load_slowly(site, "--set-gtid-purged=AUTO").await
}

/// Like one of MySQL 5.7, which sets them only at its end.
pub async fn so_does_a_load_that_sets_no_gtids(site: Site) -> Result<()> {
    load_slowly(site, "--set-gtid-purged=COMMENTED").await
}

pub async fn a_clusters_own_dump_is_loaded_after_a_reset(site: Site) -> Result<()> {
    site.store().await?;
    let (db, writer) = started(&site, manifest(1).backed_up(&site, json!({"pitrEnabled": true})), 0).await?;
    let archive = site.archive_of(&db.name).await?;
    let dump = db.exec(&db.member(0), &["mysqldump", "--skip-comments", "--databases", "test"]).await?;
    writer.more(100).await?;
    let (before, time) = (writer.stop().await?, Timestamp::now());
    db.connect().await?.append(1).await?;
    archive.reaches(Timestamp::now()).await?;

    db.connect().await?.run(&format!("RESET MASTER; {}", dump.trim_end())).await?;
    archive.until("a range from after the load", |it| !it.earlier_ranges.is_empty()).await?;
    db.connect().await?.append(2).await?;
    let rows = db.connect().await?.ledger().await?;
    let restore = async |name: &str, time| {
        let copy: Db =
            site.create_of(&manifest(1).named(name).restoring::<MySql>(&archive.name, time)).await?;
        copy.running().await?;
        copy.connect().await
    };
    let (early, late) = tokio::try_join!(restore("early", Some(time)), restore("late", None))?;
    ensure!(late.ledger().await? == rows, "the end of the archive has other rows than the database");
    before.is_in(&early).await
}

pub async fn a_load_outlives_the_primarys_pod(site: Site) -> Result<()> {
    delete_the_primary_after_a_load(site, "Preferred").await
}

/// Here the replicas stay in the quorum for longer, since the primary may not commit without them.
pub async fn a_load_outlives_the_primarys_pod_where_commits_must_wait(site: Site) -> Result<()> {
    delete_the_primary_after_a_load(site, "Required").await
}

async fn delete_the_primary_after_a_load(site: Site, durability: &str) -> Result<()> {
    let target = manifest(2).component("durability", durability);
    let (dump, (db, writer)) =
        tokio::try_join!(dump_of_another(&site, "--set-gtid-purged=AUTO"), started(&site, target, 1))?;
    let (written, primary) = (writer.stop().await?, db.primary().await?);

    // Every row is acknowledged. The session stays as it is, so that the load is sure to be seen.
    let (rows, _) = dump.split_once("SET @@SESSION.SQL_LOG_BIN = @MYSQLDUMP").context("no end")?;
    let loader = db.connect().await?;
    loader.run(rows.trim_end()).await?;
    db.lists(Code::LoadingDump, "").await?;
    site.kubectl(&["delete", "pod", &primary]).await?;

    db.can_lose_a_member().await?;
    db.on_every_member(async |it| it.expect(ROWS, "100").await).await?;
    written.is_in(&db.connect().await?).await
}

async fn load_slowly(site: Site, gtids: &str) -> Result<()> {
    site.store().await?;
    let archiving = manifest(2).backed_up(&site, json!({"pitrEnabled": true}));
    let (dump, (db, writer)) = tokio::try_join!(dump_of_another(&site, gtids), started(&site, archiving, 1))?;
    let (archive, replica) = (site.archive_of(&db.name).await?, db.replicas().await?.remove(0));
    let (start, rest) = dump.split_at(dump.find("INSERT INTO `loaded` VALUES (2)").context("no second row")?);

    let loader = db.connect().await?;
    loader.run(start.trim_end()).await?;
    db.lists(Code::LoadingDump, "").await?;
    db.has_synchronous_replicas(0).await?;
    db.request(&format!("switchover={replica}@{}", db.assignment().await?.epoch())).await?;
    db.lists(Code::SwitchoverWaiting, "").await?;
    writer.more(20).await?;
    loader.run(rest.trim_end()).await?;
    drop(loader);

    db.switch_over_to(&replica).await?;
    db.connect().await?.expect(ROWS, "100").await?;
    db.on_every_member(async |it| it.expect(ROWS, "100").await).await?;
    writer.verify(&db).await?;

    archive.until("a range from after the load", |it| !it.earlier_ranges.is_empty()).await?;
    db.delete().await?;
    let copy: Db = site.create_of(&manifest(1).named("copy").restoring::<MySql>(&archive.name, None)).await?;
    copy.running().await?;
    copy.connect().await?.expect(ROWS, "100").await
}
