//! Synchronous replicas, and what happens when too few are left.

use anyhow::{Context, Result, ensure};
use ballast_lab::NodeAction;
use ballast_model::Code;
use ballast_protocol::Cause;
use kube::ResourceExt;
use rustix::process::Signal;

use super::{blockers::commands::follow, failover::started};
use crate::harness::{Manifest, Process, Site, eventually};

pub async fn required_waits_for_a_replica(site: Site) -> Result<()> {
    let (db, writer) = started(&site, Manifest::postgresql(2).component("durability", "Required")).await?;
    let (sql, observer) = (db.connect().await?, db.connect().await?);
    let node = db.node_of(&db.replicas().await?[0]).await?;
    site.lab.node(node, NodeAction::Off).await?;
    let write = sql.run("CREATE TABLE waited ()");
    tokio::pin!(write);
    let still_waits = async {
        db.blocked(Code::NodeUnreachable, "").await?;
        observer
            .expect(
                "SELECT wait_event FROM pg_stat_activity WHERE query LIKE 'CREATE TABLE waited%'",
                "SyncRep",
            )
            .await
    };
    tokio::select! {
        outcome = &mut write => anyhow::bail!("a write ended with no replica: {outcome:?}"),
        waits = still_waits => waits?,
    }
    site.lab.heal().await?;
    writer.verify(&db).await
}

/// It goes alone and says so; then its only copy is away, and only a person may give that up.
pub async fn a_lone_primary_is_replaced_only_by_force(site: Site) -> Result<()> {
    let (db, writer) = started(&site, Manifest::postgresql(2)).await?;
    db.seed().await?;
    db.check_seed().await?;
    let (old, replica) = (db.primary().await?, db.replicas().await?.remove(0));
    let (old_node, replica_node) = (db.node_of(&old).await?, db.node_of(&replica).await?);
    site.lab.node(replica_node, NodeAction::Off).await?;
    eventually("it to say that it runs alone", async || {
        ensure!(db.summary().await?.blockers.iter().any(|it| it.code == Code::RunningAlone), "it does not");
        Ok(())
    })
    .await?;
    writer.more(20).await?;
    drop(writer);
    db.connect().await?.run("CREATE TABLE alone ()").await?;

    site.lab.node(old_node, NodeAction::Off).await?;
    site.lab.node(replica_node, NodeAction::On).await?;
    let offer = eventually("the offer to force", async || {
        let blockers = db.summary().await?.blockers;
        let missing =
            blockers.into_iter().find(|it| it.code == Code::WitnessMissing && it.evidence.contains(&old));
        missing.filter(|it| it.remedy.contains("loses for ever")).context("none so far")
    })
    .await?;
    ensure!(db.component().await?.primary.is_none(), "somebody was promoted unasked");
    follow(&offer, 0).await?;
    ensure!(db.primary().await? == replica, "another was promoted");
    site.lab.heal().await?;
    db.running().await?;
    db.check_seed().await?;
    db.on_every_member(async |sql| sql.expect("SELECT to_regclass('alone') IS NULL", "t").await).await
}

pub async fn five_members_wait_for_two(site: Site) -> Result<()> {
    let (db, writer) = started(&site, Manifest::postgresql(5)).await?;
    db.has_synchronous_replicas(4).await?;
    db.connect()
        .await?
        .expect("SELECT left(current_setting('synchronous_standby_names'), 5)", "ANY 2")
        .await?;
    let victims = [db.pod(&db.primary().await?).await?, db.pod(&db.replicas().await?[0]).await?];
    tokio::try_join!(db.wipe(&victims[0]), db.wipe(&victims[1]))?;
    writer.more(20).await?;
    writer.verify(&db).await
}

