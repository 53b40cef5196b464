//! The model's state, in the forms that the operator and a Redis server give to the shipped decisions.

use ballast_model::{MemberId, MemberName, Move, Password, Slots};
use ballast_protocol::{
    AddressBook, Assignment, Contact, Endpoint, GroupMembers, GroupPhase,
    elected::redis::{Address, Info, Membership, Replica},
};

use crate::world::World;

pub const PORT: u16 = 6379;
const COMPONENT: &str = "redis";

/// What one member's agent has been told.
pub struct Orders {
    pub me: MemberId,
    pub assignment: Assignment,
    address_book: AddressBook,
}

impl Orders {
    /// `is_given_slots` says that the operator has found the shard's slots without an owner.
    pub fn new(me: MemberId, assignment: Assignment, is_given_slots: bool) -> Self {
        let own = group_members(&assignment);
        let moves = is_given_slots.then(|| Move { from: None, to: COMPONENT.into(), slots: Slots::all() });
        let address_book = AddressBook { own, linked: Vec::new(), moves: moves.into_iter().collect() };
        Self { me, assignment, address_book }
    }

    pub fn membership(&self) -> Membership<'_> {
        Membership {
            me: &self.me.incarnation,
            assignment: &self.assignment,
            address_book: &self.address_book,
        }
    }
}

pub fn group_members(assignment: &Assignment) -> GroupMembers {
    let members = assignment.member_ids().map(|MemberId { name, incarnation }| {
        let endpoint = Endpoint { host: name.to_string(), ports: vec![PORT] };
        (name, Contact { incarnation, address: None, endpoint: Some(endpoint) })
    });
    GroupMembers {
        component: COMPONENT.into(),
        known_as: COMPONENT.into(),
        primary: assignment.expected_primary().clone(),
        size: assignment.members.len() as u32,
        is_switching_over: assignment.phase() == GroupPhase::SwitchingOver,
        members: members.collect(),
        password: Password::new(""),
    }
}

/// A member's host is its name.
pub fn address(name: &MemberName) -> Address {
    Address { host: name.to_string(), port: PORT }
}

impl World {
    pub(super) fn info(&self, index: usize) -> Info {
        let replica = |it: usize| Replica {
            address: address(&self.nodes[it].name),
            is_online: true,
            offset: 0,
            silent_seconds: 0,
        };
        Info {
            primary: self.peers[index].follows.as_ref().map(|it| address(&it.name)),
            is_linked: self.is_linked(index),
            replicas: self.followers(index).into_iter().map(replica).collect(),
            ..Info::default()
        }
    }
}
