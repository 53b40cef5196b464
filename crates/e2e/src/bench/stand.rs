//! Where one system is measured. It holds one cluster at a time, and reuses it where it can.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, ResourceExt, api::ListParams};
use tokio::time::sleep;

use super::system::{System, whole};
use crate::harness::Site;

/// kube-proxy delays a change that closely follows others.
const QUIET: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Stand<S> {
    pub site: Site,
    cluster: Option<S>,
    faults: usize,
    created: usize,
}

impl<S: System> Stand<S> {
    pub async fn new() -> Result<Self> {
        let site = Site::named(&format!("bench-{:08x}", rand::random::<u32>())).await?;
        S::prepare(&site).await?;
        Ok(Self { site, cluster: None, faults: 0, created: 0 })
    }

    /// Whether a cluster has run, so that every node has its images.
    pub fn is_warm(&self) -> bool {
        self.created > 0
    }

    pub async fn empty(&mut self) -> Result<()> {
        self.faults = 0;
        match self.cluster.take() {
            Some(cluster) => cluster.delete().await,
            None => Ok(()),
        }
    }

    /// Replaces the cluster, and does not wait for the new one.
    pub async fn create(&mut self) -> Result<&S> {
        self.empty().await?;
        self.created += 1;
        Ok(self.cluster.insert(S::create(&self.site, &format!("db{}", self.created)).await?))
    }

    /// A whole cluster that will not damp its next failover.
    pub async fn cluster(&mut self) -> Result<&S> {
        if self.cluster.is_none() || self.faults >= S::FAULTS_PER_CLUSTER {
            self.create().await?;
        }
        let cluster = self.cluster.as_ref().context("no cluster")?;
        whole(cluster).await?;
        Ok(cluster)
    }

    pub fn count_fault(&mut self) {
        self.faults += 1;
    }
}

/// Waits until no Service's endpoints have changed for two seconds, and `longer` besides.
pub async fn quiet(site: &Site, longer: Duration) -> Result<()> {
    let slices = Api::<EndpointSlice>::all(site.client.clone());
    let proxied = ListParams::default().labels(&format!("!{}", super::fleet::LABEL)).match_any();
    let started = Instant::now();
    let (mut seen, mut until) = (None, started);
    loop {
        let listed = slices.list_metadata(&proxied).await?;
        let versions: Option<BTreeSet<_>> = Some(listed.iter().map(ResourceExt::resource_version).collect());
        if versions != seen {
            (seen, until) = (versions, Instant::now() + QUIET + longer);
        }
        let Some(left) = until.checked_duration_since(Instant::now()) else { return Ok(()) };
        ensure!(started.elapsed() < PATIENCE, "endpoints keep changing");
        sleep(left.min(Duration::from_millis(250))).await;
    }
}
