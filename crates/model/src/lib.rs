//! The values that the operator and the agents share. Nothing here knows Kubernetes or a database.

mod assignment;
mod blocker;
mod definition;
mod format;
mod identity;
mod password;
pub mod pod;
pub mod protocol;
mod record;
mod report;
mod version;

pub use assignment::{Assignment, Durability, Epoch, Office, Quorum, Stamp, Term};
pub use blocker::{Blocker, Code, Severity};
pub use definition::{
    AccountDefinition, Catalogue, Definition, Engine, Port, Privilege, Release, Role, ServiceDefinition,
    Topology,
};
pub use format::Format;
pub use identity::{Incarnation, Lineage, MemberId, MemberName};
pub use password::Password;
pub use record::{Cause, Election, Record, Requests, Succession, Takeover};
pub use report::{Failure, Follower, Position, Primary, Progress, Report, State, WitnessChange};
pub use version::Version;
