//! How a repository's catalogue differs from the Backups that there are, and who may have its entries.

use std::collections::BTreeSet;

use ballast_api::{
    dataprotection::{Backup, BackupRepo},
    labels,
};
use ballast_model::{Blocker, Code};
use kube::ResourceExt;

pub(super) fn object(repo: &BackupRepo) -> String {
    format!("BackupRepo/{}", repo.name_any())
}

/// Whether the namespace with this UID may have a backup that the one with the UID `maker` made under the same name.
pub fn may_have(repo: &BackupRepo, namespace: &str, uid: &str, maker: Option<&str>) -> bool {
    let granted = repo.annotations().get(&format!("{}{namespace}", labels::GRANT));
    maker == Some(uid) || granted.is_some_and(|it| it.trim() == uid)
}

pub fn grant_missing(repo: &BackupRepo, namespace: &str, uid: &str) -> Blocker {
    let (name, prefix) = (repo.name_any(), labels::GRANT);
    let why = format!("{name} has backups that another namespace of this name made, and withholds them");
    Blocker::new(Code::GrantMissing, format!("Namespace/{namespace}"), why).with_command(format_args!(
        "kubectl annotate --overwrite backuprepo {name} {prefix}{namespace}={uid}"
    ))
}

fn title(backup: &Backup) -> String {
    format!("{}/{}", backup.namespace().unwrap_or_default(), backup.name_any())
}

fn is_imported(backup: &Backup) -> bool {
    backup.annotations().contains_key(labels::BACKUP_ID)
}

/// Its key in the repository's catalogue, if that is where it belongs.
fn key_in(repo: &BackupRepo, backup: &Backup) -> Option<String> {
    let (at, id) = match backup.record() {
        Some(record) => (record.location()?.repo.as_str(), record.id.as_str()),
        None => backup.annotations().get(labels::BACKUP_ID)?.split_once('/')?,
    };
    (at == repo.name_any()).then(|| entry_key(&backup.namespace().unwrap_or_default(), id))
}

pub fn entry_key(namespace: &str, id: &str) -> String {
    format!("{namespace}/{id}.json")
}

/// Whether the Backup that has an entry's name may be that entry's own. An archive is listed just before its
/// record is stored, so it can have got that since the catalogue was compared.
pub fn may_own_entry(repo: &BackupRepo, namesake: &Backup, key: &str) -> bool {
    namesake.is_unfinished() || key_in(repo, namesake).as_deref() == Some(key)
}

/// It is the repository object's own, so a Kubernetes that is made anew finds every backup.
pub fn tombstone(repo: &BackupRepo, entry_key: &str) -> String {
    format!("{entry_key}.forgotten-by-{}", repo.uid().unwrap_or_default())
}

/// Why a deleted repository has to stay: without its gateway, no Backup could take its files along.
pub(super) fn holder(repo: &BackupRepo, backups: &[&Backup]) -> Option<Blocker> {
    let held: Vec<_> = backups.iter().filter(|it| !is_imported(it) && key_in(repo, it).is_some()).collect();
    let why = format!("delete its {} Backups first, such as {}", held.len(), title(held.first()?));
    Some(Blocker::new(Code::BackupWaiting, object(repo), why))
}

#[derive(Default)]
pub struct Difference<'a> {
    /// Entries that have no Backup.
    pub unknown: Vec<&'a str>,
    /// Backups that were found here, and that the Kubernetes which made them has since deleted.
    pub withdrawn: Vec<&'a Backup>,
    /// Backups that were made here, and that it no longer lists.
    lost: Vec<&'a Backup>,
}

impl Difference<'_> {
    /// Fails if an edit has led the repository away from its backups. Nothing may then be stored or imported.
    pub fn judge(&self, repo: &BackupRepo, location: &str) -> Result<Option<Blocker>, Blocker> {
        let former = repo.status.as_ref().and_then(|it| it.location.as_deref()).filter(|it| *it != location);
        let Some(first) = self.lost.first() else { return Ok(None) };
        let lost = format!("{} of its backups, such as {}", self.lost.len(), title(first));
        let Some(former) = former else {
            let why = format!("the store no longer lists {lost}");
            return Ok(Some(Blocker::new(Code::BackupFailing, object(repo), why)));
        };
        let why = format!("it was edited to use {location}, which lacks {lost}; they are at {former}");
        Err(Blocker::new(Code::RepositoryFailed, object(repo), why).with_remedy(
            "Take the edit back, or copy every object to the new location. To start afresh there and keep \
            these backups, take the edit back and make another BackupRepo. Members keep their logs meanwhile.",
        ))
    }
}

/// The catalogue was listed between `before` and `after`, so what only one of them has proves nothing.
pub fn compare<'a>(
    repo: &BackupRepo,
    listed: &'a BTreeSet<String>,
    before: &[&'a Backup],
    after: &[&Backup],
) -> Difference<'a> {
    let keys =
        |backups: &[&Backup]| backups.iter().filter_map(|it| key_in(repo, it)).collect::<BTreeSet<_>>();
    let known = &keys(before) | &keys(after);
    let is_unknown = |key: &&String| {
        key.ends_with(".json") && !known.contains(*key) && !listed.contains(&tombstone(repo, key))
    };
    let is_staying = |backup: &Backup| {
        after.iter().any(|it| it.uid() == backup.uid() && it.metadata.deletion_timestamp.is_none())
    };
    let is_absent = |it: &&Backup| {
        (it.is_whole() || it.is_archive())
            && key_in(repo, it).is_some_and(|key| !listed.contains(&key))
            && is_staying(it)
    };
    let (withdrawn, lost): (Vec<_>, Vec<_>) =
        before.iter().copied().filter(is_absent).partition(|it| is_imported(it));
    Difference { unknown: listed.iter().filter(is_unknown).map(String::as_str).collect(), withdrawn, lost }
}
