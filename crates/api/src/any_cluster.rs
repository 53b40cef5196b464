//! A cluster whose dialect is known only at run time, as that of a request or a command is.

use std::collections::BTreeMap;

use ballast_model::Severity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::{Resource, ResourceExt, core::ApiResource};
use serde::Serialize;
use serde_json::Value;

use crate::{
    Catalogue, ComponentSpec, Dialect, Existing, Lowered, Phase, Summary, kubeblocks::Cluster,
    labels::Labels, zalando::Postgresql,
};

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum AnyCluster {
    KubeBlocks(Box<Cluster>),
    Zalando(Box<Postgresql>),
}

impl From<Cluster> for AnyCluster {
    fn from(cluster: Cluster) -> Self {
        Self::KubeBlocks(cluster.into())
    }
}

impl From<Postgresql> for AnyCluster {
    fn from(cluster: Postgresql) -> Self {
        Self::Zalando(cluster.into())
    }
}

/// The same expression for either dialect.
macro_rules! either {
    ($any:expr, $cluster:ident => $body:expr) => {
        match $any {
            AnyCluster::KubeBlocks($cluster) => $body,
            AnyCluster::Zalando($cluster) => $body,
        }
    };
}

impl AnyCluster {
    pub fn kind(&self) -> ApiResource {
        match self {
            Self::KubeBlocks(_) => ApiResource::erase::<Cluster>(&()),
            Self::Zalando(_) => ApiResource::erase::<Postgresql>(&()),
        }
    }

    pub fn meta(&self) -> &ObjectMeta {
        either!(self, it => &it.metadata)
    }

    pub fn meta_mut(&mut self) -> &mut ObjectMeta {
        either!(self, it => &mut it.metadata)
    }

    pub fn name(&self) -> String {
        either!(self, it => it.name_any())
    }

    pub fn annotations(&self) -> &Labels {
        either!(self, it => it.annotations())
    }

    pub fn owner_reference(&self) -> Option<OwnerReference> {
        either!(self, it => it.owner_ref(&()))
    }

    pub fn lower(&self, catalogue: &Catalogue, existing: &BTreeMap<String, Existing>) -> Lowered {
        either!(self, it => it.lower(catalogue, existing))
    }

    pub fn summary(&self) -> Option<Summary> {
        either!(self, it => it.summary())
    }

    /// Nothing, while the status is about an earlier spec.
    pub fn current_summary(&self) -> Option<Summary> {
        self.summary().filter(|it| it.observed_generation == self.meta().generation)
    }

    pub fn sharding_phase(&self, name: &str) -> Option<Phase> {
        let Self::KubeBlocks(cluster) = self else { return None };
        Some(cluster.status.as_ref()?.shardings.get(name)?.phase)
    }

    /// Whether its status shows that a Component, which is in the phase `own`, has no work left.
    /// A cluster with a fault is never up to date, so then the phase is enough.
    pub fn shows_at_rest(&self, spec: &ComponentSpec, own: Phase) -> bool {
        let Some(summary) = self.current_summary() else { return false };
        let has_fault = summary.worst() == Some(Severity::Fault);
        match self {
            Self::KubeBlocks(cluster) => cluster.status.as_ref().is_some_and(|status| {
                let entry = match spec.shard {
                    Some(_) => status.shardings.get(spec.entry_name()),
                    None => status.components.get(spec.entry_name()).filter(|it| it.phase == own),
                };
                entry.is_some_and(|it| it.up_to_date || has_fault)
            }),
            Self::Zalando(_) => has_fault || summary.phase == own,
        }
    }

    pub(crate) fn spec(&self) -> Value {
        either!(self, it => serde_json::to_value(&it.spec)).unwrap_or_default()
    }

    pub(crate) fn with_spec(&self, spec: Value) -> serde_json::Result<Self> {
        let mut edited = self.clone();
        either!(&mut edited, it => it.spec = serde_json::from_value(spec)?);
        Ok(edited)
    }
}
