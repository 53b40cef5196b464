//! A small manifest, to be varied.

use std::fmt;

use serde_json::{Value, json};

use super::{Engine, Layout, Sql};

#[derive(Clone)]
pub struct Manifest(Value);

impl Manifest {
    pub fn postgresql(replicas: u32) -> Self {
        Self::of::<Sql>(replicas).named("pg")
    }

    pub fn of<E: Engine>(replicas: u32) -> Self {
        E::shape(Self(json!({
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
        })))
    }

    /// With no more members than the topology can have, or than two cores can carry beside its other pods.
    pub fn lean<E: Engine>(replicas: u32) -> Self {
        Self::of::<E>(Self::lean_size::<E>(replicas))
    }

    pub fn lean_size<E: Engine>(replicas: u32) -> u32 {
        match E::LAYOUT {
            Layout::Lone => 1,
            Layout::Group => replicas,
            Layout::Watched | Layout::Sharded => replicas.min(2),
        }
    }

    pub fn named(mut self, name: &str) -> Self {
        self.0["metadata"]["name"] = name.into();
        self
    }

    /// `name` is without its prefix.
    pub fn annotated(mut self, name: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][format!("ballast.dev/{name}")] = value.into();
        self
    }

    /// `settings` are those of `spec.backup`.
    pub fn backed_up(self, site: &super::Site, mut settings: Value) -> Self {
        settings["repoName"] = site.namespace.as_str().into();
        self.spec("backup", settings)
    }

    pub fn restoring<E: Engine>(mut self, backup: &str, time: Option<jiff::Timestamp>) -> Self {
        let restore = json!({E::COMPONENT: {"name": backup, "restoreTime": time}});
        self.0["metadata"]["annotations"][ballast_api::dataprotection::RESTORE_ANNOTATION] =
            restore.to_string().into();
        self
    }

    pub fn spec(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["spec"][field] = value.into();
        self
    }

    pub fn component(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.first_component()[field] = value.into();
        self
    }

    /// Adds a copy of the component, with other values for these fields.
    pub fn beside(mut self, fields: &Value) -> Self {
        let mut copy = self.first_component().clone();
        for (field, value) in fields.as_object().into_iter().flatten() {
            copy[field] = value.clone();
        }
        self.0["spec"]["componentSpecs"].as_array_mut().into_iter().for_each(|all| all.push(copy.clone()));
        self
    }

    /// Sets a field of the component that [`Manifest::beside`] added.
    pub fn second_component(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["spec"]["componentSpecs"][1][field] = value.into();
        self
    }

    /// Makes the component the template of a sharding.
    pub fn sharded(mut self, name: &str, shards: u32) -> Self {
        let template = self.first_component().take();
        self.0["spec"].as_object_mut().and_then(|spec| spec.remove("componentSpecs"));
        self.spec("shardings", json!([{"name": name, "shards": shards, "template": template}]))
    }

    fn first_component(&mut self) -> &mut Value {
        match self.0["spec"].get("shardings") {
            Some(_) => &mut self.0["spec"]["shardings"][0]["template"],
            None => &mut self.0["spec"]["componentSpecs"][0],
        }
    }

    pub fn claim(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.first_component()["volumeClaimTemplates"][0]["spec"][field] = value.into();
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
