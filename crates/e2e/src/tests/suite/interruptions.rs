//! Taking members away, on purpose and not.

use anyhow::{Context, Result, ensure};
use ballast_lab::{Node, NodeAction};
use ballast_model::Code;
use serde_json::Value;

use super::{Lifecycle, Way, change::Change, lifecycle::Writers};
use crate::harness::{Database, Engine, Layout, Primary, runner::Outage};

pub async fn stop_and_start<E: Engine>(life: &mut Lifecycle<E>, way: Way) -> Result<()> {
    let (db, writers) = (&life.db, life.writers().await?);
    let (members, before) = (db.pods().await?.len(), db.claims().await?.len());
    Change::Stop.make(db, way).await?;
    let (pods, claims) = (db.pods().await?.len(), db.claims().await?.len());
    ensure!(pods == 0 && claims == before, "{pods} pods and {claims} claims of {before} are left");
    Change::Start { members }.make(db, way).await?;
    life.verify(writers).await
}

pub async fn bad_change_and_revert<E: Engine>(life: &mut Lifecycle<E>) -> Result<()> {
    let (db, writers) = (&life.db.clone(), life.writers().await?);
    let before = db.pod_uids().await?;
    db.edit("image", "registry.lab/no-such-image:1").await?;
    db.blocked(Code::ImagePullFailed, "no-such-image").await?;
    writers.more(50).await?;
    db.edit("image", Value::Null).await?;
    life.verify(writers).await?;
    let replaced = before.difference(&db.pod_uids().await?).count();
    let has_halted = (1..=db.groups().await?.len()).contains(&replaced);
    ensure!(has_halted, "the rollout did not halt at a group's first member: {replaced} pods were replaced");
    Ok(())
}

pub async fn crash<E: Engine>(life: &mut Lifecycle<E>) -> Result<()> {
    let (db, writers) = (&life.db, life.writers().await?);
    let primary = db.first_group().await?.primary().await?;
    writers.direct.through(db, db.crash(&primary)).await?;
    life.verify(writers).await
}

pub async fn damage<E: Engine>(life: &mut Lifecycle<E>) -> Result<()> {
    let (db, writers) = (&life.db, life.writers().await?);
    let replica = db.first_group().await?.replicas().await?.pop().context("no replica")?;
    db.damage(&db.pod(&replica).await?).await?;
    db.lists(Code::EngineError, &replica).await?;
    db.lists(Code::VolumeReplaced, &replica).await?;
    life.verify(writers).await
}

/// The lifecycles that run side by side lose one node together. Those whose primary was elsewhere then lose
/// another, so each loses its primary once, and may lose a replica besides.
pub async fn node_loss<E: Engine>(life: &mut Lifecycle<E>) -> Result<()> {
    let (db, turn) = (&life.db, life.turn.clone());
    let outage = turn.outage().await;
    let writers = life.writers().await?;
    move_primary_to_the_others(db, &outage).await?;
    let losses = async {
        // A lone server has no replica to keep its last writes, so they must have reached its disk.
        writers.more(if E::LAYOUT == Layout::Lone { 100 } else { 1 }).await?;
        let mut has_lost_its_primary = false;
        loop {
            db.can_lose_a_member().await?;
            let own =
                if has_lost_its_primary { None } else { Some(db.primary_with_a_node_of_its_own().await?) };
            let Some(node) = outage.vote(own.as_ref().map(|it| it.node)).await else { return Ok(()) };
            let lost = own.filter(|it| it.node == node);
            has_lost_its_primary |= lost.is_some();
            let loss = async {
                db.site.lab.node(node, NodeAction::Off).await?;
                match lost {
                    Some(primary) => is_replaced(&primary, db, &writers).await,
                    None => Ok(()),
                }
            };
            let outcome = loss.await;
            outage.wait_for_all().await;
            outcome.and(db.site.lab.heal().await)?;
        }
    };
    writers.direct.through(db, losses).await?;
    drop(outage);
    life.verify(writers).await
}

/// It goes to the node of those that cannot move theirs, which saves a round.
async fn move_primary_to_the_others<E: Engine>(db: &Database<E>, outage: &Outage<'_>) -> Result<()> {
    if !E::HANDS_OVER || matches!(E::LAYOUT, Layout::Lone | Layout::Sharded) {
        outage.vote(Some(db.primary_with_a_node_of_its_own().await?.node)).await;
        return Ok(());
    }
    let node = outage.vote(None).await.unwrap_or(Node::Node1);
    for replica in db.replicas().await? {
        if db.node_of(&replica).await? == node && db.primary_node().await? != node {
            db.switch_over_to(&replica).await?;
        }
    }
    Ok(())
}

/// A lone server can only be waited for.
async fn is_replaced<E: Engine>(lost: &Primary<E>, db: &Database<E>, writers: &Writers) -> Result<()> {
    if E::LAYOUT != Layout::Lone {
        lost.group.primary_other_than(&lost.member).await?;
        writers.more(50).await?;
    }
    db.blocked(Code::NodeUnreachable, &lost.node.to_string()).await.map(drop)
}
