//! An ensemble's part of the assignment: its leader, and its member list as the record knows it.

use ballast_model::{EngineId, Incarnation, MemberName};
use serde::{Deserialize, Serialize};

use crate::{AssignmentVersion, elected::ElectedState};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnsembleState {
    pub leadership: ElectedState,
    pub ensemble: Ensemble,
}

/// What one version of an engine can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EnsembleRules {
    /// Its member list cannot change once the group is bootstrapped.
    pub has_fixed_members: bool,
    /// Otherwise its leader can only stop, or leave the list, and the engine then picks another.
    pub can_transfer_leadership: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ensemble {
    #[serde(rename = "seats")]
    pub entries: Vec<MemberEntry>,
    /// When the ensemble was bootstrapped, or last recovered. Members from before that must not be listened to.
    pub begun: JoinToken,
    /// How many entries have been added since.
    #[serde(rename = "seatsGiven")]
    pub entries_added: u32,
    /// The engine's list, if that can never change. A name on it counts towards the quorum even while it has no entry.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fixed: Vec<MemberName>,
    /// The one change that is ordered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<Change>,
    /// The member that was ordered to gain or lose its vote, while it is unknown whether the engine has done that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_doubt: Option<EngineId>,
}

/// One member of the engine's list, and the volume that it belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberEntry {
    pub name: MemberName,
    /// Absent until the engine has been seen to list the member.
    pub id: Option<EngineId>,
    pub votes: bool,
    /// Absent if Ballast did not add this member.
    pub holder: Option<Holder>,
}

/// The one volume that may ever run under an entry. Any other would have forgotten the entry's votes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub incarnation: Incarnation,
    #[serde(rename = "ticket")]
    pub join_token: JoinToken,
    #[serde(rename = "origin")]
    pub mode: JoinMode,
    /// From 1, in the order in which the entries were added.
    pub number: u32,
}

/// The version of the assignment that added an entry. Data from under another token is of no use under this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct JoinToken(pub AssignmentVersion);

/// How a member first starts under its entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JoinMode {
    /// Alone and empty.
    #[serde(rename = "Founds")]
    Bootstraps,
    /// Empty and without a vote. It copies the leader.
    Joins,
    /// Empty and with a vote, because a fixed list lets nobody start alone. Such members are one short of a quorum.
    #[serde(rename = "Seconds")]
    StartsWithFirst,
    /// Alone with the data that it has, at a person's request.
    Recovers,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    #[serde(rename = "Enrol")]
    AddLearner(MemberName),
    Promote(EngineId),
    Remove(EngineId),
    /// That member answers nobody meanwhile, so this is done one member at a time like the other changes.
    #[serde(rename = "Tidy")]
    Defragment(EngineId),
}

/// One member, as the engine itself lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListedMember {
    pub name: MemberName,
    pub id: EngineId,
    pub votes: bool,
}

pub fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

impl Ensemble {
    /// How many votes there are in all, if `voters` entries have one.
    pub fn size_with(&self, voters: usize) -> usize {
        voters.max(self.fixed.len())
    }

    pub fn size(&self) -> usize {
        self.size_with(self.voters().count())
    }

    pub fn voters(&self) -> impl Iterator<Item = &MemberEntry> {
        self.entries.iter().filter(|entry| entry.votes)
    }

    pub fn has(&self, name: &MemberName) -> bool {
        self.entries.iter().any(|entry| entry.name == *name)
    }

    /// The entry under which this volume's server may run.
    pub fn entry_of(&self, incarnation: &Incarnation) -> Option<(&MemberEntry, &Holder)> {
        let mut held = self.entries.iter().filter_map(|entry| Some((entry, entry.holder.as_ref()?)));
        held.find(|(entry, holder)| {
            holder.incarnation == *incarnation && (entry.id.is_some() || holder.mode != JoinMode::Joins)
        })
    }

    /// Whether the change was decided on exactly this list.
    pub fn agrees_with(&self, listed: &[ListedMember]) -> bool {
        let has_entry = |it: &ListedMember| {
            self.entries.iter().any(|entry| entry.id.as_ref() == Some(&it.id) && entry.votes == it.votes)
        };
        listed.iter().all(has_entry)
            && listed.len() == self.entries.iter().filter(|it| it.id.is_some()).count()
    }
}
