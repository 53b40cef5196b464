//! KubeBlocks' kinds for backups, and what clusters of both dialects ask of them.

mod backup;
mod corrections;
pub(crate) mod desired;
mod policy;
mod repo;
pub mod snapshot;
mod timing;

pub use backup::{
    Attempt, Backup, BackupPhase, BackupRecord, BackupSpec, BackupStatus, Entry, GroupBackup, Scratch,
    TimeRange, Verification, VerificationPhase,
};
pub use desired::{ClusterBackup, DesiredBackups, DesiredRestore, RESTORE_ANNOTATION, RestoreSource};
pub use policy::{
    Availability, BackupPolicy, BackupPolicySpec, BackupSchedule, BackupScheduleSpec, Encryption, Schedule,
    ScheduleState, ScheduleStatus, choose_policy, policy_name, schedule_name,
};
pub use repo::{BackupRepo, BackupRepoSpec, RepoPhase, RepoStatus, Repository};
pub use timing::{Cron, Period, parse_time};
