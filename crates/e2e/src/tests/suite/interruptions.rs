//! Taking members away, on purpose and not.

use anyhow::{Context, Result, ensure};
use ballast_lab::NodeAction;
use ballast_model::Code;
use serde_json::Value;

use super::{Way, started};
use crate::harness::{Database, Engine, Manifest, Request, Site, eventually};

pub async fn stop_and_start<E: Engine>(site: Site, way: Way) -> Result<()> {
    let (db, writer) = started::<E>(&site, Manifest::lean::<E>(3)).await?;
    let members = db.pods().await?.len();
    way.change(&db, Request::stop(), &[("stop", true.into())]).await?;
    let (pods, claims) = (db.pods().await?.len(), db.claims().await?.len());
    ensure!(pods == 0 && claims == members, "{pods} pods and {claims} claims are left of {members}");
    way.change(&db, Request::start(), &[("stop", false.into())]).await?;
    writer.verify(&db).await
}

pub async fn all_pods_deleted_and_then_the_cluster<E: Engine>(site: Site) -> Result<()> {
    let (db, writer) = started::<E>(&site, Manifest::lean::<E>(3)).await?;
    writer.through(&db, db.delete_every_pod()).await?;
    writer.more(20).await?;
    writer.verify(&db).await?;
    db.delete().await?;
    db.nothing_is_left().await
}

pub async fn bad_change_and_revert<E: Engine>(site: Site) -> Result<()> {
    let (db, writer) = started::<E>(&site, Manifest::lean::<E>(3)).await?;
    let before = db.pod_uids().await?;
    db.edit("image", "registry.lab/no-such-image:1").await?;
    db.blocked(Code::ImagePullFailed, "no-such-image").await?;
    writer.more(100).await?;
    db.edit("image", Value::Null).await?;
    writer.verify(&db).await?;
    let replaced = before.difference(&db.pod_uids().await?).count();
    let has_halted = (1..=db.groups().await?.len()).contains(&replaced);
    ensure!(has_halted, "the rollout did not halt at a group's first member: {replaced} pods were replaced");
    Ok(())
}

/// Shards elect by a majority of their primaries, which Ballast moves apart.
async fn group_with_a_node_of_its_own<E: Engine>(db: &Database<E>) -> Result<Database<E>> {
    eventually("a primary that shares its node with no other", async || {
        let (mut groups, mut nodes) = (db.groups().await?, Vec::new());
        for group in &groups {
            nodes.push(group.primary_node().await?);
        }
        let lone = nodes.iter().position(|node| nodes.iter().filter(|it| *it == node).count() == 1);
        Ok(groups.swap_remove(lone.with_context(|| format!("they are on {nodes:?}"))?))
    })
    .await
}

pub async fn node_loss<E: Engine>(site: Site) -> Result<()> {
    let (db, writer) = started::<E>(&site, Manifest::lean::<E>(3)).await?;
    let group = group_with_a_node_of_its_own(&db).await?;
    let loss = async {
        let (old, node) = (group.primary().await?, group.primary_node().await?);
        site.lab.node(node, NodeAction::Off).await?;
        group.primary_other_than(&old).await?;
        writer.more(100).await?;
        db.blocked(Code::NodeUnreachable, &node.to_string()).await?;
        site.lab.heal().await
    };
    writer.through(&db, loss).await?;
    writer.verify(&db).await
}
