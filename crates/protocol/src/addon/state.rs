//! An add-on's part of the assignment: which actions its group has run, and the one that it is to run now.

use std::collections::{BTreeMap, BTreeSet};

use ballast_model::{
    Incarnation, Lineage, MemberId, MemberName,
    addon::{Action, Hook},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{AssignmentVersion, elected::ElectedState, leaderless::LeaderlessState};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddOnState {
    pub leadership: Leadership,
    pub actions: Box<ActionState>,
}

/// It depends on whether the add-on declares roles.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Leadership {
    Elected(ElectedState),
    Leaderless(LeaderlessState),
}

/// What a group's add-on and spec ask for.
#[derive(Clone, Debug, Default)]
pub struct DesiredActions {
    pub actions: BTreeMap<Hook, Action>,
    /// A digest of each account's password, and none for an account that is disabled.
    pub accounts: BTreeMap<String, Option<String>>,
    pub transition: Option<ShardTransition>,
    /// The cluster's other groups that do not serve.
    pub absent_neighbours: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ActionState {
    pub is_provisioned: bool,
    /// The members that the engine knows.
    pub joined: BTreeMap<MemberName, Incarnation>,
    /// For each account that was made: a digest of its password, salted with a secret.
    pub accounts: BTreeMap<String, String>,
    /// The last transition that the group has completed as a shard.
    #[serde(rename = "passage", skip_serializing_if = "Option::is_none")]
    pub transition: Option<ShardTransition>,
    /// The actions that have run since the group was deleted.
    #[serde(rename = "farewells", skip_serializing_if = "BTreeSet::is_empty")]
    pub pre_terminate: BTreeSet<Hook>,
    #[serde(rename = "errand", skip_serializing_if = "Option::is_none")]
    pub pending: Option<PendingAction>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingAction {
    #[serde(rename = "deed")]
    pub kind: ActionKind,
    pub runners: BTreeSet<MemberName>,
    /// The version of the assignment that first had it.
    #[serde(rename = "stamp")]
    pub id: AssignmentVersion,
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ActionKind {
    /// `postProvision`, for these first members.
    Provision(BTreeMap<MemberName, Incarnation>),
    /// Without a digest, the account is to be deleted.
    Account {
        name: String,
        digest: Option<String>,
    },
    Join(MemberId),
    Leave(MemberName),
    Switchover {
        from: MemberName,
        to: MemberName,
    },
    #[serde(rename = "Pass")]
    Shard(ShardTransition),
    #[serde(rename = "Farewell")]
    PreTerminate(Hook),
}

/// What the cluster planner asks of a shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ShardTransition {
    /// Of the first shard: to make one cluster of the shards with these lineages.
    Form(BTreeSet<Lineage>),
    Enter,
    Leave,
}

impl PendingAction {
    /// `done` is the id of the last action that the member has run with success.
    pub fn is_due_on(&self, member: &MemberName, done: Option<AssignmentVersion>) -> bool {
        self.runners.contains(member) && Some(self.id) != done
    }
}

impl ActionKind {
    pub fn hook(&self) -> Hook {
        match self {
            Self::Provision(_) => Hook::PostProvision,
            Self::Account { .. } => Hook::AccountProvision,
            Self::Join(_) => Hook::MemberJoin,
            Self::Leave(_) => Hook::MemberLeave,
            Self::Switchover { .. } => Hook::Switchover,
            Self::Shard(ShardTransition::Form(_)) => Hook::ShardingPostProvision,
            Self::Shard(ShardTransition::Enter) => Hook::ShardAdd,
            Self::Shard(ShardTransition::Leave) => Hook::ShardRemove,
            Self::PreTerminate(hook) => *hook,
        }
    }

    /// The member that the action is about.
    pub fn subject(&self) -> Option<&MemberName> {
        match self {
            Self::Join(MemberId { name, .. }) | Self::Leave(name) | Self::Switchover { from: name, .. } => {
                Some(name)
            }
            Self::Provision(_) | Self::Account { .. } | Self::Shard(_) | Self::PreTerminate(_) => None,
        }
    }

    pub(crate) fn describe(&self) -> String {
        match (self, self.subject()) {
            (Self::Account { name, .. }, _) => format!("{} of {name}", self.hook().name()),
            (_, Some(member)) => format!("{} of {member}", self.hook().name()),
            _ => self.hook().name().into(),
        }
    }
}

impl ActionState {
    pub fn note_done(&mut self, kind: ActionKind) {
        match kind {
            ActionKind::Provision(members) => (self.is_provisioned, self.joined) = (true, members),
            ActionKind::Account { name, digest: Some(digest) } => drop(self.accounts.insert(name, digest)),
            ActionKind::Account { name, digest: None } => drop(self.accounts.remove(&name)),
            ActionKind::Join(member) => drop(self.joined.insert(member.name, member.incarnation)),
            ActionKind::Leave(name) => drop(self.joined.remove(&name)),
            ActionKind::Shard(transition) => self.transition = Some(transition),
            ActionKind::PreTerminate(hook) => drop(self.pre_terminate.insert(hook)),
            // The role probes say whether it worked.
            ActionKind::Switchover { .. } => {}
        }
    }

    /// Whether the engine may still count on this member.
    pub fn has_joined(&self, name: &MemberName) -> bool {
        self.joined.contains_key(name)
            || self.pending.as_ref().is_some_and(|it| it.kind.subject() == Some(name))
    }
}
