//! What an agent says about its member. A report holds nothing that changes while all is well, so an idle group sends none.

use std::collections::{BTreeMap, BTreeSet};

use ballast_model::{
    Code, Fullness, Incarnation, Inspection, LargestFolders, Parameters, Position, Progress, Provisioning,
    Sizes, TlsDigests, backup::Activity,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Assignment, ConfigStatus, RunId,
    appointed::{ImportStatus, PrimaryStatus, UpgradeStatus},
    elected::Peer,
    ensemble::JoinToken,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub incarnation: Incarnation,
    /// The assignment on the volume. `state` is the member's response to exactly this one.
    pub assignment: Option<Assignment>,
    pub state: MemberState,
    /// The member has heard nothing from the primary for half of the failure timeout.
    pub primary_silent: bool,
    /// The member has neither led nor streamed since its agent started, so it may be behind by any amount.
    #[serde(default)]
    pub is_stale: bool,
    /// Its pod is being deleted.
    pub terminating: bool,
    pub failure: Option<Failure>,
    /// As the running server states it.
    pub server_version: Option<String>,
    #[serde(rename = "uptake", default)]
    pub config_status: ConfigStatus,
    /// The memory and volume sizes that `config_status` is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sizes: Option<Sizes>,
    #[serde(default)]
    pub run: RunId,
    #[serde(default)]
    pub disk: Option<Fullness>,
    /// Empty unless `disk` is present.
    #[serde(default, skip_serializing_if = "LargestFolders::is_empty")]
    pub largest_folders: LargestFolders,
    /// A little more than the volume holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used_bytes: Option<u64>,
    #[serde(rename = "reign", default)]
    pub last_primacy: Option<LastPrimacy>,
    /// The certificates that the running server has loaded.
    #[serde(default)]
    pub tls: Option<TlsDigests>,
    #[serde(default)]
    pub provisioning: Option<Provisioning>,
    /// Absent if the engine has no logical slots, or the agent is too old to keep them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logical_slots: Option<LogicalSlots>,
    /// What is on a volume that another operator left, until a group has been bootstrapped from it.
    #[serde(default)]
    pub inspection: Option<Inspection>,
    #[serde(default)]
    pub backups: Activity,
    /// The evidence for the blockers that only the engine's driver can know of.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub blockers: BTreeMap<Code, String>,
    /// On a primary: the settings that were made with `ALTER SYSTEM` or `SET PERSIST`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub persisted: Option<Parameters>,
    /// Present while the member neither leads nor follows, if its engine forgets its position when it stops.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicated: Option<Replicated>,
    /// As primary it took writes that are in no log, such as a dump's, and some replica that an election counts on lacks them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_unlogged_writes: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<UpgradeStatus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub import: Option<ImportStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemberState {
    /// The volume holds no usable data.
    Empty,
    /// The volume holds files that Ballast did not put there.
    Foreign,
    Initializing,
    /// A member of a self-electing group that has no data yet, and what it waits for.
    Joining(String),
    /// A member of an ensemble has lost the data that it had under this token, though not its volume.
    #[serde(rename = "Forfeited")]
    DataLost(JoinToken),
    Copying(Progress),
    /// Its log does not continue into the primary's. It is repaired once it is in no quorum.
    Diverged,
    /// It holds writes of this epoch that the primary has lost. It is never repaired.
    Ahead,
    Rewinding,
    Stopped,
    /// Its server is stopped, and may not start for this reason.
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
    /// It has won an election, and is on its way to being primary.
    Promoting,
    Primary(PrimaryStatus),
    Peer(Peer),
}

impl MemberState {
    /// Whether the member could state a position and be elected.
    pub fn holds_data(&self) -> bool {
        !matches!(
            self,
            Self::Empty
                | Self::Joining(_)
                | Self::DataLost(_)
                | Self::Foreign
                | Self::Initializing
                | Self::Copying(_)
                | Self::Rewinding
        )
    }

    pub fn as_peer(&self) -> Option<&Peer> {
        match self {
            Self::Peer(peer) => Some(peer),
            _ => None,
        }
    }
}

/// How far a member had got when it last led or followed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replicated {
    /// The replication ID. Only offsets under the same one can be compared.
    pub id: String,
    pub offset: u64,
    pub at: Timestamp,
}

impl Replicated {
    /// Whether this member lacks something that the other holds. Clocks decide only where offsets cannot.
    pub fn is_behind(&self, other: &Self) -> bool {
        if self.id == other.id { self.offset < other.offset } else { self.at < other.at }
    }
}

/// PostgreSQL's logical replication slots, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogicalSlots {
    /// The slots that the member has, or would have as primary.
    pub held: BTreeSet<String>,
    /// On a replica: the primary's slots that it does not hold yet, each with the reason.
    pub copying: BTreeMap<String, String>,
    /// On a primary: the slots that no consumer can resume from, each with the cause.
    pub lost: BTreeMap<String, String>,
}

/// Says that a stopped server was primary until it stopped. Only engines that may lose writes in a crash keep it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastPrimacy {
    /// The epoch, or a self-electing engine's own term.
    pub term: u64,
    /// After a crash its replicas may hold more than it does, and it would erase that from them.
    #[serde(rename = "isWhole")]
    pub stopped_cleanly: bool,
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

    /// For a failure that is no attempt to start the server, and so is not counted.
    pub fn new(action: &str, evidence: impl ToString) -> Self {
        Self { action: action.into(), evidence: evidence.to_string(), trouble: Trouble::Engine, attempts: 0 }
    }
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
