//! Major upgrades of PostgreSQL in place.

use anyhow::{Context, Result, ensure};
use ballast_model::Code;
use ballast_protocol::{Record, appointed::UpgradeStage};
use serde_json::json;

use super::{AMCHECK, Fault, completed, reaches, runs};
use crate::{
    harness::{Manifest, Profile, Site, Sql, Writer},
    tests::suite::started,
};

/// What `pg_upgrade` treats in a way of its own.
const VARIETY: [&str; 7] = [
    "CREATE TABLESPACE cold LOCATION '/home/postgres/pgdata/cold'",
    "CREATE TABLE words TABLESPACE cold AS SELECT id, md5(id::text) AS word FROM generate_series(1, 20000) id",
    "CREATE INDEX ON words (word); CREATE SEQUENCE tickets START 41; SELECT nextval('tickets')",
    "CREATE UNLOGGED TABLE scratch AS SELECT 1 AS id",
    "SELECT lo_from_bytea(7, 'large')",
    "CREATE EXTENSION amcheck",
    "VACUUM words",
];
const DIGEST: &str = "SELECT md5(string_agg(word, '' ORDER BY id)) || encode(lo_get(7), 'escape') FROM words";
pub async fn from_13_to_18_with_everything_on(site: Site) -> Result<()> {
    let db = site
        .create_with_everything::<Sql>(&Profile { schedule: "0 0 1 1 *", ..Profile::of_three("13") })
        .await?;
    db.exec(&db.primary().await?, &["mkdir", "/home/postgres/pgdata/cold"]).await?;
    for statements in VARIETY {
        db.connect().await?.run(statements).await?;
    }
    let digest = db.connect().await?.value(DIGEST).await?;
    let consumer = db.customize().await?;
    let pooled = Writer::patient::<Sql>(db.pooled().await?.context("no pooler")?).await?;
    let direct = Writer::start(&db).await?;
    direct.more(20).await?;
    let before = direct.so_far();

    site.ballast("cluster upgrade db --service-version=18 --dry-run").await?;
    db.edit("serviceVersion", "18").await?;
    runs(&db, "18").await?;
    ensure!(pooled.failures() == 0, "{} transactions failed in the pooler", pooled.failures());
    println!("    the longest pause in writes was {:.2?}", pooled.so_far().longest_gap());
    pooled.verify(&db).await?;
    direct.verify(&db).await?;
    db.is_customized(consumer.as_ref()).await?;
    db.has_its_features().await?;
    db.on_every_member(async |it| it.expect(DIGEST, &digest).await.and(it.expect(AMCHECK, "t").await))
        .await?;
    let session = db.connect().await?;
    for query in [
        "SELECT nextval('tickets') > 41",
        "SELECT count(*) = 2 FROM pg_stats WHERE tablename = 'words'",
        "SELECT count(*) = 0 FROM pg_available_extensions WHERE installed_version <> default_version",
        "SELECT count(*) = 1 FROM pg_ls_dir('/home/postgres/pgdata/cold')",
        "SELECT count(*) = 0 FROM pg_ls_dir('/home/postgres/pgdata/pgroot') name WHERE name = 'upgrade'",
    ] {
        session.expect(query, "t").await?;
    }

    let (old, archived) = (completed(&site, "before-upgrade").await?, db.archived().await?);
    db.delete().await?;
    site.ballast(&format!("cluster restore old --backup={old} --wait")).await?;
    let copy = site.database::<Sql>("old").demanding_tls();
    runs(&copy, "13").await?;
    before.verify(&copy).await?;
    copy.delete().await?;
    runs(&archived.restore::<Sql>("new").await?, "18").await
}

