//! Whom a member works with, and where they are. The operator looks all of it up afresh on each pass.

use std::{collections::BTreeMap, fmt, net::IpAddr};

use ballast_model::{Incarnation, MemberId, MemberName, Move, Password};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressBook {
    pub own: GroupMembers,
    /// The other shards, or the group that watches this one, or the one that this one watches.
    pub linked: Vec<GroupMembers>,
    pub moves: Vec<Move>,
}

/// The members of one group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupMembers {
    pub component: String,
    /// What clients call it when they ask the engine where it is.
    pub known_as: String,
    /// Who leads it, or is nominated to. A leaderless group has its first member here.
    pub primary: MemberId,
    /// How many members the spec asks for.
    pub size: u32,
    /// Its primary is about to hand over.
    #[serde(rename = "isYielding")]
    pub is_switching_over: bool,
    pub members: BTreeMap<MemberName, Contact>,
    /// Ballast's own for that group.
    pub password: Password,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    pub incarnation: Incarnation,
    /// The IP address of the member's pod.
    pub address: Option<IpAddr>,
    /// What it tells clients and other members. Absent while it has no pod, or its Service no address.
    pub endpoint: Option<Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Endpoint {
    pub host: String,
    /// In the order of the Definition's ports. A port for TLS between members comes last.
    pub ports: Vec<u16>,
}

impl Endpoint {
    /// The one that clients use.
    pub fn port(&self) -> u16 {
        self.ports.first().copied().unwrap_or_default()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(formatter, "[{}]:{}", self.host, self.port()),
            false => write!(formatter, "{}:{}", self.host, self.port()),
        }
    }
}

impl AddressBook {
    pub fn groups(&self) -> impl Iterator<Item = &GroupMembers> {
        [&self.own].into_iter().chain(&self.linked)
    }
}

impl GroupMembers {
    pub fn contact(&self, incarnation: &Incarnation) -> Option<&Contact> {
        self.members.values().find(|contact| contact.incarnation == *incarnation)
    }

    /// Nothing, if the primary's volume is gone.
    pub fn primary_contact(&self) -> Option<&Contact> {
        self.contact(&self.primary.incarnation)
    }
}
