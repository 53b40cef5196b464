//! Who may read a backup.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ballast_api::dataprotection::{Backup, RepoPhase};
use ballast_backup::{Gateway, Patience, Route};
use ballast_lab::NAMESPACE;
use ballast_model::backup::gateway::Caller;
use serde_json::json;

use super::{begin_restore, filled, is_restored};
use crate::harness::{Database, Manifest, Site, eventually};

/// The repository as one of the cluster's pods has it.
async fn gateway_of(db: &Database) -> Result<Gateway> {
    let (identity, namespace) = (db.identity().await?, &db.site.namespace);
    let route = Route {
        caller: Caller::Agent { namespace: namespace.clone(), component: db.component_name() },
        operator_host: format!("ballast-operator.{NAMESPACE}.svc"),
        identity: Arc::new(move || Ok(identity.clone())),
    };
    Ok(route.to(namespace, namespace, Patience::default()))
}

async fn is_refused(gateway: &Gateway, key: &str) -> Result<()> {
    let refusal = gateway.get(key).await.err().context("it reads the backup")?;
    ensure!(refusal.to_string().contains("access list"), "{refusal}");
    Ok(())
}

pub async fn a_pod_reads_only_its_own_clusters_backups(site: Site) -> Result<()> {
    let store = site.store().await?;
    let neighbour = site.create(&Manifest::postgresql(1).named("other").backed_up(&site, json!({}))).await?;
    let db = filled(&site, 1, json!({})).await?;
    let manifest_of = async |backup: &str| {
        let id = db.back_up(backup).await?.completes().await?.record.context("no record")?.id;
        let keys = store.keys_with(&format!("/{id}/")).await?;
        let key = keys.iter().find(|it| it.ends_with("manifest.json")).and_then(|it| it.split_once('/'));
        anyhow::Ok(key.context("no manifest")?.1.to_owned())
    };
    let (first, own) = (manifest_of("first").await?, gateway_of(&db).await?);
    own.get(&first).await?;
    neighbour.running().await?;
    is_refused(&gateway_of(&neighbour).await?, &first).await?;
    neighbour.delete().await?;

    // A later cluster of the same name and the earlier one's certificate get nothing of each other's.
    db.delete().await?;
    filled(&site, 1, json!({})).await?;
    let second = manifest_of("second").await?;
    is_refused(&own, &second).await?;
    let namesake = gateway_of(&db).await?;
    is_refused(&namesake, &first).await?;

    let copy = begin_restore(&site, "first").await?;
    is_restored(&copy).await?;
    let restorer = gateway_of(&copy).await?;
    is_refused(&restorer, &second).await?;
    eventually("its right to the first backup to end", async || is_refused(&restorer, &first).await).await
}

pub async fn a_namespace_that_reuses_a_name_needs_a_grant(site: Site) -> Result<()> {
    let store = site.store().await?;
    filled(&site, 1, json!({})).await?.back_up("first").await?;
    site.kubectl(&["delete", "namespace", &site.namespace]).await?;
    Site::named(&site.namespace).await?.add_repo(&store).await?;
    site.withholds_backups().await?;
    site.repo_is(RepoPhase::Ready, "").await?;
    ensure!(site.list::<Backup>("").await?.is_empty(), "it was given the earlier namespace's backups");
    site.grant_backups().await?;
    is_restored(&begin_restore(&site, "first").await?).await
}
