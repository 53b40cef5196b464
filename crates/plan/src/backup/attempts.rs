//! A full backup under way: who takes each piece, and what happens when that fails.

use std::time::Duration;

use ballast_api::{
    Component, MemberStatus,
    dataprotection::{Attempt, BackupPhase, BackupRecord, Piece},
};
use ballast_model::{
    Progress, Role,
    backup::{Activity, JobState},
};
use kube::ResourceExt;

use super::{Observed, WHILE_RUNNING, Work, beginning, is_of};

const USUAL_RETRIES: u32 = 2;
/// Whatever ended one attempt would most likely end an immediate second one too.
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(5);
/// Agents need this long to find a new operator.
pub(super) const WARM_UP: Duration = Duration::from_secs(15);

pub fn advance(observed: &Observed, record: &mut BackupRecord, work: &mut Work) {
    work.recheck(WHILE_RUNNING);
    let (mut progress, mut groups) = (Vec::new(), Vec::new());
    for piece in &mut record.pieces {
        let group = observed
            .components
            .iter()
            .find(|it| is_of(piece, it) && it.metadata.deletion_timestamp.is_none());
        groups.extend(group);
        match group {
            _ if piece.taken.is_some() => {}
            None => {
                return work
                    .fail(observed, format!("{} was deleted before it was backed up", piece.component));
            }
            Some(group) if piece.attempt.is_some() => match follow(observed, group, piece, work) {
                Ok(so_far) => progress.push(so_far),
                Err(why) => {
                    let member = piece.attempt.take().map(|it| it.member.to_string()).unwrap_or_default();
                    record.failures.push((observed.now, format!("{member}: {why}")));
                }
            },
            Some(group) => match (source(observed, group, record.failures.len()), record.failures.last()) {
                (_, Some((at, why))) if observed.since(*at) < BETWEEN_ATTEMPTS => {
                    work.wait(observed, format!("it is about to begin again, after {why}"))
                }
                (None, _) if group.spec.stopped => {
                    work.wait(observed, format!("{} is stopped", piece.component))
                }
                (None, _) => work.wait(observed, format!("no member of {} is ready", piece.component)),
                (Some(member), _) => {
                    let name = format!("{}-{}", record.id, observed.now.as_millisecond());
                    piece.attempt =
                        Some(Attempt { name, member: member.name.clone(), since: observed.now, take: None });
                }
            },
        }
        progress.extend(
            piece.taken.as_ref().map(|it| Progress { done_bytes: it.raw_bytes, total_bytes: it.raw_bytes }),
        );
    }
    work.status.progress = Some(progress.into_iter().sum());

    let policy = observed.shelf.policy(&observed.backup.spec.backup_policy_name);
    let retries = policy.and_then(|it| it.spec.backoff_limit).unwrap_or(USUAL_RETRIES) as usize;
    if let Some((_, why)) = record.failures.last().filter(|_| record.failures.len() > retries) {
        work.fail(observed, format!("the last of {} attempts failed on {why}", record.failures.len()));
    } else if record.pieces.iter().all(|it| it.taken.is_some()) {
        complete(observed, record, &groups, work);
    }
}

fn complete(observed: &Observed, record: &mut BackupRecord, groups: &[&Component], work: &mut Work) {
    for piece in record.pieces.iter().filter(|it| it.slots.is_some()) {
        match groups.iter().find(|it| is_of(piece, it)).map(|it| beginning::slots(it)) {
            Some(Ok(slots)) if slots == piece.slots => {}
            Some(Err(why)) => return work.wait(observed, why),
            _ => {
                return work
                    .fail(observed, format!("slots of {} moved while it was backed up", piece.component));
            }
        }
    }
    record.pieces.iter_mut().for_each(|it| it.attempt = None);
    record.completed = record.pieces.iter().filter_map(|it| Some(it.taken.as_ref()?.finished)).max();
    record.is_tidy = record.failures.is_empty();
    work.plan.chores.push(observed.entry(record));
    (work.phase, work.status.progress) = (BackupPhase::Completed, None);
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

/// Fails if the attempt has.
fn follow(
    observed: &Observed,
    group: &Component,
    piece: &mut Piece,
    work: &mut Work,
) -> Result<Progress, String> {
    let Some(attempt) = &mut piece.attempt else { return Ok(Progress::default()) };
    let member = group.member(&attempt.member).ok_or(format!("it has left {}", group.name_any()))?;
    let Some(report) = activity(observed, group, member).and_then(|it| it.jobs.get(&attempt.name)) else {
        if !member.ready && observed.listening_for > WARM_UP {
            return Err("its pod went away, or stopped answering".into());
        }
        if observed.since(attempt.since) > WARM_UP {
            work.wait(observed, format!("the agent of {} has not said how far it is", attempt.member));
        }
        return Ok(Progress::default());
    };
    if *attempt.take.get_or_insert_with(|| report.take.clone()) != report.take {
        return Err("its pod or its agent restarted".into());
    }
    match &report.state {
        JobState::Failed(why) => return Err(why.clone()),
        JobState::Done(taken) => piece.taken = Some((**taken).clone()),
        JobState::Running(transfer) => {
            transfer
                .obstacle
                .iter()
                .for_each(|why| work.wait(observed, format!("{}: {why}", attempt.member)));
            return Ok(transfer.progress);
        }
    }
    Ok(Progress::default())
}
