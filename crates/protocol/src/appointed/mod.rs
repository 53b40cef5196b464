//! Groups whose primary Ballast picks: PostgreSQL, MySQL, and Redis without Sentinel.
//!
//! Two rules keep acknowledged writes. Every such write is on the last recorded primary, and on enough members of one
//! recorded [`Quorum`] of synchronous replicas. And nobody is promoted until those members have been fenced and have
//! reported where their logs end. Clocks only decide when to try. `docs/failover.md` has the steps.
//!
//! `state` is this kind's part of the assignment, `planner` changes it, `member` obeys it, and `status` is what a
//! primary reports back. `upgrade` and `import` have the types of a major upgrade and of an import.

mod import;
pub(crate) mod member;
pub(crate) mod planner;
mod state;
mod status;
mod upgrade;

pub use import::{CutOver, CutOverFailure, ImportStage, ImportStatus, SourceStage};
pub use member::{
    authority::{OperatorRequest, Watchdog},
    step::{Acks, AppointedStep, Follower, History, Upstream},
};
pub use state::{AppointedPhase, AppointedState, Quorum, StandbyPhase, StandbyState};
pub use status::{PrimaryStatus, QuorumChange, ReplicaStatus};
pub use upgrade::{
    DataVersion, DesiredUpgrade, Staged, Upgrade, UpgradeFailure, UpgradeStage, UpgradeStatus, UpgradeStep,
};
