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
    /// Returns what it struck: the primary, two times in three.
    pub async fn strike<E: Engine>(
        self,
        db: &Database<E>,
        clients: &Clients,
        rng: &mut StdRng,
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
        let node_fault = async |begin, end| {
            lab.node(node, begin).await?;
            last().await?;
            lab.node(node, end).await
        };
        match self {
            KillServer => Process::server::<E>(&pod)?.signal(Signal::KILL)?,
            KillAgent => agent.signal(Signal::KILL)?,
            FreezeAgent => {
                agent.signal(Signal::STOP)?;
                // Long enough, half of the time, for the watchdog to end it.
                sleep(length * 3).await;
                let _ = agent.signal(Signal::CONT);
            }
            DeletePod => drop(db.site.kubectl(&["delete", "pod", &member]).await?),
            NodeOff => node_fault(NodeAction::Off, NodeAction::On).await?,
            NodeCut => node_fault(NodeAction::Cut, NodeAction::Heal).await?,
            NodeFreeze => node_fault(NodeAction::Freeze, NodeAction::Thaw).await?,
            CutOneWay => {
                let other = Node::ALL
                    .into_iter()
                    .filter(|other| *other != node)
                    .choose(rng)
                    .context("no other node")?;
                let (from, to) = if rng.random_bool(0.5) { (node, other) } else { (other, node) };
                lab.cut_one_way(from, to).await?;
                sleep(length * 2).await;
                lab.heal().await?;
            }
            WipeVolume => db.wipe(&pod).await?,
            KillOperator => {
                kill_leader(db).await?;
                return Ok("the active operator".into());
            }
            ApiOutage => {
                lab.api_server(Power::Off).await?;
                last().await?;
                lab.api_server(Power::On).await?;
                return Ok("the API server".into());
            }
        }
        Ok(format!("{member} ({})", if member == primary { "primary" } else { "replica" }))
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
