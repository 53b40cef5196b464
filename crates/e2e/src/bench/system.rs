//! What the benchmark needs of a system, and the checks that are the same for both.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ballast_lab::Node;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tokio::time::timeout;

use crate::harness::{Engine, Process, Site, eventually};

pub const MEMBERS: usize = 3;

/// A cluster of three members, one on each node.
pub trait System: Sized {
    type Engine: Engine;

    const NAME: &str;
    /// A fault comes at a random point of this period, which covers the system's own loops.
    const PERIOD: Duration;
    /// How many crashes and power cuts a cluster takes before it would react differently.
    const FAULTS_PER_CLUSTER: usize;

    /// Whatever is done once for a namespace, and is no part of starting a cluster.
    async fn prepare(_site: &Site) -> Result<()> {
        Ok(())
    }

    /// Applies the manifest, and waits for nothing.
    async fn create(site: &Site, name: &str) -> Result<Self>;
    async fn delete(&self) -> Result<()>;
    /// For the address of the write Service.
    async fn config(&self) -> Result<<Self::Engine as Engine>::Login>;
    async fn pods(&self) -> Result<Vec<Pod>>;
    /// The primary's name. Fails unless the system itself thinks that all is well.
    async fn settled_primary(&self) -> Result<String>;
    async fn switch_over(&self, from: &Pod, to: &Pod) -> Result<()>;
    /// The processes that manage a member's server.
    fn managers(pod: &Pod) -> Result<Vec<Process>>;

    async fn active_operator(&self) -> Result<Option<Node>> {
        Ok(None)
    }
}

pub struct Members {
    pub primary: Pod,
    pub replicas: Vec<Pod>,
}

/// Fails unless a primary answers through the Service, and says that both replicas stream.
pub async fn streaming<S: System>(cluster: &S) -> Result<()> {
    let config = cluster.config().await?;
    // Until kube-proxy knows the Service, nothing answers at all.
    let outlook = timeout(Duration::from_millis(250), S::Engine::open(&config)).await??.outlook().await?;
    ensure!(outlook.is_primary && outlook.followers == MEMBERS - 1, "{outlook:?}");
    Ok(())
}

pub async fn whole(cluster: &impl System) -> Result<Members> {
    whole_under(cluster, |_| true).await
}

/// Waits for the cluster to be whole, with a primary whose name passes the test.
pub async fn whole_under(cluster: &impl System, is_expected: impl Fn(&str) -> bool) -> Result<Members> {
    eventually("the cluster to be whole", async || {
        let name = cluster.settled_primary().await?;
        ensure!(is_expected(&name), "{name} is the primary");
        let mut replicas = cluster.pods().await?;
        ensure!(replicas.len() == MEMBERS && replicas.iter().all(is_ready), "not every pod is ready");
        streaming(cluster).await?;
        let position = replicas.iter().position(|pod| pod.name_any() == name).context("no primary's pod")?;
        Ok(Members { primary: replicas.remove(position), replicas })
    })
    .await
}

pub async fn connect<S: System>(cluster: &S) -> Result<S::Engine> {
    eventually("a connection", async || S::Engine::open(&cluster.config().await?).await).await
}

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

pub fn node_of(pod: &Pod) -> Result<Node> {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()).context("not scheduled")?.parse()
}
