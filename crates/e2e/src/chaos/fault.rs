//! The faults, each of which is over when `strike` returns.

use std::time::Duration;

use anyhow::{Context, Result};
use ballast_lab::{NAMESPACE, Node, NodeAction, Power};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::Api;
use rand::{Rng, rngs::StdRng, seq::IteratorRandom};
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use super::clients::Clients;
use crate::harness::{Database, Engine, Manifest, Process, eventually};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Fault {
    KillServer,
    KillAgent,
    FreezeAgent,
    DeletePod,
    NodeOff,
    NodeCut,
    NodeFreeze,
    CutOneWay,
    WipeVolume,
    KillOperator,
    ApiOutage,
}

use Fault::*;

const LONGEST_FAULT: Duration = Duration::from_secs(20);

impl Fault {
    /// Returns what it struck: the primary, two times in three. `meanwhile` is done as soon as the fault has begun.
    pub async fn strike<E: Engine>(
        self,
        db: &Database<E>,
        clients: &Clients,
        rng: &mut StdRng,
        meanwhile: impl Future<Output = Result<()>>,
    ) -> Result<String> {
        let members = Manifest::lean_size::<E>(3);
        let (aims_at_primary, any) = (rng.random_ratio(2, 3), db.member(rng.random_range(0..members)));
        let primary = db.primary().await?;
        let member = if aims_at_primary { primary.clone() } else { any };
        let (pod, agent) = eventually("the victim to run", async || {
            let pod = db.pod(&member).await?;
            Process::server::<E>(&pod)?;
            Process::agent(&pod).map(|agent| (pod, agent))
        })
        .await?;
        // Some end while the group is still reacting, and the others only once it has.
        let (length, outlasts) = (Duration::from_millis(rng.random_range(500..4000)), rng.random_bool(0.5));

        let last = async || {
            sleep(length).await;
            // On the heels of another fault, waiting for this member can be the right thing to do.
            timeout(if outlasts { LONGEST_FAULT } else { Duration::ZERO }, clients.more())
                .await
                .unwrap_or(Ok(()))
        };
        let (lab, node) = (&db.site.lab, db.node_of(&member).await?);
        let victim = format!("{member} ({})", if member == primary { "primary" } else { "replica" });
        let other =
            Node::ALL.into_iter().filter(|other| *other != node).choose(rng).context("no other node")?;
        let (from, to) = if rng.random_bool(0.5) { (node, other) } else { (other, node) };
        if self == ApiOutage {
            // Nothing can be asked of an API server that is off.
            meanwhile.await?;
            lab.api_server(Power::Off).await?;
            last().await?;
            return lab.api_server(Power::On).await.map(|()| "the API server".into());
        }

        match self {
            KillServer => Process::server::<E>(&pod)?.signal(Signal::KILL)?,
            KillAgent => agent.signal(Signal::KILL)?,
            FreezeAgent => agent.signal(Signal::STOP)?,
            DeletePod => drop(db.site.kubectl(&["delete", "pod", &member]).await?),
            NodeOff => lab.node(node, NodeAction::Off).await?,
            NodeCut => lab.node(node, NodeAction::Cut).await?,
            NodeFreeze => lab.node(node, NodeAction::Freeze).await?,
            CutOneWay => lab.cut_one_way(from, to).await?,
            WipeVolume => db.wipe(&pod).await?,
            KillOperator => kill_leader(db).await?,
            ApiOutage => {}
        }
        meanwhile.await?;
        let end_node_fault = async |action| {
            last().await?;
            lab.node(node, action).await
        };
        match self {
            FreezeAgent => {
                // Long enough, half of the time, for the watchdog to end it.
                sleep(length * 3).await;
                let _ = agent.signal(Signal::CONT);
            }
            NodeOff => end_node_fault(NodeAction::On).await?,
            NodeCut => end_node_fault(NodeAction::Heal).await?,
            NodeFreeze => end_node_fault(NodeAction::Thaw).await?,
            CutOneWay => {
                sleep(length * 2).await;
                lab.heal().await?;
            }
            KillServer | KillAgent | DeletePod | WipeVolume | KillOperator | ApiOutage => {}
        }
        Ok(if self == KillOperator { "the active operator".into() } else { victim })
    }
}

async fn kill_leader<E: Engine>(db: &Database<E>) -> Result<()> {
    let client = &db.site.client;
    eventually("an active operator", async || {
        let lease = Api::<Lease>::namespaced(client.clone(), NAMESPACE).get("ballast-operator").await?;
        let holder = lease.spec.and_then(|spec| spec.holder_identity).context("nobody leads")?;
        let pod = Api::<Pod>::namespaced(client.clone(), NAMESPACE).get(&holder).await?;
        Process::find(&pod, "operator", |process| process.has_name(0, "ballast-operator"))?
            .signal(Signal::KILL)
    })
    .await
}
