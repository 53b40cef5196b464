//! One cluster in the API server, and what the operator and its pods keep beside that.

use std::{collections::BTreeMap, sync::Arc};

use ballast_api::{
    AnyCluster, Catalogue, Component, Phase, Summary, dataprotection::BackupRepo, operations::OpsRequest,
};
use ballast_protocol::{member::Member, messages::Orders};
use ballast_render::Platform;

use super::backups;
use crate::api_server::ApiServer;

pub struct Store {
    pub api: ApiServer,
    pub catalogue: Catalogue,
    pub platform: Platform,
    pub cluster: AnyCluster,
    /// The name of the Component that has the data, and that of its claims' template.
    pub database: &'static str,
    pub volume: &'static str,
    pub repository: BackupRepo,
    /// The agents of the pooler's pods, by the pod's UID.
    pub poolers: BTreeMap<String, Member>,
    /// The latest, by Component.
    pub orders: BTreeMap<String, Orders>,
    /// What caches that have fallen behind would hold.
    pub stale: Option<(AnyCluster, Vec<Arc<OpsRequest>>)>,
    /// How often each request's edit has been made, by its UID.
    pub applications: BTreeMap<String, u32>,
    /// Without it no claim binds.
    pub has_class: bool,
    /// Of the credentials in the latest orders.
    pub digest: String,
}

impl Store {
    pub fn new(cluster: AnyCluster) -> Self {
        let mut catalogue = ballast_api::catalogue();
        catalogue
            .definitions
            .iter_mut()
            .for_each(|definition| definition.max_replicas = crate::world::NODES as u32);
        let (database, volume, definition) = match cluster {
            AnyCluster::KubeBlocks(_) => ("pg-postgresql", "data", "postgresql"),
            AnyCluster::Zalando(_) => ("pg", "pgdata", "postgresql-zalando"),
        };
        Self {
            api: ApiServer { backups: vec![backups::source(definition).into()], ..ApiServer::default() },
            catalogue,
            platform: Platform::default(),
            cluster,
            database,
            volume,
            repository: backups::repository(),
            poolers: BTreeMap::new(),
            orders: BTreeMap::new(),
            stale: None,
            applications: BTreeMap::new(),
            has_class: true,
            digest: String::new(),
        }
    }

    pub fn database(&self) -> Option<&Arc<Component>> {
        self.api.get(self.database)
    }

    pub fn summary(&self) -> Summary {
        self.cluster.summary().unwrap_or_default()
    }

    pub fn phase(&self) -> Phase {
        self.summary().phase
    }

    pub fn edit_cluster(&mut self, mut edited: AnyCluster) {
        let has_same_spec = match (&self.cluster, &edited) {
            (AnyCluster::KubeBlocks(old), AnyCluster::KubeBlocks(new)) => old.spec == new.spec,
            (AnyCluster::Zalando(old), AnyCluster::Zalando(new)) => old.spec == new.spec,
            _ => unreachable!("a cluster keeps its dialect"),
        };
        edited.meta_mut().generation =
            self.cluster.meta().generation.map(|it| it + i64::from(!has_same_spec));
        edited.meta_mut().resource_version = self.api.next_version();
        self.cluster = edited;
    }
}
