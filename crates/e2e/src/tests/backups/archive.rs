//! The archive of a log, and restores to a point in time.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use ballast_api::dataprotection::Backup;
use ballast_lab::NAMESPACE;
use ballast_model::Code;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{archiving, filled};
use crate::harness::{Acid, Database, Engine, Manifest, Request, Site, Sql, Writer, eventually};

/// Returns a time at which these rows are committed, and no later ones.
pub async fn add<E: Engine>(session: &E, rows: Range<u64>) -> Result<Timestamp> {
    session.create_ledger().await?;
    for row in rows {
        session.append(row).await?;
    }
    Ok(Timestamp::now())
}

async fn has_exactly<E: Engine>(session: &E, rows: Range<u64>) -> Result<()> {
    let mut found = session.ledger().await?;
    found.sort_unstable();
    ensure!(found.iter().copied().eq(rows.clone()), "it has {found:?}, and not {rows:?}");
    Ok(())
}

/// A new cluster from that backup has to have exactly these rows.
pub async fn restores_exactly<E: Engine>(
    site: &Site,
    backup: &str,
    time: Option<Timestamp>,
    rows: Range<u64>,
) -> Result<()> {
    let copy: Database<E> =
        site.create_of(&Manifest::of::<E>(1).named("copy").restoring::<E>(backup, time)).await?;
    copy.running().await?;
    has_exactly(&copy.connect().await?, rows).await
}

pub async fn restores_to_a_time_across_failovers<E: Engine>(site: Site) -> Result<()> {
    site.store().await?;
    let db: Database<E> = site.create_of(&Manifest::of::<E>(2).backed_up(&site, archiving())).await?;
    db.running().await?;
    // The table itself is younger than the full backup.
    let archive = site.archive_of(&db.name).await?;
    let early = add(&db.connect().await?, 0..20).await?;
    add(&db.connect().await?, 20..30).await?;
    db.crash(&db.primary().await?).await?;
    db.running().await?;
    add(&db.connect().await?, 30..40).await?;
    db.switch_over_to(&db.replicas().await?[0]).await?;
    db.running().await?;
    let session = db.connect().await?;
    let late = add(&session, 40..50).await?;
    archive.reaches(add(&session, 50..60).await?).await?;
    db.delete().await?;

    let too_early = early - SignedDuration::from_hours(1);
    let restoring_to = |time| Manifest::of::<E>(1).named("early").restoring::<E>(&archive.name, Some(time));
    let first: Database<E> = site.create_of(&restoring_to(too_early)).await?;
    first.blocked(Code::RestoreFailed, &format!("{too_early} is outside")).await?;
    first.is_closed().await?;
    site.apply(&restoring_to(early).to_string()).await?;
    let second: Database<E> = site.database("late");
    second.operate(Request::restore(&archive.name, late)).await?;
    first.running().await?;
    first.on_every_member(async |session| has_exactly(session, 0..20).await).await?;
    first.delete().await?;
    second.on_every_member(async |session| has_exactly(session, 0..50).await).await?;

    // The restored cluster archives unaided, and its archive can be restored in turn.
    let archive = site.archive_of("late").await?;
    archive.reaches(add(&second.connect().await?, 50..55).await?).await?;
    second.delete().await?;
    let third: Database<E> =
        site.create_of(&Manifest::of::<E>(1).named("last").restoring::<E>(&archive.name, None)).await?;
    third.running().await?;
    has_exactly(&third.connect().await?, 0..55).await
}

pub async fn a_restore_to_the_end_has_a_live_sources_last_commit<E: Engine>(site: Site) -> Result<()> {
    let store = site.store().await?;
    let db: Database<E> = site.create_of(&Manifest::of::<E>(1).backed_up(&site, archiving())).await?;
    db.running().await?;
    let archive = site.archive_of(&db.name).await?;
    store.kill().await?;
    let last = add(&db.connect().await?, 0..20).await?;
    let copy: Database<E> =
        site.create_of(&Manifest::of::<E>(1).named("copy").restoring::<E>(&archive.name, None)).await?;
    copy.lists(Code::Reconciling, "has yet to store the rest").await?;
    store.restart().await?;
    copy.running().await?;
    has_exactly(&copy.connect().await?, 0..20).await?;
    let conditions = copy.summary().await?.conditions;
    let said =
        conditions.iter().find(|it| it.type_ == "Restored").and_then(|it| it.message.rsplit(' ').next());
    let reached: Timestamp = said.with_context(|| format!("{conditions:?}"))?.parse()?;
    ensure!(reached.as_second() >= last.as_second(), "it says {reached}, and the last commit was at {last}");
    Ok(())
}

pub async fn a_scheduled_verification_finds_a_damaged_log<E: Engine>(site: Site) -> Result<()> {
    let store = site.store().await?;
    let db: Database<E> = site.create_of(&Manifest::of::<E>(1).backed_up(&site, archiving())).await?;
    db.running().await?;
    let archive = site.archive_of(&db.name).await?;
    let earlier = store.keys_with("/log/").await?;
    archive.reaches(add(&db.connect().await?, 0..20).await?).await?;
    let mut segments = Vec::new();
    for key in store.keys_with("/log/").await?.into_iter().filter(|it| !earlier.contains(it)) {
        segments.push((store.get(&key).await?, key.clone()));
        store.put(&key, b"rotten".into()).await?;
    }
    db.edit_spec("backup/verifyCronExpression", "* * * * *").await?;
    db.lists(Code::BackupFailing, &format!("{}: its verification failed", archive.name)).await?;

    db.edit_spec("backup/verifyCronExpression", "").await?;
    for (contents, key) in segments {
        store.put(&key, contents).await?;
    }
    db.running().await?;
    archive.verify().await.map(drop)
}

