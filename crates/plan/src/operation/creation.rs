//! Requests of the types Backup and Restore, which make an object and follow it.

use std::time::Duration;

use ballast_api::{
    Phase,
    dataprotection::{Backup, BackupPhase, choose_policy, snapshot},
    kubeblocks::text,
    labels,
    operations::{BackupRequest, OpsPhase, OpsStatus, RestoreRequest},
    zalando::Postgresql,
};
use ballast_model::{Blocker, Code, Severity};
use kube::{Resource, ResourceExt, core::DynamicObject};

use super::context::{CLUSTER_PATIENCE, Observed, Plan, Write, seconds};
use crate::backup::{self, BackupIndex};

/// A Backup's changes do not run a pass for its request.
const MEANWHILE: Duration = Duration::from_secs(1);

enum Creation {
    Make(Write),
    Missing(String),
    Underway(Blocker),
    Done,
    Failed(String),
}

pub fn carry_out(observed: &Observed, status: &OpsStatus) -> Plan {
    let (spec, is_running) = (&observed.request.spec, status.phase == OpsPhase::Running);
    let Some(index) = &observed.index else {
        return observed.end(status, OpsPhase::Failed, "the chart's value backups is off");
    };
    let target = match &spec.restore {
        Some(request) => restore(observed, index, request),
        None => back_up(observed, index, &spec.backup.clone().unwrap_or_default()),
    };
    let started = status.start_timestamp.as_ref().map_or(observed.now, |it| it.0);
    let patience = seconds(spec.pre_condition_deadline_seconds).unwrap_or_default().max(CLUSTER_PATIENCE);
    let is_late = seconds(spec.timeout_seconds).is_some_and(|limit| observed.left(started, limit).is_none());
    let status = |phase, progress: &str| OpsStatus { phase, progress: progress.into(), ..status.clone() };
    let (pending, running) =
        (status(OpsPhase::Pending, OpsStatus::UNCOUNTED), status(OpsPhase::Running, "0/1"));
    let plan = match target {
        Creation::Done => observed.end(&status(OpsPhase::Succeed, "1/1"), OpsPhase::Succeed, ""),
        Creation::Failed(why) => observed.end(&running, OpsPhase::Failed, &why),
        Creation::Make(_) | Creation::Missing(_) if is_running => {
            observed.end(&running, OpsPhase::Aborted, "what it made was deleted")
        }
        Creation::Make(write) => Plan { write: Some(write), recheck: None },
        Creation::Missing(why) if observed.left(started, patience).is_none() => {
            observed.end(&pending, OpsPhase::Failed, &why)
        }
        Creation::Missing(why) => observed.wait(pending, observed.cause(Code::PreconditionUnmet, why)),
        Creation::Underway(_) if is_late => {
            observed.end(&running, OpsPhase::Aborted, "it was not done in time; what it made goes on")
        }
        Creation::Underway(cause) => observed.wait(running, cause),
    };
    Plan { recheck: Some(MEANWHILE), ..plan }
}

fn is_own(observed: &Observed, annotations: &labels::Labels) -> bool {
    annotations.get(labels::REQUEST) == observed.request.metadata.uid.as_ref()
}

fn mark(observed: &Observed, object: &mut impl ResourceExt) {
    object.annotations_mut().insert(labels::REQUEST.into(), observed.request.uid().unwrap_or_default());
}

fn back_up(observed: &Observed, index: &BackupIndex, request: &BackupRequest) -> Creation {
    let (cluster, uid) = (observed.request.spec.cluster(), observed.request.uid().unwrap_or_default());
    let name = text(&request.backup_name).map_or(format!("backup-{cluster}-{uid:.8}"), String::from);
    match index.backup(&name) {
        Some(found) if is_own(observed, found.annotations()) => return follow_backup(observed, found),
        Some(_) => return Creation::Failed(format!("there is a Backup {name} already")),
        None => {}
    }
    let (policy, rules) = match choose_policy(
        observed.components.iter().copied(),
        observed.catalogue,
        text(&request.backup_policy_name),
    ) {
        Ok(chosen) => chosen,
        Err(_) if observed.cluster.is_none() => {
            return Creation::Missing(format!("there is no cluster {cluster:?}"));
        }
        Err(why) => return Creation::Missing(why),
    };
    let mut spec = request.spec();
    spec.backup_policy_name = policy;
    spec.backup_method = text(&request.backup_method).unwrap_or(rules.full.usual_name()).into();
    let mut backup = backup::request(observed.request.namespace(), name, spec);
    mark(observed, &mut backup);
    Creation::Make(Write::Backup(backup.into()))
}

fn follow_backup(observed: &Observed, backup: &Backup) -> Creation {
    let (name, status) = (backup.name_any(), backup.status.clone().unwrap_or_default());
    match backup.phase() {
        BackupPhase::Completed => Creation::Done,
        BackupPhase::Running if backup.is_archive() => Creation::Done,
        BackupPhase::Failed => Creation::Failed(format!(
            "the backup {name} failed: {}",
            status.failure_reason.unwrap_or_default()
        )),
        _ => {
            let cause = status.outline.blockers.into_iter().find(|it| it.severity() != Severity::Notice);
            Creation::Underway(
                cause.unwrap_or(observed.cause(Code::InProgress, format!("the backup {name} has not begun"))),
            )
        }
    }
}

fn restore(observed: &Observed, index: &BackupIndex, request: &RestoreRequest) -> Creation {
    let name = observed.request.spec.cluster();
    if let Some(cluster) = observed.cluster {
        let summary = cluster.summary();
        let mut blockers = summary.iter().flat_map(|it| &it.blockers);
        return match blockers.find(|it| matches!(it.code, Code::RestoreFailed | Code::InvalidSpec)) {
            _ if !is_own(observed, cluster.annotations()) => {
                Creation::Failed(format!("there is a cluster {name} already; a restore makes a new one"))
            }
            Some(cause) => Creation::Failed(cause.to_string()),
            None if summary.as_ref().is_some_and(|it| it.phase == Phase::Running) => Creation::Done,
            None => Creation::Underway(
                observed.cause(Code::InProgress, format!("the cluster {name} is not Running yet")),
            ),
        };
    }
    if let Some(other) = text(&request.backup_namespace)
        .filter(|it| Some(*it) != observed.request.metadata.namespace.as_deref())
    {
        return Creation::Failed(format!("a backup of the namespace {other} can be restored only there"));
    }
    let backup =
        index.backup(&request.backup_name).ok_or(format!("there is no Backup {:?}", request.backup_name));
    let is_meant = |it: &DynamicObject| {
        !observed.request.spec.is_only_for_zalando()
            || it.types.as_ref().is_some_and(|it| it.kind == Postgresql::kind(&()))
    };
    match backup.and_then(|it| snapshot::restored(it, name, &request.restore_point_in_time)) {
        Ok(mut cluster) if is_meant(&cluster) => {
            mark(observed, &mut cluster);
            Creation::Make(Write::Restored(cluster.into()))
        }
        Ok(_) => Creation::Failed(format!("the backup is of a Cluster, so write clusterName: {name}")),
        Err(why) => Creation::Missing(why),
    }
}
