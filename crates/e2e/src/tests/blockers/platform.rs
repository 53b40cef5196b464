//! What the kubelet, a storage driver or an object store refuses.

use anyhow::{Context, Result, ensure};
use ballast_api::dataprotection::{BackupRepo, RepoPhase};
use ballast_model::{Blocker, Code};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::{commands::is_rid_of, recovers, storage::create_class};
use crate::harness::{Manifest, Site, Sql, eventually, throughout};

pub async fn the_kubelet_and_the_storage_driver_refuse(site: Site) -> Result<()> {
    create_class(&site, "lab.ballast/xfs").await?;
    let variable =
        json!({"name": "WORDS", "valueFrom": {"configMapKeyRef": {"name": "words", "key": "first"}}});
    let manifest = Manifest::postgresql(1)
        .claim("storageClassName", site.namespace.as_str())
        .component("env", json!([variable]));
    // With a node's name, a pod goes past the scheduler.
    let greedy = manifest
        .clone()
        .spec("schedulingPolicy", json!({"nodeName": "node1"}))
        .component("resources", json!({"requests": {"cpu": 64}}));
    let db = site.create(&greedy).await?;
    db.lists(Code::PodFailed, "OutOfcpu").await?;
    site.create(&manifest).await?;
    db.blocked(Code::PodSetupFailed, "configmap \"words\" not found").await?;
    site.kubectl(&["create", "configmap", "words", "--from-literal=first=ballast"]).await?;
    recovers(&db).await?;

    // The lab's driver never fails, so the test takes its place, and says what one would.
    create_class(&site, "lab.ballast/absent").await?;
    db.edit("volumeClaimTemplates/0/spec/resources/requests/storage", "3Gi").await?;
    db.lists(Code::ClaimGrowing, "").await?;
    let claim = db.claims().await?.pop().context("no claim")?;
    eventually("the driver's words in status", async || {
        let about = json!({"kind": "PersistentVolumeClaim", "namespace": site.namespace, "name": claim.name_any(), "uid": claim.uid()});
        let event = json!({
            "apiVersion": "v1", "kind": "Event", "metadata": {"name": "resize"}, "involvedObject": about,
            "type": "Warning", "reason": "VolumeResizeFailed", "message": "the pool is full",
            "lastTimestamp": format!("{:.0}", jiff::Timestamp::now()),
        });
        site.apply(&event.to_string()).await?;
        let is_named = |it: &Blocker| it.code == Code::ClaimNotGrowing && it.evidence.contains("the pool is full");
        let blockers = db.summary().await?.blockers;
        ensure!(blockers.iter().any(is_named), "{blockers:?}");
        Ok(())
    })
    .await?;
    create_class(&site, "lab.ballast/xfs").await?;
    is_rid_of(&db, Code::ClaimNotGrowing).await?;
    db.check_seed().await
}

/// One wrong key holds up a repository, a backup and a restore. Once it is mended, no replica is blamed.
pub async fn a_restore_waits_for_its_repository(site: Site) -> Result<()> {
    let store = site.store().await?;
    let db = site.create(&Manifest::postgresql(1).backed_up(&site, json!({}))).await?;
    site.patch("secret", "store", &json!({"stringData": {"secretAccessKey": "not the key"}})).await?;
    recovers(&db).await?;
    site.repo_is(RepoPhase::Failed, "SignatureDoesNotMatch").await?;
    let repo = Api::<BackupRepo>::all(site.client.clone()).get(&site.namespace).await?.outline();
    ensure!(repo.blockers.iter().any(|it| it.code == Code::RepositoryFailed), "{repo:?}");
    let backup = db.begin_backup("patient").await?;
    backup
        .until("the wait", |it| it.outline.blockers.iter().any(|it| it.code == Code::BackupWaiting))
        .await?;
    let copy = site.create(&Manifest::postgresql(2).named("copy").restoring::<Sql>("patient", None)).await?;
    copy.blocked(Code::RestoreWaiting, "has not completed").await?;

    site.add_repo(&store).await?;
    let blames_no_replica = async || {
        let blockers = copy.summary().await?.blockers;
        ensure!(blockers.iter().all(|it| it.code != Code::ReplicationBroken), "{blockers:?}");
        Ok(())
    };
    throughout(copy.running(), blames_no_replica).await?;
    copy.check_seed().await
}
