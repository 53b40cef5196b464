//! The Sentinels decide, and Ballast keeps them informed and follows them.

use anyhow::{Result, ensure};
use ballast_lab::NodeAction;

use super::{filled, pair};
use crate::harness::{
    Database, Manifest, Site, Writer, eventually,
    redis::{PORT, Redis, Sentinel, Server, Topology},
};

/// It asks the Sentinels where the primary is, on each new connection.
async fn asking_writer(db: &Database<Redis<Sentinel>>) -> Result<Writer> {
    let writer = Writer::start_at::<Redis<Sentinel>>(db.login_by(db.sentinels().await?).await?).await?;
    writer.more(20).await.map(|()| writer)
}

pub async fn finds_everyone_at_new_addresses(site: Site) -> Result<()> {
    let (db, filling) = filled::<Sentinel>(&site, &pair::<Sentinel>()).await?;
    let old = db.pod_addresses(PORT).await?;
    db.delete_every_pod().await?;
    Sentinel::is_whole(&db).await?;
    let new = db.pod_addresses(PORT).await?;
    ensure!(
        old.iter().all(|(member, it)| new.get(member) != Some(it)),
        "an address was kept: {old:?}, {new:?}"
    );

    let writer = asking_writer(&db).await?;
    db.switch_over_to(&db.replicas().await?.remove(0)).await?;
    Sentinel::is_whole(&db).await?;
    filling.verify(&db).await?;
    writer.verify(&db).await
}

/// A Sentinel that is remembered after it has gone raises the majority that a failover needs.
pub async fn forgets_those_that_were_scaled_in(site: Site) -> Result<()> {
    let manifest = Manifest::of::<Redis<Sentinel>>(3).second_component("replicas", 5);
    let (db, filling) = filled::<Sentinel>(&site, &manifest).await?;
    let writer = asking_writer(&db).await?;
    db.edit_spec("componentSpecs/1/replicas", 3).await?;
    db.edit("replicas", 2).await?;
    Sentinel::is_whole(&db).await?;
    let (servers, sentinels) = (db.pods().await?.len(), db.sentinel_group().pods().await?.len());
    ensure!((servers, sentinels) == (2, 3), "there are {servers} servers and {sentinels} Sentinels");

    let access = db.sentinels().await?;
    eventually("a quorum of two", async || {
        for address in db.sentinel_group().pod_addresses(access.addresses[0].port).await?.values() {
            let sentinel = Server::connect(address, &access.password).await?;
            let facts: Vec<(String, String)> =
                sentinel.ask(&["SENTINEL", "MASTER", &access.master_name]).await?;
            ensure!(facts.contains(&("quorum".into(), "2".into())), "{address} has {facts:?}");
        }
        Ok(())
    })
    .await?;
    filling.verify(&db).await?;
    writer.verify(&db).await
}

pub async fn is_followed_in_a_failover_of_its_own(site: Site) -> Result<()> {
    let (db, filling) = filled::<Sentinel>(&site, &pair::<Sentinel>()).await?;
    let (writer, access, old) = (Writer::start(&db).await?, db.sentinels().await?, db.primary().await?);
    let failover = async {
        eventually("a Sentinel to begin a failover", async || {
            let sentinel = Server::any_of(&access.addresses, &access.password).await?;
            sentinel.run(&["SENTINEL", "FAILOVER", &access.master_name]).await
        })
        .await?;
        db.primary_other_than(&old).await?;
        Sentinel::is_whole(&db).await
    };
    writer.through(&db, failover).await?;
    filling.verify(&db).await?;
    writer.verify(&db).await
}

pub async fn leads_its_clients_through_a_node_loss(site: Site) -> Result<()> {
    let (db, filling) = filled::<Sentinel>(&site, &pair::<Sentinel>()).await?;
    let writer = asking_writer(&db).await?;
    let loss = async {
        site.lab.node(db.primary_node().await?, NodeAction::Off).await?;
        writer.more(100).await?;
        site.lab.heal().await?;
        Sentinel::is_whole(&db).await
    };
    writer.through(&db, loss).await?;
    filling.verify(&db).await?;
    writer.verify(&db).await
}