pub async fn a_lagging_replica_leaves_the_read_service(site: Site) -> Result<()> {
    let (db, writer) = started(&site, Manifest::postgresql(3)).await?;
    let slow = db.replicas().await?.remove(0);
    let (address, sql) = (db.address_of(&slow).await?, db.connect_member(&slow).await?);
    let of_read_service = format!("kubernetes.io/service-name={}-ro", db.component_name());
    let is_routed = async |expected: bool| {
        let addresses = ["get", "endpointslices", "-l", &of_read_service, "-o", "jsonpath={..addresses[*]}"];
        let found = site.kubectl(&addresses).await?;
        ensure!(
            found.split(' ').any(|it| it == address) == expected && !found.is_empty(),
            "it leads to {found:?}"
        );
        Ok(())
    };
    sql.run("SELECT pg_wal_replay_pause()").await?;
    db.blocked(Code::ReplicaLagging, &slow).await?;
    eventually("it to leave", async || is_routed(false).await).await?;
    sql.run("SELECT pg_wal_replay_resume()").await?;
    eventually("it to return", async || is_routed(true).await).await?;
    writer.verify(&db).await
}

/// Three times the volume's size goes through the log while a replica is away.
pub async fn an_absent_replica_cannot_fill_the_disk(site: Site) -> Result<()> {
    let small = serde_json::json!({"requests": {"storage": "768Mi"}});
    let (db, writer) = started(&site, Manifest::postgresql(2).claim("resources", small)).await?;
    let replica = db.pod(&db.replicas().await?[0]).await?;
    let stopped = [Process::watchdog(&replica)?, Process::agent(&replica)?];
    stopped.iter().try_for_each(|process| process.signal(Signal::STOP))?;
    Process::postmaster(&replica)?.signal(Signal::QUIT)?;
    db.has_synchronous_replicas(0).await?;
    let sql = db.connect().await?;
    for _ in 0..144 {
        sql.run("SELECT txid_current(); SELECT pg_switch_wal()").await?;
        sql.run("CHECKPOINT").await?;
    }
    stopped[0].signal(Signal::KILL)?;
    writer.verify(&db).await?;
    db.logs(&replica.name_any(), "done: copy").await
}

pub async fn alter_system_cannot_switch_synchronous_replication_off(site: Site) -> Result<()> {
    let (db, writer) = started(&site, Manifest::postgresql(2)).await?;
    let sql = db.connect().await?;
    sql.run("ALTER SYSTEM SET synchronous_standby_names = ''").await?;
    sql.run("SELECT pg_reload_conf()").await?;
    let altered = "SELECT count(*) FROM pg_file_settings WHERE sourcefile LIKE '%auto.conf'";
    eventually("the setting to be struck", async || db.connect().await?.expect(altered, "0").await).await?;
    db.has_synchronous_replicas(1).await?;
    writer.verify(&db).await
}

/// As administrators do to clear a database of sessions.
pub async fn ending_the_agents_session_is_no_failure(site: Site) -> Result<()> {
    let (db, writer) = started(&site, Manifest::postgresql(2)).await?;
    let sql = db.connect().await?;
    let mut ended = 0;
    for action in ["pg_terminate_backend", "pg_cancel_backend"].repeat(2000) {
        ended += sql
            .column(&format!("SELECT {action}(pid) FROM pg_stat_activity WHERE usename = 'ballast'"))
            .await?
            .len();
    }
    ensure!(ended > 0, "the agent had no session");
    writer.verify(&db).await?;
    let primary_changes = db.component().await?.record.context("no record")?.primary_changes;
    ensure!(primary_changes.iter().all(|it| it.cause != Cause::ServerDown), "{primary_changes:?}");
    Ok(())
}

pub async fn a_lost_record_is_rebuilt(site: Site) -> Result<()> {
    let (db, writer) = started(&site, Manifest::postgresql(3)).await?;
    let outdated =
        site.kubectl(&["get", "cmp", &db.component_name(), "-o", "jsonpath={.status.record}"]).await?;
    db.switch_over_to(&db.member(2)).await?;
    // As after the loss of its status, and then after the restore of an old backup of the API server.
    for record in ["null", &outdated] {
        let before = db.assignment().await?;
        let patch = format!(r#"[{{"op": "replace", "path": "/status/record", "value": {record}}}]"#);
        site.kubectl(&[
            "patch",
            "cmp",
            &db.component_name(),
            "--subresource=status",
            "--type=json",
            "-p",
            &patch,
        ])
        .await?;
        eventually("a rebuilt record", async || {
            let after = db.assignment().await?;
            ensure!(after.lineage == before.lineage && after.epoch() > before.epoch(), "{after:?}");
            Ok(())
        })
        .await?;
        db.running().await?;
        writer.more(20).await?;
    }
    writer.verify(&db).await
}
