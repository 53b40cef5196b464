//! Which actions a group has done, and the one that it is to do now. It is part of the assignment, and so on every volume.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Hook;
use crate::{Incarnation, Lineage, MemberId, MemberName, Stamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Agenda {
    pub is_provisioned: bool,
    /// The members that the engine knows.
    pub joined: BTreeMap<MemberName, Incarnation>,
    /// For each account that was made: a digest of its password, salted with a secret.
    pub accounts: BTreeMap<String, String>,
    /// The last that it has completed, as a shard.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passage: Option<Passage>,
    /// What has been done since it was deleted.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub farewells: BTreeSet<Hook>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub errand: Option<Errand>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Errand {
    pub deed: Deed,
    pub runners: BTreeSet<MemberName>,
    /// Tells it from every other.
    pub stamp: Stamp,
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Deed {
    /// For these first members.
    Provision(BTreeMap<MemberName, Incarnation>),
    /// Without a digest, it is to be deleted.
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
    Pass(Passage),
    Farewell(Hook),
}

/// What the cluster planner asks of a shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Passage {
    /// Of the first shard: to make one whole of these.
    Form(BTreeSet<Lineage>),
    Enter,
    Leave,
}

impl Deed {
    pub fn hook(&self) -> Hook {
        match self {
            Self::Provision(_) => Hook::PostProvision,
            Self::Account { .. } => Hook::AccountProvision,
            Self::Join(_) => Hook::MemberJoin,
            Self::Leave(_) => Hook::MemberLeave,
            Self::Switchover { .. } => Hook::Switchover,
            Self::Pass(Passage::Form(_)) => Hook::ShardingPostProvision,
            Self::Pass(Passage::Enter) => Hook::ShardAdd,
            Self::Pass(Passage::Leave) => Hook::ShardRemove,
            Self::Farewell(hook) => *hook,
        }
    }

    /// The member that it is about.
    pub fn subject(&self) -> Option<&MemberName> {
        match self {
            Self::Join(MemberId { name, .. }) | Self::Leave(name) | Self::Switchover { from: name, .. } => {
                Some(name)
            }
            Self::Provision(_) | Self::Account { .. } | Self::Pass(_) | Self::Farewell(_) => None,
        }
    }
}

impl Agenda {
    pub fn note_done(&mut self, deed: Deed) {
        match deed {
            Deed::Provision(members) => (self.is_provisioned, self.joined) = (true, members),
            Deed::Account { name, digest: Some(digest) } => drop(self.accounts.insert(name, digest)),
            Deed::Account { name, digest: None } => drop(self.accounts.remove(&name)),
            Deed::Join(member) => drop(self.joined.insert(member.name, member.incarnation)),
            Deed::Leave(name) => drop(self.joined.remove(&name)),
            Deed::Pass(passage) => self.passage = Some(passage),
            Deed::Farewell(hook) => drop(self.farewells.insert(hook)),
            // The role probes say whether it worked.
            Deed::Switchover { .. } => {}
        }
    }
}
