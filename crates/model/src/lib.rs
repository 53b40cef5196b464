//! The values that the operator and the agents share. Nothing here knows Kubernetes or a database.

pub mod addon;
mod assignment;
pub mod backup;
mod blocker;
mod capability;
mod circle;
mod definition;
mod disk;
pub mod ensemble;
mod format;
mod identity;
pub mod limits;
mod origin;
mod password;
pub mod pod;
pub mod protocol;
mod provisions;
mod record;
mod report;
mod settings;
mod slots;
mod tls;
mod version;

pub use assignment::{Assignment, Decider, Durability, Epoch, Heir, Office, Quorum, Stamp, Term};
pub use blocker::{Blocker, Code, Severity};
pub use capability::Capability;
pub use circle::{Circle, Contact, Endpoint, Roster};
pub use definition::{
    AccountDefinition, Definition, Engine, ExtraVolume, OptionalService, Port, Privilege, Release, Reserved,
    Role, ServiceDefinition, Stages, Topology, Unsupported,
};
pub use disk::Fullness;
pub use format::Format;
pub use identity::{EngineId, Incarnation, Lineage, MemberId, MemberName};
pub use origin::{Concern, Heritage, Inspection, Origin, Source, true_primary};
pub use password::Password;
pub use provisions::{
    Database, Decoding, DefaultPrivileges, Flag, Lookup, PermanentSlot, Provisioning, Provisions, Schema,
    User, UserRules,
};
pub use record::{Cause, Damage, Election, Rebuild, Record, Requests, Succession, Takeover};
pub use report::{
    Failure, Follower, LogicalSlots, Peer, Position, Primary, Progress, Reign, Replicated, Report, State,
    Trouble, WitnessChange,
};
pub use settings::{Outstanding, Parameters, Refusal, Restart, Run, Settings, Sizes, Trial, Uptake};
pub use slots::{Move, ShardingRecord, Slots};
pub use tls::{ClientCertificates, Tls, TlsRules, TlsScope, TlsStamp};
pub use version::Version;
