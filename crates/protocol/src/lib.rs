//! How a group of database servers is run. Nothing here does I/O, or knows Kubernetes.
//!
//! The operator calls [`planner::decide`] with a group's stored [`Record`] and a [`View`] of the members' latest
//! [`Report`]s. It stores the new record, and then sends the record's [`Assignment`] to every member's agent. Each agent
//! feeds that to its [`member::Member`], a state machine that asks for one step at a time and makes the next report.
//!
//! There are five kinds of group. Each has a module with its part of the assignment, its planner and its member logic:
//!
//! | Module | Who picks the primary | Engines |
//! |---|---|---|
//! | [`appointed`] | Ballast | PostgreSQL, MySQL, Redis without Sentinel |
//! | [`elected`] | The engine | Redis with Sentinel, Redis Cluster |
//! | [`ensemble`] | The engine, by a majority of a member list | etcd, ZooKeeper |
//! | [`addon`] | The engine, as its role probe tells | Those that an add-on declares |
//! | [`leaderless`] | Nobody | Sentinel itself, PgBouncer |
//!
//! The last four are *self-electing*: they build on [`elected`], and their agents run the same steps. [`planner`] and
//! [`member`] dispatch on the kind, and `common` has what the planners share. [`shards`] moves slots between groups.

pub mod addon;
mod address_book;
pub mod appointed;
mod assignment;
mod common;
pub mod elected;
pub mod ensemble;
mod format;
pub mod leaderless;
mod limits;
pub mod member;
pub mod messages;
pub mod planner;
mod record;
mod report;
mod requests;
mod settings;
pub mod shards;
mod version;

pub use address_book::{AddressBook, Contact, Endpoint, GroupMembers};
pub use assignment::{Assignment, Bootstrap, GroupPhase, GroupState};
pub use common::{
    decision::Decision,
    evidence::{describe, list},
    health::{GroupHealth, PendingChange},
    view::{DesiredSettings, GroupKind, LastReport, Link, View},
};
pub use record::{Cause, Damage, Election, OnlineUpgrade, PrimaryChange, Record, Silence};
pub use report::{Failure, LastPrimacy, LogicalSlots, MemberState, Replicated, Report, Trouble};
pub use requests::{PromotionRequest, Rebuild, Requests};
pub use settings::{ConfigStatus, Outstanding, Refusal, Restart, RunId, Settings, Trial};
pub use version::{AssignmentVersion, RecordEpoch};
