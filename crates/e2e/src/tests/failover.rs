//! Losing the primary under a writer.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ballast_lab::{Host, Node, NodeAction, Power};
use ballast_protocol::Cause;
use rustix::process::Signal;
use tokio::time::timeout;

use crate::harness::{Database, Manifest, Process, Site, Sql, Writer, eventually};

pub async fn started(site: &Site, manifest: Manifest) -> Result<(Database, Writer)> {
    let db = site.create(&manifest).await?;
    db.running().await?;
    let writer = Writer::start(&db).await?;
    writer.more(50).await?;
    Ok((db, writer))
}

/// The client is in the primary's own pod, so the cut does not part them.
pub async fn a_cut_off_primary_acknowledges_nothing_and_is_rewound(site: Site, major: &str) -> Result<()> {
    let (db, writer) = started(&site, Manifest::postgresql(3).component("serviceVersion", major)).await?;
    move_primary_beside_an_operator(&db).await?;
    let (old, node) = (db.primary().await?, db.primary_node().await?);
    db.connect().await?.run("CREATE TABLE beside (id int); CREATE TABLE hasty (id int)").await?;
    let client = "for i in $(seq 100000); do psql -qc \"INSERT INTO beside VALUES ($i)\" || break; echo $i >>/tmp/acknowledged; done";
    db.exec(&old, &["sh", "-c", &format!("({client}) >/dev/null 2>&1 &")]).await?;
    // The others may all be waiting for a commit that did get across. This one makes sure that the logs diverge.
    let hasty =
        "while psql -qc 'SET synchronous_commit = local' -c 'INSERT INTO hasty VALUES (1)'; do :; done";
    db.exec(&old, &["sh", "-c", &format!("({hasty}) >/dev/null 2>&1 &")]).await?;
    eventually("the client beside the primary", async || {
        db.connect().await?.expect("SELECT count(*) > 5 FROM beside", "t").await
    })
    .await?;
    let postmaster = Process::postmaster(&db.pod(&old).await?)?;

    site.lab.node(node, NodeAction::Cut).await?;
    db.primary_other_than(&old).await?;
    writer.more(50).await?;
    eventually("the old primary to fence itself", async || {
        postmaster.memory().err().context("it still runs")
    })
    .await?;
    site.lab.heal().await?;
    writer.verify(&db).await?;

    let acknowledged =
        eventually("the client's notes", async || db.exec(&old, &["tail", "-1", "/tmp/acknowledged"]).await)
            .await?;
    let acknowledged = acknowledged.trim();
    db.connect()
        .await?
        .expect(&format!("SELECT count(*) FROM beside WHERE id <= {acknowledged}"), acknowledged)
        .await?;
    db.logs(&old, "done: rewind").await
}

pub async fn a_server_crash(site: Site, durability: &str) -> Result<()> {
    let (db, writer) = started(&site, Manifest::postgresql(3).component("durability", durability)).await?;
    db.seed().await?;
    db.check_seed().await?;
    let old = db.primary().await?;
    Process::postmaster(&db.pod(&old).await?)?.signal(Signal::KILL)?;
    db.primary_other_than(&old).await?;
    writer.more(50).await?;
    let primary_changes = db.component().await?.record.context("no record")?.primary_changes;
    ensure!(primary_changes.iter().any(|it| it.cause == Cause::ServerDown), "{primary_changes:?}");
    if durability == "Async" {
        db.running().await?;
        db.connect().await?.expect("SHOW synchronous_standby_names", "").await?;
        return db.check_seed().await;
    }
    writer.verify(&db).await
}

pub async fn the_watchdog_ends_a_primary_whose_agent_is_frozen(site: Site) -> Result<()> {
    let (db, writer) = started(&site, Manifest::postgresql(2)).await?;
    let old = db.primary().await?;
    Process::agent(&db.pod(&old).await?)?.signal(Signal::STOP)?;
    let last_words = "jsonpath={.status.containerStatuses[0].lastState.terminated.message}";
    eventually("the watchdog", async || {
        ensure!(
            site.kubectl(&["get", "pod", &old, "-o", last_words]).await?.contains("the agent is stuck"),
            "it has not fired"
        );
        Ok(())
    })
    .await?;
    writer.verify(&db).await
}

