//! The rules that all OpsRequests share.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use ballast_api::operations::{OpsPhase, OpsRequest};
use ballast_lab::NAMESPACE;
use ballast_model::Code;
use kube::ResourceExt;
use serde_json::json;

use super::failover::started;
use crate::harness::{Engine, Manifest, Request, Setting, Site, Sql, eventually};

/// It can never finish, as no node has that much.
fn impossible() -> Request {
    Request::resize(json!({"requests": {"cpu": "64"}}))
}

pub async fn wait_in_turn_and_say_why(site: Site) -> Result<()> {
    let early = Request::expose("Enable").with("preConditionDeadlineSeconds", 600);
    let early = site.database::<Sql>("pg").submit(early).await?;
    early.shows(OpsPhase::Pending, &Code::PreconditionUnmet.to_string()).await?;
    let (db, writer) = started(&site, Manifest::postgresql(2)).await?;
    early.ends(OpsPhase::Succeed, "").await?;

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

/// What a backlog costs other clusters is the writes that each change of its own cluster causes.
pub async fn a_backlog_is_left_alone(site: Site) -> Result<()> {
    const BACKLOG: usize = 200;
    let (db, writer) = started(&site, Manifest::postgresql(2)).await?;
    let stuck = db.submit(impossible()).await?;
    stuck.shows(OpsPhase::Running, "Unschedulable").await?;
    let request = |number| {
        json!({
            "apiVersion": "operations.kubeblocks.io/v1alpha1", "kind": "OpsRequest",
            "metadata": {"name": format!("queued-{number:03}"), "labels": {"queued": "yes"}},
            "spec": {"clusterName": db.name, "type": "Restart", "restart": [{"componentName": "postgresql"}]},
        })
    };
    let list =
        json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter((0..BACKLOG).map(request))});
    site.command("kubectl", &["create", "-f", "-"], &list.to_string()).await?;
    let queued = async || site.list::<OpsRequest>("queued").await;
    let before: BTreeSet<_> = eventually("every request to be queued", async || {
        let all = queued().await?;
        let is_queued = |it: &OpsRequest| {
            let message = it.status.as_ref().and_then(|it| it.message.as_ref());
            !it.owner_references().is_empty() && message.is_some_and(|it| !it.contains("just been received"))
        };
        ensure!(all.iter().all(is_queued), "some are not");
        Ok(all.iter().map(ResourceExt::resource_version).collect())
    })
    .await?;

    for annotation in ["paused=true", "paused-"] {
        db.request(annotation).await?;
        stuck
            .shows(OpsPhase::Running, if annotation == "paused-" { "Unschedulable" } else { "Paused" })
            .await?;
    }
    let written = queued().await?.iter().filter(|it| !before.contains(&it.resource_version())).count();
    ensure!(written < BACKLOG / 20, "{written} requests were written to");
    site.kubectl(&["delete", "ops", "-l", "queued", "--wait=false"]).await?;
    stuck.cancel().await?;
    stuck.ends(OpsPhase::Cancelled, "").await?;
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
