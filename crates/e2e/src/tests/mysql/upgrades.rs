//! Upgrades from one series to the next.

use anyhow::{Context, Result, ensure};
use ballast_model::Code;
use serde_json::{Value, json};

use super::{Db, manifest, started};
use crate::harness::{Engine, MySql, Site, eventually};

/// Waits until the members run these versions, in any order.
async fn runs(db: &Db, versions: [&str; 3]) -> Result<()> {
    eventually(&format!("MySQL {versions:?}"), async || {
        let mut found = Vec::from_iter(db.outlooks().await?.into_iter().map(|it| it.version));
        found.sort();
        ensure!(
            found.len() == 3 && found.iter().zip(versions).all(|(it, wanted)| it.starts_with(wanted)),
            "{found:?}"
        );
        Ok(())
    })
    .await?;
    db.has_synchronous_replicas(2).await
}

pub async fn from_8_0_to_9_with_members_lost_in_the_middle(site: Site) -> Result<()> {
    site.store().await?;
    let (db, writer) = started(&site, manifest(3).backed_up(&site, json!({})), 2).await?;
    let run = async |statements| db.connect().await?.run(statements).await;
    run("CREATE DATABASE shop; CREATE TABLE shop.prices (id float AUTO_INCREMENT PRIMARY KEY); \
         CREATE USER old IDENTIFIED WITH mysql_native_password BY 'secret'; GRANT SELECT ON shop.* TO old")
    .await?;
    db.edit("serviceVersion", "9.6.0").await?;
    db.blocked(Code::InvalidSpec, "must go to 8.4").await?;

    let pods = db.pod_uids().await?;
    db.edit("instanceUpdateStrategy", json!({"rollingUpdate": {"replicas": 1}})).await?;
    db.edit("serviceVersion", "8.4.2").await?;
    db.blocked(Code::UpgradeRefused, "shop.prices.id has AUTO_INCREMENT").await?;
    ensure!(db.pod_uids().await? == pods, "a pod was replaced");
    run("ALTER TABLE shop.prices MODIFY id int AUTO_INCREMENT").await?;
    runs(&db, ["8.0", "8.0", "8.4"]).await?;

    // The replica that has moved on must be copied from a primary that has not.
    let upgraded =
        db.pods().await?.into_iter().find(|it| !pods.iter().any(|uid| it.metadata.uid.as_ref() == Some(uid)));
    db.wipe(&upgraded.context("no new pod")?).await?;
    writer.more(20).await?;
    runs(&db, ["8.0", "8.0", "8.4"]).await?;
    db.crash(&db.primary().await?).await?;
    writer.more(20).await?;
    db.edit("instanceUpdateStrategy", Value::Null).await?;
    runs(&db, ["8.4"; 3]).await?;
    db.running().await?;
    writer.so_far().verify(&db).await?;
    let old = MySql::as_user(db.application().await?, "old", "secret", "shop").context("no such login")?;
    MySql::open(&old).await?.expect("SELECT COUNT(*) FROM prices", "0").await?;

    db.edit("serviceVersion", "9.6.0").await?;
    db.blocked(Code::UpgradeRefused, "old@% logs in with mysql_native_password").await?;
    run("ALTER USER old IDENTIFIED WITH caching_sha2_password BY 'secret'").await?;
    runs(&db, ["9.6"; 3]).await?;
    writer.verify(&db).await
}
