//! Makes a Backup for each entry of a repository's catalogue, so that a new Kubernetes needs only the bucket.

use std::collections::{BTreeMap, BTreeSet};

use ballast_api::dataprotection::{BackupRepo, Entry};
use ballast_model::{Blocker, Code, backup::gateway::CATALOGUE};
use ballast_plan::{
    Action, Kind, Object, Target,
    backup::{
        imported,
        repository::{compare, may_own_entry},
    },
};
use kube::ResourceExt;

use super::{gateway, is_namespace_open};
use crate::{Operator, act, watches::readable};

pub async fn reconcile(operator: &Operator, repo: &BackupRepo) -> anyhow::Result<Vec<Blocker>> {
    let (catalogue, backups) = (gateway(operator, &repo.name_any(), CATALOGUE), &operator.caches.backups);
    let before = backups.matching(|_| true);
    let listed: BTreeSet<String> = catalogue.list("").await?.into_iter().map(|it| it.name).collect();
    let after = backups.matching(|_| true);
    let (before, after): (Vec<_>, Vec<_>) = (readable(&before).collect(), readable(&after).collect());
    let difference = compare(repo, &listed, &before, &after);
    let mut notices = Vec::from_iter(difference.blocker);
    let mut notice =
        |why| notices.push(Blocker::new(Code::BackupFailing, format!("BackupRepo/{}", repo.name_any()), why));
    let withdrawn = difference.withdrawn.iter();
    let mut actions: Vec<_> = withdrawn
        .map(|it| {
            (it.namespace().unwrap_or_default(), Action::Delete(Target::new(Kind::Backup, &it.metadata)))
        })
        .collect();
    let mut is_open = BTreeMap::new();
    for (key, namespace) in difference.unknown.iter().filter_map(|key| Some((key, key.split_once('/')?.0))) {
        if !is_open.contains_key(namespace) {
            let is_watched = operator.scopes.iter().any(|it| it.is_empty() || it == namespace);
            is_open.insert(namespace, is_watched && is_namespace_open(operator, namespace).await?);
        }
        if is_open.get(namespace) != Some(&true) {
            continue;
        }
        match serde_json::from_slice::<Entry>(&catalogue.get(key).await?) {
            Ok(entry) => {
                let namesake = backups.get(namespace, &entry.name);
                if namesake
                    .as_ref()
                    .is_none_or(|it| it.0.as_ref().is_ok_and(|it| !may_own_entry(repo, it, key)))
                {
                    let backup = imported(namespace, repo, entry, namesake.is_some());
                    actions.push((namespace.into(), Action::Create(Object::Backup(backup.into()))));
                }
            }
            Err(error) => notice(format!("{} cannot be read: {error}", catalogue.path(key))),
        }
    }
    for (namespace, action) in actions {
        match act::execute(&operator.client, &namespace, &action).await {
            Err(error) if !error.is_stale() => notice(format!("cannot {action} in {namespace}: {error}")),
            _ => {}
        }
    }
    Ok(notices)
}
