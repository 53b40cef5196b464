//! What a member of an ensemble adds to one of any elected group: its server runs only under its own entry.

use crate::{
    MemberState,
    ensemble::JoinToken,
    member::{Data, Member},
};

impl Member {
    /// Of the entry under which its server may run.
    pub(crate) fn join_token(&self) -> Option<JoinToken> {
        Some(self.assignment.as_ref()?.ensemble()?.entry_of(&self.id.incarnation)?.1.join_token)
    }

    pub(crate) fn lacks_entry(&self) -> bool {
        self.assignment.as_ref().is_some_and(|it| it.ensemble().is_some()) && self.join_token().is_none()
    }

    /// The state of a member whose server cannot run, because it has no entry or has lost that entry's data.
    pub(crate) fn state_outside_ensemble(&self) -> Option<MemberState> {
        let why = || "it is not on the engine's member list".to_owned();
        match self.join_token() {
            _ if !self.server.is_stopped() || self.data == Data::Foreign => None,
            Some(token) => (self.launches.lost_token == Some(token)).then_some(MemberState::DataLost(token)),
            None if self.data == Data::None => self.lacks_entry().then(|| MemberState::Joining(why())),
            None => self.lacks_entry().then(|| MemberState::Waiting(why())),
        }
    }
}
