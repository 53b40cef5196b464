//! From a new Backup to its record.

use ballast_api::{
    Component, Retention,
    dataprotection::{
        Backup, BackupPhase, BackupRecord, BackupRepo, BackupSpec, Entry, GroupBackup, Scratch, snapshot,
    },
    kubeblocks::choices,
    labels,
};
use ballast_model::{Blocker, Code, Format, Slots, backup::BackupLocation};
use ballast_protocol::GroupPhase;
use ballast_render::{digest, secret};
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{Resource, ResourceExt};

use super::{
    context::{Answer, Observed, Outcome, Question, Work, request},
    folder, repository,
};
use crate::{Action, Change, Edits, Kind, Object, Target};

enum Obstacle {
    NotNow(String),
    Never(String),
}

/// The passwords that the cluster had, for those that are restored in the same Kubernetes.
pub fn accounts_secret(id: &str) -> String {
    format!("backup-{id}-accounts")
}

/// The Backup for an entry of a repository's catalogue.
pub fn imported(namespace: &str, repo: &BackupRepo, entry: Entry, is_name_taken: bool) -> Backup {
    let (owner, repo) = (repo.owner_ref(&()), &repo.name_any());
    let spec = BackupSpec {
        backup_policy_name: entry.backup_policy_name,
        backup_method: entry.backup_method,
        deletion_policy: Some(Retention::Retain),
        ..BackupSpec::default()
    };
    let name = if is_name_taken {
        format!("{}-{:.8}", entry.name, digest(&(repo, &entry.record.id)))
    } else {
        entry.name
    };
    let mut backup = request(Some(namespace.into()), name, spec);
    backup.owner_references_mut().extend(owner);
    backup.labels_mut().extend(
        [labels::INSTANCE, labels::CLUSTER].map(|key| (key.to_owned(), entry.record.cluster.clone())),
    );
    backup.annotations_mut().extend([
        (labels::BACKUP_ID.into(), format!("{repo}/{}", entry.record.id)),
        (snapshot::ANNOTATION.into(), entry.manifest.0.to_string()),
    ]);
    backup
}

pub fn begin(observed: &Observed, work: &mut Work) -> Outcome {
    match &observed.answer {
        Some(Ok(Answer::Entry(entry))) => import(observed, &entry.record, work),
        Some(Err(why)) => Outcome::Waiting(observed.waiting(why)),
        _ => match record(observed) {
            Ok((record, group)) => Outcome::Waiting(start(observed, record, group, work)),
            Err(Obstacle::NotNow(why)) => Outcome::Waiting(observed.waiting(why)),
            Err(Obstacle::Never(why)) => Outcome::Failed(why),
        },
    }
}

/// Anybody can write the annotation that names an entry, so the namespace's right to it is checked here too.
fn import(observed: &Observed, listed: &BackupRecord, work: &mut Work) -> Outcome {
    let repo = match super::question(observed.backup, &observed.activities) {
        Some(Question::Entry { repo, .. }) => observed.index.repo(&repo),
        _ => None,
    };
    let Some((repo, uid)) = repo.zip(observed.namespace_uid.as_deref()) else {
        return Outcome::Waiting(observed.waiting("its BackupRepo or its namespace is being deleted"));
    };
    let namespace = observed.backup.namespace().unwrap_or_default();
    if !repository::may_have(repo, &namespace, uid, listed.namespace_uid.as_deref()) {
        return Outcome::Waiting(repository::grant_missing(repo, &namespace, uid));
    }
    let mut record = BackupRecord { is_imported: true, is_cleaned_up: true, ..listed.clone() };
    // The repository may go by another name here.
    record.group_backups.iter_mut().for_each(|it| it.location.repo = repo.name_any());
    work.status.record = Some(record);
    Outcome::Done(())
}

/// Returns what the backup waits for next.
fn start(observed: &Observed, record: BackupRecord, group: &Component, work: &mut Work) -> Blocker {
    let backup = observed.backup;
    if backup.labels().get(labels::CLUSTER) != Some(&record.cluster)
        || !backup.annotations().contains_key(snapshot::ANNOTATION)
    {
        let Some(manifest) = observed.manifest.clone() else {
            return observed.waiting(format!("the cluster {} cannot be read", record.cluster));
        };
        let labels = [labels::INSTANCE, labels::CLUSTER]
            .map(|key| (key.to_owned(), Some(record.cluster.clone())))
            .into();
        work.plan.actions.push(carry(backup, labels, manifest));
        return observed.backing_up("the cluster's manifest is being saved with it");
    }
    if record.log.is_some() {
        work.plan.writes.push(observed.entry(&record));
    } else {
        work.plan.actions.push(Action::Create(Object::Secret(accounts(observed, &record, group).into())));
    }
    (work.phase, work.status.record) = (BackupPhase::Running, Some(record));
    observed.backing_up("it is beginning")
}

/// Gives a Backup its cluster's manifest.
pub fn carry(backup: &Backup, labels: Edits, manifest: String) -> Action {
    let annotations = [(snapshot::ANNOTATION.to_owned(), Some(manifest))].into();
    Action::Patch(Target::new(Kind::Backup, &backup.metadata), Change::Metadata { labels, annotations })
}

fn accounts(observed: &Observed, record: &BackupRecord, group: &Component) -> Secret {
    let passwords = group.spec.accounts.iter().filter_map(|account| {
        let found = observed.secrets.iter().find(|it| it.name_any() == account.secret)?;
        Some((digest(&account.name), found.data.as_ref()?.get(secret::PASSWORD)?.clone()))
    });
    let metadata = ObjectMeta {
        name: Some(accounts_secret(&record.id)),
        owner_references: observed.backup.owner_ref(&()).map(|it| vec![it]),
        ..ObjectMeta::default()
    };
    Secret { metadata, data: Some(passwords.collect()), ..Secret::default() }
}

