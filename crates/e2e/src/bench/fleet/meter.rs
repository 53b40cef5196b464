//! What the operator costs, as the kernel and the API server count it.

use std::time::Duration;

use anyhow::{Context, Result};
use ballast_api::labels;
use ballast_lab::NAMESPACE;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::Api;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::harness::{Process, Site};

/// Of the FlowSchemas by which the API server counts the operator's requests.
const WRITES: &str = "ballast-writes";
const LEASE_WRITES: &str = "ballast-lease-writes";

pub struct Cost {
    /// In KiB.
    pub resident: u64,
    pub peak: u64,
    pub cores: f64,
    pub writes: u64,
    pub lease_writes: u64,
}

pub async fn install(site: &Site) -> Result<()> {
    for (name, precedence, resource) in [(LEASE_WRITES, 500, "leases"), (WRITES, 501, "*")] {
        let rule = json!({
            "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"namespace": NAMESPACE, "name": "ballast-operator"}}],
            "resourceRules": [{
                "verbs": ["create", "update", "patch", "delete", "deletecollection"],
                "apiGroups": ["*"], "resources": [resource], "namespaces": ["*"], "clusterScope": true,
            }],
        });
        // The level that its requests have anyway.
        let spec = json!({"matchingPrecedence": precedence, "priorityLevelConfiguration": {"name": "workload-low"}, "rules": [rule]});
        let schema = json!({"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": "FlowSchema", "metadata": {"name": name}, "spec": spec});
        site.apply(&schema.to_string()).await?;
    }
    Ok(())
}

/// So far: all but those of the lease, and those.
pub async fn writes(site: &Site) -> Result<[u64; 2]> {
    let text = site.kubectl(&["get", "--raw=/metrics"]).await?;
    let count = |schema: &str| {
        let series = format!("apiserver_flowcontrol_dispatched_requests_total{{flow_schema=\"{schema}\"");
        let line = text.lines().find(|line| line.starts_with(&series));
        line.and_then(|it| it.rsplit(' ').next()?.parse().ok())
            .with_context(|| format!("the API server counts no {schema}"))
    };
    Ok([count(WRITES)?, count(LEASE_WRITES)?])
}

pub async fn leader(site: &Site) -> Result<Process> {
    let lease = Api::<Lease>::namespaced(site.client.clone(), NAMESPACE).get(labels::OPERATOR_LEASE).await?;
    let holder = lease.spec.and_then(|it| it.holder_identity).context("nobody leads")?;
    Process::operator(&Api::<Pod>::namespaced(site.client.clone(), NAMESPACE).get(&holder).await?)
}

pub async fn at_rest(site: &Site, length: Duration) -> Result<Cost> {
    let (operator, before) = (leader(site).await?, writes(site).await?);
    let (started, used) = (Instant::now(), operator.processor_time()?);
    sleep(length).await;
    let cores = (operator.processor_time()? - used).div_duration_f64(started.elapsed());
    let after = writes(site).await?;
    let (resident, peak) = (operator.memory()?.resident, operator.peak_memory()?);
    Ok(Cost { resident, peak, cores, writes: after[0] - before[0], lease_writes: after[1] - before[1] })
}