pub async fn a_rebuild_starts_from_a_backup<E: Engine>(site: Site) -> Result<()> {
    site.store().await?;
    let db: Database<E> = site.create_of(&Manifest::of::<E>(2).backed_up(&site, json!({}))).await?;
    db.running().await?;
    let writer = Writer::start(&db).await?;
    db.operate(Request::back_up("base")).await?;
    writer.more(50).await?;
    let replica = db.replicas().await?.remove(0);
    db.operate(Request::rebuild_from(&replica, "base")).await?;
    db.logs(&replica, "restored").await?;
    writer.verify(&db).await
}

pub async fn a_long_log_is_replayed_and_pruned(site: Site) -> Result<()> {
    let store = site.store().await?;
    let db = filled(&site, 1, archiving()).await?;
    let (archive, session) = (site.archive_of("pg").await?, db.connect().await?);
    session
        .run("CREATE TABLE wide AS SELECT id, repeat(md5(id::text), 30) FROM generate_series(1, 250000) id")
        .await?;
    session.run("CREATE DATABASE doomed").await?;
    let time = Timestamp::now();
    session.run("DROP DATABASE doomed").await?;
    session.run("DROP TABLE wide").await?;
    archive.reaches(Timestamp::now()).await?;
    let copy = site
        .create(&Manifest::postgresql(1).named("copy").restoring::<Sql>(&archive.name, Some(time)))
        .await?;
    copy.running().await?;
    copy.connect().await?.expect("SELECT count(*) FROM wide", "250000").await?;
    Sql::connect(copy.config().await?.dbname("doomed"))
        .await?
        .expect("SELECT current_database()", "doomed")
        .await?;

    let lost = store.keys_with("/log/").await?.remove(4);
    let contents = store.get(&lost).await?;
    store.delete(&lost).await?;
    let holed =
        site.create(&Manifest::postgresql(1).named("holed").restoring::<Sql>(&archive.name, None)).await?;
    holed.blocked(Code::RestoreFailed, "the log ends too soon").await?;
    holed.delete().await?;
    store.put(&lost, contents).await?;

    let oldest = store.keys_with("/log/").await?.remove(0);
    db.back_up("newer").await?;
    ensure!(store.keys().await?.contains(&oldest), "a log that the first backup needs is gone");
    for backup in site
        .list::<Backup>("")
        .await?
        .iter()
        .filter_map(|it| it.metadata.name.as_ref())
        .filter(|it| it.contains("-base-"))
    {
        site.kubectl(&["delete", "backup", backup]).await?;
    }
    archive.until("the range to move on", |it| it.time_range.is_some_and(|it| it.start > time)).await?;
    // The range leaves out a backup that is being deleted, but its log is kept until it has gone.
    eventually("the old log to go", async || {
        ensure!(!store.keys().await?.contains(&oldest), "a log that no backup needs is kept");
        Ok(())
    })
    .await
}

pub async fn archiving_outlasts_the_store_and_the_operator(site: Site) -> Result<()> {
    let store = site.store().await?;
    let db = filled(&site, 2, archiving()).await?;
    let archive = site.archive_of("pg").await?;
    store.kill().await?;
    add(&db.connect().await?, 500..510).await?;
    db.lists(Code::ArchiveFailing, "the store of the repository").await?;
    // What the first primary could not store is left to the second, whose checkpoints must not remove it.
    db.connect().await?.run("SELECT pg_switch_wal(); CHECKPOINT; SELECT pg_switch_wal(); CHECKPOINT").await?;
    db.switch_over_to(&db.replicas().await?[0]).await?;
    db.running().await?;
    store.restart().await?;
    archive.reaches(Timestamp::now()).await?;

    site.scale_operators("0").await?;
    let unaided = async {
        site.kubectl(&[
            "-n",
            NAMESPACE,
            "wait",
            "--for=delete",
            "--timeout=-1s",
            "pods",
            "-l",
            "!ballast.dev/repo",
        ])
        .await?;
        let stored = store.keys_with("/log/").await?.len();
        let time = add(&db.connect().await?, 510..520).await?;
        eventually("another piece", async || {
            ensure!(store.keys_with("/log/").await?.len() > stored, "none yet");
            Ok(time)
        })
        .await
    };
    let (time, scaled) = (unaided.await, site.scale_operators("2").await);
    let time = scaled.and(time)?;
    archive.reaches(time).await?;
    restores_exactly::<Sql>(&site, &archive.name, Some(time), 0..520).await
}

/// The only test with a default repository. The others name theirs.
pub async fn zalando_clones_at_a_time(site: Site) -> Result<()> {
    site.default_store().await?;
    let source = Acid::create(
        &site,
        "acid-source",
        json!({"spec": {"numberOfInstances": 1, "enableLogicalBackup": true}}),
    )
    .await?;
    source.running().await?;
    let (archive, session) = (site.archive_of("acid-source").await?, source.connect().await?);
    let time = add(&session, 0..10).await?;
    archive.reaches(add(&session, 10..20).await?).await?;
    let clone =
        json!({"spec": {"numberOfInstances": 1, "clone": {"cluster": "acid-source", "timestamp": time}}});
    let clone = Acid::create(&site, "acid-clone", clone).await?;
    clone.running().await?;
    has_exactly(&clone.connect().await?, 0..10).await?;
    site.ballast(&format!("cluster restore acid-copy --backup={} --wait", archive.name)).await?;
    has_exactly(&Acid { site, name: "acid-copy".into() }.connect().await?, 0..20).await
}
