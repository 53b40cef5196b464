//! The API server's objects, and what each write does to them.

use std::{collections::BTreeMap, sync::Arc};

use ballast_api::{
    Catalogue, Component,
    dataprotection::{Backup, BackupPolicy, BackupRepo, BackupSchedule},
    kubeblocks::Cluster,
    operations::OpsRequest,
};
use ballast_plan::{Action, Change, Edits, Kind, Object, Target};
use ballast_protocol::{member::Member, messages::Orders};
use ballast_render::Platform;
use jiff::Timestamp;
use k8s_openapi::api::{
    core::v1::{PersistentVolumeClaim, Pod, Secret, Service},
    discovery::v1::EndpointSlice,
    policy::v1::PodDisruptionBudget,
};
use kube::{Resource, ResourceExt, core::ObjectMeta};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::backups;

/// The Component that has the data.
pub const DATABASE: &str = "pg-postgresql";

pub struct Store {
    version: u64,
    pub catalogue: Catalogue,
    pub platform: Platform,
    pub cluster: Cluster,
    pub requests: Vec<Arc<OpsRequest>>,
    pub components: Vec<Arc<Component>>,
    pub pods: Vec<Arc<Pod>>,
    pub claims: Vec<Arc<PersistentVolumeClaim>>,
    pub services: Vec<Arc<Service>>,
    pub budgets: Vec<Arc<PodDisruptionBudget>>,
    pub secrets: Vec<Arc<Secret>>,
    pub slices: Vec<Arc<EndpointSlice>>,
    pub repository: BackupRepo,
    pub policies: Vec<Arc<BackupPolicy>>,
    pub schedules: Vec<Arc<BackupSchedule>>,
    pub backups: Vec<Arc<Backup>>,
    /// The agents of the pooler's pods, by the pod's UID.
    pub poolers: BTreeMap<String, Member>,
    /// The latest, by Component.
    pub orders: BTreeMap<String, Orders>,
    /// What caches that have fallen behind would hold.
    pub stale: Option<(Cluster, Vec<Arc<OpsRequest>>)>,
    /// How often each request's edit has been made, by its UID.
    pub applications: BTreeMap<String, u32>,
    /// Without it no claim binds.
    pub has_class: bool,
    /// Of the credentials in the latest orders.
    pub edition: String,
}

impl Store {
    pub fn new(cluster: Cluster) -> Self {
        let mut catalogue = ballast_api::catalogue();
        catalogue
            .definitions
            .iter_mut()
            .for_each(|definition| definition.max_replicas = crate::world::NODES as u32);
        Self {
            version: 0,
            catalogue,
            platform: Platform::default(),
            cluster,
            requests: vec![],
            components: vec![],
            pods: vec![],
            claims: vec![],
            services: vec![],
            budgets: vec![],
            secrets: vec![],
            slices: vec![],
            repository: backups::repository(),
            policies: vec![],
            schedules: vec![],
            backups: vec![backups::source().into()],
            poolers: BTreeMap::new(),
            orders: BTreeMap::new(),
            stale: None,
            applications: BTreeMap::new(),
            has_class: true,
            edition: String::new(),
        }
    }

    pub fn next_version(&mut self) -> Option<String> {
        self.version += 1;
        Some(self.version.to_string())
    }

    pub fn admit<K: Resource>(&mut self, mut object: K, now: Timestamp) -> Arc<K> {
        let (version, metadata) = (self.next_version(), object.meta_mut());
        (metadata.uid, metadata.resource_version) = (version.clone(), version);
        (metadata.generation, metadata.creation_timestamp) =
            (Some(1), Some(ballast_api::whole_seconds(now).into()));
        Arc::new(object)
    }

    pub fn edit_cluster(&mut self, mut edited: Cluster) {
        edited.metadata.generation =
            self.cluster.metadata.generation.map(|it| it + i64::from(edited.spec != self.cluster.spec));
        edited.metadata.resource_version = self.next_version();
        self.cluster = edited;
    }

