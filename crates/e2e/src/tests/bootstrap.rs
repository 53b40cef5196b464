//! Manifests that hung in Creating under another operator, exactly as they were reported.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::harness::{Database, Manifest, Site};

const REPLICATED: &str = include_str!("../../manifests/postgresql-replication.yaml");
const STANDALONE: &str = include_str!("../../manifests/postgresql-standalone.yaml");

pub async fn replicated_on_a_tenth_of_a_core(site: Site) -> Result<()> {
    works(&site.apply_cluster(REPLICATED).await?, 2).await
}

pub async fn standalone(site: Site) -> Result<()> {
    works(&site.apply_cluster(STANDALONE).await?, 1).await
}

pub async fn replicated_with_patronis_label(site: Site) -> Result<()> {
    let label = "apps.kubeblocks.postgres.patroni/scope";
    let manifest = Manifest::parse(REPLICATED)?
        .in_any_namespace()
        .component("labels", json!({label: "postgres-rmlqaf-postgresql"}));
    let db = site.create(&manifest).await?;
    works(&db, 2).await?;
    ensure!(
        site.kubectl(&["get", "pods", "-l", label, "-o", "name"]).await?.lines().count() == 2,
        "the label is not on the pods"
    );
    Ok(())
}

async fn works(db: &Database, members: usize) -> Result<()> {
    db.running().await?;
    let pods = db.pods().await?;
    ensure!(pods.len() == members, "{} pods", pods.len());
    db.seed().await?;
    db.check_seed().await?;
    let mut containers =
        pods.iter().flat_map(|pod| &pod.status).flat_map(|status| status.container_statuses.iter().flatten());
    ensure!(containers.all(|container| container.restart_count == 0), "a container restarted");
    Ok(())
}
