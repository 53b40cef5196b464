//! Each causes a blocker for real, sees it named, removes the cause, and sees the cluster go on unaided.

use anyhow::{Context, Result, ensure};
use ballast_api::Phase;
use ballast_lab::Node;
use ballast_model::Code;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::harness::{Database, Manifest, Site, eventually};

/// Longer than any wait after which the operator says something else.
const EVERY_DEADLINE: SignedDuration = SignedDuration::from_secs(35);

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
        let security = json!({
            "runAsNonRoot": true, "runAsUser": 1000, "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
        });
        let container = json!({
            "name": "tenant", "image": site.lab.base_image(), "command": ["sleep", "infinity"],
            "resources": {"requests": {"cpu": 9}}, "securityContext": security,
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

pub async fn unbound_claim(site: Site) -> Result<()> {
    let db = site.create(&Manifest::postgresql(2).claim("storageClassName", site.namespace.as_str())).await?;
    let blocker = db.blocked(Code::ClaimUnbound, &format!("\"{}\" not found", site.namespace)).await?;
    ensure!(blocker.object.starts_with("PersistentVolumeClaim/data-pg-postgresql-"), "{blocker}");
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": site.cluster_wide(),
        "provisioner": "lab.ballast/xfs", "volumeBindingMode": "WaitForFirstConsumer",
    });
    site.apply(&class.to_string()).await?;
    recovers(&db).await
}

pub async fn unpullable_image(site: Site) -> Result<()> {
    let image = format!("registry.lab/{}:18", site.namespace);
    let db = site.create(&Manifest::postgresql(1).component("image", image.as_str())).await?;
    db.blocked(Code::ImagePullFailed, &image).await?;
    site.lab.tag_image(&site.lab.engine_image("postgresql", "18")?, &image)?;
    recovers(&db).await
}

pub async fn crashing_container(site: Site) -> Result<()> {
    let db = site.create(&Manifest::postgresql(1).component("image", site.lab.base_image())).await?;
    let blocker = db.blocked(Code::ContainerCrashed, "no `postgres` on its PATH").await?;
    ensure!(blocker.evidence.contains("container postgresql exited with code 1"), "{blocker}");
    site.create(&Manifest::postgresql(1)).await?;
    recovers(&db).await
}

pub async fn engine_error(site: Site) -> Result<()> {
    let db = site
        .create(&Manifest::postgresql(2).component("env", json!([{"name": "LANG", "value": "xx_XX.UTF-8"}])))
        .await?;
    db.blocked(Code::EngineError, "invalid locale").await?;
    site.create(&Manifest::postgresql(2)).await?;
    recovers(&db).await
}

pub async fn somebody_elses_claim(site: Site) -> Result<()> {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}});
    let name = "data-pg-postgresql-0";
    site.apply(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}).to_string()).await?;
    let db = site.create(&Manifest::postgresql(1)).await?;
    db.blocked(Code::ForeignObject, name).await?;
    ensure!(db.pods().await?.is_empty(), "a pod mounted it");
    site.kubectl(&["label", "pvc", name, "ballast.dev/owner=released"]).await?;
    recovers(&db).await
}

pub async fn exhausted_quota(site: Site) -> Result<()> {
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": {"hard": {"pods": "0"}}});
    site.apply(&quota.to_string()).await?;
    site.kubectl(&["wait", "quota/none", "--for=jsonpath={.status.hard.pods}=0", "--timeout=4m"]).await?;
    let db = site.create(&Manifest::postgresql(1)).await?;
    db.blocked(Code::RequestRefused, "exceeded quota").await?;
    site.kubectl(&["delete", "quota", "none"]).await?;
    recovers(&db).await
}
