//! The rules that all OpsRequests share.

use anyhow::{Result, ensure};
use ballast_api::operations::{OpsPhase, OpsRequest};
use ballast_lab::NAMESPACE;
use serde_json::json;

use super::failover::started;
use crate::harness::{Engine, Manifest, Request, Setting, Site, Sql, eventually};

/// It can never finish, as no node has that much.
fn impossible() -> Request {
    Request::resize(json!({"requests": {"cpu": "64"}}))
}

pub async fn wait_in_turn_and_say_why(site: Site) -> Result<()> {
    let (db, writer) = started(&site, Manifest::postgresql(2)).await?;
    let stuck = db.submit(impossible()).await?;
    stuck.shows(OpsPhase::Running, "Unschedulable").await?;
    let (dropped, waiting) = (db.submit(Request::stop()).await?, db.submit(Request::scale_out(1)).await?);
    waiting.shows(OpsPhase::Pending, &format!("it waits for {}", stuck.name)).await?;
    waiting.shows(OpsPhase::Pending, "Unschedulable").await?;
    dropped.cancel().await?;
    dropped.ends(OpsPhase::Cancelled, "before it began").await?;

    let forced = db.submit(Request::configure(&Sql::RELOADED).with("force", true)).await?;
    forced.shows(OpsPhase::Running, "").await?;
    stuck.cancel().await?;
    stuck.ends(OpsPhase::Cancelled, "as it was before").await?;
    forced.ends(OpsPhase::Succeed, "").await?;
    waiting.ends(OpsPhase::Succeed, "").await?;
    ensure!(db.pods().await?.len() == 3, "it did not grow");
    db.has_setting(Sql::RELOADED.name, Sql::RELOADED.value).await?;
    writer.verify(&db).await
}

pub async fn end_by_timeout_revert_or_deletion(site: Site) -> Result<()> {
    let (db, writer) = started(&site, Manifest::postgresql(2)).await?;
    let as_in_git = async || db.edit("resources", json!({"limits": {"memory": "512Mi"}})).await;
    let timed = db.submit(impossible().with("timeoutSeconds", 3)).await?;
    timed.ends(OpsPhase::Aborted, "not done after 3 s").await?;
    as_in_git().await?;

    let reverted = db.submit(impossible()).await?;
    reverted.shows(OpsPhase::Running, "").await?;
    as_in_git().await?;
    reverted.ends(OpsPhase::Failed, "was reverted").await?;

    let deleted = db.submit(impossible()).await?;
    deleted.shows(OpsPhase::Running, "").await?;
    let cure = db
        .submit(Request::resize(json!({"requests": {"cpu": "0.1"}})).with("ttlSecondsAfterSucceed", 1))
        .await?;
    deleted.delete().await?;
    eventually("the cure to succeed and be deleted", async || {
        let left = site.api::<OpsRequest>().get_opt(&cure.name).await?;
        ensure!(left.is_none(), "{:?}", left.and_then(|it| it.status));
        Ok(())
    })
    .await?;
    writer.verify(&db).await
}

/// Only the server's start can find out that it has no such library.
pub async fn a_failed_one_holds_no_upgrade_up(site: Site) -> Result<()> {
    let [old, new] = Sql::MINORS;
    let (db, writer) = started(&site, Manifest::postgresql(2).component("serviceVersion", old)).await?;
    let fatal = Setting { name: "shared_preload_libraries", value: "no_such_library" };
    let failed = db.submit(Request::configure(&fatal)).await?;
    failed.ends(OpsPhase::Failed, "could not access file \"no_such_library\"").await?;
    failed.delete().await?;
    db.operate(Request::upgrade(new)).await?;
    ensure!(db.outlooks().await?.iter().all(|it| it.version == new), "a member was left behind");
    writer.verify(&db).await
}

pub async fn heed_only_faults_that_concern_them(site: Site) -> Result<()> {
    let (db, writer) = started(&site, Manifest::postgresql(2).component("serviceVersion", "17")).await?;
    db.edit("serviceVersion", "18").await?;
    db.submit(Request::upgrade("18")).await?.ends(OpsPhase::Failed, "while the spec is refused").await?;
    db.operate(Request::upgrade("17")).await?;

    let hard = json!({"hard": {"requests.storage": "4Gi"}});
    let quota =
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "full"}, "spec": hard});
    site.apply(&quota.to_string()).await?;
    site.kubectl(&[
        "wait",
        "quota/full",
        r"--for=jsonpath={.status.used.requests\.storage}=4Gi",
        "--timeout=4m",
    ])
    .await?;
    db.submit(Request::expand("3Gi")).await?.shows(OpsPhase::Running, "QuotaExceeded").await?;
    db.operate(Request::restart()).await?;
    site.kubectl(&["delete", "quota", "full"]).await?;
    writer.verify(&db).await
}

pub async fn a_rebuild_goes_to_its_node_or_can_be_cancelled(site: Site) -> Result<()> {
    let (db, writer) = started(&site, Manifest::postgresql(3).component("durability", "Required")).await?;
    let (member, node) = (db.replicas().await?.remove(0), db.primary_node().await?);
    let onto = |node: &str| {
        let instances = json!([{"name": member, "targetNodeName": node}]);
        Request::rebuild(&member, true)
            .with("force", true)
            .with("rebuildFrom", json!([{"inPlace": true, "instances": instances}]))
    };
    let mistyped = db.submit(onto("nowhere")).await?;
    mistyped.shows(OpsPhase::Running, "Unschedulable").await?;
    mistyped.cancel().await?;
    db.running().await?;
    db.operate(onto(&node.to_string())).await?;
    ensure!(db.node_of(&member).await? == node, "it is elsewhere");
    writer.verify(&db).await
}

pub async fn apply_once_while_operators_crash(site: Site) -> Result<()> {
    let (db, writer) = started(&site, Manifest::postgresql(1)).await?;
    let mut operations = Vec::new();
    for request in [Request::scale_out(1), Request::restart(), Request::scale_out(1)] {
        operations.push(db.submit(request).await?);
        site.kill_operators().await?;
    }
    for operation in operations {
        operation.ends(OpsPhase::Succeed, "").await?;
        site.kill_operators().await?;
    }
    site.kubectl(&["-n", NAMESPACE, "rollout", "status", "deployment/ballast-operator"]).await?;
    writer.verify(&db).await?;
    ensure!(db.written("replicas").await? == "3" && db.pods().await?.len() == 3, "it was not applied once");
    Ok(())
}
