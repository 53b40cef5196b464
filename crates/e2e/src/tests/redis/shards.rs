//! A Cluster keeps its nodes, slots and keys whatever happens to its pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
};

use anyhow::{Context, Result, ensure};
use ballast_api::{Component, Phase, operations::OpsPhase};
use ballast_model::Code;
use kube::ResourceExt;
use serde_json::json;

use super::{filled, pair};
use crate::{
    harness::{
        Database, Engine, Manifest, Request, Site, Writer, eventually,
        redis::{Cluster, PORT, Redis, Server},
        throughout,
    },
    tests::suite::started,
};

/// Each member's node id, and the slots of its shard.
async fn identities(db: &Database<Redis<Cluster>>) -> Result<BTreeMap<String, (String, String)>> {
    let nodes = db.nodes().await?;
    let slots = |id: &str| nodes.values().filter(|it| it.id == id).map(|it| it.slots.to_string()).collect();
    Ok(nodes.iter().map(|(member, node)| (member.clone(), (node.id.clone(), slots(node.shard())))).collect())
}

pub async fn find_each_other_at_new_addresses(site: Site) -> Result<()> {
    let (db, filling) = filled::<Cluster>(&site, &pair::<Cluster>()).await?;
    let (before, old) = (identities(&db).await?, db.pod_addresses(PORT).await?);
    db.delete_every_pod().await?;
    db.is_formed(3).await?;
    let new = db.pod_addresses(PORT).await?;
    ensure!(
        old.iter().all(|(member, it)| new.get(member) != Some(it)),
        "an address was kept: {old:?}, {new:?}"
    );
    let after = identities(&db).await?;
    ensure!(after == before, "the nodes were {before:?}, and are {after:?}");
    filling.verify(&db).await?;
    Writer::start(&db).await?.verify(&db).await
}

/// As a power cut may leave it.
pub async fn keep_their_ids_when_nodes_conf_is_emptied(site: Site) -> Result<()> {
    let (db, filling) = filled::<Cluster>(&site, &pair::<Cluster>()).await?;
    let (before, shard) = (identities(&db).await?, db.first_group().await?);
    let file = format!("{}/redis/nodes.conf", Redis::<Cluster>::DATA_PATH);
    for member in shard.pods().await?.iter().map(ResourceExt::name_any) {
        shard.exec(&member, &["truncate", "--no-create", "--size=0", &file]).await?;
        shard.crash(&member).await?;
        db.is_formed(3).await?;
    }
    let after = identities(&db).await?;
    ensure!(after == before, "the nodes were {before:?}, and are {after:?}");
    filling.verify(&db).await
}

pub async fn serve_every_slot_before_a_start_is_called_done(site: Site) -> Result<()> {
    let (db, filling) = filled::<Cluster>(&site, &pair::<Cluster>()).await?;
    let before = identities(&db).await?;
    db.operate(Request::stop()).await?;
    db.phase(Phase::Stopped).await?;
    db.edit("stop", false).await?;
    db.phase(Phase::Running).await?;

    // With no second try.
    for member in before.keys() {
        let facts = db.connect_member(member).await?.facts(&["CLUSTER", "INFO"]).await?;
        let serves = facts.get("cluster_state")? == "ok" && facts.get("cluster_slots_assigned")? == "16384";
        ensure!(serves, "it is Running while {member} says {facts:?}");
    }
    filling.is_in(&db.try_connect().await?).await?;

    db.is_formed(3).await?;
    let after = identities(&db).await?;
    ensure!(after == before, "the nodes were {before:?}, and are {after:?}");
    filling.verify(&db).await
}

/// The others flag it as failed, and keep the flag for twice the timeout although it is back and takes writes.
pub async fn a_primary_that_starts_last_is_not_voted_out<E: Engine + Deref<Target = Server>>(
    site: Site,
) -> Result<()> {
    let manifest = Manifest::of::<E>(2).component("parameters", json!({"cluster-node-timeout": "8000"}));
    let (db, writer) = started::<E>(&site, manifest).await?;
    let shard = db.first_group().await?;
    db.operate(Request::stop()).await?;
    let primary = shard.assignment().await?.primary.name.to_string();
    let replica = shard.member(u32::from(primary == shard.member(0)));
    site.take_pod_name(&primary).await?;
    let start = db.submit(Request::start()).await?;
    eventually("the primary to be flagged", async || {
        let server = shard.connect_member(&replica).await?;
        let followed = server.myself().await?.follows.context("it was elected")?;
        ensure!(server.nodes().await?.iter().any(|it| it.id == followed && it.is_failed), "not so far");
        Ok(())
    })
    .await?;
    site.kubectl(&["delete", "pod", &primary]).await?;
    start.ends(OpsPhase::Succeed, "").await?;
    writer.verify(&db).await?;

    // Ballast may since have handed the shard over, to part primaries that share a node.
    let log = site.kubectl(&["logs", &replica, "-c", E::CONTAINER]).await?;
    let [won, asked] =
        ["Failover election won", "Manual failover user request"].map(|it| log.matches(it).count());
    ensure!(won <= asked, "{replica} was elected unasked");
    Ok(())
}

pub async fn come_and_go_with_their_keys(site: Site) -> Result<()> {
    let (db, filling) = filled::<Cluster>(&site, &pair::<Cluster>()).await?;
    let writer = Writer::start(&db).await?;
    let changes = async {
        db.operate(Request::scale(json!({"shards": 4}))).await?;
        db.is_formed(4).await?;
        filling.verify(&db).await?;
        db.reshard(3).await?;
        db.is_formed(3).await
    };
    let mut shown = BTreeSet::new();
    throughout(changes, async || {
        shown.extend(db.summary().await.iter().flat_map(|it| &it.blockers).map(|it| it.code));
        no_shard_goes_with_slots(&db).await
    })
    .await?;
    ensure!(shown.contains(&Code::Resharding), "the status showed no progress, only {shown:?}");
    filling.verify(&db).await?;
    writer.verify(&db).await
}

async fn no_shard_goes_with_slots(db: &Database<Redis<Cluster>>) -> Result<()> {
    let shards = db.site.list::<Component>(&db.members_selector()).await?;
    for shard in shards.iter().filter(|it| it.metadata.deletion_timestamp.is_some()) {
        for member in shard.status.iter().flat_map(|it| &it.members) {
            // Its server may have stopped already.
            let ask = async || db.connect_member(&member.name.to_string()).await?.myself().await;
            if let Ok(node) = ask().await {
                ensure!(
                    node.slots.is_empty(),
                    "{} is being deleted, and owns {}",
                    shard.name_any(),
                    node.slots
                );
            }
        }
    }
    Ok(())
}
