//! The operator's durable memory of one group.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Assignment, Epoch, Format, MemberName, Refusal};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format: Format<1>,
    pub assignment: Assignment,
    /// Set while the office is yielded or vacant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub election: Option<Election>,
    /// The latest changes of primary, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub successions: Vec<Succession>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
    /// In a self-electing group: the engine's own count of elections when the primary was last heard.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub engine_term: Option<u64>,
    /// Since when poolers are to hold their clients, for a handover.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hush: Option<Timestamp>,
    /// The members that Ballast may have to rebuild unasked, or lately has.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub damaged: BTreeMap<MemberName, Damage>,
    /// Asynchronous primaries that failed, and have not followed a successor since. Their last writes may be nowhere else.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub deposed: BTreeSet<MemberName>,
}

/// The finding that a member's files will not open.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Damage {
    /// The UID of the claim to give up.
    pub claim: String,
    /// When it was first suspected.
    pub since: Timestamp,
    /// It has lasted, and the claim is to be deleted.
    pub is_confirmed: bool,
    /// What the agent could not do, in the engine's words.
    pub evidence: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Election {
    pub cause: Cause,
    pub since: Timestamp,
    /// Wins a tie. In a forced election, its answer alone is enough.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub favourite: Option<MemberName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Succession {
    pub at: Timestamp,
    pub epoch: Epoch,
    pub from: MemberName,
    pub to: MemberName,
    pub cause: Cause,
}

/// Why a primary leaves office.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    ServerDown,
    Unreachable,
    VolumeLost,
    Forced,
    RecordRebuilt,
    Requested,
    NodeCordoned,
    PodDeleted,
    PodOutdated,
    SettingsChanged,
    MemberRebuilt,
    ScaledIn,
    EngineElected,
    /// Its node holds so many of the shards' primaries that the rest could not outvote its loss.
    NodeCrowded,
    /// It is due for upkeep during which it answers nobody.
    Tidying,
}

impl Cause {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::ServerDown | Self::Unreachable | Self::VolumeLost | Self::EngineElected)
    }
}

/// What a person has asked of a group. Each request names the moment it is about, so that one
/// left in place does nothing later.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Requests {
    pub paused: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub switchover: Option<Takeover>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force_promotion: Option<Takeover>,
    /// Distrust a record that was last rebuilt before this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rebuild_record: Option<Timestamp>,
    /// The UIDs of pods to replace.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub restart: BTreeSet<String>,
    /// Pods from before this time are replaced too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_before: Option<Timestamp>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rebuild: BTreeMap<MemberName, Rebuild>,
}

impl Requests {
    /// Adds what an operation asks for.
    pub fn include(&mut self, other: &Self) {
        self.switchover = other.switchover.clone().or(self.switchover.take());
        self.restart.extend(other.restart.iter().cloned());
        self.rebuild.extend(other.rebuild.clone());
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rebuild {
    /// The UID of the claim to give up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
    /// Where the new volume is to be made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// What to fill it from, instead of the primary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed: Option<crate::backup::Restore>,
}

/// Asks that `member` take over from the primary of `epoch`. Written `member@epoch`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Takeover {
    pub member: MemberName,
    pub epoch: Epoch,
}

#[derive(Debug, thiserror::Error)]
#[error("expected a pod's name and the current epoch, such as \"pg-postgresql-1@3\"")]
pub struct MalformedTakeover;

impl FromStr for Takeover {
    type Err = MalformedTakeover;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (member, epoch) = text.split_once('@').ok_or(MalformedTakeover)?;
        Ok(Self { member: member.into(), epoch: Epoch(epoch.parse().map_err(|_| MalformedTakeover)?) })
    }
}

impl fmt::Display for Takeover {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}@{}", self.member, self.epoch)
    }
}
