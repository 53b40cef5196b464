//! Manifests that cannot work.

use anyhow::{Context, Result, ensure};
use ballast_api::Phase;
use ballast_model::Code;
use serde_json::json;

use crate::harness::{Manifest, Site};

pub async fn an_unsupported_topology_is_named_with_the_nearest(site: Site) -> Result<()> {
    for (engine, topology, name, nearest) in [
        ("redis", "replication-twemproxy", "twemproxy", "replication"),
        ("mysql", "mgr", "Group Replication", "semisync"),
        ("mysql", "orc", "Orchestrator", "semisync"),
        ("mysql", "semisync-proxysql", "ProxySQL", "semisync"),
    ] {
        let manifest = Manifest::postgresql(3).named(topology).spec("clusterDef", engine);
        let db = site.create(&manifest.spec("topology", topology).component("name", engine)).await?;
        let blocker = db.blocked(Code::InvalidSpec, name).await?.to_string();
        ensure!(blocker.contains(&format!("use the topology {nearest}")), "{blocker}");
        db.phase(Phase::Failed).await?;
        ensure!(db.objects().await?.is_empty(), "something was created for {topology}");
    }
    Ok(())
}

pub async fn is_refused_by_name_and_harms_no_other(site: Site) -> Result<()> {
    let good = || Manifest::postgresql(1).component("serviceVersion", "17");
    let at_apply = [
        (
            good().spec("terminationPolicy", "Keep"),
            r#"supported values: "DoNotTerminate", "Halt", "Delete", "WipeOut""#,
        ),
        (good().component("replica", 2), r#"unknown field "spec.componentSpecs[0].replica""#),
    ];
    for (manifest, expected) in at_apply {
        let error = site.create(&manifest).await.err().context("it was accepted")?;
        ensure!(error.to_string().contains(expected), "{error}");
    }
    let in_status = [
        (
            good().named("engine").spec("clusterDef", "postgres"),
            "spec.clusterDef: unknown engine \"postgres\"; choose from: postgresql",
        ),
        (good().named("topology").spec("topology", "ha"), "choose from: replication, standalone"),
        (
            good().named("version").component("serviceVersion", "9.6"),
            "serviceVersion: \"9.6\" is not offered; choose from: 13.23.0",
        ),
        (good().named(&"n".repeat(42)), "metadata.name: it may have at most 41 characters"),
        (
            good().named("memory").component("resources", json!({"limits": {"memory": "16Mi"}})),
            "memory: 16Mi is too small",
        ),
        (good().named("amount").component("resources", json!({"limits": {"cpu": ["1"]}})), "limits.cpu"),
    ];
    for (manifest, expected) in in_status {
        let db = site.create(&manifest).await?;
        db.blocked(Code::InvalidSpec, expected).await?;
        db.phase(Phase::Failed).await?;
        ensure!(db.objects().await?.is_empty(), "something was created for {}", db.name);
    }

    let db = site.create(&good().named(&"n".repeat(41))).await?;
    db.running().await?;
    db.seed().await?;
    let before = db.objects().await?;
    site.create(&good().named(&db.name).component("serviceVersion", "16")).await?;
    db.blocked(Code::InvalidSpec, "the data belongs to PostgreSQL 17").await?;
    ensure!(db.objects().await? == before, "a refused edit changed something");
    db.check_seed().await
}
