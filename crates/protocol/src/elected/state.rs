//! An elected group's part of the assignment.

use ballast_model::{Incarnation, MemberId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ElectedState {
    /// The member that the engine was last seen to have elected.
    pub primary: MemberId,
    pub phase: ElectedPhase,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ElectedPhase {
    /// The engine has a primary, or is electing one by itself.
    Serving,
    /// The primary is to have its engine hand over to this candidate.
    SwitchingOver(MemberId),
    /// This candidate is to take over without a vote: the former primary is known to be stopped, or a person has said so.
    Electing(MemberId),
}

impl ElectedState {
    pub fn serving(primary: MemberId) -> Self {
        Self { primary, phase: ElectedPhase::Serving }
    }

    /// Whom Ballast asks the engine to make primary, in either way.
    pub fn candidate(&self) -> Option<&MemberId> {
        self.switchover_target().or(self.nominee())
    }

    pub fn is_candidate(&self, incarnation: &Incarnation) -> bool {
        self.candidate().is_some_and(|candidate| candidate.incarnation == *incarnation)
    }

    pub fn switchover_target(&self) -> Option<&MemberId> {
        match &self.phase {
            ElectedPhase::SwitchingOver(candidate) => Some(candidate),
            ElectedPhase::Serving | ElectedPhase::Electing(_) => None,
        }
    }

    /// The candidate that is to take over without a vote.
    pub fn nominee(&self) -> Option<&MemberId> {
        match &self.phase {
            ElectedPhase::Electing(candidate) => Some(candidate),
            ElectedPhase::Serving | ElectedPhase::SwitchingOver(_) => None,
        }
    }

    /// The primary, unless another member is nominated in its place.
    pub fn expected_primary(&self) -> &MemberId {
        self.nominee().unwrap_or(&self.primary)
    }
}
