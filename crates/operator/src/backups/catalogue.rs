//! Makes a Backup for each entry of a repository's catalogue, so that a new Kubernetes needs only the bucket.

use std::collections::{BTreeMap, BTreeSet};

use ballast_api::dataprotection::{BackupRepo, Entry};
use ballast_model::{Blocker, Code, backup::gateway::CATALOGUE};
use ballast_plan::{
    Action, Kind, Object, Target,
    backup::{
        imported,
        repository::{compare, grant_missing, may_have, may_own_entry},
    },
};
use kube::ResourceExt;

use super::{gateway, namespace_uid};
use crate::{Operator, act, watches::readable};

/// By the key of each entry that is withheld, the UID of the namespace that made it. So none is read twice.
pub type Withheld = BTreeMap<String, Option<String>>;

/// Returns notices, or the fault that keeps the repository from being used at this location.
pub async fn reconcile(
    operator: &Operator,
    repo: &BackupRepo,
    location: &str,
    withheld: &mut Withheld,
) -> anyhow::Result<Result<Vec<Blocker>, Blocker>> {
    let backups = &operator.caches.backups;
    let before = backups.matching(|_| true);
    let listed = gateway(operator, &repo.name_any(), CATALOGUE).list("").await?;
    let listed: BTreeSet<String> = listed.into_iter().map(|it| it.name).collect();
    let after = backups.matching(|_| true);
    let (before, after): (Vec<_>, Vec<_>) = (readable(&before).collect(), readable(&after).collect());
    let difference = compare(repo, &listed, &before, &after);
    let mut import = match difference.judge(repo, location) {
        Ok(notice) => Import { operator, repo, withheld, notices: Vec::from_iter(notice) },
        Err(fault) => return Ok(Err(fault)),
    };
    for backup in &difference.withdrawn {
        let action = Action::Delete(Target::new(Kind::Backup, &backup.metadata));
        import.execute(&backup.namespace().unwrap_or_default(), &action).await;
    }
    import.withheld.retain(|key, _| listed.contains(key));
    for keys in difference.unknown.chunk_by(|one, other| namespace_of(one) == namespace_of(other)) {
        import.namespace(keys).await?;
    }
    Ok(Ok(import.notices))
}

fn namespace_of(key: &str) -> Option<&str> {
    Some(key.split_once('/')?.0)
}

struct Import<'a> {
    operator: &'a Operator,
    repo: &'a BackupRepo,
    withheld: &'a mut Withheld,
    notices: Vec<Blocker>,
}

impl Import<'_> {
    /// The keys are those of one namespace's entries.
    async fn namespace(&mut self, keys: &[&str]) -> anyhow::Result<()> {
        let (operator, repo) = (self.operator, self.repo);
        let is_watched = |name: &&str| operator.scopes.iter().any(|it| it.is_empty() || it == name);
        let Some(namespace) = keys.first().and_then(|key| namespace_of(key)).filter(is_watched) else {
            return Ok(());
        };
        let Some(uid) = namespace_uid(operator, namespace).await? else { return Ok(()) };
        let catalogue = gateway(operator, &repo.name_any(), CATALOGUE);
        let is_its = |maker: &Option<String>| may_have(repo, namespace, &uid, maker.as_deref());
        for key in keys {
            if self.withheld.get(*key).is_some_and(|maker| !is_its(maker)) {
                continue;
            }
            self.withheld.remove(*key);
            match serde_json::from_slice::<Entry>(&catalogue.get(key).await?) {
                Ok(entry) if is_its(&entry.record.namespace_uid) => self.create(namespace, key, entry).await,
                Ok(entry) => drop(self.withheld.insert((*key).to_owned(), entry.record.namespace_uid)),
                Err(error) => self.notice(format!("{} cannot be read: {error}", catalogue.path(key))),
            }
        }
        let is_withholding = keys.iter().any(|key| self.withheld.contains_key(*key));
        self.notices.extend(is_withholding.then(|| grant_missing(repo, namespace, &uid)));
        Ok(())
    }

    async fn create(&mut self, namespace: &str, key: &str, entry: Entry) {
        let namesake = self.operator.caches.backups.get(namespace, &entry.name);
        if namesake.as_ref().is_none_or(|it| it.0.as_ref().is_ok_and(|it| !may_own_entry(self.repo, it, key)))
        {
            let backup = imported(namespace, self.repo, entry, namesake.is_some());
            self.execute(namespace, &Action::Create(Object::Backup(backup.into()))).await;
        }
    }

    async fn execute(&mut self, namespace: &str, action: &Action) {
        match act::execute(&self.operator.client, namespace, action).await {
            Err(error) if !error.is_stale() => {
                self.notice(format!("cannot {action} in {namespace}: {error}"))
            }
            _ => {}
        }
    }

    fn notice(&mut self, why: String) {
        self.notices.push(Blocker::new(
            Code::BackupFailing,
            format!("BackupRepo/{}", self.repo.name_any()),
            why,
        ));
    }
}
