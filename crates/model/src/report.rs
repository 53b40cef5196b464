//! What an agent says about its member. A report holds nothing that changes while all is well,
//! so a group at rest sends none.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    Assignment, Code, Epoch, Fullness, Incarnation, Inspection, Parameters, Provisioning, Role, Run, Sizes,
    Slots, TlsStamp, Uptake,
    ensemble::{Sitting, Ticket},
};

/// The end of a member's log. The order is that of elections: the epoch that wrote the last
/// record, then the offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub epoch: Epoch,
    pub offset: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub incarnation: Incarnation,
    /// The assignment on the volume. `state` is the member's response to exactly this one.
    pub assignment: Option<Assignment>,
    pub state: State,
    /// It has heard nothing from the primary for half of the time to suspicion.
    pub primary_silent: bool,
    /// It has neither led nor streamed since its agent started, so it may be behind by any amount.
    #[serde(default)]
    pub is_stale: bool,
    /// Its pod is being deleted.
    pub terminating: bool,
    pub failure: Option<Failure>,
    /// As the running server states it.
    pub server_version: Option<String>,
    #[serde(default)]
    pub uptake: Uptake,
    /// Those that `uptake` is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sizes: Option<Sizes>,
    #[serde(default)]
    pub run: Run,
    #[serde(default)]
    pub disk: Option<Fullness>,
    #[serde(default)]
    pub reign: Option<Reign>,
    /// What its running server has loaded.
    #[serde(default)]
    pub tls: Option<TlsStamp>,
    #[serde(default)]
    pub provisioning: Option<Provisioning>,
    /// Absent if its engine has none, or its agent is too old to keep them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logical_slots: Option<LogicalSlots>,
    /// Of a volume that another operator left, until a group has been founded on it.
    #[serde(default)]
    pub inspection: Option<Inspection>,
    #[serde(default)]
    pub backups: crate::backup::Activity,
    /// The evidence for those that only its engine's driver can know of.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub blockers: BTreeMap<Code, String>,
    /// On a primary: the settings that were made with `ALTER SYSTEM` or `SET PERSIST`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub persisted: Option<Parameters>,
    /// While it neither leads nor follows, in an engine that forgets its position when it stops.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicated: Option<Replicated>,
    /// As primary it took writes that are in no log, such as a dump's, and some replica that an election counts on lacks them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_unlogged_writes: bool,
}

/// How far a member had got when it last led or followed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replicated {
    /// The replication ID. Only offsets under the same one can be compared.
    pub id: String,
    pub offset: u64,
    pub at: jiff::Timestamp,
}

impl Replicated {
    /// Whether it lacks something that the other holds. Clocks decide only where offsets cannot.
    pub fn is_behind(&self, other: &Self) -> bool {
        if self.id == other.id { self.offset < other.offset } else { self.at < other.at }
    }
}

/// The places in the log that consumers of changes go on from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogicalSlots {
    /// Those that it has, or would have as primary.
    pub held: BTreeSet<String>,
    /// On a replica: those of the primary's that it does not hold yet, each with the reason.
    pub copying: BTreeMap<String, String>,
    /// On a primary: those that no consumer can go on from, each with the cause.
    pub lost: BTreeMap<String, String>,
}

/// Of a server that is stopped, and was primary until then. Only engines that may forget writes keep it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reign {
    /// The epoch, or a self-electing engine's own count of elections.
    pub term: u64,
    /// It stopped cleanly. Otherwise its replicas may hold more than it does, which it would erase from them.
    pub is_whole: bool,
}

/// A running member of a self-electing group, in its engine's eyes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Peer {
    /// Absent until it has its place, and in a group without roles.
    pub role: Option<Role>,
    /// The engine's count of elections. Of two that claim to be primary, the higher is right.
    pub term: u64,
    /// It does what its role asks: it takes writes, or follows the primary.
    pub is_working: bool,
    /// It has followed the primary since it started, and the voters know it.
    pub is_electable: bool,
    /// What it owns, as a shard's primary.
    pub slots: Option<Slots>,
    /// What keeps it from being all that it should.
    pub waits_for: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sitting: Option<Box<Sitting>>,
    /// Of a pooler: the hush for which it has no transaction left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hushed: Option<jiff::Timestamp>,
    /// Of an add-on's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conduct: Option<Box<crate::addon::Conduct>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// The volume holds no usable data.
    Empty,
    /// The volume holds files that Ballast did not put there.
    Foreign,
    Initializing,
    /// A member of a self-electing group that has no data yet, and what it waits for.
    Joining(String),
    /// It has lost the data that it had under this ticket, though not its volume.
    Forfeited(Ticket),
    Copying(Progress),
    /// Its log cannot continue into the primary's. It is repaired once it is no witness.
    Diverged,
    /// It holds writes of this epoch that the primary has lost. It is never repaired.
    Ahead,
    Rewinding,
    Stopped,
    /// Stopped, until this has changed.
    Waiting(String),
    Starting,
    Unresponsive,
    /// It acknowledges nothing more to any earlier primary, and its log ends here.
    Fenced(Position),
    Standby {
        streaming: bool,
        /// It admits readers.
        open: bool,
    },
    /// Appointed, and on its way to being primary.
    Promoting,
    Primary(Primary),
    Peer(Peer),
}

impl State {
    /// Whether the member could state a position and be elected.
    pub fn holds_data(&self) -> bool {
        !matches!(
            self,
            Self::Empty
                | Self::Joining(_)
                | Self::Forfeited(_)
                | Self::Foreign
                | Self::Initializing
                | Self::Copying(_)
                | Self::Rewinding
        )
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub done_bytes: u64,
    pub total_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Primary {
    /// It admits clients.
    pub open: bool,
    /// The accounts that it was last sent are in the database.
    pub accounts_applied: bool,
    pub witnesses: WitnessChange,
    /// The members that stream from it now.
    pub followers: BTreeMap<Incarnation, Follower>,
    /// The witnesses that it has given up on.
    pub absent: BTreeSet<Incarnation>,
}

/// How far the primary is with the assignment's witnesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum WitnessChange {
    Pending,
    /// It counts these witnesses and no others.
    InForce,
    /// They also hold everything from before that.
    Complete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Follower {
    Current,
    /// It keeps up with receiving the log, but not with applying it.
    Lagging,
}

/// The last thing that went wrong and has not gone right since.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// What the agent tried, such as "copy the primary's data".
    pub action: String,
    /// The engine's own words.
    pub evidence: String,
    #[serde(default)]
    pub trouble: Trouble,
    /// How many attempts in a row have ended in this kind of trouble, up to [`Failure::MOST_ATTEMPTS`].
    #[serde(default)]
    pub attempts: u8,
}

impl Failure {
    /// Counting stops here, so that a lasting failure causes no more reports.
    pub const MOST_ATTEMPTS: u8 = 8;
}

/// Where to look for the cause of a [`Failure`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trouble {
    Replication,
    Memory,
    #[default]
    #[serde(other)]
    Engine,
}

impl std::fmt::Display for Progress {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} of {} MiB", self.done_bytes >> 20, self.total_bytes >> 20)
    }
}

impl std::iter::Sum for Progress {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, it| Self {
            done_bytes: sum.done_bytes + it.done_bytes,
            total_bytes: sum.total_bytes + it.total_bytes,
        })
    }
}
