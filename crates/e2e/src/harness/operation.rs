//! Making an OpsRequest, and following it.

use anyhow::{Context, Result, ensure};
use ballast_api::operations::{OpsPhase, OpsRequest, OpsStatus};
use serde_json::{Value, json};

use super::{Database, Engine, Setting, Site, eventually};

/// The spec of an OpsRequest, but for the names of its cluster and component.
#[derive(Clone)]
pub struct Request {
    spec: Value,
    /// Where its one entry is, if it names a component.
    entry: String,
}

impl Request {
    fn new(kind: &str, field: &str, entry: Value) -> Self {
        Self { spec: json!({"type": kind, field: [entry]}), entry: format!("/{field}/0") }
    }

    pub fn start() -> Self {
        Self::new("Start", "start", json!({}))
    }

    pub fn stop() -> Self {
        Self::new("Stop", "stop", json!({}))
    }

    pub fn restart() -> Self {
        Self::new("Restart", "restart", json!({}))
    }

    pub fn scale(entry: Value) -> Self {
        Self::new("HorizontalScaling", "horizontalScaling", entry)
    }

    pub fn scale_out(count: u32) -> Self {
        Self::scale(json!({"scaleOut": {"replicaChanges": count}}))
    }

    pub fn resize(resources: Value) -> Self {
        Self::new("VerticalScaling", "verticalScaling", resources)
    }

    pub fn expand(size: &str) -> Self {
        Self::expand_volume("data", size)
    }

    pub fn expand_volume(name: &str, size: &str) -> Self {
        let entry = json!({"volumeClaimTemplates": [{"name": name, "storage": size}]});
        Self::new("VolumeExpansion", "volumeExpansion", entry)
    }

    pub fn upgrade(version: &str) -> Self {
        let spec = json!({"type": "Upgrade", "upgrade": {"components": [{"serviceVersion": version}]}});
        Self { spec, entry: "/upgrade/components/0".into() }
    }

    pub fn configure(Setting { name, value }: &Setting) -> Self {
        Self::new("Reconfiguring", "reconfigures", json!({"parameters": [{"key": name, "value": value}]}))
    }

    /// Puts a setting back to its default.
    pub fn reset(name: &str) -> Self {
        Self::new("Reconfiguring", "reconfigures", json!({"parameters": [{"key": name}]}))
    }

    pub fn switch_over(from: &str, to: &str) -> Self {
        Self::new("Switchover", "switchover", json!({"instanceName": from, "candidateName": to}))
    }

    pub fn expose(switch: &str) -> Self {
        let services = json!([{"name": "public", "serviceType": "LoadBalancer"}]);
        Self::new("Expose", "expose", json!({"switch": switch, "services": services}))
    }

    pub fn rebuild(member: &str, in_place: bool) -> Self {
        let entry = json!({"inPlace": in_place, "instances": [{"name": member}]});
        Self::new("RebuildInstance", "rebuildFrom", entry)
    }

    pub fn rebuild_from(member: &str, backup: &str) -> Self {
        let entry = json!({"inPlace": true, "backupName": backup, "instances": [{"name": member}]});
        Self::new("RebuildInstance", "rebuildFrom", entry).with("force", true)
    }

    pub fn back_up(name: &str) -> Self {
        Self { spec: json!({"type": "Backup", "backup": {"backupName": name}}), entry: String::new() }
    }

    pub fn restore(backup: &str, time: jiff::Timestamp) -> Self {
        Self {
            spec: json!({"type": "Restore", "restore": {"backupName": backup, "restorePointInTime": time}}),
            entry: String::new(),
        }
    }

    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.spec[field] = value.into();
        self
    }
}

pub struct Operation {
    site: Site,
    pub name: String,
}

impl<E: Engine> Database<E> {
    pub async fn submit(&self, Request { mut spec, entry }: Request) -> Result<Operation> {
        spec["clusterName"] = self.name.as_str().into();
        if !entry.is_empty() {
            spec.pointer_mut(&entry).context("no entry")?["componentName"] = E::COMPONENT.into();
        }
        let name = format!("{}-{:06x}", spec["type"].as_str().unwrap_or_default(), rand::random::<u32>());
        let request = json!({
            "apiVersion": "operations.kubeblocks.io/v1alpha1", "kind": "OpsRequest",
            "metadata": {"name": name.to_lowercase()}, "spec": spec,
        });
        Ok(Operation { site: self.site.clone(), name: self.site.apply(&request.to_string()).await? })
    }

    pub async fn operate(&self, request: Request) -> Result<()> {
        let status = self.submit(request).await?.ends(OpsPhase::Succeed, "").await?;
        let is_whole = status.progress.split_once('/').is_some_and(|(done, all)| done == all && all != "-");
        ensure!(is_whole, "it succeeded at {}", status.progress);
        Ok(())
    }
}

impl Operation {
    async fn status(&self) -> Result<OpsStatus> {
        self.site.api::<OpsRequest>().get(&self.name).await?.status.context("no status")
    }

    pub async fn end(&self) -> Result<OpsStatus> {
        eventually(&format!("{} to end", self.name), async || {
            let status = self.status().await?;
            ensure!(status.phase.is_final(), "{:?} {}: {:?}", status.phase, status.progress, status.message);
            Ok(status)
        })
        .await
    }

    /// Waits for any end, which must then be this one, with these words.
    pub async fn ends(&self, phase: OpsPhase, words: &str) -> Result<OpsStatus> {
        let status = self.end().await?;
        let message = status.message.as_deref().unwrap_or_default();
        let is_expected = status.phase == phase && message.contains(words);
        ensure!(is_expected, "{} ended as {:?}: {message}", self.name, status.phase);
        Ok(status)
    }

    /// Waits until its row in `kubectl get ops` has this phase and these words.
    pub async fn shows(&self, phase: OpsPhase, words: &str) -> Result<()> {
        eventually(&format!("{phase:?} with {words:?}"), async || {
            let row = self.site.kubectl(&["get", "ops", &self.name]).await?;
            ensure!(row.contains(&format!(" {phase:?} ")) && row.contains(words), "{row}");
            Ok(())
        })
        .await
    }

    pub async fn cancel(&self) -> Result<()> {
        self.site.patch("ops", &self.name, &json!({"spec": {"cancel": true}})).await
    }

    pub async fn delete(&self) -> Result<()> {
        self.site.kubectl(&["delete", "ops", &self.name]).await.map(drop)
    }
}
