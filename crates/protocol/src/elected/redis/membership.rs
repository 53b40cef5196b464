//! What the operator has told one member about its group.

use ballast_model::Incarnation;

use crate::{
    AddressBook, Assignment,
    elected::{ElectedState, redis::Address},
};

#[derive(Clone, Copy)]
pub struct Membership<'a> {
    pub me: &'a Incarnation,
    pub assignment: &'a Assignment,
    pub address_book: &'a AddressBook,
}

impl<'a> Membership<'a> {
    /// What this member announces to clients and to the others.
    pub fn address(&self) -> Option<Address> {
        self.address_book.own.contact(self.me)?.endpoint.as_ref().map(Address::from)
    }

    pub fn leadership(&self) -> Option<&'a ElectedState> {
        self.assignment.elected()
    }

    pub fn is_candidate(&self) -> bool {
        self.leadership().is_some_and(|it| it.is_candidate(self.me))
    }

    /// Whether this member is to take over without a vote.
    pub fn is_nominee(&self) -> bool {
        self.leadership().and_then(ElectedState::nominee).is_some_and(|it| it.incarnation == *self.me)
    }

    pub fn is_expected_primary(&self) -> bool {
        self.leadership().is_some_and(|it| it.expected_primary().incarnation == *self.me)
    }
}

/// Sentinels and cluster nodes go by this id, so a wiped volume is a new member to the engine too.
pub fn node_id(incarnation: &Incarnation) -> String {
    format!("{incarnation:0>40}")
}
