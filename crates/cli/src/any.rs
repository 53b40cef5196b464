//! A cluster of either dialect.

use anyhow::Result;
use ballast_api::{Dialect, Disposal, Summary, kubeblocks::Cluster, labels, zalando::Postgresql};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject},
};

use crate::session::Session;

pub struct AnyCluster {
    pub kind: ApiResource,
    /// As it was read.
    pub object: DynamicObject,
    pub summary: Option<Summary>,
    pub engine: Option<String>,
    pub policy: String,
    pub disposal: Disposal,
    pub postgresql: Option<Box<Postgresql>>,
}

impl AnyCluster {
    fn of<D: Dialect>(cluster: &D, engine: Option<String>, policy: String) -> Result<Self> {
        Ok(Self {
            kind: ApiResource::erase::<D>(&()),
            object: serde_json::from_value(serde_json::to_value(cluster)?)?,
            summary: cluster.summary(),
            disposal: cluster.lower(&ballast_api::catalogue(), &Default::default()).disposal,
            postgresql: None,
            engine,
            policy,
        })
    }

    pub fn of_kubeblocks(cluster: Cluster) -> Result<Self> {
        let engine = cluster.spec.cluster_def.clone().or(cluster.spec.legacy.cluster_definition_ref.clone());
        Self::of(&cluster, engine, format!("{:?}", cluster.spec.termination_policy))
    }

    pub fn of_zalando(cluster: Postgresql) -> Result<Self> {
        let policy =
            cluster.annotations().get(labels::WHEN_DELETED).map_or("Delete", String::as_str).to_owned();
        let any = Self::of(&cluster, Some("postgresql".into()), policy)?;
        Ok(Self { postgresql: Some(cluster.into()), ..any })
    }

    pub fn meta(&self) -> &ObjectMeta {
        &self.object.metadata
    }

    /// Such as `Cluster/orders`.
    pub fn title(&self) -> String {
        format!("{}/{}", self.kind.kind, self.object.name_any())
    }

    /// Zalando's operator may run some clusters of the same kind.
    pub fn is_ballasts(&self) -> bool {
        self.postgresql.is_none() || self.object.finalizers().iter().any(|it| it == Postgresql::FINALIZER)
    }

    pub fn api(&self, session: &Session) -> Api<DynamicObject> {
        Api::namespaced_with(session.client.clone(), &session.namespace, &self.kind)
    }
}
