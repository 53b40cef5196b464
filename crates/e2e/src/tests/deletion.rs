//! Termination policies and claim retention.

use anyhow::{Result, ensure};
use ballast_model::Code;
use serde_json::json;

use crate::harness::{Manifest, Site};

pub async fn do_not_terminate_survives_a_foreground_cascade(site: Site) -> Result<()> {
    let db = site.create(&Manifest::postgresql(2).spec("terminationPolicy", "DoNotTerminate")).await?;
    db.running().await?;
    db.seed().await?;
    let before = db.objects().await?;
    site.kubectl(&["delete", "cluster", &db.name, "--cascade=foreground", "--wait=false"]).await?;
    db.blocked(Code::DeletionProtected, "DoNotTerminate").await?;
    // The garbage collector drops its own finalizer when it has deleted all that it is going to.
    let only_ours = r#"--for=jsonpath={.metadata.finalizers[-1:]}=cluster.kubeblocks.io/finalizer"#;
    site.kubectl(&["wait", "cluster", &db.name, only_ours, "--timeout=4m"]).await?;
    ensure!(db.objects().await? == before, "something was deleted");
    ensure!(
        db.claims().await?.iter().all(|claim| claim.metadata.deletion_timestamp.is_none()),
        "a claim is being deleted"
    );
    db.check_seed().await?;

    db.set_policy("Delete").await?;
    db.nothing_is_left().await
}

pub async fn removes_everything(site: Site, policy: &str) -> Result<()> {
    let db = site.create(&Manifest::postgresql(2).spec("terminationPolicy", policy)).await?;
    db.running().await?;
    db.seed().await?;
    db.delete().await?;
    db.nothing_is_left().await?;
    let db = site.create(&Manifest::postgresql(1)).await?;
    db.running().await?;
    db.connect().await?.expect("SELECT to_regclass('seeded') IS NULL", "t").await
}

pub async fn retained_claims_open_in_a_new_cluster(site: Site) -> Result<()> {
    let manifest = Manifest::postgresql(3)
        .component("persistentVolumeClaimRetentionPolicy", json!({"whenDeleted": "Retain"}));
    let db = site.create(&manifest.clone().component("serviceVersion", "16")).await?;
    db.running().await?;
    db.seed().await?;
    let password = db.secret("postgres", "password").await?;
    db.delete().await?;
    ensure!(db.pods().await?.is_empty() && db.claims().await?.len() == 3, "the claims alone should be left");

    // With fewer members, so that the record can only be rebuilt by looking at a claim that is not wanted.
    // And with no version, so that it must be taken from the claims.
    let db = site.create(&manifest.component("replicas", 2)).await?;
    db.running().await?;
    ensure!(db.secret("postgres", "password").await? == password, "the password changed");
    db.check_seed().await
}
