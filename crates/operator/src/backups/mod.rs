//! The passes over the four kinds that backups have, and what they share.

pub mod backup;
mod catalogue;
pub mod repository;
pub mod schedule;

use std::sync::Arc;

use ballast_api::{
    Component,
    dataprotection::{Backup, BackupPolicy, BackupRepo, BackupSchedule},
};
use ballast_backup::{Gateway, Patience, Route};
use ballast_model::backup::gateway::Caller;
use ballast_plan::backup::{BackupIndex, access, group_backups};
use ballast_render::Owner;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};
pub use repository::Repositories;

use crate::{
    Operator,
    api::Guarded,
    api::{Error, call},
    cache::key_of,
    triggers::Subject,
    watches::readable,
};

/// The catalogue, and what the caches hold for one namespace at one moment.
pub struct Inventory {
    pub catalogue: Arc<ballast_api::Catalogue>,
    is_served: bool,
    repos: Vec<Arc<Guarded<BackupRepo>>>,
    policies: Vec<Arc<Guarded<BackupPolicy>>>,
    schedules: Vec<Arc<Guarded<BackupSchedule>>>,
    backups: Vec<Arc<Guarded<Backup>>>,
}

impl Inventory {
    pub fn of(operator: &Operator, namespace: &str) -> Self {
        let caches = &operator.caches;
        Self {
            catalogue: operator.addons.catalogue(),
            is_served: operator.dialects.backups,
            repos: caches.repos.starting_with("", ""),
            policies: caches.policies.starting_with(namespace, ""),
            schedules: caches.schedules.starting_with(namespace, ""),
            backups: caches.backups.starting_with(namespace, ""),
        }
    }

    pub fn index(&self) -> Option<BackupIndex<'_>> {
        self.is_served.then(|| BackupIndex {
            repos: readable(&self.repos).collect(),
            policies: readable(&self.policies).collect(),
            schedules: readable(&self.schedules).collect(),
            backups: readable(&self.backups).collect(),
            is_partial: self.backups.iter().any(|it| it.0.is_err()),
        })
    }
}

/// Each call is tried once, since the pass that makes it is repeated.
fn gateway(operator: &Operator, repo: &str, root: &str) -> Gateway {
    let trust = operator.authority.current();
    let route = Route {
        caller: Caller::Operator,
        operator_host: operator.platform.operator_host.clone(),
        identity: Arc::new(move || Ok(trust.identity.clone())),
    };
    route.to(repo, root, Patience::default())
}

fn owner(object: &impl ResourceExt) -> Owner {
    let (namespace, name) = key_of(object);
    Owner { namespace, name, uid: object.uid().unwrap_or_default() }
}

/// Nothing, if it is gone or being deleted.
async fn namespace_uid(operator: &Operator, name: &str) -> Result<Option<String>, Error> {
    let found = call(Api::<Namespace>::all(operator.client.clone()).get_metadata_opt(name)).await?;
    Ok(found.filter(|it| it.metadata.deletion_timestamp.is_none()).and_then(|it| it.metadata.uid))
}

pub fn backup_changed(operator: &Operator, backup: &Guarded<Backup>) {
    let (Ok(backup), triggers) = (&backup.0, &operator.triggers) else { return };
    let namespace = backup.namespace().unwrap_or_default();
    triggers.cluster_of(backup);
    repository::trigger(operator, |repo| access::of_verifier(repo, backup), &namespace);
    if !backup.is_archive() || ballast_plan::backup::awaited(backup).is_some() {
        group_backups(backup)
            .iter()
            .for_each(|group_backup| triggers.group(&namespace, &group_backup.component));
    }
    if backup.is_archive() {
        return;
    }
    trigger_schedules(operator, &namespace, &backup.spec.backup_policy_name);
    // The last good backup outlives its expiry until there is a newer one.
    let is_overdue = |it: &&Backup| {
        it.status.as_ref().and_then(|it| it.expiration).is_some_and(|it| it < Timestamp::now())
    };
    if backup.is_whole() {
        let all = operator.caches.backups.starting_with(&namespace, "");
        readable(&all)
            .filter(is_overdue)
            .for_each(|it| triggers.pull(Subject::Backup, &namespace, &it.name_any()));
    }
}

pub fn policy_changed(operator: &Operator, policy: &Guarded<BackupPolicy>) {
    let (namespace, name) = key_of(policy);
    operator.triggers.cluster_of(policy);
    trigger_schedules(operator, &namespace, &name);
}

pub fn component_changed(operator: &Operator, component: &Component) {
    let (namespace, policy) = (component.namespace().unwrap_or_default(), component.policy_name());
    repository::trigger(operator, |repo| access::of_group(repo, component), &namespace);
    if operator.caches.policies.get(&namespace, &policy).is_some() {
        operator.triggers.pull(Subject::BackupPolicy, &namespace, &policy);
        trigger_schedules(operator, &namespace, &policy);
    }
}

fn trigger_schedules(operator: &Operator, namespace: &str, policy: &str) {
    for schedule in readable(&operator.caches.schedules.starting_with(namespace, "")) {
        if schedule.spec.backup_policy_name.trim() == policy.trim() {
            operator.triggers.pull(Subject::BackupSchedule, namespace, &schedule.name_any());
        }
    }
}
