//! An elected group's part of the assignment.

use ballast_model::{Incarnation, MemberId};

use crate::RunId;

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
    ///
    /// The run is the one that it had reported. A server that stops after that may lose writes, so it needs a new
    /// nomination. The first release stored no run.
    Electing(MemberId, Option<RunId>),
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
            ElectedPhase::Serving | ElectedPhase::Electing(..) => None,
        }
    }

    /// The candidate that is to take over without a vote.
    pub fn nominee(&self) -> Option<&MemberId> {
        match &self.phase {
            ElectedPhase::Electing(candidate, _) => Some(candidate),
            ElectedPhase::Serving | ElectedPhase::SwitchingOver(_) => None,
        }
    }

    /// Whether this member is the nominee, and its server has stopped since it was nominated.
    pub fn is_nomination_spent(&self, member: &MemberId, run: RunId) -> bool {
        matches!(&self.phase, ElectedPhase::Electing(nominee, Some(seen)) if nominee == member && *seen != run)
    }

    /// The primary, unless another member is nominated in its place.
    pub fn expected_primary(&self) -> &MemberId {
        self.nominee().unwrap_or(&self.primary)
    }
}
