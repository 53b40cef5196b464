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
    pub is_shard: bool,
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
    /// Changes of members and accounts that were withdrawn before they were reported done. Each may have taken effect.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub in_doubt: Vec<ActionKind>,
    /// Actions that were withdrawn from members that have yet to hear of it, and so may still run them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub withdrawn: Vec<PendingAction>,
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

    /// The member that joins or leaves.
    pub(crate) fn changed_member(&self) -> Option<&MemberName> {
        match self {
            Self::Join(MemberId { name, .. }) | Self::Leave(name) => Some(name),
            _ => None,
        }
    }

    /// Whether both change the same member's entry, or the same account.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Account { name, .. }, Self::Account { name: other, .. }) => name == other,
            _ => self.changed_member().is_some_and(|name| other.changed_member() == Some(name)),
        }
    }

    /// The changes of members and accounts that the action consists of.
    fn changes(&self) -> Vec<Self> {
        match self {
            Self::Provision(members) => members
                .clone()
                .into_iter()
                .map(|(name, incarnation)| Self::Join(MemberId { name, incarnation }))
                .collect(),
            Self::Join(_) | Self::Leave(_) | Self::Account { .. } => vec![self.clone()],
            Self::Switchover { .. } | Self::Shard(_) | Self::PreTerminate(_) => Vec::new(),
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
    /// Makes `postProvision` and every account due again.
    pub(crate) fn start_over(&mut self) {
        self.is_provisioned = false;
        self.accounts.clear();
    }

    /// For a record that was rebuilt without a lost volume, which alone may have known of the last actions.
    pub(crate) fn doubt_all(&mut self, members: impl Iterator<Item = MemberId>, desired: &DesiredActions) {
        let accounts = desired.accounts.clone().into_iter();
        let accounts = accounts.map(|(name, digest)| ActionKind::Account { name, digest });
        for change in members.map(ActionKind::Join).chain(accounts) {
            if !self.unfinished().any(|it| it.overlaps(&change)) {
                self.in_doubt.push(change);
            }
        }
    }

    pub(crate) fn note_withdrawn(&mut self, action: PendingAction) {
        if !action.kind.changes().is_empty() {
            self.doubt(&action.kind);
            self.withdrawn.push(action);
        }
    }

    /// Forgets the withdrawn actions that nobody can run any more. Each may have undone what a later one did.
    pub(crate) fn forget_withdrawn(&mut self, is_over: impl Fn(&PendingAction) -> bool) {
        let over = Vec::from_iter(self.withdrawn.extract_if(.., |it| is_over(it)));
        for change in over.iter().flat_map(|it| it.kind.changes()) {
            if !self.reflects(&change) {
                self.doubt(&change);
            }
        }
    }

    fn reflects(&self, change: &ActionKind) -> bool {
        match change {
            ActionKind::Join(member) => self.is_joined(member),
            ActionKind::Leave(name) => !self.joined.contains_key(name),
            ActionKind::Account { name, digest } => self.accounts.get(name) == digest.as_ref(),
            _ => true,
        }
    }

    fn doubt(&mut self, kind: &ActionKind) {
        self.settle(kind);
        self.in_doubt.extend(kind.changes());
    }

    fn settle(&mut self, kind: &ActionKind) {
        for change in kind.changes() {
            self.in_doubt.retain(|it| !it.overlaps(&change));
        }
    }

    /// The actions that may or may not have taken effect.
    pub(crate) fn unfinished(&self) -> impl Iterator<Item = &ActionKind> {
        self.pending.iter().map(|it| &it.kind).chain(&self.in_doubt)
    }

    pub fn note_done(&mut self, kind: ActionKind) {
        self.settle(&kind);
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

    /// Ends the doubt about a member that is seen to be one, and drops a join that would repeat that.
    pub(crate) fn confirm_member(&mut self, name: &MemberName) {
        self.pending.take_if(|it| matches!(&it.kind, ActionKind::Join(member) if member.name == *name));
        self.in_doubt.retain(|it| it.changed_member() != Some(name));
    }

    /// Whether this member has joined with this volume.
    pub(crate) fn is_joined(&self, member: &MemberId) -> bool {
        self.joined.get(&member.name) == Some(&member.incarnation)
    }

    /// Whether a join or a leave of this member may or may not have taken effect.
    pub(crate) fn is_changing(&self, name: &MemberName) -> bool {
        self.unfinished().any(|it| it.changed_member() == Some(name))
    }

    /// Whether the member has joined, and no action that was ordered can have made it leave.
    pub(crate) fn is_settled(&self, name: &MemberName) -> bool {
        let may_yet_leave = self.withdrawn.iter().any(|it| it.kind == ActionKind::Leave(name.clone()));
        self.joined.contains_key(name) && !self.is_changing(name) && !may_yet_leave
    }

    /// Whether the engine may still count on this member.
    pub fn counts_on(&self, name: &MemberName) -> bool {
        let is_about = |it: &ActionKind| it.subject() == Some(name);
        self.joined.contains_key(name)
            || self.unfinished().any(|it| is_about(it) || it.changes().iter().any(is_about))
    }
}
