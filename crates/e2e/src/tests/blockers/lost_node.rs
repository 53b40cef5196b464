//! A node with local volumes that never comes back.

use anyhow::{Result, ensure};
use ballast_api::Phase;
use ballast_lab::{Node, NodeAction};
use ballast_model::Code;
use serde_json::json;

use super::{
    commands::{follow, is_rid_of, offer},
    recovers,
};
use crate::{
    harness::{Database, Manifest, Site, eventually, throughout},
    tests::failover::started,
};

/// It has the primary of one cluster, and the sole member of another.
pub async fn a_node_is_lost_for_good(site: Site) -> Result<()> {
    site.store().await?;
    let sole = site.create(&Manifest::postgresql(1).named("sole").backed_up(&site, json!({}))).await?;
    let (db, writer) = started(&site, Manifest::postgresql(3)).await?;
    recovers(&sole).await?;
    sole.back_up("nightly").await?;
    let node = sole.primary_node().await?;
    let lost = member_on(&db, node).await?;
    db.switch_over_to(&lost).await?;
    db.running().await?;

    let loss = async {
        site.lab.node(node, NodeAction::Off).await?;
        let never_failed = async || {
            let summary = db.summary().await?;
            ensure!(summary.phase != Phase::Failed, "a failover that works is called a failure: {summary:?}");
            Ok(())
        };
        follow(&throughout(offer(&db, Code::NodeUnreachable, "taint"), never_failed).await?, 0).await?;
        follow(&offer(&db, Code::VolumeUnreachable, &lost).await?, 0).await?;

        offer(&sole, Code::VolumeUnreachable, "--backup=nightly").await?;
        site.kubectl(&["delete", "pvc", &format!("data-{}", sole.member(0))]).await?;
        follow(&sole.blocked(Code::DataLost, "").await?, 0).await?;
        let restored: Database = site.database("sole-restored");
        restored.running().await?;
        restored.check_seed().await?;
        is_rid_of(&db, Code::VolumeUnreachable).await?;
        offer(&db, Code::NodeShared, "").await
    };
    let shared = loss.await;
    let untainted =
        site.kubectl(&["taint", "node", &node.to_string(), "node.kubernetes.io/out-of-service-"]).await;
    let shared = shared.and_then(|blocker| untainted.map(|_| blocker))?;

    site.lab.heal().await?;
    eventually("the node to take pods", async || {
        let taints =
            site.kubectl(&["get", "node", &node.to_string(), "-o", "jsonpath={.spec.taints}"]).await?;
        ensure!(taints.is_empty(), "{taints}");
        Ok(())
    })
    .await?;
    follow(&shared, 1).await?;
    is_rid_of(&db, Code::NodeShared).await?;
    member_on(&db, node).await?;
    writer.verify(&db).await
}

async fn member_on(db: &Database, node: Node) -> Result<String> {
    for member in (0..3).map(|ordinal| db.member(ordinal)) {
        if db.node_of(&member).await? == node {
            return Ok(member);
        }
    }
    anyhow::bail!("no member is on {node}")
}
