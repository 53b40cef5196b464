//! A cluster's BackupPolicies and BackupSchedules, and the archiving that they ask for.

use std::collections::BTreeMap;

use ballast_api::{
    Archive, Blueprint, ComponentSpec, Opaque,
    dataprotection::{
        Backup, BackupPhase, BackupPolicy, BackupSchedule, BackupSpec, ClusterBackup, DesiredBackups,
        Encryption, Schedule, VerificationPhase, policy_name, schedule_name,
    },
    kubeblocks::text,
    labels,
};
use ballast_model::{
    Blocker, Code, Severity,
    backup::{Method, Rules},
};
use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{Resource, ResourceExt};

use super::{Observed, Plan, upgrade::UpgradeBackups};
use crate::{
    Action, Kind, Object,
    backup::{self, BackupIndex},
    ownership::is_ours,
};

const USUAL_CRON: &str = "0 18 * * *";
/// A backup that waits for less is not worth a word on its cluster.
const PATIENCE: SignedDuration = SignedDuration::from_secs(60);

/// What a Component's spec is told about its backups.
pub struct Protection {
    pub archive: Option<Archive>,
    pub awaits_backup: bool,
}

/// Returns that for each Component that can be backed up.
pub fn converge(
    blueprint: &Blueprint,
    desired: Option<&DesiredBackups>,
    observed: &Observed,
    plan: &mut Plan,
) -> BTreeMap<String, Protection> {
    let mut protections = BTreeMap::new();
    let Some(index) = &observed.index else {
        if desired.and_then(|it| it.settings.as_ref()).is_some_and(|it| it.enabled || it.pitr_enabled) {
            plan.blockers.push(Blocker::new(
                Code::BackupFailing,
                "spec.backup",
                "the chart's value backups is off",
            ));
        }
        return protections;
    };
    let cluster = &observed.owner.name;
    for (name, spec) in
        blueprint.components.iter().filter(|it| it.1.shard.as_ref().is_none_or(|it| it.ordinal == 0))
    {
        let Some(rules) = observed.catalogue.definition(&spec.definition).and_then(|it| it.backup.as_ref())
        else {
            continue;
        };
        let found = index.policy(&policy_name(cluster, spec.entry_name()));
        let mut policy = found.cloned().unwrap_or_else(|| first_policy(observed, index, spec, rules));
        let found_schedule = index.schedule(&schedule_name(cluster, spec.entry_name()));
        let mut schedule = found_schedule.cloned().unwrap_or_else(|| first_schedule(observed, spec, rules));
        if !adopt(policy.meta_mut(), observed) || !adopt(schedule.meta_mut(), observed) {
            let why = format!(
                "{} belongs to another cluster, whose names clash with this one's",
                policy.name_any()
            );
            plan.blockers.push(Blocker::new(Code::BackupFailing, format!("Component/{name}"), why));
            continue;
        }
        desired.inspect(|desired| follow(desired.settings.as_ref(), rules, &mut policy, &mut schedule));

        let is_enabled = |log: &&Method| {
            schedule.spec.schedules.iter().any(|it| it.is_enabled() && log.is_called(&it.backup_method))
        };
        let (log, existing) = (rules.log.as_ref().filter(is_enabled), observed.own_component(name));
        let destination = log.and_then(|_| match index.destination(&policy) {
            Ok(repo) => Some(Archive { repo: repo.name_any(), passphrase: policy.spec.passphrase() }),
            Err(why) => {
                plan.blockers.push(Blocker::new(Code::ArchiveFailing, format!("Component/{name}"), why));
                existing?.spec.archive.clone()
            }
        });
        let has_repository =
            index.destination(&policy).is_ok() || text(&policy.spec.backup_repo_name).is_some();
        let for_upgrade = existing.filter(|_| has_repository).map(|component| UpgradeBackups {
            component,
            index,
            rules,
            now: observed.now,
        });
        plan.upkeep.extend(
            for_upgrade
                .as_ref()
                .and_then(UpgradeBackups::due)
                .map(|it| Action::Create(Object::Backup(it.into()))),
        );
        let awaits_backup =
            spec.held_version().is_some() && has_repository && for_upgrade.is_none_or(|it| !it.has_recent());
        protections.insert(name.clone(), Protection { archive: destination, awaits_backup });
        if let Some((log, location)) =
            log.zip(existing.and_then(|it| it.archive())).filter(|it| index.archive_at(&it.1).is_none())
        {
            let spec = BackupSpec {
                backup_policy_name: policy.name_any(),
                backup_method: log.usual_name().into(),
                ..BackupSpec::default()
            };
            let wanted = backup::request(
                policy.namespace(),
                backup::archive_name(name, log.usual_name(), &location),
                spec,
            );
            plan.upkeep.extend(
                index
                    .backup(&wanted.name_any())
                    .is_none()
                    .then(|| Action::Create(Object::Backup(wanted.into()))),
            );
        }
        plan.blockers.extend(notice(observed, index, &policy, &schedule));
        let archive = existing.and_then(|it| index.archive_at(&it.archive()?));
        plan.blockers.extend(archive.and_then(backup::gap).cloned());
        let write = |is_new, object| if is_new { Action::Create(object) } else { Action::Replace(object) };
        plan.upkeep
            .extend((found != Some(&policy)).then(|| write(found.is_none(), Object::Policy(policy.into()))));
        plan.upkeep.extend(
            (found_schedule != Some(&schedule))
                .then(|| write(found_schedule.is_none(), Object::Schedule(schedule.into()))),
        );
    }
    protections
}

