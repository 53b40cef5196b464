//! The values that the operator and the agents share. Nothing here knows Kubernetes or a database.

mod assignment;
mod blocker;
mod definition;
mod disk;
mod format;
mod identity;
mod password;
pub mod pod;
pub mod protocol;
mod record;
mod report;
mod settings;
mod version;

pub use assignment::{Assignment, Durability, Epoch, Office, Quorum, Stamp, Term};
pub use blocker::{Blocker, Code, Severity};
pub use definition::{
    AccountDefinition, Catalogue, Definition, Engine, Port, Privilege, Release, Reserved, Role,
    ServiceDefinition, Topology,
};
pub use disk::Fullness;
pub use format::Format;
pub use identity::{Incarnation, Lineage, MemberId, MemberName};
pub use password::Password;
pub use record::{Cause, Election, Rebuild, Record, Requests, Succession, Takeover};
pub use report::{Failure, Follower, Position, Primary, Progress, Report, State, Trouble, WitnessChange};
pub use settings::{Outstanding, Parameters, Refusal, Restart, Run, Settings, Sizes, Trial, Uptake};
pub use version::Version;
