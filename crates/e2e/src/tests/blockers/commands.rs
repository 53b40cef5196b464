//! Remedies that are commands. Each is run as it is printed.

use anyhow::{Context, Result, ensure};
use ballast_model::{Blocker, Code};
use rustix::process::Signal;
use serde_json::json;
use tokio::process::Command;

use crate::{
    harness::{Database, Manifest, Process, Site, eventually},
    tests::failover::started,
};

/// Pastes one of a remedy's commands into a shell.
pub async fn follow(blocker: &Blocker, index: usize) -> Result<()> {
    let command = blocker.commands().nth(index).with_context(|| format!("no command in {blocker:?}"))?;
    let mut shell = Command::new("timeout");
    let output = shell.args(["300", "sh", "-c", command]).kill_on_drop(true).output().await?;
    ensure!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// Waits until a blocker offers a command with these words.
pub async fn offer(db: &Database, code: Code, words: &str) -> Result<Blocker> {
    eventually(&format!("{code} with a command that has {words:?}"), async || {
        let blockers = db.summary().await?.blockers;
        let offers = |it: &&Blocker| it.code == code && it.commands().any(|it| it.contains(words));
        blockers.iter().find(offers).cloned().with_context(|| format!("{blockers:?}"))
    })
    .await
}

/// Waits until the cluster is Running, and no longer shows the code.
pub async fn is_rid_of(db: &Database, code: Code) -> Result<()> {
    eventually(&format!("{code} to go"), async || {
        let blockers = db.summary().await?.blockers;
        ensure!(blockers.iter().all(|it| it.code != code), "{blockers:?}");
        Ok(())
    })
    .await?;
    db.running().await
}

pub async fn commands_mend_what_people_did(site: Site) -> Result<()> {
    let (db, writer) =
        started(&site, Manifest::postgresql(2).spec("terminationPolicy", "DoNotTerminate")).await?;
    db.request("paused=true").await?;
    follow(&db.blocked(Code::Paused, "").await?, 0).await?;
    is_rid_of(&db, Code::Paused).await?;

    let replica = db.replicas().await?.remove(0);
    let slow = db.connect_member(&replica).await?;
    slow.run("SELECT pg_wal_replay_pause()").await?;
    db.lists(Code::ReplicaLagging, &replica).await?;
    db.request(&format!("switchover={replica}@{}", db.assignment().await?.epoch())).await?;
    let old = db.blocked(Code::SwitchoverWaiting, &replica).await?.object.replace("Pod/", "");
    slow.run("SELECT pg_wal_replay_resume()").await?;
    db.primary_other_than(&old).await?;
    db.running().await?;

    let sql = db.connect().await?;
    let account = sql.value("SELECT usename FROM pg_stat_replication").await?;
    sql.run(&format!("ALTER ROLE {account} PASSWORD 'another'")).await?;
    let sender = sql.value("SELECT pid FROM pg_stat_replication").await?;
    sql.run(&format!("SELECT pg_terminate_backend({sender})")).await?;
    // This needs no command, because the primary's agent puts the password back.
    eventually("the replica to log in again", async || {
        let others =
            format!("SELECT count(*) FROM pg_stat_replication WHERE pid <> {sender} AND state = 'streaming'");
        sql.expect(&others, "1").await
    })
    .await?;
    writer.verify(&db).await?;

    site.kubectl(&["delete", "cluster", &db.name, "--wait=false"]).await?;
    follow(&db.blocked(Code::DeletionProtected, "").await?, 0).await?;
    db.nothing_is_left().await
}

pub async fn commands_replace_volumes(site: Site) -> Result<()> {
    let (db, writer) = started(&site, Manifest::postgresql(2)).await?;
    let (primary, replica) = (db.primary().await?, db.replicas().await?.remove(0));
    site.kubectl(&["delete", "pvc", &format!("data-{replica}"), "--wait=false"]).await?;
    follow(&offer(&db, Code::ClaimDeleted, &replica).await?, 0).await?;
    is_rid_of(&db, Code::ClaimDeleted).await?;

    db.exec(&replica, &["rm", "/home/postgres/pgdata/ballast/member.json"]).await?;
    let pod = db.pod(&replica).await?;
    Process::watchdog(&pod)?.signal(Signal::KILL)?;
    let foreign = offer(&db, Code::ForeignData, &replica).await?;
    // The volume that replaces it has the template's size.
    for member in [&replica, &primary] {
        let larger = json!({"spec": {"resources": {"requests": {"storage": "3Gi"}}}});
        site.patch("pvc", &format!("data-{member}"), &larger).await?;
    }
    db.lists(Code::ClaimMismatch, &replica).await?;
    follow(&foreign, 0).await?;
    is_rid_of(&db, Code::ForeignData).await?;

    follow(&offer(&db, Code::ClaimMismatch, &primary).await?, 0).await?;
    db.primary_other_than(&primary).await?;
    follow(&offer(&db, Code::ClaimMismatch, &format!("pvc/data-{primary}")).await?, 0).await?;
    is_rid_of(&db, Code::ClaimMismatch).await?;
    let sizes = site.kubectl(&["get", "pvc", "-o", "jsonpath={..spec.resources.requests.storage}"]).await?;
    ensure!(sizes == "2Gi 2Gi", "the sizes are {sizes}");
    writer.verify(&db).await
}
