//! The values that every part of Ballast shares: ids, blockers, versions, engines' Definitions, and what a backup is.
//!
//! Nothing here knows Kubernetes or talks to a database. A group's record, and the messages about it, are in
//! `ballast-protocol`.

pub mod addon;
pub mod backup;
mod blocker;
mod capability;
mod commands;
mod definition;
mod disk;
mod extensions;
mod format;
mod identity;
mod import;
pub mod limits;
mod origin;
mod parameters;
mod password;
pub mod pod;
mod position;
mod provisions;
mod replication;
mod slots;
mod tls;
mod upgrade;
mod version;

pub use blocker::{Blocker, Code, Severity};
pub use capability::Capability;
pub use commands::{CUT_OVER, Commands, FORCE_CUT_OVER, FORCE_PROMOTION, SWITCHOVER};
pub use definition::{
    AccountDefinition, Definition, Engine, ExtraVolume, OptionalService, Port, Privilege, Release, Reserved,
    Role, ServiceDefinition, Stages, Topology, Unsupported,
};
pub use disk::{Fullness, LargestFolders, about_used};
pub use extensions::{ExtensionSource, Extensions};
pub use format::Format;
pub use identity::{EngineId, Incarnation, Lineage, MemberId, MemberName};
pub use import::{Import, ImportPurpose, SslMode};
pub use origin::{Concern, InheritedData, Inspection, Origin, Source, true_primary};
pub use parameters::{Parameters, Sizes};
pub use password::Password;
pub use position::{Epoch, Position, Progress};
pub use provisions::{
    Database, Decoding, DefaultPrivileges, Flag, Lookup, PermanentSlot, Provisioning, Provisions, Schema,
    User, UserRules, is_rotation_user, rotation_user,
};
pub use replication::{Decider, Durability, Replication};
pub use slots::{Move, ShardingRecord, Slots};
pub use tls::{ClientCertificates, Tls, TlsDigests, TlsRules, TlsScope};
pub use upgrade::{Check, OnlineTarget, UpgradePreview, UpgradeStrategy, UpgradeTarget};
pub use version::Version;
