//! Major upgrades of PostgreSQL, by either strategy.

mod in_place;
mod online;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ballast_api::{Component, dataprotection::Backup};
use ballast_lab::{Node, NodeAction, image::pgvector};
use ballast_protocol::Record;
use futures::{TryStreamExt, future::try_join_all};
use kube::{
    ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;

use super::suite::started;
use crate::harness::{Database, Manifest, Site, Sql, Test, eventually};

pub const AMCHECK: &str = "SELECT count(bt_index_check(indexrelid, true)) > 100 FROM pg_index \
    JOIN pg_class ON oid = indexrelid WHERE relam = 403 AND relpersistence = 'p'";

pub fn all() -> Vec<Test> {
    tests_of!("upgrades");
    vec![
        test!(in_place::from_13_to_18_with_everything_on).weighing(3).extra(),
        test!(in_place::a_refused_or_failed_one_leaves_the_old_version_serving).extra(),
        test!(in_place::a_member_that_missed_it_is_copied_afresh).extra(),
        test!(in_place::outlast_a_fault_at_each_stage).alone().extra(),
        test!(in_place_with_vector_data).extra(),
        test!(online::online_from_13_to_18_with_everything_on).weighing(3),
        test!(online::an_online_one_names_obstacles_and_can_be_cancelled).extra(),
        test!(online::a_sole_zalando_instance_goes_online_by_request).extra(),
        test!(online::online_ones_outlast_a_fault_at_each_stage).alone().extra(),
        test!(online_with_vector_data).extra(),
    ]
}

/// Waits until every member runs it, on that major's own image.
async fn runs(db: &Database, major: &str) -> Result<()> {
    eventually(&format!("PostgreSQL {major}"), async || {
        let spec = db.site.api::<Component>().get(&db.component_name()).await?.spec;
        ensure!(
            spec.version.to_string().starts_with(major) && spec.pod.upgrade.is_none(),
            "it has {}",
            spec.version
        );
        Ok(())
    })
    .await?;
    db.running().await?;
    let outlooks = db.outlooks().await?;
    ensure!(outlooks.iter().all(|it| it.version.starts_with(major)), "{outlooks:?}");
    Ok(())
}

async fn completed(site: &Site, words: &str) -> Result<String> {
    eventually(&format!("a backup with {words:?}"), async || {
        let all: Vec<Backup> = site.list("").await?;
        Ok(all.iter().find(|it| it.name_any().contains(words) && it.is_whole()).context("none")?.name_any())
    })
    .await
}

/// A stage may last for only a moment, so this watches.
async fn reaches(db: &Database, is_there: impl Fn(&Record) -> bool) -> Result<Record> {
    let config = watcher::Config::default().fields(&format!("metadata.name={}", db.component_name()));
    let changes = watcher(db.site.api::<Component>(), config).applied_objects();
    let mut there = Box::pin(
        changes.try_filter_map(|it| std::future::ready(Ok(it.record().filter(|it| is_there(it)).cloned()))),
    );
    let record = tokio::time::timeout(Duration::from_secs(300), there.try_next()).await;
    record.context("the upgrade did not get that far")??.context("the watch has ended")
}

enum Fault {
    PrimaryLosesPower,
    /// In an online upgrade.
    NewPrimaryLosesPower,
    AllLosePower,
    OperatorsAreKilled,
}

impl Fault {
    async fn strike(&self, db: &Database, record: &Record) -> Result<()> {
        let new = record.online_upgrade.as_ref().and_then(|it| it.record.as_ref());
        let node_of = async |record: &Record| {
            db.node_of(record.assignment.primary_or_first_member().name.as_str()).await
        };
        let nodes = match self {
            Self::PrimaryLosesPower => vec![node_of(record).await?],
            Self::NewPrimaryLosesPower => vec![node_of(new.unwrap_or(record)).await?],
            Self::AllLosePower => Node::ALL.to_vec(),
            Self::OperatorsAreKilled => db.site.kill_operators().await.map(|()| Vec::new())?,
        };
        try_join_all(nodes.iter().map(|it| db.site.lab.node(*it, NodeAction::Off))).await?;
        db.site.heal().await
    }
}

async fn in_place_with_vector_data(site: Site) -> Result<()> {
    from_16_to_17_with_vectors(site, "InPlace").await
}

async fn online_with_vector_data(site: Site) -> Result<()> {
    from_16_to_17_with_vectors(site, "Online").await
}

async fn from_16_to_17_with_vectors(site: Site, strategy: &str) -> Result<()> {
    const NEAREST: &str =
        "SET enable_seqscan = off; SELECT id FROM points ORDER BY place <-> '[70.1,140,0]' LIMIT 1";
    const DIGEST: &str = "SELECT md5(string_agg(place::text, '' ORDER BY id)) FROM points";
    let manifest = |major| {
        let manifest = Manifest::postgresql(2).component("upgradeStrategy", strategy);
        manifest.component("serviceVersion", json!(major)).component("image", pgvector::name(major))
    };
    let (db, writer) = started::<Sql>(&site, manifest("16")).await?;
    let session = db.connect().await?;
    session.run("CREATE EXTENSION vector; CREATE EXTENSION amcheck; CREATE TABLE points (id int PRIMARY KEY, place vector(3)); \
         INSERT INTO points SELECT id, ARRAY[id, 2 * id, random()] FROM generate_series(1, 2000) id; \
         CREATE INDEX ON points USING hnsw (place vector_l2_ops)").await?;
    let digest = session.value(DIGEST).await?;
    site.create(&manifest("17")).await?;
    runs(&db, "17").await?;
    let version = "SELECT extversion FROM pg_extension WHERE extname = 'vector'";
    for (query, expected) in [(NEAREST, "70"), (DIGEST, &digest), (AMCHECK, "t"), (version, "0.8.1")] {
        db.on_every_member(async |it| it.expect(query, expected).await).await?;
    }
    writer.verify(&db).await
}
