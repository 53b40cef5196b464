//! What goes wrong with semi-synchronous replication.

use anyhow::{Context, Result, bail, ensure};
use ballast_lab::NodeAction;
use ballast_model::Code;
use rustix::process::Signal;
use serde_json::json;

use super::{Blockade, Db, manifest, no_container_restarted, started, upkeep::load};
use crate::{
    harness::{Engine, MySql, Process, Site, eventually},
    tests::backups::Churn,
};

const WAITING: &str =
    "SELECT COUNT(*) > 0 FROM information_schema.processlist WHERE state LIKE 'Waiting for semi-sync ACK%'";

async fn crash(db: &Db, member: &str) -> Result<()> {
    Process::server::<MySql>(&db.pod(member).await?)?.signal(Signal::KILL)
}

/// Returns once the statement waits for a replica, and fails if it ends without.
async fn leave_waiting(db: &Db, statement: &str) -> Result<MySql> {
    let (session, observer) = (db.connect().await?, db.connect().await?);
    tokio::select! {
        outcome = session.run(statement) => bail!("it ended with no replica: {outcome:?}"),
        waits = eventually("a waiting commit", async || observer.expect(WAITING, "1").await) => waits?,
    }
    Ok(session)
}

pub async fn what_is_done_by_hand_is_put_right(site: Site) -> Result<()> {
    let (db, writer) = started(&site, manifest(2), 1).await?;
    let primary = db.connect().await?;
    for change in ["rpl_semi_sync_source_enabled = OFF", "rpl_semi_sync_source_timeout = 10"] {
        primary.run(&format!("SET GLOBAL {change}")).await?;
        let waits = "SELECT @@rpl_semi_sync_source_enabled AND @@rpl_semi_sync_source_timeout = 4294967295";
        eventually("commits to wait again", async || primary.expect(waits, "1").await).await?;
    }

    // An errant transaction, and then a change that has no GTID and shows only when the applier meets it.
    primary.run("CREATE TABLE test.few (id int PRIMARY KEY)").await?;
    let few = "SELECT COALESCE(SUM(id), 0) FROM test.few";
    db.on_every_member(async |it| it.expect(few, "0").await).await?;
    let replica = db.replicas().await?.remove(0);
    let meddle = async |statements: &str| {
        let unguarded = format!("SET GLOBAL super_read_only = OFF; {statements}");
        eventually("a write on the replica", async || {
            db.connect_member(&replica).await?.run(&unguarded).await
        })
        .await
    };
    meddle("INSERT INTO test.few VALUES (1)").await?;
    db.logs(&replica, "transactions that the primary did not send").await?;
    db.on_every_member(async |it| it.expect(few, "0").await).await?;
    db.has_synchronous_replicas(1).await?;

    meddle("SET sql_log_bin = 0; INSERT INTO test.few VALUES (2)").await?;
    db.connect().await?.run("INSERT INTO test.few VALUES (2), (3)").await?;
    db.on_every_member(async |it| it.expect(few, "5").await).await?;
    db.has_synchronous_replicas(1).await?;
    writer.verify(&db).await
}

/// Another cluster's server stands in for a replica that a user runs.
pub async fn a_foreign_replicas_acknowledgement_is_not_enough(site: Site) -> Result<()> {
    let other: Db = site.create_of(&manifest(1).named("other")).await?;
    let (db, writer) = started(&site, manifest(2).component("durability", "Required"), 1).await?;
    other.running().await?;
    other.request("paused=true").await?;
    other.lists(Code::Paused, "").await?;
    let (primary, ledger, session) = (db.primary().await?, writer.stop().await?, db.connect().await?);
    session
        .run("CREATE USER outsider IDENTIFIED BY 'outsider'; GRANT REPLICATION SLAVE ON *.* TO outsider")
        .await?;
    let follow = format!(
        "SET GLOBAL rpl_semi_sync_replica_enabled = ON; CHANGE REPLICATION SOURCE TO SOURCE_HOST = '{}', \
         SOURCE_USER = 'outsider', SOURCE_PASSWORD = 'outsider', GET_SOURCE_PUBLIC_KEY = 1, SOURCE_AUTO_POSITION = 1; \
         START REPLICA IO_THREAD",
        db.address_of(&primary).await?
    );
    let outsider = other.connect().await?;
    outsider.run(&follow).await?;
    db.lists(Code::ForeignReplica, "").await?;
    session.append(1).await?;

    let sandbox = Process::sandbox(&db.pod(&primary).await?)?;
    let rule = "OUTPUT -o eth0 -p tcp --sport 3307 -j DROP";
    sandbox.in_its_network(&format!("iptables -A {rule}"))?;
    let _unanswered = leave_waiting(&db, "INSERT INTO test.ledger VALUES (2)").await?;
    let written = session.value("SHOW MASTER STATUS").await?;
    let has_it = "SELECT received_transaction_set FROM performance_schema.replication_connection_status";
    eventually("the outsider to have the commit", async || {
        let (received, executed) = (outsider.value(has_it).await?, &written);
        outsider.expect(&format!("SELECT GTID_SUBSET('{received}', '{executed}')"), "0").await
    })
    .await?;
    session.expect("SELECT COUNT(*) FROM test.ledger WHERE id = 2", "0").await?;
    sandbox.in_its_network(&format!("iptables -D {rule}"))?;
    outsider.run("STOP REPLICA").await?;
    db.running().await?;
    db.connect().await?.append(3).await?;
    ledger.verify(&db).await
}

