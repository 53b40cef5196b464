//! Pods that cannot reach what they need. The lab enforces no NetworkPolicy, so a pod's own firewall stands in.

use anyhow::{Result, ensure};
use ballast_lab::{Node, NodeAction};
use ballast_model::Code;
use rustix::process::Signal;
use serde_json::json;

use super::recovers;
use crate::{
    harness::{Manifest, Process, Request, Site, eventually},
    tests::failover::started,
};

pub async fn pod_network_down(site: Site) -> Result<()> {
    site.lab.node(Node::Node3, NodeAction::BreakCni).await?;
    let pinned = json!({"nodeSelector": {"kubernetes.io/hostname": "node3"}});
    let db = site.create(&Manifest::postgresql(1).spec("schedulingPolicy", pinned)).await?;
    db.blocked(Code::PodNetworkDown, "not-installed").await?;
    site.lab.node(Node::Node3, NodeAction::Heal).await?;
    recovers(&db).await
}

/// Drops what a replica sends to these ports. Its container starts again, so that it has no connection left.
async fn firewalled(site: &Site, ports: &[&str], code: Code, evidence: &str) -> Result<()> {
    let (db, writer) = started(site, Manifest::postgresql(3)).await?;
    let replica = db.replicas().await?.remove(0);
    let pod = db.pod(&replica).await?;
    let sandbox = Process::sandbox(&pod)?;
    for port in ports {
        sandbox.in_its_network(&format!("iptables -A OUTPUT {port} -j DROP"))?;
    }
    Process::watchdog(&pod)?.signal(Signal::KILL)?;
    let blocker = db.blocked(code, evidence).await?;
    ensure!(blocker.object.ends_with(&replica), "{blocker}");
    writer.more(20).await?;
    sandbox.in_its_network("iptables -F OUTPUT")?;
    writer.verify(&db).await
}

pub async fn dns_failure(site: Site) -> Result<()> {
    firewalled(&site, &["-p udp --dport 53", "-p tcp --dport 53"], Code::DnsFailure, "cannot resolve").await
}

pub async fn unreachable_agent(site: Site) -> Result<()> {
    firewalled(&site, &["-p tcp --dport 7470"], Code::AgentUnreachable, "is not connected to").await
}

pub async fn broken_replication(site: Site) -> Result<()> {
    firewalled(&site, &["-p tcp --dport 5432"], Code::ReplicationBroken, "").await
}

/// Nothing may give up on a copy that is making progress.
pub async fn slow_copy(site: Site) -> Result<()> {
    let db = site.create(&Manifest::postgresql(1)).await?;
    recovers(&db).await?;
    let primary = Process::sandbox(&db.pod(&db.member(0)).await?)?;
    primary.in_its_network("tc qdisc add dev eth0 root tbf rate 4mbit burst 64k latency 50ms")?;
    let operation = db.submit(Request::scale_out(1)).await?;
    let first = db.blocked(Code::Copying, "MiB copied").await?;
    operation.shows(ballast_api::operations::OpsPhase::Running, "MiB copied").await?;
    eventually("more bytes", async || {
        ensure!(db.blocked(Code::Copying, "MiB copied").await?.evidence != first.evidence, "{first}");
        Ok(())
    })
    .await?;
    primary.in_its_network("tc qdisc del dev eth0 root")?;
    recovers(&db).await
}
