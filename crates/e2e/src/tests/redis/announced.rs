//! With a Service for each pod, clients are sent to addresses that work from outside Kubernetes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use ballast_api::labels;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::ResourceExt;
use redis::RedisError;
use serde_json::{Value, json};

use super::pair;
use crate::harness::{
    Database, Manifest, Site, Writer, eventually,
    redis::{Address, Cluster, Login, PORT, Redis, SENTINEL_PORT, Sentinel, Sentinels, Topology, Way},
};

fn services(owner: &str, kind: &str) -> Value {
    let name = format!("{owner}{}-advertised", if kind == "LoadBalancer" { "-lb" } else { "" });
    json!([{"name": name, "serviceType": kind, "podService": true}])
}

fn outside(pod: &Pod, service: &Service, port: u16) -> Option<Address> {
    let spec = service.spec.as_ref()?;
    let selects_it = spec.selector.as_ref()?.get(labels::MEMBER) == pod.metadata.name.as_ref();
    let listed = spec.ports.as_ref()?.iter().find(|it| selects_it && it.port == i32::from(port))?;
    if spec.type_.as_deref() == Some("NodePort") {
        return Some(Address::new(
            pod.status.as_ref()?.host_ip.as_ref()?,
            listed.node_port?.try_into().ok()?,
        ));
    }
    let ingress = service.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?.first()?;
    Some(Address::new(ingress.ip.as_ref()?, port))
}

/// By member, as the Services have them.
async fn outside_addresses<T: Topology>(
    db: &Database<Redis<T>>,
    port: u16,
) -> Result<BTreeMap<String, Address>> {
    let services = db.site.list::<Service>(&db.selector()).await?;
    let entry = |pod: &Pod| {
        let address = services.iter().find_map(|service| outside(pod, service, port));
        Ok((pod.name_any(), address.with_context(|| format!("{} has no outside address", pod.name_any()))?))
    };
    db.pods().await?.iter().map(entry).collect()
}

pub async fn by_sentinels(site: Site, kind: &str) -> Result<()> {
    let manifest = pair::<Sentinel>()
        .component("services", services("redis", kind))
        .second_component("services", services("sentinel", kind));
    let db = site.create_of::<Redis<Sentinel>>(&manifest).await?;
    let announced = async || sentinels_name_services(&db).await;
    let sentinels =
        Sentinels { addresses: announced().await?.into_values().collect(), ..db.sentinels().await? };
    let writer = Writer::start_at::<Redis<Sentinel>>(db.login_by(sentinels).await?).await?;
    writer.more(20).await?;
    db.switch_over_to(&db.replicas().await?.remove(0)).await?;
    announced().await?;

    writer.through(&db, db.delete_every_pod()).await?;
    announced().await?;
    writer.verify(&db).await
}

pub async fn once_running_and_while_the_primary_is_scaled_away(site: Site) -> Result<()> {
    let db = site.create_of::<Redis<Sentinel>>(&Manifest::of::<Redis<Sentinel>>(3)).await?;
    Sentinel::is_whole(&db).await?;
    let writer = Writer::start(&db).await?;
    db.edit("services", services("redis", "NodePort")).await?;
    db.edit_spec("componentSpecs/1/services", services("sentinel", "NodePort")).await?;
    sentinels_name_services(&db).await?;
    db.switch_over_to(&format!("{}-2", db.component_name())).await?;
    db.edit("replicas", 2).await?;
    sentinels_name_services(&db).await?;
    ensure!(db.pods().await?.len() == 2, "the former primary is still there");
    writer.verify(&db).await
}

/// Returns where the Sentinels are.
async fn sentinels_name_services(db: &Database<Redis<Sentinel>>) -> Result<BTreeMap<String, Address>> {
    db.running().await?;
    eventually("the Sentinels to name the Services", async || {
        let sentinels = outside_addresses(&db.sentinel_group(), SENTINEL_PORT).await?;
        db.sentinels_know(outside_addresses(db, PORT).await?, &sentinels).await.map(|()| sentinels)
    })
    .await
}

pub async fn in_redirects(site: Site, kind: &str) -> Result<()> {
    let manifest = pair::<Cluster>().component("services", services("redis", kind));
    let db = site.create_of::<Redis<Cluster>>(&manifest).await?;
    let way = Way::AnyOf(is_announced(&db).await?.into_iter().collect());
    let login = Login { way, password: db.secret("default", "password").await? };
    let writer = Writer::start_at::<Redis<Cluster>>(login).await?;
    writer.more(20).await?;
    let shard = db.first_group().await?;
    shard.switch_over_to(&shard.replicas().await?.remove(0)).await?;
    is_announced(&db).await?;

    writer.through(&db, db.delete_every_pod()).await?;
    is_announced(&db).await?;
    writer.verify(&db).await
}

async fn is_announced(db: &Database<Redis<Cluster>>) -> Result<BTreeSet<Address>> {
    db.is_formed(3).await?;
    eventually("every node to name the Services", async || {
        let members = outside_addresses(db, PORT).await?;
        let outside: BTreeSet<Address> = members.values().cloned().collect();
        for member in members.keys() {
            let session = db.connect_member(member).await?;
            let named: BTreeSet<Address> = session.nodes().await?.into_iter().map(|it| it.address).collect();
            ensure!(named == outside, "{member} names {named:?}, but the Services are at {outside:?}");

            // These are in the first third of the slots and in the last, so no node has both.
            let refusal = session.run(&["GET", "b"]).await.and(session.run(&["GET", "a"]).await).err();
            let refusal = refusal.with_context(|| format!("{member} redirects nothing"))?;
            let target = refusal.downcast_ref().and_then(RedisError::redirect_node).map(|(target, _)| target);
            let leads_outside = outside.iter().any(|it| Some(it.to_string().as_str()) == target);
            ensure!(leads_outside, "{member} answers {refusal:#}");
        }
        Ok(outside)
    })
    .await
}
