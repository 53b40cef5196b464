//! Changing `replicas`.

use anyhow::{Result, ensure};
use ballast_api::Phase;
use kube::ResourceExt;
use serde_json::json;

use crate::harness::{Manifest, Site, Writer, eventually};

pub async fn out_and_in_past_the_primary(site: Site) -> Result<()> {
    let db = site.create(&Manifest::postgresql(1)).await?;
    db.running().await?;
    let writer = Writer::start(&db).await?;
    site.create(&Manifest::postgresql(3)).await?;
    db.running().await?;
    ensure!(db.pods().await?.len() == 3, "it did not grow");

    site.kubectl(&["delete", "pod", &db.member(0)]).await?;
    db.primary_other_than(&db.member(0)).await?;
    db.running().await?;
    site.create(&Manifest::postgresql(1)).await?;
    writer.verify(&db).await?;
    ensure!(db.primary().await? == db.member(0) && db.pods().await?.len() == 1, "it did not shrink");
    db.connect().await?.expect("SELECT count(*) FROM pg_replication_slots", "0").await?;
    eventually("the other claims to go", async || {
        ensure!(db.claims().await?.len() == 1, "they are still there");
        Ok(())
    })
    .await
}

pub async fn kept_claims_are_used_again(site: Site) -> Result<()> {
    let keeping = |replicas| {
        Manifest::postgresql(replicas)
            .component("persistentVolumeClaimRetentionPolicy", json!({"whenScaled": "Retain"}))
    };
    let db = site.create(&keeping(2)).await?;
    db.running().await?;
    let uids = async || anyhow::Ok(db.claims().await?.iter().map(ResourceExt::uid).collect::<Vec<_>>());
    let before = uids().await?;
    site.create(&keeping(1)).await?;
    db.running().await?;
    db.seed().await?;
    site.create(&keeping(0)).await?;
    db.phase(Phase::Stopped).await?;
    ensure!(db.pods().await?.is_empty(), "a pod is left");
    site.create(&keeping(2)).await?;
    db.running().await?;
    ensure!(uids().await? == before, "the claims were replaced");
    db.check_seed().await
}
