//! Logical replication slots keep their place through every change of primary.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use ballast_lab::tools::POSTGRESQL;
use ballast_model::Code;
use serde_json::json;
use tokio::process::Command;

use super::suite::started;
use crate::harness::{Database, Engine, Manifest, Request, Site, Sql, Test, Writer, eventually};

pub fn all() -> Vec<Test> {
    tests_of!("slots");
    let of_major = |major: &'static str| {
        Test::new(format!("slots::keep_their_place_{major}"), move |site| {
            Box::pin(keep_their_place(site, major))
        })
    };
    let majors = ["14", "15", "16", "17", "18"].map(of_major);
    majors
        .into_iter()
        .chain([
            test!(one_that_no_replica_has_is_waited_for_or_lost),
            test!(one_whose_consumer_is_far_ahead_is_lost),
        ])
        .map(Test::extra)
        .collect()
}

/// The rows of the ledger that a consumer would be sent next.
async fn pending(session: &Sql, slot: &str) -> Result<BTreeSet<u64>> {
    let changes = session
        .column(&format!("SELECT data FROM pg_logical_slot_peek_changes('{slot}', NULL, NULL)"))
        .await?;
    let ids = changes.iter().filter_map(|it| it.strip_prefix("table public.ledger: INSERT: id[bigint]:"));
    Ok(ids.map(str::parse).collect::<Result<_, _>>()?)
}

/// Two consumers are paused throughout, and a subscription runs throughout.
async fn keep_their_place(site: Site, major: &str) -> Result<()> {
    let slots = json!({"declared": {"database": "postgres", "plugin": "test_decoding"}});
    let db = site
        .create(&Manifest::postgresql(2).component("serviceVersion", major).component("slots", slots))
        .await?;
    let subscriber = site.create(&Manifest::postgresql(1).named("subscriber")).await?;
    tokio::try_join!(db.running(), subscriber.running())?;
    let (source, target) = (db.connect().await?, subscriber.connect().await?);
    tokio::try_join!(source.create_ledger(), target.create_ledger())?;
    source.run("SELECT pg_create_logical_replication_slot('by_hand', 'test_decoding')").await?;
    source.run("CREATE PUBLICATION everything FOR ALL TABLES").await?;
    let uri = db.secret("postgres", "uri").await?;
    target.run(&format!("CREATE SUBSCRIPTION follower CONNECTION '{uri}' PUBLICATION everything")).await?;
    let writer = Writer::start(&db).await?;
    let goes_on = async || {
        db.has_synchronous_replicas(1).await?;
        db.running().await?;
        writer.more(30).await
    };

    // The log that the paused consumers need is then older than any new replica.
    writer.more(30).await?;
    for statement in
        ["SELECT pg_switch_wal()", "VACUUM FULL pg_class", "SELECT pg_switch_wal()", "CHECKPOINT"]
    {
        source.run(statement).await?;
    }
    for _ in 0..2 {
        db.switch_over_to(&db.replicas().await?[0]).await?;
        goes_on().await?;
    }
    let replica = db.replicas().await?.remove(0);
    db.operate(Request::rebuild(&replica, true).with("force", true)).await?;
    db.switch_over_to(&replica).await?;
    goes_on().await?;
    db.crash(&replica).await?;
    goes_on().await?;

    let (ledger, source) = (writer.stop().await?, db.connect().await?);
    ledger.verify(&db).await?;
    let rows = BTreeSet::from_iter(source.ledger().await?);
    for slot in ["declared", "by_hand"] {
        let differing = rows.symmetric_difference(&pending(&source, slot).await?).count();
        ensure!(differing == 0, "{slot} differs from the table in {differing} of {} rows", rows.len());
    }
    eventually("the subscription to have every row", async || {
        let received = BTreeSet::from_iter(target.ledger().await?);
        ensure!(received.is_superset(&rows), "it lacks {}", rows.difference(&received).count());
        ensure!(received == rows || major < "17", "it has a row that the failover took back");
        Ok(())
    })
    .await
}

async fn has_slot(db: &Database) -> Result<bool> {
    Ok(db
        .connect()
        .await?
        .value("SELECT count(*) FROM pg_replication_slots WHERE slot_name = 'orders'")
        .await?
        == "1")
}

async fn one_that_no_replica_has_is_waited_for_or_lost(site: Site) -> Result<()> {
    // No server is then restarted, so the replica cannot copy the slot.
    let manifest = Manifest::postgresql(2).component("instanceUpdateStrategy", json!({"type": "OnDelete"}));
    let (db, writer) = started::<Sql>(&site, manifest).await?;
    let (primary, replica) = (db.primary().await?, db.replicas().await?.remove(0));
    db.edit("slots", json!({"orders": {"database": "postgres", "plugin": "test_decoding"}})).await?;
    db.lists(Code::CopyingSlots, "orders (").await?;
    db.request(&format!("switchover={replica}@{}", db.assignment().await?.epoch())).await?;
    db.lists(Code::SwitchoverWaiting, "logical slot orders").await?;

    db.crash(&primary).await?;
    db.lists(Code::SlotLost, "orders").await?;
    db.running().await?;
    ensure!(!has_slot(&db).await?, "it was made anew");
    db.connect().await?.run("SELECT pg_create_logical_replication_slot('orders', 'test_decoding')").await?;
    eventually("the notice to go", async || {
        ensure!(db.summary().await?.blockers.iter().all(|it| it.code != Code::SlotLost), "it stays");
        Ok(())
    })
    .await?;
    site.kubectl(&["delete", "pod", &primary]).await?;
    writer.verify(&db).await
}

/// Before PostgreSQL 17, a consumer can be sent any amount of log that no replica has.
async fn one_whose_consumer_is_far_ahead_is_lost(site: Site) -> Result<()> {
    let slot = json!({"database": "postgres", "plugin": "test_decoding"});
    let manifest = Manifest::postgresql(2).component("serviceVersion", "16");
    let (db, writer) =
        started::<Sql>(&site, manifest.component("slots", json!({"orders": slot, "audit": slot}))).await?;
    db.switch_over_to(&db.replicas().await?[0]).await?;
    writer.more(10).await?;
    let (session, uri) = (db.connect().await?, db.secret("postgres", "uri").await?);
    let consume = |slot: &str, position: &str| {
        let mut client = Command::new(POSTGRESQL.program("pg_recvlogical"));
        client.args(["--start", "--no-loop", "--file=/dev/null", "--dbname", &uri]);
        client.args(["--slot", slot, "--startpos", position]).kill_on_drop(true).spawn()
    };
    let far = session.value("SELECT pg_current_wal_lsn() + 100000000").await?;
    let _consumers = (consume("audit", "0/0")?, consume("orders", &far)?);
    db.lists(Code::SlotLost, "orders").await?;
    let slots =
        "SELECT string_agg(slot_name, ' ') FROM pg_replication_slots WHERE slot_type = 'logical' AND active";
    eventually("the other consumer to stream", async || session.expect(slots, "audit").await).await?;
    ensure!(!has_slot(&db).await?, "it was made anew");
    writer.verify(&db).await
}