/// One that was applied together with its cluster has no owner yet.
fn adopt(object: &mut ObjectMeta, observed: &Observed) -> bool {
    let (own, owner) = (object.labels.get_or_insert_default(), &observed.owner);
    for (key, value) in
        [(labels::OWNER, &owner.uid), (labels::CLUSTER, &owner.name), (labels::INSTANCE, &owner.name)]
    {
        own.entry(key.into()).or_insert_with(|| value.clone());
    }
    // The cluster's name alone: a namesake that lost its finalizer has left it behind.
    own.get(labels::CLUSTER) == Some(&owner.name)
        && own.insert(labels::OWNER.into(), owner.uid.clone()).is_some()
}

fn methods(rules: &Rules) -> impl Iterator<Item = &Method> {
    [&rules.full].into_iter().chain(&rules.log)
}

/// What was encrypted stays so, in a policy that is made anew and in that of a restored copy.
fn first_policy(
    observed: &Observed,
    index: &BackupIndex,
    spec: &ComponentSpec,
    rules: &Rules,
) -> BackupPolicy {
    let mut policy =
        BackupPolicy::new(&policy_name(&observed.owner.name, spec.entry_name()), Default::default());
    policy.metadata.namespace = Some(observed.owner.namespace.clone());
    let named = |name: &str| Opaque::of(&BTreeMap::from([("name", name)]));
    policy.spec.backup_methods =
        Some(methods(rules).flat_map(|it| &it.aliases).map(|it| named(it)).collect());
    let earlier = index
        .of_policy(&policy.name_any())
        .filter_map(|it| it.record())
        .max_by_key(|it| it.started)
        .and_then(|it| it.location());
    let restored = spec.bootstrap.origin.restore().map(|it| (&it.location.repo, it.passphrases().last()));
    if let Some((repo, passphrase)) = earlier.map(|it| (&it.repo, it.passphrase.as_ref())).or(restored) {
        let is_default = index.repo(repo).is_none_or(|it| it.is_default());
        policy.spec.backup_repo_name = (!is_default).then(|| repo.clone());
        let passphrase = passphrase.cloned();
        policy.spec.encryption_config =
            passphrase.map(|it| Encryption { algorithm: None, pass_phrase_secret_key_ref: it });
    }
    policy
}

fn first_schedule(observed: &Observed, spec: &ComponentSpec, rules: &Rules) -> BackupSchedule {
    let mut schedule =
        BackupSchedule::new(&schedule_name(&observed.owner.name, spec.entry_name()), Default::default());
    schedule.metadata.namespace = Some(observed.owner.namespace.clone());
    schedule.spec.backup_policy_name = policy_name(&observed.owner.name, spec.entry_name());
    schedule.spec.schedules = methods(rules).map(idle).collect();
    schedule
}

fn idle(method: &Method) -> Schedule {
    Schedule {
        backup_method: method.usual_name().into(),
        cron_expression: USUAL_CRON.into(),
        enabled: Some(false),
        retention_period: Some(Schedule::USUAL_RETENTION.into()),
        ..Schedule::default()
    }
}

