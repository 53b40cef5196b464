//! What each group, and each verification, may use of a repository.

use ballast_api::{Component, dataprotection::Backup, labels};
use ballast_model::backup::{
    Replay, Restore,
    access::{Access, AccessList},
};
use kube::ResourceExt;

use super::{folder, group_backups, verification::verifier};

pub fn list<'a>(
    repo: &str,
    components: impl Iterator<Item = &'a Component>,
    backups: impl Iterator<Item = &'a Backup>,
) -> AccessList {
    let groups = components.filter_map(|it| Some((it.namespace()?, it.name_any(), of_group(repo, it)?)));
    let verifiers = backups.filter_map(|it| Some((it.namespace()?, verifier(it)?, of_verifier(repo, it)?)));
    let mut list = AccessList::default();
    for (namespace, name, access) in groups.chain(verifiers) {
        list.0.entry(namespace).or_default().insert(name, access);
    }
    list
}

/// A group has its own folder in every repository, so that no backup has to wait for the list.
pub fn of_group(repo: &str, group: &Component) -> Option<Access> {
    let restore = group
        .spec
        .bootstrap
        .origin
        .restore()
        .filter(|it| it.location.repo == repo && !group.is_independent());
    Some(Access {
        owner: group.labels().get(labels::OWNER)?.clone(),
        own: folder(group),
        read_only: restore.into_iter().flat_map(folders).collect(),
    })
}

fn folders(restore: &Restore) -> impl Iterator<Item = String> {
    let log = (restore.replay != Replay::Nothing).then(|| restore.location.log());
    [restore.folder().to_owned(), restore.location.keys()].into_iter().chain(log)
}

/// Nothing, unless a verification is under way.
pub fn of_verifier(repo: &str, backup: &Backup) -> Option<Access> {
    let locations = group_backups(backup).iter().map(|it| &it.location).filter(|it| it.repo == repo);
    let read_only = locations.map(|it| it.folder.clone()).collect();
    verifier(backup).and(Some(Access { owner: backup.uid()?, own: None, read_only }))
}
