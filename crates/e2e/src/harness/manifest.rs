//! A small manifest, to be varied.

use std::fmt;

use serde_json::{Value, json};

use super::{Engine, Sql};

#[derive(Clone)]
pub struct Manifest(Value);

impl Manifest {
    pub fn postgresql(replicas: u32) -> Self {
        Self::of::<Sql>(replicas).named("pg")
    }

    pub fn of<E: Engine>(replicas: u32) -> Self {
        Self(json!({
            "apiVersion": "apps.kubeblocks.io/v1",
            "kind": "Cluster",
            "metadata": {"name": "db"},
            "spec": {
                "terminationPolicy": "Delete",
                "clusterDef": E::NAME,
                "componentSpecs": [{
                    "name": E::NAME,
                    "replicas": replicas,
                    "resources": {"limits": {"memory": "512Mi"}},
                    "volumeClaimTemplates": [{"name": "data", "spec": {"resources": {"requests": {"storage": "2Gi"}}}}],
                }],
            },
        }))
    }

    pub fn named(mut self, name: &str) -> Self {
        self.0["metadata"]["name"] = name.into();
        self
    }

    pub fn spec(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["spec"][field] = value.into();
        self
    }

    pub fn component(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["spec"]["componentSpecs"][0][field] = value.into();
        self
    }

    pub fn claim(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["spec"]["componentSpecs"][0]["volumeClaimTemplates"][0]["spec"][field] = value.into();
        self
    }

    pub fn parse(yaml: &str) -> anyhow::Result<Self> {
        Ok(Self(serde_saphyr::from_str(yaml)?))
    }

    pub fn in_any_namespace(mut self) -> Self {
        self.0["metadata"]["namespace"] = Value::Null;
        self
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
