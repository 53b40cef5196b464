//! Ballast, with its defaults.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ballast_api::{Phase, kubeblocks::Cluster, labels};
use ballast_lab::{NAMESPACE, Node};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use serde_json::json;

use super::system::{MEMBERS, System, is_ready, node_of};
use crate::harness::{Database, Engine, Manifest, Process, Site, Sql, eventually};

pub struct Ballast<E = Sql>(pub Database<E>);

/// An engine, and the version of it that is measured.
pub trait Versioned: Engine {
    const VERSION: &str;
}

impl Versioned for Sql {
    const VERSION: &str = "18";
}

/// Without TLS, as the systems that it is compared with run.
pub fn manifest<E: Versioned>(name: &str) -> Manifest {
    Manifest::of::<E>(MEMBERS as u32)
        .named(name)
        .component("serviceVersion", E::VERSION)
        .component("tls", false)
}

impl<E: Versioned> System for Ballast<E> {
    type Engine = E;

    const NAME: &str = "Ballast";
    const PERIOD: Duration = Duration::from_secs(2);
    const FAULTS_PER_CLUSTER: usize = 3;

    async fn create(site: &Site, name: &str) -> Result<Self> {
        site.create_of(&manifest::<E>(name)).await.map(Self)
    }

    async fn delete(&self) -> Result<()> {
        self.0.delete().await
    }

    async fn config(&self) -> Result<E::Login> {
        self.0.application().await
    }

    async fn pods(&self) -> Result<Vec<Pod>> {
        self.0.pods().await
    }

    async fn settled_primary(&self) -> Result<String> {
        let status = self.0.component().await?;
        // The cluster's, which also covers any Sentinels.
        let summary = self.0.summary().await?;
        ensure!(status.summary.phase == Phase::Running, "{:?}", status.summary.message);
        ensure!(summary.phase == Phase::Running, "{:?}: {:?}", summary.phase, summary.message);
        Ok(status.primary.context("no primary")?.to_string())
    }

    async fn switch_over(&self, _from: &Pod, to: &Pod) -> Result<()> {
        let status = serde_json::to_value(self.0.component().await?)?;
        let epoch = status.pointer("/record/assignment/stamp/epoch").context("no epoch")?;
        let request = format!("{}@{epoch}", to.name_any());
        // Not with kubectl, which would take a core during the pause.
        let patch = Patch::Merge(json!({"metadata": {"annotations": {labels::SWITCHOVER: request}}}));
        self.0.site.api::<Cluster>().patch(&self.0.name, &PatchParams::default(), &patch).await?;
        Ok(())
    }

    fn managers(pod: &Pod) -> Result<Vec<Process>> {
        Ok(vec![Process::watchdog(pod)?, Process::agent(pod)?])
    }

    /// Also waits for a standby on another node.
    async fn active_operator(&self) -> Result<Option<Node>> {
        let client = &self.0.site.client;
        let pods = Api::<Pod>::namespaced(client.clone(), NAMESPACE);
        let leases = Api::<Lease>::namespaced(client.clone(), NAMESPACE);
        eventually("an active operator, and a standby on another node", async || {
            let operators = pods.list(&ListParams::default()).await?.items;
            ensure!(operators.len() > 1 && operators.iter().all(is_ready), "not every operator is ready");
            let holder = leases.get("ballast-operator").await?.spec.and_then(|spec| spec.holder_identity);
            let (active, standbys): (Vec<_>, Vec<_>) =
                operators.iter().partition(|it| it.metadata.name == holder);
            let node = node_of(active.first().context("no operator holds the lease")?)?;
            let standby = standbys.first().context("no standby")?;
            if node_of(standby)? == node {
                pods.delete(&standby.name_any(), &DeleteParams::default()).await?;
                anyhow::bail!("both are on {node}");
            }
            Ok(Some(node))
        })
        .await
    }
}