pub async fn a_refused_or_failed_one_leaves_the_old_version_serving(site: Site) -> Result<()> {
    site.store().await?;
    let manifest =
        Manifest::postgresql(2).component("serviceVersion", "14").component("durability", "Required");
    let manifest = manifest.component("parameters", json!({"stats_temp_directory": "pg_stat_tmp"}));
    let (db, writer) = started::<Sql>(&site, manifest.backed_up(&site, json!({}))).await?;
    let run = async |statements| db.connect().await?.run(statements).await;
    run("CREATE TABLE hooks (call regproc); CREATE VIEW backing_up AS SELECT pg_is_in_backup()").await?;

    db.edit("serviceVersion", "16").await?;
    db.blocked(Code::UpgradeRefused, "public.hooks.call").await?;
    run("DROP TABLE hooks").await?;
    db.blocked(Code::UpgradeRefused, "stats_temp_directory").await?;
    // No check finds that the view calls a function which is gone.
    db.edit("parameters", json!({})).await?;
    db.blocked(Code::UpgradeFailed, "pg_is_in_backup() does not exist").await?;
    writer.more(20).await?;
    db.edit("serviceVersion", "14").await?;
    runs(&db, "14").await?;
    writer.so_far().verify(&db).await?;

    run("DROP VIEW backing_up").await?;
    // As if its version were so old that the new major has no way up from it.
    run("CREATE EXTENSION citext; UPDATE pg_extension SET extversion = '0.1' WHERE extname = 'citext'")
        .await?;
    db.edit("serviceVersion", "16").await?;
    db.blocked(Code::UpgradeUnfinished, "citext").await?;
    run("DROP EXTENSION citext").await?;
    runs(&db, "16").await?;
    completed(&site, "after-upgrade").await?;
    db.edit("serviceVersion", "14").await?;
    db.blocked(Code::InvalidSpec, "the data belongs to PostgreSQL 16").await?;
    db.edit("serviceVersion", "16").await?;
    writer.verify(&db).await
}

pub async fn a_member_that_missed_it_is_copied_afresh(site: Site) -> Result<()> {
    let manifest = Manifest::postgresql(2).component("serviceVersion", "16");
    let kept = json!({"whenScaled": "Retain"});
    let (db, writer) =
        started::<Sql>(&site, manifest.component("persistentVolumeClaimRetentionPolicy", kept)).await?;
    db.edit("replicas", 1).await?;
    db.running().await?;
    db.edit("serviceVersion", "17").await?;
    runs(&db, "17").await?;
    db.edit("replicas", 2).await?;
    runs(&db, "17").await?;
    writer.verify(&db).await
}

pub async fn outlast_a_fault_at_each_stage(site: Site) -> Result<()> {
    use UpgradeStage::*;

    let (db, writer) =
        started::<Sql>(&site, Manifest::postgresql(3).component("serviceVersion", "13")).await?;
    for (major, faults) in [
        (14, vec![(Stopping, Fault::PrimaryLosesPower), (Committed, Fault::OperatorsAreKilled)]),
        (15, vec![(Staging, Fault::AllLosePower), (Committed, Fault::PrimaryLosesPower)]),
        (16, vec![(Stopping, Fault::OperatorsAreKilled), (Committed, Fault::AllLosePower)]),
        (17, vec![(Staging, Fault::OperatorsAreKilled)]),
        (18, vec![(Staging, Fault::PrimaryLosesPower)]),
    ] {
        db.edit("serviceVersion", major.to_string()).await?;
        for (stage, fault) in faults {
            let is_there = |record: &Record| {
                record.assignment.upgrade.as_ref().is_some_and(|it| {
                    it.to.version.major() == Some(major) && (it.stage == stage || it.is_committed())
                })
            };
            fault.strike(&db, &reaches(&db, is_there).await?).await?;
        }
        runs(&db, &major.to_string()).await?;
        writer.more(20).await?;
        writer.so_far().verify(&db).await?;
    }
    db.connect().await?.run("CREATE EXTENSION amcheck").await?;
    db.on_every_member(async |it| it.expect(AMCHECK, "t").await).await?;
    writer.verify(&db).await
}
