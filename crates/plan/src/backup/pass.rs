//! One pass of the backup planner, which gives the Backup to the stage that it is in.

use ballast_api::dataprotection::{Backup, BackupPhase, BackupStatus};
use ballast_model::Blocker;
use jiff::Timestamp;

use super::{
    archive, attempts, beginning,
    context::{Observed, Plan, Work},
    removal, verification,
};
use crate::cluster::SecretGenerator;

pub fn plan(observed: &Observed, generator: &mut dyn SecretGenerator) -> Plan {
    let backup = observed.backup;
    let status = backup.status.clone().unwrap_or_default();
    let mut work = Work { phase: status.outline.phase, status, blockers: Vec::new(), plan: Plan::default() };
    match backup.record().cloned() {
        record if backup.metadata.deletion_timestamp.is_some() => {
            match removal::delete(observed, record.as_ref(), &mut work) {
                Ok(()) => work.plan.finished = true,
                Err(cause) => work.wait(cause),
            }
        }
        None if work.phase != BackupPhase::Failed => {
            let outcome = beginning::begin(observed, &mut work);
            work.accept(observed, outcome);
        }
        None => removal::expire(observed, &mut work),
        Some(mut record) => {
            if record.log.is_some() {
                archive::follow(observed, &mut record, &mut work);
                verification::converge(observed, &record, generator, &mut work);
            } else if backup.is_unfinished() {
                let outcome = attempts::advance(observed, &mut record, &mut work);
                work.accept(observed, outcome);
            } else {
                removal::clean_up(observed, &mut record, &mut work);
                verification::converge(observed, &record, generator, &mut work);
                removal::expire(observed, &mut work);
            }
            work.status.record = Some(record);
        }
    }
    work.conclude(observed)
}

/// The status of a Backup whose writes to the repository failed with these words.
pub fn blocked(backup: &Backup, planned: &BackupStatus, blocker: Blocker, now: Timestamp) -> BackupStatus {
    let mut status = backup.status.clone().unwrap_or_default();
    let phase =
        if planned.outline.phase == BackupPhase::Deleting { BackupPhase::Deleting } else { backup.phase() };
    // Clearing up after a failure can wait, and must not hide its cause.
    if phase != BackupPhase::Failed {
        status.outline = status.outline.next(backup.metadata.generation, phase, vec![blocker], now);
    }
    status
}
