//! How long writes pause when the primary is moved, killed or loses power.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ballast_lab::NodeAction;
use kube::ResourceExt;
use rand::seq::IndexedRandom;
use rustix::process::Signal;

use super::{
    stand::{Stand, quiet},
    system::{Members, System, connect, node_of, whole, whole_under},
};
use crate::harness::{Process, Site, Writer, eventually};

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Switchover,
    Crash,
    PowerCut { with_operator: bool },
}

pub struct Pause {
    pub gap: Duration,
    /// Rows that were acknowledged, and are not on the primary afterwards.
    pub lost: usize,
}

pub async fn repeat<S: System>(
    stand: &mut Stand<S>,
    fault: Fault,
    runs: usize,
    pauses: &mut Vec<Pause>,
) -> Result<()> {
    let site = stand.site.clone();
    for run in 1..=runs {
        let (pause, story) = suffer(&site, stand.cluster().await?, fault).await?;
        println!("  run {run}: {:.3} s, {} rows lost ({story})", pause.gap.as_secs_f64(), pause.lost);
        pauses.push(pause);
        if fault != Fault::Switchover {
            stand.count_fault();
        }
    }
    Ok(())
}

/// The client writes until the cluster is whole again, so a pause during the rejoin counts too.
async fn suffer<S: System>(site: &Site, cluster: &S, fault: Fault) -> Result<(Pause, String)> {
    let before = arrange(cluster, fault).await?;
    let old = before.primary.name_any();
    let writer = Writer::start_at::<S::Engine>(cluster.config().await?).await?;
    quiet(site, S::PERIOD.mul_f64(rand::random())).await?;

    let (failures, injected) = (writer.failures(), Instant::now());
    inject(site, cluster, &before, fault).await?;
    // Only the client is watched until writes resume, to leave the cores to the system.
    eventually("the client to notice", async || {
        ensure!(writer.failures() > failures, "no write has failed");
        Ok(())
    })
    .await?;
    writer.more(50).await?;
    if matches!(fault, Fault::PowerCut { .. }) {
        site.lab.heal().await?;
    }
    // A crashed server may be restarted in place.
    let after = whole_under(cluster, |primary| fault == Fault::Crash || primary != old).await?;
    writer.more(10).await?;

    let ledger = writer.stop().await?;
    let lost = ledger.len() - ledger.found_in(&connect(cluster).await?).await?;
    let (from, until) = ledger.longest_pause().context("nothing was written")?;
    let story = format!(
        "{old} to {}; the gap began {:.2} s after the fault; whole after {:.0} s",
        after.primary.name_any(),
        from.saturating_duration_since(injected).as_secs_f64(),
        injected.elapsed().as_secs_f64()
    );
    Ok((Pause { gap: until - from, lost }, story))
}

/// Before a power cut, moves the primary to the active operator's node, or away from it.
async fn arrange(cluster: &impl System, fault: Fault) -> Result<Members> {
    let members = whole(cluster).await?;
    let Fault::PowerCut { with_operator } = fault else { return Ok(members) };
    let Some(operator) = cluster.active_operator().await? else { return Ok(members) };
    let fits = |pod| node_of(pod).is_ok_and(|node| (node == operator) == with_operator);
    if fits(&members.primary) {
        return whole(cluster).await;
    }
    let candidate =
        members.replicas.iter().find(|pod| fits(pod)).context("no member is on a fitting node")?;
    cluster.switch_over(&members.primary, candidate).await?;
    whole_under(cluster, |primary| primary == candidate.name_any()).await
}

async fn inject<S: System>(site: &Site, cluster: &S, members: &Members, fault: Fault) -> Result<()> {
    match fault {
        Fault::Switchover => {
            let candidate = members.replicas.choose(&mut rand::rng()).context("no replica")?;
            cluster.switch_over(&members.primary, candidate).await
        }
        Fault::Crash => Process::server::<S::Engine>(&members.primary)?.signal(Signal::KILL),
        Fault::PowerCut { with_operator } => {
            let node = node_of(&members.primary)?;
            let is_with_operator = cluster.active_operator().await? == Some(node);
            ensure!(is_with_operator == with_operator, "the active operator changed before the fault");
            site.lab.node(node, NodeAction::Off).await
        }
    }
}
