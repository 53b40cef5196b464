//! Each causes a blocker for real, sees it named, removes the cause, and sees the cluster go on unaided.

pub mod commands;
pub mod containers;
mod elections;
mod limits;
mod lost_node;
pub mod network;
mod platform;
pub mod storage;

use anyhow::{Context, Result, ensure};
use ballast_api::Phase;
use ballast_lab::{Node, NodeAction};
use ballast_model::Code;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::harness::{Database, Manifest, Site, Test, eventually};

/// Longer than any wait after which the operator says something else.
const EVERY_DEADLINE: SignedDuration = SignedDuration::from_secs(35);

/// Those that follow several remedies on one cluster.
pub fn remedies() -> Vec<Test> {
    tests_of!("remedies");
    vec![
        test!(limits::nothing_too_large_stops_a_failover).extra(),
        test!(commands::commands_mend_what_people_did).extra(),
        test!(commands::commands_replace_volumes).extra(),
        test!(platform::the_kubelet_and_the_storage_driver_refuse).extra(),
        test!(platform::a_restore_waits_for_its_repository).extra(),
        test!(elections::primaries_that_keep_crashing).extra(),
        test!(elections::voters_that_cannot_reach_each_other).extra(),
        test!(lost_node::a_node_is_lost_for_good).alone().extra(),
    ]
}

async fn recovers(db: &Database) -> Result<()> {
    db.running().await?;
    db.seed().await?;
    db.check_seed().await
}

pub async fn unschedulable(site: Site) -> Result<()> {
    let asking = |cpu: u32| Manifest::postgresql(1).component("resources", json!({"requests": {"cpu": cpu}}));
    let db = site.create(&asking(64)).await?;
    let since = db.blocked(Code::Unschedulable, "Insufficient cpu").await?.since.context("no age")?;
    eventually("the blocker to grow old", async || {
        ensure!(Timestamp::now().duration_since(since) > EVERY_DEADLINE, "it is too young");
        Ok(())
    })
    .await?;
    ensure!(
        db.blocked(Code::Unschedulable, "Insufficient cpu").await?.since == Some(since),
        "its age was reset"
    );
    db.phase(Phase::Creating).await?;

    // Nodes cannot grow, so capacity appears by these pods leaving.
    for node in Node::ALL {
        let container = json!({
            "name": "tenant", "image": site.lab.base_image(), "command": ["sleep", "infinity"],
            "resources": {"requests": {"cpu": 9}}, "securityContext": Site::restricted(),
        });
        let spec = json!({"nodeName": node.to_string(), "terminationGracePeriodSeconds": 1, "containers": [container]});
        let metadata = json!({"name": format!("tenant-{node}"), "labels": {"tenant": "yes"}});
        site.apply(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).to_string(),
        )
        .await?;
    }
    site.create(&asking(9)).await?;

    eventually("the smaller pod", async || {
        let cpu = site
            .kubectl(&[
                "get",
                "pod",
                &db.member(0),
                "-o",
                "jsonpath={.spec.containers[0].resources.requests.cpu}",
            ])
            .await?;
        ensure!(cpu == "9", "it asks for {cpu}");
        Ok(())
    })
    .await?;
    db.blocked(Code::Unschedulable, "Insufficient cpu").await?;
    site.kubectl(&["delete", "pods", "-l", "tenant"]).await?;
    recovers(&db).await
}

pub async fn exhausted_quota(site: Site) -> Result<()> {
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": {"hard": {"pods": "0"}}});
    site.apply(&quota.to_string()).await?;
    site.kubectl(&["wait", "quota/none", "--for=jsonpath={.status.hard.pods}=0", "--timeout=4m"]).await?;
    let db = site.create(&Manifest::postgresql(1)).await?;
    db.blocked(Code::QuotaExceeded, "exceeded quota").await?;
    site.kubectl(&["delete", "quota", "none"]).await?;
    recovers(&db).await
}

pub async fn refused_by_admission(site: Site) -> Result<()> {
    site.require_of_pods(&[&site.namespace], "'team' in object.metadata.labels", "name a team").await?;
    eventually("the policy to apply", async || {
        let refusal = site.trial_pod("{.kind}").await.err();
        refusal.filter(|it| it.to_string().contains("name a team")).context("not yet")
    })
    .await?;
    let db = site.create(&Manifest::postgresql(1)).await?;
    db.blocked(Code::RequestRefused, "name a team").await?;
    db.edit("labels", json!({"team": "shop"})).await?;
    recovers(&db).await
}

/// One Secret is for an account, which Ballast reads, and the other for a variable, which the kubelet does.
pub async fn missing_secrets(site: Site) -> Result<()> {
    let variable =
        json!({"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "token", "key": "password"}}});
    let manifest = Manifest::postgresql(1)
        .component("systemAccounts", json!([{"name": "postgres", "secretRef": {"name": "login"}}]))
        .component("env", json!([variable]));
    let db = site.create(&manifest).await?;
    for name in ["login", "token"] {
        db.blocked(Code::SecretMissing, name).await?;
        site.kubectl(&["create", "secret", "generic", name, "--from-literal=password=chosen"]).await?;
    }
    recovers(&db).await?;
    ensure!(db.secret("postgres", "password").await? == "chosen", "the password is another");
    Ok(())
}

/// The primary has gone on alone, and then it is away too.
pub async fn missing_synchronous_replica(site: Site) -> Result<()> {
    let db = site.create(&Manifest::postgresql(2)).await?;
    db.running().await?;
    let (primary_node, replica_node) =
        (db.primary_node().await?, db.node_of(&db.replicas().await?[0]).await?);
    site.lab.node(replica_node, NodeAction::Cut).await?;
    db.has_synchronous_replicas(0).await?;
    db.seed().await?;
    site.kubectl(&["wait", "pdb", "--all", "--for=jsonpath={.spec.minAvailable}=2", "--timeout=4m"]).await?;
    site.lab.node(primary_node, NodeAction::Cut).await?;
    site.lab.node(replica_node, NodeAction::Heal).await?;
    db.lists(Code::WitnessMissing, "acknowledged writes may exist only on").await?;
    site.lab.heal().await?;
    db.running().await?;
    db.check_seed().await
}
