//! A full backup under way: who backs up each group, and what happens when that fails.

use std::time::Duration;

use ballast_api::{
    Component, MemberStatus,
    dataprotection::{Attempt, BackupRecord},
};
use ballast_model::{
    Blocker, Progress, Role,
    backup::{Activity, CompletedBackup, JobState},
};
use kube::ResourceExt;

use super::{
    beginning,
    context::{Observed, Outcome, WHILE_RUNNING, Work},
    is_of,
};

const USUAL_RETRIES: u32 = 2;
/// Whatever ended one attempt would most likely end an immediate second one too.
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(5);
/// Agents need this long to find a new operator.
pub(super) const WARM_UP: Duration = Duration::from_secs(15);

pub fn advance(observed: &Observed, record: &mut BackupRecord, work: &mut Work) -> Outcome {
    work.recheck(WHILE_RUNNING);
    let (mut progress, mut groups, mut causes) = (Vec::new(), Vec::new(), Vec::new());
    for group_backup in &mut record.group_backups {
        let group = observed
            .components
            .iter()
            .find(|it| is_of(group_backup, it) && it.metadata.deletion_timestamp.is_none());
        groups.extend(group);
        match (group, &mut group_backup.attempt) {
            _ if group_backup.taken.is_some() => {}
            (None, _) => {
                return Outcome::Failed(format!(
                    "{} was deleted before it was backed up",
                    group_backup.component
                ));
            }
            (Some(group), Some(attempt)) => match follow(observed, group, attempt, &mut progress) {
                Outcome::Done(taken) => group_backup.taken = Some(taken),
                Outcome::Waiting(cause) => causes.push(cause),
                Outcome::Failed(why) => {
                    let why = format!("{}: {why}", attempt.member);
                    causes.push(pause(observed, &why));
                    record.failures.push((observed.now, why));
                    group_backup.attempt = None;
                }
            },
            (Some(group), None) => {
                causes.push(match (source(observed, group, record.failures.len()), record.failures.last()) {
                    (_, Some((at, why))) if observed.since(*at) < BETWEEN_ATTEMPTS => pause(observed, why),
                    (None, _) if group.spec.stopped => observed
                        .waiting(format!("{} is stopped", group_backup.component))
                        .with_remedy("Start the cluster, or delete the Backup."),
                    (None, _) => {
                        observed.waiting(format!("no member of {} is ready", group_backup.component))
                    }
                    (Some(member), _) => {
                        let name = format!("{}-{}", record.id, observed.now.as_millisecond());
                        let attempt =
                            Attempt { name, member: member.name.clone(), since: observed.now, run_id: None };
                        sending(observed, group_backup.attempt.insert(attempt))
                    }
                })
            }
        }
        progress.extend(
            group_backup
                .taken
                .as_ref()
                .map(|it| Progress { done_bytes: it.raw_bytes, total_bytes: it.raw_bytes }),
        );
    }
    work.status.progress = Some(progress.into_iter().sum());

    let policy = observed.index.policy(&observed.backup.spec.backup_policy_name);
    let retries = policy.and_then(|it| it.spec.backoff_limit).unwrap_or(USUAL_RETRIES) as usize;
    if let Some((_, why)) = record.failures.last().filter(|_| record.failures.len() > retries) {
        return Outcome::Failed(format!("the last of {} attempts failed on {why}", record.failures.len()));
    }
    // Each group that is not backed up has given a cause.
    match causes.into_iter().min_by_key(Blocker::severity) {
        Some(cause) => Outcome::Waiting(cause),
        None => complete(observed, record, &groups, work),
    }
}

fn pause(observed: &Observed, failure: &str) -> Blocker {
    observed.waiting(format!("it is about to begin again, after {failure}"))
}

fn sending(observed: &Observed, attempt: &Attempt) -> Blocker {
    observed.backing_up(format!("{} is sending its data", attempt.member))
}

fn complete(
    observed: &Observed,
    record: &mut BackupRecord,
    groups: &[&Component],
    work: &mut Work,
) -> Outcome {
    for group_backup in record.group_backups.iter().filter(|it| it.slots.is_some()) {
        match groups.iter().find(|it| is_of(group_backup, it)).map(|it| beginning::slots(it)) {
            Some(Ok(slots)) if slots == group_backup.slots => {}
            Some(Err(why)) => return Outcome::Waiting(observed.waiting(why)),
            _ => {
                return Outcome::Failed(format!(
                    "slots of {} moved while it was backed up",
                    group_backup.component
                ));
            }
        }
    }
    record.group_backups.iter_mut().for_each(|it| it.attempt = None);
    record.completed = record.group_backups.iter().filter_map(|it| Some(it.taken.as_ref()?.finished)).max();
    record.is_cleaned_up = record.failures.is_empty();
    work.plan.writes.push(observed.entry(record));
    Outcome::Done(())
}

/// A replica if one is ready. Each failure moves on to the next member, in case it was that member's fault.
fn source<'a>(observed: &Observed, group: &'a Component, failures: usize) -> Option<&'a MemberStatus> {
    let members = &group.status.as_ref()?.members;
    let mut ready: Vec<_> =
        members.iter().filter(|it| it.ready && activity(observed, group, it).is_some()).collect();
    ready.sort_by_key(|it| it.role == Some(Role::Primary));
    ready.get(failures.checked_rem(ready.len())?).copied().filter(|_| !group.spec.stopped)
}

fn activity<'a>(observed: &'a Observed, group: &Component, member: &MemberStatus) -> Option<&'a Activity> {
    observed.activities.get(&(group.name_any(), member.pod_uid.clone()?))
}

fn follow(
    observed: &Observed,
    group: &Component,
    attempt: &mut Attempt,
    progress: &mut Vec<Progress>,
) -> Outcome<CompletedBackup> {
    let Some(member) = group.member(&attempt.member) else {
        return Outcome::Failed(format!("it has left {}", group.name_any()));
    };
    let Some(report) = activity(observed, group, member).and_then(|it| it.jobs.get(&attempt.name)) else {
        return if !member.ready && observed.listening_for > WARM_UP {
            Outcome::Failed("its pod went away, or stopped answering".into())
        } else if activity(observed, group, member).is_some_and(|it| !it.jobs.is_empty()) {
            Outcome::Waiting(
                observed.backing_up(format!("{} is taking earlier backups first", attempt.member)),
            )
        } else if observed.since(attempt.since) > WARM_UP {
            Outcome::Waiting(
                observed.waiting(format!("the agent of {} has not said how far it is", attempt.member)),
            )
        } else {
            Outcome::Waiting(sending(observed, attempt))
        };
    };
    if *attempt.run_id.get_or_insert_with(|| report.run_id.clone()) != report.run_id {
        return Outcome::Failed("its pod or its agent restarted".into());
    }
    match &report.state {
        JobState::Failed(why) => Outcome::Failed(why.clone()),
        JobState::Done(taken) => Outcome::Done((**taken).clone()),
        JobState::Running(transfer) => {
            progress.push(transfer.progress);
            Outcome::Waiting(match &transfer.obstacle {
                Some(why) => observed.waiting(format!("{}: {why}", attempt.member)),
                None => sending(observed, attempt),
            })
        }
    }
}
