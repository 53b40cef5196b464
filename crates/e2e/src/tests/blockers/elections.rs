//! Elections that are held back, or get nowhere.

use anyhow::{Result, ensure};
use ballast_model::Code;

use super::commands::is_rid_of;
use crate::{
    harness::{Etcd, Manifest, Process, Site, Writer},
    tests::failover::started,
};

/// The blocker lasts only until the server has restarted, so its Event is looked for.
pub async fn primaries_that_keep_crashing(site: Site) -> Result<()> {
    let (db, writer) = started(&site, Manifest::postgresql(2)).await?;
    let of_damping = format!("--field-selector=reason={}", Code::FailoverDamped);
    let mut crashes = 0;
    while site.kubectl(&["get", "events", &of_damping, "-o", "name"]).await?.is_empty() {
        crashes += 1;
        ensure!(crashes < 12, "nothing holds the failovers back");
        db.crash(&db.primary().await?).await?;
        db.running().await?;
        db.has_synchronous_replicas(1).await?;
    }
    is_rid_of(&db, Code::FailoverDamped).await?;
    writer.verify(&db).await
}

pub async fn voters_that_cannot_reach_each_other(site: Site) -> Result<()> {
    let db = site.create_of::<Etcd>(&Manifest::of::<Etcd>(3)).await?;
    db.running().await?;
    let writer = Writer::start(&db).await?;
    writer.more(20).await?;
    let sandboxes = db.pods().await?.iter().map(Process::sandbox).collect::<Result<Vec<_>>>()?;
    for sandbox in &sandboxes {
        sandbox.in_its_network("iptables -A INPUT -p tcp -m multiport --ports 2380 -j DROP")?;
    }
    db.lists(Code::ElectionStalled, "have elected no leader").await?;
    sandboxes.iter().try_for_each(|sandbox| sandbox.in_its_network("iptables -F INPUT"))?;
    writer.more(20).await?;
    writer.verify(&db).await
}
