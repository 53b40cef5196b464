//! The API server's objects, and what each of a planner's actions does to them.

use std::{collections::BTreeMap, sync::Arc};

use ballast_api::{
    Component,
    dataprotection::{Backup, BackupPolicy, BackupSchedule},
    operations::OpsRequest,
};
use ballast_plan::{Action, Change, Edits, Kind, Object, Target};
use jiff::Timestamp;
use k8s_openapi::api::{
    core::v1::{PersistentVolumeClaim, Pod, Secret, Service},
    discovery::v1::EndpointSlice,
    policy::v1::PodDisruptionBudget,
};
use kube::Resource;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub trait Stored: Resource + Clone {
    fn all(api: &ApiServer) -> &Vec<Arc<Self>>;
    fn all_mut(api: &mut ApiServer) -> &mut Vec<Arc<Self>>;
}

macro_rules! kinds {
    ($($list:ident: $kind:ty),*) => {
        /// A clone is what a cache holds.
        #[derive(Clone, Default)]
        pub struct ApiServer {
            /// It rises with every write.
            pub version: u64,
            $(pub $list: Vec<Arc<$kind>>),*
        }

        $(impl Stored for $kind {
            fn all(api: &ApiServer) -> &Vec<Arc<Self>> {
                &api.$list
            }

            fn all_mut(api: &mut ApiServer) -> &mut Vec<Arc<Self>> {
                &mut api.$list
            }
        })*
    };
}

kinds!(
    requests: OpsRequest, components: Component, pods: Pod, claims: PersistentVolumeClaim, services: Service,
    budgets: PodDisruptionBudget, secrets: Secret, slices: EndpointSlice, policies: BackupPolicy,
    schedules: BackupSchedule, backups: Backup
);

impl ApiServer {
    pub fn next_version(&mut self) -> Option<String> {
        self.version += 1;
        Some(self.version.to_string())
    }

    pub fn get<K: Stored>(&self, name: &str) -> Option<&Arc<K>> {
        K::all(self).iter().find(|it| it.meta().name.as_deref() == Some(name))
    }

    pub fn create<K: Stored>(&mut self, mut object: K, now: Timestamp) {
        let (version, metadata) = (self.next_version(), object.meta_mut());
        (metadata.uid, metadata.resource_version) = (version.clone(), version);
        (metadata.generation, metadata.creation_timestamp) =
            (Some(1), Some(ballast_api::whole_seconds(now).into()));
        K::all_mut(self).push(object.into());
    }

    pub fn edit<K: Stored>(&mut self, name: &str, change: impl FnOnce(&mut K)) {
        let version = self.next_version();
        let found = K::all_mut(self).iter_mut().find(|it| it.meta().name.as_deref() == Some(name));
        if let Some(object) = found.map(Arc::make_mut) {
            change(object);
            object.meta_mut().resource_version = version;
        }
    }

    pub fn remove<K: Stored>(&mut self, name: &str) {
        K::all_mut(self).retain(|it| it.meta().name.as_deref() != Some(name));
        self.version += 1;
    }

    /// Returns false if the object is no longer as the planner saw it.
    pub fn execute(&mut self, action: Action, now: Timestamp) -> bool {
        match action {
            Action::Create(object) | Action::Replace(object) => match object {
                Object::Component(mut new) => {
                    let is_edited =
                        self.get::<Component>(name_of(&*new)).is_some_and(|old| old.spec != new.spec);
                    new.metadata.generation = new.metadata.generation.map(|it| it + i64::from(is_edited));
                    self.put(*new, now)
                }
                Object::Pod(new) => self.put(*new, now),
                Object::Claim(new) => self.put(*new, now),
                Object::Service(new) => self.put(*new, now),
                Object::Budget(new) => self.put(*new, now),
                Object::Secret(new) => self.put(*new, now),
                Object::Slice(new) => self.put(*new, now),
                Object::Policy(new) => self.put(*new, now),
                Object::Schedule(new) => self.put(*new, now),
                Object::Backup(new) => self.put(*new, now),
            },
            Action::Patch(target, change) => self.alter(&target, Some(change), now),
            Action::Delete(target) => self.alter(&target, None, now),
        }
    }

