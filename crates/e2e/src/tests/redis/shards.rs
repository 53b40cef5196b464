//! A Cluster keeps its nodes, slots and keys whatever happens to its pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use ballast_api::{Component, Phase, operations::OpsPhase};
use ballast_model::Code;
use futures::future::{join_all, try_join_all};
use kube::ResourceExt;
use rustix::process::Signal;
use serde_json::json;
use tokio::time::{Instant, interval_at};

use super::{filled, pair};
use crate::{
    harness::{
        Database, Engine, Manifest, Process, Request, Site, Writer, eventually,
        redis::{Cluster, ClusterNode, MEMBERS_PORT, PORT, Redis, Server},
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
    let primary = shard.assignment().await?.primary_name().context("no primary")?.to_string();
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

fn code(refusal: &anyhow::Error) -> Option<&str> {
    refusal.downcast_ref::<redis::RedisError>()?.code()
}

/// The cluster is paused, so that the slot stays half moved. That must not keep it from failing over.
pub async fn hide_no_moved_key_when_a_giver_crashes(site: Site) -> Result<()> {
    const KEY: &str = "moved";
    const CLIENTS: u32 = 40;
    const PACE: Duration = Duration::from_millis(5);
    let (db, filling) = filled::<Cluster>(&site, &pair::<Cluster>()).await?;
    db.connect().await?.set(KEY, "kept").await?;
    db.request("paused=true").await?;
    for shard in db.groups().await? {
        let revision = eventually("the pause", async || {
            Some(shard.assignment().await?)
                .filter(|it| it.paused)
                .map(|it| it.version.revision)
                .context("not yet")
        })
        .await?;
        for member in shard.pods().await?.iter().map(ResourceExt::name_any) {
            shard.logs(&member, &format!(r#""revision":{revision},"#)).await?;
        }
    }
    let (nodes, slot) =
        (db.nodes().await?, db.connect().await?.ask::<u16>(&["CLUSTER", "KEYSLOT", KEY]).await?);
    let find =
        |is_it: &dyn Fn(&ClusterNode) -> bool| nodes.iter().find(|(_, it)| is_it(it)).context("no such node");
    let (crashing, from) = find(&|it| it.slots.contains(slot))?;
    let (taking, to) = find(&|it| it.follows.is_none() && it.id != from.id)?;
    let replica = find(&|it| it.follows.as_ref() == Some(&from.id))?.0;
    let givers_replica = db.connect_member(replica).await?;
    let (giver, taker) = (db.connect_member(crashing).await?, db.connect_member(taking).await?);
    let (number, password) = (&slot.to_string(), &db.secret("default", "password").await?);
    taker.run(&["CLUSTER", "SETSLOT", number, "IMPORTING", &from.id]).await?;
    giver.run(&["CLUSTER", "SETSLOT", number, "MIGRATING", &to.id]).await?;
    // Members talk over TLS by default, and `MIGRATE` does as they do.
    giver
        .run(&["MIGRATE", &to.address.host, &MEMBERS_PORT.to_string(), KEY, "0", "5000", "AUTH", password])
        .await?;
    eventually("the key to leave the replica", async || {
        ensure!(givers_replica.ask::<Vec<String>>(&["KEYS", KEY]).await?.is_empty(), "it is there");
        Ok(())
    })
    .await?;

    // They take turns, so that writes go on arriving while the first ones are held up.
    let clients = try_join_all((0..CLIENTS).map(|_| db.connect_member(replica))).await?;
    let write = async |(turn, client): (u32, &Redis<Cluster>)| {
        let mut ticks = interval_at(Instant::now() + PACE * turn, PACE * CLIENTS);
        loop {
            ticks.tick().await;
            match client.run(&["SET", KEY, "replaced", "NX"]).await {
                Err(refusal) if matches!(code(&refusal), Some("MOVED" | "CLUSTERDOWN")) => {}
                answer => return answer,
            }
        }
    };
    Process::server::<Redis<Cluster>>(&db.pod(crashing).await?)?.signal(Signal::KILL)?;
    let answers =
        eventually("the replica to take over", async || Ok(join_all((0..).zip(&clients).map(write)).await))
            .await?;
    for answer in answers {
        ensure!(
            answer.as_ref().is_err_and(|it| code(it) == Some("ASK")),
            "a write to the moved key got {answer:?}"
        );
    }

    db.request("paused-").await?;
    db.is_formed(3).await?;
    let (owner, _) = db
        .nodes()
        .await?
        .into_iter()
        .find(|(_, it)| it.slots.contains(slot))
        .context("the slot has no owner")?;
    let value: String = db.connect_member(&owner).await?.ask(&["GET", KEY]).await?;
    ensure!(value == "kept", "it is {value}");
    filling.verify(&db).await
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