fn record<'a>(observed: &Observed<'a>) -> Result<(BackupRecord, &'a Component), Obstacle> {
    let (backup, spec) = (observed.backup, &observed.backup.spec);
    if let Some(refusal) = spec.findings("spec").iter().find(|it| it.code == Code::InvalidSpec) {
        return Err(Obstacle::NotNow(refusal.to_string()));
    }
    let policy = observed.index.policy(&spec.backup_policy_name).ok_or_else(|| {
        let known = choices(observed.index.policies.iter().map(|it| it.name_any()));
        Obstacle::NotNow(format!(
            "there is no BackupPolicy {:?}; this namespace has: {known}",
            spec.backup_policy_name
        ))
    })?;
    let groups = super::schedule::groups(policy, &observed.components);
    let first =
        *groups.first().ok_or(Obstacle::NotNow(format!("{} belongs to no component", policy.name_any())))?;
    let rules = observed.catalogue.definition(&first.spec.definition).and_then(|it| it.backup.as_ref());
    let rules = rules.ok_or(Obstacle::Never(format!("{} has no data", first.spec.definition)))?;
    let log = rules.log.as_ref().filter(|it| it.is_called(&spec.backup_method));
    if log.is_none() && !rules.full.is_called(&spec.backup_method) {
        let (method, engine) = (&spec.backup_method, &first.spec.definition);
        return Err(Obstacle::Never(format!(
            "{method:?} is no method of {engine}; choose from: {}",
            choices(rules.full.names())
        )));
    }
    let (id, group_backups) = if log.is_some() {
        let location = first
            .archive()
            .ok_or(Obstacle::NotNow("the log is not being archived; set spec.backup.pitrEnabled".into()))?;
        (format!("log-{}", digest(&location.folder)), vec![group_backup(first, location, None)])
    } else {
        let repo = observed.index.destination(policy).map_err(Obstacle::NotNow)?.name_any();
        let location =
            |folder| BackupLocation { repo: repo.clone(), folder, passphrase: policy.spec.passphrase() };
        let of_group = |group: &&Component| {
            let has_data =
                group.record().is_some_and(|it| it.assignment.phase() != GroupPhase::Bootstrapping);
            let folder =
                folder(group).filter(|_| has_data).ok_or(format!("{} has no data yet", group.name_any()))?;
            Ok(group_backup(group, location(folder), slots(group)?))
        };
        let group_backups: Vec<GroupBackup> =
            groups.iter().map(of_group).collect::<Result<_, String>>().map_err(Obstacle::NotNow)?;
        if first.spec.shard.is_some()
            && Slots::union(group_backups.iter().flat_map(|it| &it.slots)).len() < Slots::COUNT
        {
            return Err(Obstacle::NotNow("some slots have no owner".into()));
        }
        (backup.uid().unwrap_or_default(), group_backups)
    };
    if let Some(why) = group_backups.first().and_then(|it| observed.obstacle(&it.location.repo)) {
        return Err(Obstacle::NotNow(why));
    }
    let record = BackupRecord {
        format: Format,
        id,
        cluster: first.cluster_name().into(),
        cluster_uid: first.labels().get(labels::OWNER).cloned().unwrap_or_default(),
        namespace_uid: observed.namespace_uid.clone(),
        entry: first.spec.entry_name().into(),
        definition: first.spec.definition.clone(),
        version: first.data_version().clone(),
        method: log.unwrap_or(&rules.full).name.clone(),
        scratch: scratch(first),
        group_backups,
        started: observed.now,
        completed: None,
        failures: Vec::new(),
        log: log.map(|_| Default::default()),
        is_cleaned_up: false,
        is_imported: false,
        is_growing: false,
        listed_as: String::new(),
        former_passphrases: Default::default(),
    };
    Ok((record, first))
}

fn group_backup(group: &Component, location: BackupLocation, slots: Option<Slots>) -> GroupBackup {
    GroupBackup { component: group.name_any(), location, slots, attempt: None, taken: None }
}

/// What a shard owns. A key that moves while its two shards are read could be in neither's backup.
pub fn slots(group: &Component) -> Result<Option<Slots>, String> {
    let Some(shard) = &group.spec.shard else { return Ok(None) };
    if shard.record.as_ref().is_some_and(|it| !it.moves.is_empty()) {
        return Err("slots are being moved between shards".into());
    }
    let slots = group.status.as_ref().and_then(|it| it.slots.clone());
    slots.map(Some).ok_or(format!("{} cannot say which slots it owns", group.name_any()))
}

fn scratch(group: &Component) -> Scratch {
    let (pod, mut claim) = (&group.spec.pod, group.spec.data_claim.clone());
    // The scratch pod has one volume for what may have been on several.
    let bytes: u64 = group.spec.extra_claims.iter().chain([&claim]).filter_map(|it| it.size.bytes()).sum();
    let members = group.status.iter().flat_map(|it| &it.members).filter(|_| claim.limit.is_some());
    let grown = members.filter_map(|it| it.storage.as_ref()?.bytes());
    (claim.size, claim.limit) = (ballast_api::Quantity::from_bytes(grown.fold(bytes, u64::max)), None);
    // The volumes that it selects are the members'.
    claim.selector = None;
    Scratch {
        image: group.upgraded_to().map(|it| it.image.clone()).or(pod.image.clone()),
        extensions: group.upgraded_to().map_or(&pod.extensions, |it| &it.extensions).clone(),
        resources: pod.resources.clone(),
        scheduling: pod.scheduling.clone(),
        claim,
    }
}