    pub fn execute(&mut self, action: Action, now: Timestamp) {
        macro_rules! create {
            ($list:ident, $object:ident) => {{
                let object = self.admit(*$object, now);
                self.$list.push(object)
            }};
        }
        match action {
            Action::Create(Object::Component(object)) => create!(components, object),
            Action::Create(Object::Pod(object)) => create!(pods, object),
            Action::Create(Object::Claim(object)) => create!(claims, object),
            Action::Create(Object::Service(object)) => create!(services, object),
            Action::Create(Object::Budget(object)) => create!(budgets, object),
            Action::Create(Object::Secret(object)) => create!(secrets, object),
            Action::Create(Object::Slice(object)) => create!(slices, object),
            Action::Create(Object::Policy(object)) => create!(policies, object),
            Action::Create(Object::Schedule(object)) => create!(schedules, object),
            Action::Create(Object::Backup(object)) => create!(backups, object),
            Action::Replace(Object::Component(new)) => edit(&mut self.components, &new.name_any(), |it| {
                let generation = it.metadata.generation.map(|count| count + i64::from(it.spec != new.spec));
                *it = *new;
                it.metadata.generation = generation;
            }),
            Action::Replace(Object::Service(new)) => replace(&mut self.services, *new),
            Action::Replace(Object::Slice(new)) => replace(&mut self.slices, *new),
            Action::Replace(Object::Policy(new)) => replace(&mut self.policies, *new),
            Action::Replace(Object::Schedule(new)) => replace(&mut self.schedules, *new),
            Action::Replace(Object::Secret(new)) => replace(&mut self.secrets, *new),
            Action::Replace(other) => unreachable!("no planner replaces {}", other.target()),
            Action::Patch(target, change) => self.patch(&target, change),
            Action::Delete(target) if target.kind == Kind::Service => {
                self.services.retain(|it| it.name_any() != target.name)
            }
            Action::Delete(target) if target.kind == Kind::EndpointSlice => self.slices.clear(),
            Action::Delete(target) => {
                self.edit_metadata(&target, |metadata| metadata.deletion_timestamp = Some(now.into()))
            }
        }
    }

    fn patch(&mut self, target: &Target, change: Change) {
        let name = &target.name;
        match change {
            Change::Metadata { labels, annotations } => self.edit_metadata(target, |metadata| {
                merge(metadata.labels.get_or_insert_default(), labels);
                merge(metadata.annotations.get_or_insert_default(), annotations);
            }),
            Change::Selector(edits) => edit(&mut self.services, name, |it| {
                merge(it.spec.get_or_insert_default().selector.get_or_insert_default(), edits)
            }),
            Change::MinAvailable(count) => {
                edit(&mut self.budgets, name, |it| it.spec.get_or_insert_default().min_available = count)
            }
            Change::SecretData(data) => {
                edit(&mut self.secrets, name, |it| it.data.get_or_insert_default().extend(data))
            }
            Change::Resize(container) => edit(&mut self.pods, name, |it| {
                it.spec.get_or_insert_default().containers[0].resources = container.resources
            }),
            Change::Storage(size) => edit(&mut self.claims, name, |it| {
                it.spec.get_or_insert_default().resources.get_or_insert_default().requests =
                    Some([("storage".into(), (&size).into())].into());
            }),
        }
    }

    fn edit_metadata(&mut self, Target { kind, name, .. }: &Target, change: impl FnOnce(&mut ObjectMeta)) {
        match kind {
            Kind::Component => edit(&mut self.components, name, |it| change(it.meta_mut())),
            Kind::Pod => edit(&mut self.pods, name, |it| change(it.meta_mut())),
            Kind::PersistentVolumeClaim => edit(&mut self.claims, name, |it| change(it.meta_mut())),
            Kind::Service => edit(&mut self.services, name, |it| change(it.meta_mut())),
            Kind::PodDisruptionBudget => edit(&mut self.budgets, name, |it| change(it.meta_mut())),
            Kind::Secret => edit(&mut self.secrets, name, |it| change(it.meta_mut())),
            Kind::EndpointSlice => edit(&mut self.slices, name, |it| change(it.meta_mut())),
            Kind::Backup => edit(&mut self.backups, name, |it| change(it.meta_mut())),
            Kind::BackupPolicy => edit(&mut self.policies, name, |it| change(it.meta_mut())),
            Kind::BackupSchedule => edit(&mut self.schedules, name, |it| change(it.meta_mut())),
        }
    }
}

/// From a literal of the simulation's own.
pub fn object<K: DeserializeOwned>(json: Value) -> K {
    serde_json::from_value(json).unwrap_or_else(|error| panic!("a malformed object: {error}"))
}

fn replace<K: ResourceExt + Clone>(objects: &mut [Arc<K>], new: K) {
    edit(objects, &new.name_any(), |it| *it = new);
}

pub fn edit<K: ResourceExt + Clone>(objects: &mut [Arc<K>], name: &str, change: impl FnOnce(&mut K)) {
    objects.iter_mut().find(|it| it.name_any() == name).map(Arc::make_mut).map(change);
}

fn merge(entries: &mut BTreeMap<String, String>, edits: Edits) {
    for (key, value) in edits {
        match value {
            Some(value) => entries.insert(key, value),
            None => entries.remove(&key),
        };
    }
}
