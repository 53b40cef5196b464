//! A Cluster that stayed in Creating, with six primaries, under another operator.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use ballast_api::Phase;
use ballast_model::Code;
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde_json::json;

use crate::harness::{
    Database, Filling, Manifest, Site, eventually,
    redis::{Cluster, Redis},
};

const AS_REPORTED: &str = include_str!("../../../manifests/redis-cluster.yaml");
/// Longer than a node remembers a handshake, or whom it was told to forget.
const FAR_APART: SignedDuration = SignedDuration::from_secs(70);

type Shards = Database<Redis<Cluster>>;

async fn create(site: &Site) -> Result<Shards> {
    site.create_of(&Manifest::parse(AS_REPORTED)?.in_any_namespace()).await
}

async fn works(db: &Shards) -> Result<()> {
    db.is_formed(3).await?;
    let nodes = db.nodes().await?;
    let primaries = nodes.values().filter(|node| node.follows.is_none()).count();
    ensure!(nodes.len() == 6 && primaries == 3, "{primaries} primaries among {nodes:?}");
    for shard in db.groups().await? {
        let (first, second) =
            (shard.node_of(&shard.member(0)).await?, shard.node_of(&shard.member(1)).await?);
        ensure!(first != second, "both members of {} are on {first}", shard.component_name());
    }
    Filling(1000).pour_into(db).await.map(drop)
}

pub async fn three_shards_of_two(site: Site) -> Result<()> {
    let db = site.database(&site.apply(AS_REPORTED).await?);
    works(&db).await?;
    for pod in db.pods().await? {
        let grace = pod.spec.as_ref().and_then(|it| it.termination_grace_period_seconds);
        ensure!(grace == Some(3600), "{} has {grace:?} seconds for its last snapshot", pod.name_any());
        let mut containers = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
        ensure!(containers.all(|it| it.restart_count == 0), "a container of {} restarted", pod.name_any());
    }
    let password = db.secret("default", "password").await?;
    for shard in db.groups().await? {
        let name = format!("{}-account-default", shard.component_name());
        eventually(&format!("the one password in {name}"), async || {
            ensure!(site.secret(&name, "password").await? == password, "it has another");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

pub async fn the_seed_does_not_fix_the_password(site: Site) -> Result<()> {
    let mut passwords = BTreeSet::new();
    for _ in 0..2 {
        let db = create(&site).await?;
        let password = eventually("the password", async || db.secret("default", "password").await).await?;
        let digits = password.chars().filter(char::is_ascii_digit).count();
        ensure!(password.len() == 10 && digits == 5, "it has {} characters, {digits} digits", password.len());
        ensure!(passwords.insert(password), "the same seed gave the same password");
        db.delete().await?;
        db.nothing_is_left().await?;
    }
    Ok(())
}

async fn has_running_pods(db: &Shards, count: usize) -> Result<()> {
    eventually(&format!("{count} running pods"), async || {
        let pods = db.pods().await?;
        let phases: Vec<_> = pods.iter().filter_map(|pod| pod.status.as_ref()?.phase.as_deref()).collect();
        ensure!(phases == vec!["Running"; count], "they are {phases:?}");
        Ok(())
    })
    .await
}

pub async fn pods_arrive_far_apart(site: Site) -> Result<()> {
    let allow = async |pods: usize| {
        let spec = json!({"hard": {"pods": pods.to_string()}});
        let quota =
            json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}, "spec": spec});
        site.apply(&quota.to_string()).await?;
        let applies = format!("--for=jsonpath={{.status.hard.pods}}={pods}");
        site.kubectl(&["wait", "quota/few", &applies, "--timeout=4m"]).await
    };
    allow(1).await?;
    let db = create(&site).await?;
    for pods in [1, 3, 5] {
        allow(pods).await?;
        has_running_pods(&db, pods).await?;
        db.lists(Code::QuotaExceeded, "exceeded quota").await?;
    }
    let first =
        db.pods().await?.iter().filter_map(ResourceExt::creation_timestamp).min().context("no pod")?;
    eventually("the first pod to grow old", async || {
        ensure!(Timestamp::now().duration_since(first.0) > FAR_APART, "it is too young");
        Ok(())
    })
    .await?;
    ensure!(db.summary().await?.phase != Phase::Running, "it is Running with a member missing");
    site.kubectl(&["delete", "quota", "few"]).await?;
    works(&db).await
}

pub async fn operators_die_on_the_way(site: Site) -> Result<()> {
    let db = create(&site).await?;
    eventually("the first shard", async || db.groups().await).await?;
    site.kill_operators().await?;
    eventually("the first server", async || {
        let shard = db.first_group().await?;
        db.connect_member(&shard.member(0)).await
    })
    .await?;
    site.kill_operators().await?;
    eventually("the first slots to be given out", async || {
        let nodes = db.connect_member(&db.first_group().await?.member(0)).await?.nodes().await?;
        ensure!(nodes.iter().any(|node| !node.slots.is_empty()), "{nodes:?}");
        Ok(())
    })
    .await?;
    site.kill_operators().await?;
    works(&db).await
}