pub async fn a_held_up_applier_cannot_fill_its_volume(site: Site) -> Result<()> {
    let small = manifest(2).claim("resources", json!({"requests": {"storage": "1Gi"}}));
    let (db, writer) = started(&site, small, 1).await?;
    let (session, replica) = (db.connect().await?, db.replicas().await?.remove(0));
    let reader = db.connect_member(&replica).await?;
    eventually("the table", async || reader.run("LOCK TABLES test.ledger READ").await).await?;
    writer.more(5).await?;
    session.churn(280).await?;
    db.lists(Code::ReplicaLagging, "its relay log has taken a quarter").await?;
    let megabytes = async || {
        let printed = db.exec(&replica, &["du", "-sm", "/var/lib/mysql/mysqlroot/log"]).await?;
        anyhow::Ok(printed.split('\t').next().context("no size")?.parse::<u32>()?)
    };
    let before = megabytes().await?;
    session.churn(60).await?;
    ensure!(megabytes().await? == before, "its logs have grown from {before} MB");
    drop(reader);
    writer.verify(&db).await
}

pub async fn a_returning_primary_shows_nobody_what_it_alone_had(site: Site) -> Result<()> {
    let (db, writer) = started(&site, manifest(3).component("durability", "Required"), 2).await?;
    let (old, ledger) = (db.primary().await?, writer.stop().await?);
    let address = db.address_of(&old).await?;
    // What it sends must not arrive either.
    let sandbox = Process::sandbox(&db.pod(&old).await?)?;
    let rule = "OUTPUT -o eth0 -p tcp --sport 3307 -j DROP";
    sandbox.in_its_network(&format!("iptables -A {rule}"))?;
    let _unanswered = leave_waiting(&db, "INSERT INTO test.ledger VALUES (1)").await?;
    let login = db.config_for(&address).await?;
    crash(&db, &old).await?;

    // As root, whom offline_mode would let in, and without pause.
    let first_read = async {
        loop {
            let read = async {
                MySql::open(&login).await?.value("SELECT COUNT(*) FROM test.ledger WHERE id = 1").await
            };
            match read.await {
                Ok(count) => return count,
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(1)).await,
            }
        }
    };
    let count = tokio::select! {
        count = first_read => count,
        () = tokio::time::sleep(std::time::Duration::from_secs(300)) => bail!("it never served again"),
    };
    ensure!(count == "0", "it showed a row that was never acknowledged");
    sandbox.in_its_network(&format!("iptables -D {rule}"))?;
    db.logs(&old, "done: rewind").await?;
    db.running().await?;
    ledger.verify(&db).await
}

