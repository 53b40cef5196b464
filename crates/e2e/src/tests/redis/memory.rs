//! A server that is given too much data must refuse or evict, and not be killed.

use anyhow::{Result, ensure};
use serde_json::json;

use super::{filled, pair};
use crate::harness::{Engine, Request, Site, redis::Standalone};

const MIB: u64 = 1 << 20;

pub async fn follows_the_limit(site: Site) -> Result<()> {
    let resources = |limit: u64| json!({"limits": {"memory": format!("{limit}Mi")}});
    let manifest = pair::<Standalone>().component("resources", resources(256));
    let (db, filling) = filled::<Standalone>(&site, &manifest).await?;
    let mut maxima = Vec::new();
    for limit in [256, 512, 192] {
        if !maxima.is_empty() {
            db.operate(Request::resize(resources(limit))).await?;
        }
        let maximum = db.connect().await?.setting("maxmemory").await?.parse::<u64>()? / MIB;
        ensure!((limit / 4..limit * 9 / 10).contains(&maximum), "maxmemory is {maximum} MiB of {limit}");
        maxima.push(maximum);
    }
    ensure!(maxima[2] < maxima[0] && maxima[0] < maxima[1], "256, 512 and 192 MiB gave {maxima:?}");
    filling.verify(&db).await?;

    let session = db.connect().await?;
    let started = session.outlook().await?.started;
    for index in 0..400 {
        if let Err(error) =
            session.run(&["SETRANGE", &format!("large:{index}"), &(MIB - 99).to_string(), "x"]).await
        {
            ensure!(format!("{error:#}").contains("maxmemory"), "after {index} MiB: {error:#}");
        }
    }
    db.running().await?;
    ensure!(db.connect().await?.outlook().await?.started == started, "a full server was restarted");
    Ok(())
}