    fn put<K: Stored>(&mut self, new: K, now: Timestamp) -> bool {
        let name = name_of(&new).to_owned();
        match self.get::<K>(&name).map(|old| old.meta().resource_version == new.meta().resource_version) {
            None if new.meta().uid.is_none() => self.create(new, now),
            Some(true) => self.edit(&name, |it| *it = new),
            None | Some(false) => return false,
        }
        true
    }

    /// Without a change, it deletes.
    fn alter(&mut self, target: &Target, change: Option<Change>, now: Timestamp) -> bool {
        match target.kind {
            Kind::Component => self.alter_as::<Component>(target, change, now),
            Kind::Pod => self.alter_as::<Pod>(target, change, now),
            Kind::PersistentVolumeClaim => self.alter_as::<PersistentVolumeClaim>(target, change, now),
            Kind::Service => self.alter_as::<Service>(target, change, now),
            Kind::PodDisruptionBudget => self.alter_as::<PodDisruptionBudget>(target, change, now),
            Kind::Secret => self.alter_as::<Secret>(target, change, now),
            Kind::EndpointSlice => self.alter_as::<EndpointSlice>(target, change, now),
            Kind::Backup => self.alter_as::<Backup>(target, change, now),
            Kind::BackupPolicy => self.alter_as::<BackupPolicy>(target, change, now),
            Kind::BackupSchedule => self.alter_as::<BackupSchedule>(target, change, now),
        }
    }

    fn alter_as<K: Stored>(&mut self, target: &Target, change: Option<Change>, now: Timestamp) -> bool {
        let name = &target.name;
        if self.get::<K>(name).is_none_or(|it| Target::new(target.kind, it.meta()) != *target) {
            return false;
        }
        let lingers =
            matches!(target.kind, Kind::Component | Kind::Pod | Kind::PersistentVolumeClaim | Kind::Backup);
        match change {
            None if lingers => {
                self.edit(name, |it: &mut K| it.meta_mut().deletion_timestamp = Some(now.into()))
            }
            None => self.remove::<K>(name),
            Some(Change::Metadata { labels, annotations }) => self.edit(name, |it: &mut K| {
                merge(it.meta_mut().labels.get_or_insert_default(), labels);
                merge(it.meta_mut().annotations.get_or_insert_default(), annotations);
            }),
            Some(Change::Selector(edits)) => self.edit(name, |it: &mut Service| {
                merge(it.spec.get_or_insert_default().selector.get_or_insert_default(), edits)
            }),
            Some(Change::MinAvailable(count)) => self.edit(name, |it: &mut PodDisruptionBudget| {
                it.spec.get_or_insert_default().min_available = count
            }),
            Some(Change::SecretData(data)) => {
                self.edit(name, |it: &mut Secret| it.data.get_or_insert_default().extend(data))
            }
            Some(Change::Resize(container)) => self.edit(name, |it: &mut Pod| {
                it.spec.get_or_insert_default().containers[0].resources = container.resources
            }),
            Some(Change::Storage(size)) => self.edit(name, |it: &mut PersistentVolumeClaim| {
                it.spec.get_or_insert_default().resources.get_or_insert_default().requests =
                    Some([("storage".into(), (&size).into())].into());
            }),
        }
        true
    }
}

fn name_of(object: &impl Resource) -> &str {
    object.meta().name.as_deref().unwrap_or_default()
}

/// From a literal of the simulation's own.
pub fn object<K: DeserializeOwned>(json: Value) -> K {
    serde_json::from_value(json).unwrap_or_else(|error| panic!("a malformed object: {error}"))
}

fn merge(entries: &mut BTreeMap<String, String>, edits: Edits) {
    for (key, value) in edits {
        match value {
            Some(value) => entries.insert(key, value),
            None => entries.remove(&key),
        };
    }
}