/// The replica that has the most is away during the election, and returns to find itself ahead.
pub async fn a_diverged_replica_is_rewound(site: Site) -> Result<()> {
    let (db, writer) = started(&site, Manifest::postgresql(3).component("durability", "Async")).await?;
    drop(writer);
    db.seed().await?;
    db.check_seed().await?;
    let (old, replicas) = (db.primary().await?, db.replicas().await?);
    let [behind, ahead] = &replicas[..] else { anyhow::bail!("{replicas:?}") };
    let receiver =
        Process::find(&db.pod(behind).await?, "receiver", |process| process.title_contains("walreceiver"))?;
    receiver.signal(Signal::STOP)?;
    db.connect().await?.run("CREATE TABLE tail ()").await?;
    eventually("the tail on one replica", async || db.connect_member(ahead).await?.run("TABLE tail").await)
        .await?;
    let mut frozen = Process::all_in(&db.pod(ahead).await?)?;
    frozen.extend(Process::all_in(&db.pod(&old).await?)?);
    // A backend may have ended by itself.
    frozen.retain(|process| process.signal(Signal::STOP).is_ok());
    // Killed, so that it does not drain its socket.
    receiver.signal(Signal::KILL)?;
    db.primary_other_than(&old).await?;
    frozen.iter().for_each(|process| drop(process.signal(Signal::CONT)));
    db.running().await?;

    db.on_every_member(async |sql| sql.expect("SELECT to_regclass('tail') IS NULL", "t").await).await?;
    db.check_seed().await
}

pub async fn every_node_loses_power_at_once(site: Site) -> Result<()> {
    let (db, writer) = started(&site, Manifest::postgresql(3)).await?;
    for node in Node::ALL {
        site.lab.node(node, NodeAction::Off).await?;
    }
    site.lab.heal().await?;
    writer.more(50).await?;
    writer.verify(&db).await
}

pub async fn a_primary_restarts_and_serves_with_no_api_server(site: Site) -> Result<()> {
    let (db, writer) = started(&site, Manifest::postgresql(3)).await?;
    let primary = db.pod(&db.primary().await?).await?;
    site.lab.api_server(Power::Off).await?;
    writer.more(200).await?;
    Process::postmaster(&primary)?.signal(Signal::KILL)?;
    writer.more(200).await?;
    site.lab.heal().await?;
    writer.verify(&db).await
}

/// Nothing may be promoted, so only the lease stands between the primary and its clients.
pub async fn an_async_primary_stops_without_a_lease(site: Site) -> Result<()> {
    let (db, writer) = started(&site, Manifest::postgresql(2).component("durability", "Async")).await?;
    let (config, node) =
        (db.config_for(&db.address_of(&db.primary().await?).await?).await?, db.primary_node().await?);
    site.lab.cut_one_way(node, Host::ControlPlane).await?;
    for other in Node::ALL.into_iter().filter(|other| *other != node) {
        site.lab.cut_one_way(node, other).await?;
    }
    eventually("the primary to stop", async || {
        let refusal =
            timeout(Duration::from_secs(1), Sql::connect(&config)).await?.err().context("it serves")?;
        ensure!(format!("{refusal:#}").contains("refused"), "{refusal:#}");
        Ok(())
    })
    .await?;
    site.lab.heal().await?;
    db.running().await?;
    writer.more(50).await
}

/// So that the two are cut off together, and still hear each other.
async fn move_primary_beside_an_operator(db: &crate::harness::Database) -> Result<()> {
    let nodes = [
        "get",
        "pods",
        "-n",
        ballast_lab::NAMESPACE,
        "-l",
        &format!("!{}", ballast_api::labels::REPO),
        "-o",
        "jsonpath={.items[*].spec.nodeName}",
    ];
    let (nodes, primary) = (db.site.kubectl(&nodes).await?, db.primary().await?);
    for member in [0, 1, 2].map(|it| db.member(it)) {
        if nodes.matches(&db.node_of(&member).await?.to_string()).count() == 1 {
            if member != primary {
                db.operate(crate::harness::Request::switch_over(&primary, &member)).await?;
            }
            break;
        }
    }
    db.running().await
}
