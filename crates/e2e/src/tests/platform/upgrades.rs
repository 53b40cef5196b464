//! Ballast leaves alone what the user owns: manifests, running pods, and data.

use anyhow::{Result, ensure};
use ballast_lab::{NAMESPACE, RELEASE};
use serde_json::json;

use crate::{
    harness::{Manifest, Site, Sql},
    tests::suite::started,
};

pub async fn a_second_apply_changes_nothing(site: Site) -> Result<()> {
    let manifest = Manifest::postgresql(1).component("env", json!([])).spec("services", json!([]));
    let apply = async |manifest: &Manifest| {
        let arguments =
            ["apply", "--server-side", "-f", "-", "-o", "jsonpath={.metadata.generation} {.spec}"];
        site.command("kubectl", &arguments, &manifest.to_string()).await
    };
    let ready = async || site.kubectl(&["wait", "--for=condition=Ready", "--timeout=5m", "cluster/pg"]).await;
    let (first, db) = (apply(&manifest).await?, site.database::<Sql>("pg"));
    ready().await?;
    db.seed().await?;
    let written: serde_json::Value = serde_json::from_str(&manifest.to_string())?;
    ensure!(
        first == format!("1 {}", written["spec"]) && apply(&manifest).await? == first,
        "it is stored as {first}"
    );
    // The condition of the earlier spec must not satisfy the wait.
    apply(&manifest.component("parameters", json!({"work_mem": "9MB"}))).await?;
    ready().await?;
    db.has_setting("work_mem", "9MB").await?;
    let managers = "jsonpath={.items[*].metadata.managedFields[*].manager}";
    let of = async |kind| site.kubectl(&["get", kind, "--show-managed-fields", "-o", managers]).await;
    ensure!(of("clusters").await?.contains("kubectl"), "the user's fields have lost their manager");
    ensure!(of("components.ballast.dev").await?.is_empty(), "a Component's fields are still tracked");
    db.check_seed().await
}

pub async fn databases_outlast_an_upgrade_and_an_uninstall(site: Site) -> Result<()> {
    let (db, writer) = started::<Sql>(&site, Manifest::postgresql(2)).await?;
    let containers = async || {
        site.kubectl(&["get", "pods", "-o", "jsonpath={.items[*].metadata.uid} {..restartCount}"]).await
    };
    let (before, objects) = (containers().await?, db.objects().await?);
    let image = site
        .kubectl(&["-n", NAMESPACE, "get", "deployment", "ballast-operator", "-o", "jsonpath={..image}"])
        .await?;
    site.lab.tag_image(&image, "registry.lab/ballast:next")?;
    site.reinstall(&["image.tag=next", "engines.registry=example.invalid"]).await?;
    db.switch_over_to(&db.replicas().await?[0]).await?;
    db.running().await?;
    ensure!(containers().await? == before, "the upgrade has touched a pod");

    site.command("helm", &["-n", NAMESPACE, "uninstall", RELEASE, "--wait"], "").await?;
    site.kubectl(&["-n", NAMESPACE, "wait", "--for=delete", "--timeout=5m", "pods", "--all"]).await?;
    writer.more(200).await?;
    ensure!(db.objects().await? == objects, "uninstalling has deleted something");
    site.reinstall(&[]).await?;
    db.switch_over_to(&db.replicas().await?[0]).await?;
    writer.verify(&db).await?;
    ensure!(containers().await? == before, "installing again has touched a pod");
    Ok(())
}