/// The manifest decides the first nameless entry of each method, and turns them off when it stops asking.
fn follow(
    settings: Option<&ClusterBackup>,
    rules: &Rules,
    policy: &mut BackupPolicy,
    schedule: &mut BackupSchedule,
) {
    let is_marked = schedule.annotations().contains_key(labels::FOLLOWS_CLUSTER);
    match settings {
        Some(_) => drop(schedule.annotations_mut().insert(labels::FOLLOWS_CLUSTER.into(), "true".into())),
        None if is_marked => drop(schedule.annotations_mut().remove(labels::FOLLOWS_CLUSTER)),
        None => return,
    }
    let (settings, spec) = (settings.cloned().unwrap_or_default(), &mut schedule.spec);
    let set = |field: &mut Option<String>, wanted| *field = text(wanted).map(String::from).or(field.take());
    for (method, is_enabled) in methods(rules).zip([settings.enabled, settings.pitr_enabled]) {
        let is_its = |it: &Schedule| text(&it.name).is_none() && method.is_called(&it.backup_method);
        if !spec.schedules.iter().any(is_its) {
            spec.schedules.push(idle(method));
        }
        if let Some(entry) = spec.schedules.iter_mut().find(|it| is_its(it)) {
            entry.enabled = Some(is_enabled);
            text(&settings.cron_expression).inspect(|cron| entry.cron_expression = (*cron).into());
            entry.retention_count = settings.retention_count;
            set(&mut entry.retention_period, &settings.retention_period);
        }
    }
    spec.starting_deadline_minutes = settings.starting_deadline_minutes;
    spec.verify_cron_expression = text(&settings.verify_cron_expression).map(String::from);
    set(&mut policy.spec.backup_repo_name, &settings.repo_name);
}

/// Nobody looks at backups until they are needed, so their troubles show on the cluster.
fn notice(
    observed: &Observed,
    index: &BackupIndex,
    policy: &BackupPolicy,
    schedule: &BackupSchedule,
) -> Option<Blocker> {
    let name = policy.name_any();
    let is_ours =
        |it: &&Backup| !it.is_archive() && it.record().is_none_or(|it| it.cluster_uid == observed.owner.uid);
    let full =
        || index.of_policy(&name).filter(is_ours).filter(|it| it.metadata.deletion_timestamp.is_none());
    let last = full()
        .filter(|it| !it.is_unfinished())
        .max_by_key(|it| it.status.as_ref().map(|it| it.completion_timestamp));
    let failed = last.filter(|it| {
        it.phase() == BackupPhase::Failed || it.verification_phase() == Some(VerificationPhase::Failed)
    });
    let of_backups = full()
        .filter(|it| it.is_unfinished())
        .chain(failed)
        .chain(
            last.and_then(|it| index.archive_at(it.record()?.location()?))
                .filter(|it| it.verification_phase() == Some(VerificationPhase::Failed)),
        )
        .filter_map(|it| it.status.as_ref())
        .flat_map(|it| &it.outline.blockers);
    let is_asked = schedule.spec.schedules.iter().any(Schedule::is_enabled);
    let of_schedule = schedule.status.iter().filter(|_| is_asked).flat_map(|it| &it.outline.blockers);
    let is_old = |it: &Blocker| it.since.is_some_and(|since| observed.now.duration_since(since) > PATIENCE);
    let matters =
        |it: &&Blocker| it.code == Code::BackupFailing || it.severity() == Severity::Fault && is_old(it);
    match of_backups.chain(of_schedule).find(matters) {
        Some(cause) => Some(Blocker::new(Code::BackupFailing, &cause.object, &cause.evidence)),
        None => index
            .destination(policy)
            .err()
            .filter(|_| is_asked)
            .map(|why| Blocker::new(Code::BackupFailing, format!("BackupPolicy/{name}"), why)),
    }
}

/// What goes with a deleted cluster. Its backups do only if it says so.
pub fn disposal(wipes: bool, observed: &Observed) -> Vec<Action> {
    let Some(index) = &observed.index else { return Vec::new() };
    let policies = index.policies.iter().map(|it| (Kind::BackupPolicy, &it.metadata));
    let schedules = index.schedules.iter().map(|it| (Kind::BackupSchedule, &it.metadata));
    let own = schedules.chain(policies).filter(|it| is_ours(it.1, &observed.owner));
    let backups = index
        .backups
        .iter()
        .filter(|it| wipes && it.record().is_some_and(|it| it.cluster_uid == observed.owner.uid));
    backups
        .map(|it| (Kind::Backup, &it.metadata))
        .chain(own)
        .filter_map(|(kind, object)| Action::delete(kind, object))
        .collect()
}
