//! An archive has no gap that could have been avoided, and says so when it has one.

use anyhow::{Context, Result, ensure};
use ballast_api::dataprotection::{Backup, RepoPhase};
use ballast_model::Code;
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::{
    archive::{add, restores_exactly},
    archiving,
};
use crate::harness::{Database, Engine, Kept, Manifest, MySql, Request, Site, Sql, eventually};

/// An engine whose log can be made to grow while its data does not.
pub trait Churn: Engine {
    async fn churn(&self, megabytes: u32) -> Result<()>;
}

impl Churn for Sql {
    async fn churn(&self, megabytes: u32) -> Result<()> {
        let message = "SELECT pg_logical_emit_message(true, 'churn', repeat('x', 1 << 20))";
        for _ in 0..megabytes.div_ceil(10) {
            self.run(&format!("{message} FROM generate_series(1, 10)")).await?;
        }
        self.run("CHECKPOINT").await
    }
}

impl Churn for MySql {
    async fn churn(&self, megabytes: u32) -> Result<()> {
        self.run("CREATE TABLE IF NOT EXISTS test.churn (id int PRIMARY KEY, n int, filling mediumblob)")
            .await?;
        self.run("REPLACE INTO test.churn VALUES (1, 0, REPEAT('x', 1 << 20))").await?;
        // Each logs the whole row as it was and as it is.
        for _ in 0..megabytes / 2 {
            self.run("UPDATE test.churn SET n = n + 1").await?;
        }
        Ok(())
    }
}

/// Its volumes keep 256 MiB of log.
async fn archiving_on_small_volumes<E: Engine>(site: &Site, members: u32) -> Result<(Database<E>, Kept)> {
    let manifest = Manifest::of::<E>(members).claim("resources", json!({"requests": {"storage": "1Gi"}}));
    let db: Database<E> = site.create_of(&manifest.backed_up(site, archiving())).await?;
    db.running().await?;
    let archive = site.archive_of(&db.name).await?;
    Ok((db, archive))
}

/// The archive has to have no gap, and the first `rows` rows at `time`.
async fn restores<E: Engine>(db: &Database<E>, archive: &Kept, time: Timestamp, rows: u64) -> Result<()> {
    archive.reaches(add(&db.connect().await?, 1000..1001).await?).await?;
    db.delete().await?;
    restores_exactly::<E>(&db.site, &archive.name, Some(time), 0..rows).await
}

pub async fn a_burst_of_writes_leaves_no_gap<E: Churn>(site: Site) -> Result<()> {
    site.store().await?;
    let (db, archive) = archiving_on_small_volumes::<E>(&site, 1).await?;
    let session = db.connect().await?;
    add(&session, 0..10).await?;
    session.churn(50).await?;
    let time = add(&session, 10..20).await?;
    session.churn(700).await?;
    restores(&db, &archive, time, 20).await
}

pub async fn a_copy_made_while_the_store_is_down_leaves_no_gap<E: Churn>(site: Site) -> Result<()> {
    let store = site.store().await?;
    let (db, archive) = archiving_on_small_volumes::<E>(&site, 2).await?;
    store.kill().await?;
    let session = db.connect().await?;
    let time = add(&session, 0..20).await?;
    session.churn(40).await?;
    // In the end no member is left that had this log first hand.
    for _ in 0..2 {
        let replica = db.replicas().await?.remove(0);
        db.operate(Request::rebuild(&replica, true).with("force", true)).await?;
        db.switch_over_to(&replica).await?;
        db.running().await?;
    }
    store.restart().await?;
    restores(&db, &archive, time, 20).await
}

pub async fn a_full_mysql_volume_keeps_what_is_not_archived(site: Site) -> Result<()> {
    let store = site.store().await?;
    let (db, archive) = archiving_on_small_volumes::<MySql>(&site, 1).await?;
    let (session, member) = (db.connect().await?, db.member(0));
    add(&session, 0..1).await?;
    session.churn(40).await?;
    archive.reaches(add(&session, 1..5).await?).await?;
    store.kill().await?;
    // The archiver has read these rows, and has read none of the later ones.
    add(&session, 5..10).await?;
    db.lists(Code::ArchiveFailing, "").await?;
    let time = add(&session, 10..20).await?;
    session.churn(80).await?;
    let purged = async || session.value("SELECT @@gtid_purged").await;
    let before = purged().await?;
    let fill =
        "cd /var/lib/mysql && fallocate -l $(($(df --output=avail -B1 . | tail -1) - 16000000)) filler";
    db.exec(&member, &["sh", "-c", fill]).await?;
    eventually("the log to be purged", async || {
        ensure!(purged().await? != before, "none has been");
        Ok(())
    })
    .await?;
    db.exec(&member, &["rm", "/var/lib/mysql/filler"]).await?;
    db.running().await?;
    store.restart().await?;
    restores(&db, &archive, time, 20).await
}

