//! What a stop must keep.

use anyhow::Result;
use serde_json::json;

use super::{filled, pair};
use crate::harness::{
    Filling, Process, Request, Site, eventually,
    redis::{Standalone, Topology},
};

pub async fn a_snapshot_of_over_a_minute_is_finished(site: Site) -> Result<()> {
    // The server pauses for this many microseconds after each key, so 4,000 take 80 s.
    let parameters = json!({"appendonly": "no", "save": "", "rdb-key-save-delay": "20000"});
    let (db, filling) =
        filled::<Standalone>(&site, &pair::<Standalone>().component("parameters", parameters)).await?;
    let session = db.connect().await?;
    for key in 0..2000 {
        let value: String = (0..32).map(|_| format!("{:032x}", rand::random::<u128>())).collect();
        session.set(&format!("bulk:{key}"), &value).await?;
    }
    db.operate(Request::stop()).await?;
    db.operate(Request::start()).await?;
    filling.verify(&db).await
}

pub async fn the_replica_that_has_the_most_succeeds_a_lost_primary<T: Topology>(site: Site) -> Result<()> {
    let (db, _) = filled::<T>(&site, &pair::<T>().component("replicas", 3)).await?;
    let (primary, mut replicas) = (db.primary().await?, db.replicas().await?);
    replicas.sort();
    Process::sandbox(&db.pod(&replicas[0]).await?)?
        .in_its_network("iptables -A INPUT -p tcp -m multiport --sports 6379,6380 -j DROP")?;
    let all = Filling(3000);
    all.pour(&db.connect().await?).await?;
    eventually("one replica to have it", async || all.is_in(&db.connect_member(&replicas[1]).await?).await)
        .await?;
    db.operate(Request::stop()).await?;
    site.kubectl(&["delete", "pvc", &format!("data-{primary}")]).await?;
    db.operate(Request::start()).await?;
    all.verify(&db).await
}
