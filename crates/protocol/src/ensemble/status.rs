//! What a running member of an ensemble reports, besides its role.

use serde::{Deserialize, Serialize};

use crate::{
    AssignmentVersion,
    ensemble::{JoinToken, ListedMember},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EnsembleStatus {
    #[serde(rename = "ticket")]
    pub join_token: JoinToken,
    /// Only the leader reports it.
    #[serde(rename = "roll")]
    pub member_list: Option<MemberList>,
    /// How much the member knows to be committed. It reports this only while it has no leader.
    pub position: Option<u64>,
    #[serde(rename = "wantsTidying")]
    pub needs_defragmenting: bool,
    /// Why the engine refuses writes for want of room.
    pub alarm: Option<String>,
}

impl EnsembleStatus {
    pub fn new(join_token: JoinToken) -> Self {
        Self { join_token, member_list: None, position: None, needs_defragmenting: false, alarm: None }
    }
}

/// The engine's list, read through a quorum after a write, so that no earlier change can still be under way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberList {
    /// Of the assignment that the leader had before it read the list, so the list is no older than that.
    #[serde(rename = "stamp")]
    pub version: AssignmentVersion,
    #[serde(rename = "entries")]
    pub listed: Vec<ListedMember>,
}
