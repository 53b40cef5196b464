//! What a cluster costs without any fault: the time to start, and memory.

use std::time::{Duration, Instant};

use anyhow::Result;
use kube::ResourceExt;
use tokio::time::sleep;

use super::{
    report::mebibytes,
    stand::{Stand, quiet},
    system::{System, streaming},
};
use crate::harness::Memory;

/// Two turns of Patroni's loop.
const REST: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(300);

/// One sample for each member.
pub async fn memory<S: System>(stand: &mut Stand<S>, samples: &mut Vec<Memory>) -> Result<()> {
    let cluster = stand.cluster().await?;
    sleep(REST).await;
    for pod in cluster.pods().await? {
        let mut total = Memory::default();
        for process in S::managers(&pod)? {
            let memory = process.memory()?;
            total.proportional += memory.proportional;
            total.resident += memory.resident;
        }
        let (proportional, resident) = (mebibytes(total.proportional), mebibytes(total.resident));
        println!("  {}: PSS {proportional:.1} MiB, RSS {resident:.1} MiB", pod.name_any());
        samples.push(total);
    }
    Ok(())
}

pub async fn startup<S: System>(stand: &mut Stand<S>, runs: usize, times: &mut Vec<Duration>) -> Result<()> {
    if !stand.is_warm() {
        stand.cluster().await?;
    }
    for run in 1..=runs {
        stand.empty().await?;
        quiet(&stand.site, Duration::ZERO).await?;
        let started = Instant::now();
        let cluster = stand.create().await?;
        // At a steady pace, since backing off would add to the figure.
        while let Err(error) = streaming(cluster).await {
            if started.elapsed() > PATIENCE {
                return Err(error.context("gave up waiting for the replicas to stream"));
            }
            sleep(POLL).await;
        }
        let time = started.elapsed();
        println!("  run {run}: {:.2} s", time.as_secs_f64());
        times.push(time);
    }
    Ok(())
}
