//! A leaderless group's part of the assignment.

use ballast_model::MemberId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaderlessState {
    /// The member that started first. It has no special role afterwards.
    pub first_member: MemberId,
}

/// How many members have to work for the group to serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Availability {
    AnyMember,
    Majority,
}