pub async fn a_gap_that_cannot_be_avoided_is_announced(site: Site) -> Result<()> {
    let store = site.store().await?;
    let (db, archive) = archiving_on_small_volumes::<Sql>(&site, 1).await?;
    let session = db.connect().await?;
    let before = add(&session, 0..20).await?;
    archive.reaches(add(&session, 20..30).await?).await?;
    store.kill().await?;
    db.lists(Code::ArchiveFailing, "").await?;
    session.churn(400).await?;
    store.restart().await?;
    db.lists(Code::ArchiveGap, "no time between").await?;
    archive.until("a range after the gap", |it| !it.earlier_ranges.is_empty()).await?;
    let listing = site.ballast(&format!("cluster list-backups {}", db.name)).await?;
    ensure!(listing.matches("Z to 20").count() == 2, "{listing}");

    restores_exactly::<Sql>(&site, &archive.name, Some(before), 0..20).await
}

pub async fn an_edit_of_the_location_orphans_nothing(site: Site) -> Result<()> {
    let store = site.store().await?;
    let (db, archive) = archiving_on_small_volumes::<Sql>(&site, 1).await?;
    let prefix =
        async |it| site.patch("backuprepo", &site.namespace, &json!({"spec": {"pathPrefix": it}})).await;
    prefix(Some("elsewhere")).await?;
    site.repo_is(RepoPhase::Failed, "it was edited to use /elsewhere").await?;
    let time = add(&db.connect().await?, 0..20).await?;
    db.lists(Code::ArchiveFailing, "").await?;
    let strays = store.keys_with(&format!("elsewhere/{}/", site.namespace)).await?;
    ensure!(strays.is_empty(), "{strays:?}");
    prefix(None).await?;
    restores(&db, &archive, time, 20).await
}

pub async fn every_time_restores_after_two_changes_of_passphrase(site: Site) -> Result<()> {
    let store = site.store().await?;
    let phrases = ["--from-literal=0=first", "--from-literal=1=second", "--from-literal=2=third"];
    site.kubectl(&[&["create", "secret", "generic", "phrases"], &phrases[..]].concat()).await?;
    let db = site.create(&Manifest::postgresql(1).backed_up(&site, json!({}))).await?;
    db.running().await?;
    let change_to = async |key: usize| {
        let encryption = json!({"passPhraseSecretKeyRef": {"name": "phrases", "key": key.to_string()}});
        site.patch("bp", "pg-postgresql-backup-policy", &json!({"spec": {"encryptionConfig": encryption}}))
            .await?;
        db.edit_spec("backup/pitrEnabled", true).await?;
        eventually("the new key to be used", async || {
            ensure!(store.keys_with("/keys/").await?.len() > key, "not yet");
            Ok(())
        })
        .await
    };
    change_to(0).await?;
    let archive = site.archive_of("pg").await?;
    let first = site.list::<Backup>("").await?.into_iter().find(Backup::is_whole).context("no backup")?;
    change_to(1).await?;
    let time = add(&db.connect().await?, 0..20).await?;
    archive.reaches(add(&db.connect().await?, 20..30).await?).await?;
    change_to(2).await?;
    archive.reaches(add(&db.connect().await?, 30..40).await?).await?;
    db.delete().await?;

    // The restore then starts under the first passphrase, and reads a log under the second.
    for backup in site.list::<Backup>("").await? {
        if !backup.is_archive() && backup.name_any() != first.name_any() {
            site.kubectl(&["delete", "backup", &backup.name_any()]).await?;
        }
    }
    restores_exactly::<Sql>(&site, &archive.name, Some(time), 0..20).await
}
