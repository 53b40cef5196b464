//! An ensemble that turns away clients without a login.

use anyhow::{Result, bail, ensure};
use kube::ResourceExt;
use serde_json::json;
use zookeeper_client::{Client, Error};

use crate::{
    harness::{Database, Manifest, Request, Setting, Site, ZooKeeper},
    tests::suite::started,
};

const REQUIRED: Setting = Setting { name: "sessionRequireClientSASLAuth", value: "true" };

async fn read_without_login(db: &Database<ZooKeeper>, member: &str) -> Result<Result<Vec<String>, Error>> {
    let address = format!("{}:2181", db.address_of(member).await?);
    let read =
        async { Client::connector().with_fail_eagerly().connect(&address).await?.list_children("/").await };
    Ok(read.await)
}

async fn every_member_demands_a_login(db: &Database<ZooKeeper>, members: usize) -> Result<()> {
    let pods = db.pods().await?;
    ensure!(pods.len() == members, "it has {} pods", pods.len());
    for member in pods.iter().map(ResourceExt::name_any) {
        match read_without_login(db, &member).await? {
            Err(Error::AuthFailed) => {}
            other => bail!("{member} answers a client without a login with {other:?}"),
        }
    }
    Ok(())
}

pub async fn a_required_login_keeps_others_out_and_stops_no_operation(site: Site) -> Result<()> {
    site.store().await?;
    let manifest = Manifest::of::<ZooKeeper>(3).backed_up(&site, json!({}));
    let (db, writer) = started::<ZooKeeper>(&site, manifest).await?;
    ensure!(read_without_login(&db, &db.member(0)).await??.contains(&"ledger-0".into()), "it is not open");

    db.operate(Request::configure(&REQUIRED)).await?;
    db.operate(Request::scale_out(1)).await?;
    let list = String::from_utf8(db.connect().await?.client.get_config().await?.0)?;
    ensure!(list.matches(":participant").count() == 4, "{list}");
    every_member_demands_a_login(&db, 4).await?;
    let ledger = writer.stop().await?;
    ledger.verify(&db).await?;

    db.back_up("closed").await?;
    db.delete().await?;
    let manifest = Manifest::of::<ZooKeeper>(1)
        .named("copy")
        .component("parameters", json!({REQUIRED.name: true}))
        .restoring::<ZooKeeper>("closed", None);
    let copy = site.create_of::<ZooKeeper>(&manifest).await?;
    copy.running().await?;
    every_member_demands_a_login(&copy, 1).await?;
    ledger.verify(&copy).await
}
