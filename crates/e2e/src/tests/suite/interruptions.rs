//! Taking members away, on purpose and not.

use anyhow::{Result, ensure};
use ballast_lab::NodeAction;
use ballast_model::Code;
use serde_json::Value;

use super::{Way, started};
use crate::harness::{Engine, Manifest, Request, Site};

pub async fn stop_and_start<E: Engine>(site: Site, way: Way) -> Result<()> {
    let (db, writer) = started::<E>(&site, Manifest::of::<E>(3)).await?;
    way.change(&db, Request::stop(), &[("stop", true.into())]).await?;
    ensure!(db.pods().await?.is_empty() && db.claims().await?.len() == 3, "the claims alone should be left");
    way.change(&db, Request::start(), &[("stop", false.into())]).await?;
    writer.verify(&db).await
}

pub async fn all_pods_deleted_and_then_the_cluster<E: Engine>(site: Site) -> Result<()> {
    let (db, writer) = started::<E>(&site, Manifest::of::<E>(3)).await?;
    site.kubectl(&["delete", "pods", "-l", &db.selector()]).await?;
    writer.more(20).await?;
    writer.verify(&db).await?;
    db.delete().await?;
    db.nothing_is_left().await
}

pub async fn bad_change_and_revert<E: Engine>(site: Site) -> Result<()> {
    let (db, writer) = started::<E>(&site, Manifest::of::<E>(3)).await?;
    let before = db.pod_uids().await?;
    db.edit("image", "registry.lab/no-such-image:1").await?;
    db.blocked(Code::ImagePullFailed, "no-such-image").await?;
    writer.more(100).await?;
    db.edit("image", Value::Null).await?;
    writer.verify(&db).await?;
    let untouched = db.pod_uids().await?.intersection(&before).count();
    ensure!(untouched == 2, "the rollout did not halt at the first member");
    Ok(())
}

pub async fn node_loss<E: Engine>(site: Site) -> Result<()> {
    let (db, writer) = started::<E>(&site, Manifest::of::<E>(3)).await?;
    let (old, node) = (db.primary().await?, db.primary_node().await?);
    site.lab.node(node, NodeAction::Off).await?;
    db.primary_other_than(&old).await?;
    writer.more(100).await?;
    db.blocked(Code::NodeUnreachable, &node.to_string()).await?;
    site.lab.heal().await?;
    writer.verify(&db).await
}
