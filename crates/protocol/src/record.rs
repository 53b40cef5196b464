//! What the operator stores about one group, in the Component's status.

use std::collections::{BTreeMap, BTreeSet};

use ballast_model::{Epoch, Format, MemberId, MemberName, Move, Version};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Assignment, GroupState, Refusal,
    appointed::{CutOverFailure, UpgradeFailure},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[serde(bound(serialize = "Assignment<S>: Serialize", deserialize = "Assignment<S>: Deserialize<'de>"))]
pub struct Record<S = GroupState> {
    pub format: Format<1>,
    pub assignment: Assignment<S>,
    /// The change of primary that is under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub election: Option<Election>,
    /// The latest, oldest first.
    #[serde(rename = "successions", default, skip_serializing_if = "Vec::is_empty")]
    pub primary_changes: Vec<PrimaryChange>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
    /// In a self-electing group: the engine's term when the primary last reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub engine_term: Option<u64>,
    /// When the poolers were asked to hold their clients for a switchover. The time also identifies that request.
    #[serde(rename = "hush", default, skip_serializing_if = "Option::is_none")]
    pub pooler_pause: Option<Timestamp>,
    /// The members that Ballast may have to rebuild by itself, or lately has.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub damaged: BTreeMap<MemberName, Damage>,
    /// Asynchronous primaries that failed, and have not followed a successor since. Their last writes may be nowhere else.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub deposed: BTreeSet<MemberName>,
    /// In a shard: the moves in which it may give slots away.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<Move>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgrade_failure: Option<UpgradeFailure>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut_over_failure: Option<CutOverFailure>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub online_upgrade: Option<Box<OnlineUpgrade>>,
}

/// An [online upgrade](crate::planner::online) that has yet to cut over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OnlineUpgrade {
    pub version: Version,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// That of the new members, who are a group of their own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record: Option<Record>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<UpgradeFailure>,
}

impl<S> Record<S> {
    pub fn new(assignment: Assignment<S>) -> Self {
        Self {
            format: Format,
            assignment,
            election: None,
            primary_changes: Vec::new(),
            refusal: None,
            engine_term: None,
            pooler_pause: None,
            damaged: BTreeMap::new(),
            deposed: BTreeSet::new(),
            moves: Vec::new(),
            upgrade_failure: None,
            cut_over_failure: None,
            online_upgrade: None,
        }
    }

    pub(crate) fn map_state<T>(self, change: impl FnOnce(S) -> T) -> Record<T> {
        let Self {
            format,
            assignment,
            election,
            primary_changes,
            refusal,
            engine_term,
            pooler_pause,
            damaged,
            deposed,
            moves,
            upgrade_failure,
            cut_over_failure,
            online_upgrade,
        } = self;
        let assignment = assignment.map_state(change);
        Record {
            format,
            assignment,
            election,
            primary_changes,
            refusal,
            engine_term,
            pooler_pause,
            damaged,
            deposed,
            moves,
            upgrade_failure,
            cut_over_failure,
            online_upgrade,
        }
    }

    pub(crate) fn with_state<T>(self, state: T) -> Record<T> {
        self.map_state(|_| state)
    }
}

/// The finding that a member's files will not open.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Damage {
    /// The UID of the claim to delete.
    pub claim: String,
    /// When the damage was first suspected.
    pub since: Timestamp,
    /// The failure has lasted, and the claim is to be deleted.
    pub is_confirmed: bool,
    /// What the agent could not do, in the engine's words.
    pub evidence: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Election {
    pub cause: Cause,
    pub since: Timestamp,
    /// It wins a tie. In a forced election, its position alone is enough to decide.
    #[serde(rename = "favourite", default, skip_serializing_if = "Option::is_none")]
    pub preferred_candidate: Option<MemberName>,
    /// In a self-electing group, once a member has been silent during the election.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub silence: Option<Silence>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Silence {
    Ongoing,
    EndedAt(Timestamp),
}

impl Election {
    pub(crate) fn new(cause: Cause, since: Timestamp) -> Self {
        Self { cause, since, preferred_candidate: None, silence: None }
    }

    pub(crate) fn preferring(self, candidate: &MemberName) -> Self {
        Self { preferred_candidate: Some(candidate.clone()), ..self }
    }

    pub(crate) fn prefers(&self, member: &MemberId) -> bool {
        self.preferred_candidate.as_ref() == Some(&member.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PrimaryChange {
    pub at: Timestamp,
    pub epoch: Epoch,
    pub from: MemberName,
    pub to: MemberName,
    pub cause: Cause,
}

/// Why a primary is replaced. Events and `ballast cluster describe` show the variants' names.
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
    /// Its node holds so many of the shards' primaries that the rest could not outvote the node's loss.
    NodeCrowded,
    /// Its database is due to be defragmented, and it answers no client meanwhile.
    Tidying,
    /// A promotion was forced although a primary served, and its epoch has to end.
    NeedlessForce,
    MajorUpgrade,
}

impl Cause {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::ServerDown | Self::Unreachable | Self::VolumeLost | Self::EngineElected)
    }
}
