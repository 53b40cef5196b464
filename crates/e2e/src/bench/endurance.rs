//! Troubles that a client should not notice: no API server, and no idle core.

use std::{
    hint::spin_loop,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use ballast_lab::Power;
use tokio::{task::spawn_blocking, time::sleep};

use super::{
    stand::{Stand, quiet},
    system::{System, connect, whole},
};
use crate::harness::{Sql, Writer};

const OUTAGE: Duration = Duration::from_secs(60);
const SPINNERS_PER_CORE: usize = 2;

pub struct Ordeal {
    pub length: Duration,
    pub failed_writes: usize,
    pub failovers: u32,
    pub gap: Duration,
    pub lost: usize,
}

/// The API server's return is part of it.
pub async fn api_outage<S: System<Engine = Sql>>(stand: &mut Stand<S>) -> Result<Ordeal> {
    let lab = stand.site.lab.clone();
    endure(stand, OUTAGE, async |writer| {
        lab.api_server(Power::Off).await?;
        sleep(OUTAGE).await;
        println!("  {} failed writes before the API server's return", writer.failures());
        lab.heal().await
    })
    .await
}

pub async fn saturation<S: System<Engine = Sql>>(stand: &mut Stand<S>, length: Duration) -> Result<Ordeal> {
    endure(stand, length, async |_| {
        let (threads, started) = (thread::available_parallelism()?.get() * SPINNERS_PER_CORE, Instant::now());
        let spin = move || {
            while started.elapsed() < length {
                spin_loop();
            }
        };
        futures::future::try_join_all((0..threads).map(|_| spawn_blocking(spin))).await?;
        Ok(())
    })
    .await
}

async fn endure<S: System<Engine = Sql>>(
    stand: &mut Stand<S>,
    length: Duration,
    trouble: impl AsyncFnOnce(&Writer) -> Result<()>,
) -> Result<Ordeal> {
    let site = stand.site.clone();
    let cluster = stand.cluster().await?;
    let first_timeline = timeline(cluster).await?;
    quiet(&site, Duration::ZERO).await?;
    let writer = Writer::start_at::<Sql>(cluster.config().await?).await?;
    writer.more(10).await?;
    trouble(&writer).await?;
    // The status may be stale, and the system may be about to react.
    quiet(&site, Duration::from_secs(8)).await?;
    whole(cluster).await?;
    writer.more(10).await?;

    let failed_writes = writer.failures();
    let ledger = writer.stop().await?;
    let lost = ledger.len() - ledger.found_in(&connect(cluster).await?).await?;
    let (failovers, gap) = (timeline(cluster).await? - first_timeline, ledger.longest_gap());
    println!(
        "  {} writes, {failed_writes} failed, {lost} lost, {failovers} failovers, longest gap {:.3} s",
        ledger.len(),
        gap.as_secs_f64()
    );
    Ok(Ordeal { length, failed_writes, failovers, gap, lost })
}

/// Every promotion starts a new one.
async fn timeline(cluster: &impl System<Engine = Sql>) -> Result<u32> {
    let query = "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)";
    Ok(u32::from_str_radix(&connect(cluster).await?.value(query).await?, 16)?)
}