pub async fn replicas_that_missed_too_much_are_cloned_however_slowly(site: Site) -> Result<()> {
    let (db, writer) = started(&site, manifest(3), 2).await?;
    let (primary, session) = (db.primary().await?, db.connect().await?);
    db.edit("parameters", json!({"clone_max_data_bandwidth": "6"})).await?;
    db.running().await?;
    let blockade = Blockade::of(&db, &primary).await?;
    session.run("SET @@global.binlog_expire_logs_seconds = 1").await?;
    db.lists(Code::RunningAlone, "").await?;
    load(&session, 30).await?;
    let end = session.value("SELECT @@global.gtid_executed").await?;
    eventually("the log to be purged", async || {
        session.run("FLUSH LOCAL BINARY LOGS").await?;
        session.expect(&format!("SELECT GTID_SUBSET('{end}', @@global.gtid_purged)"), "1").await
    })
    .await?;
    session.run("SET @@global.binlog_expire_logs_seconds = DEFAULT").await?;
    blockade.lift()?;

    let first = db.lists(Code::Copying, "MiB copied").await?;
    eventually("more bytes", async || {
        let blockers = db.summary().await?.blockers;
        let mut later = blockers.iter().filter(|it| it.is_same_cause(&first));
        later.find(|it| it.evidence != first.evidence).map(drop).with_context(|| format!("{blockers:?}"))
    })
    .await?;
    db.has_synchronous_replicas(2).await?;
    db.on_every_member(async |it| it.expect("SELECT COUNT(*) DIV 256 FROM test.bulk", "30").await).await?;
    writer.verify(&db).await?;
    no_container_restarted(&db).await
}

/// While `CREATE USER` waits for its acknowledgement, the server lets nobody log in.
pub async fn a_waiting_commit_cannot_lock_its_replica_out(site: Site) -> Result<()> {
    let (db, writer) = started(&site, manifest(2).component("durability", "Required"), 1).await?;
    let (primary, ledger) = (db.primary().await?, writer.stop().await?);
    let blockade = Blockade::of(&db, &primary).await?;
    crash(&db, &db.replicas().await?[0]).await?;
    let _unanswered = leave_waiting(&db, "CREATE USER app").await?;
    blockade.lift()?;
    db.logs(&primary, "keeps that replica from logging in").await?;
    db.has_synchronous_replicas(1).await?;
    db.connect().await?.append(1).await?;
    db.running().await?;
    ledger.verify(&db).await
}

/// The replica has acknowledged rows that it has not applied, when both servers are killed.
pub async fn what_is_only_in_a_relay_log_survives_a_crash(site: Site) -> Result<()> {
    let (db, writer) = started(&site, manifest(2).component("durability", "Required"), 1).await?;
    let (primary, replica) = (db.pod(&db.primary().await?).await?, db.replicas().await?.remove(0));
    eventually("a synchronous replica that syncs", async || {
        db.connect_member(&replica).await?.expect("SELECT @@sync_relay_log", "1").await
    })
    .await?;
    let reader = eventually("the replica", async || db.connect_member(&replica).await).await?;
    eventually("the table", async || reader.run("LOCK TABLES test.ledger READ").await).await?;
    writer.more(100).await?;
    let ledger = writer.stop().await?;
    ensure!(ledger.found_in(&reader).await? < ledger.len(), "the replica has applied everything");

    let server = Process::server::<MySql>(&db.pod(&replica).await?)?;
    server.signal(Signal::STOP)?;
    // The start of an event, as a crash in the middle of a write leaves it.
    let tear = "cd /var/lib/mysql/mysqlroot/log && printf torn >> $(tail -1 relay.index)";
    db.exec(&replica, &["sh", "-c", tear]).await?;
    db.wipe(&primary).await?;
    server.signal(Signal::KILL)?;
    db.logs(&replica, "cutting off a half-written event").await?;
    db.running().await?;
    ledger.verify(&db).await
}

pub async fn all_die_and_one_stays_away(site: Site) -> Result<()> {
    let (db, writer) = started(&site, manifest(3), 2).await?;
    let (old, replicas) = (db.primary().await?, db.replicas().await?);
    let (old_node, late_node) = (db.node_of(&old).await?, db.node_of(&replicas[0]).await?);
    let third = Process::watchdog(&db.pod(&replicas[1]).await?)?;
    Process::agent(&db.pod(&old).await?)?.signal(Signal::STOP)?;
    tokio::try_join!(site.lab.node(old_node, NodeAction::Off), site.lab.node(late_node, NodeAction::Off))?;
    third.signal(Signal::KILL)?;
    db.lists(Code::WitnessMissing, &replicas[0]).await?;

    site.lab.node(late_node, NodeAction::On).await?;
    db.primary_other_than(&old).await?;
    writer.more(50).await?;
    site.lab.heal().await?;
    writer.verify(&db).await
}
