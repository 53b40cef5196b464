//! A member's part in a [major upgrade](crate::appointed::Upgrade).

use std::ops::ControlFlow;

use ballast_model::Position;
use jiff::Timestamp;

use crate::{
    appointed::{Upgrade, UpgradeStage, UpgradeStatus, UpgradeStep},
    member::{Data, Member, Shutdown, Step, state::Duty},
};

impl Member {
    fn upgrade(&self) -> Option<&Upgrade> {
        self.assignment.as_ref()?.upgrade.as_ref()
    }

    /// The online upgrade's cut-over that the primary is to admit no clients for.
    pub(crate) fn closing(&self) -> Option<Timestamp> {
        self.assignment.as_ref()?.closed_for()
    }

    /// Where the staged log ends, if the record has committed to it.
    pub(crate) fn committed_end(&self) -> Option<Position> {
        let (staged, upgrade) = self.appointed.staged.as_ref().zip(self.upgrade())?;
        staged.end.filter(|_| upgrade.is_committed() && staged.lineage == upgrade.to.lineage)
    }

    /// What the volume holds for the group. A volume that missed an upgrade holds nothing that it can use.
    pub(crate) fn data(&self) -> Data {
        let majors = self.appointed.data_major.zip(self.upgrade().and_then(|it| it.data().version.major()));
        match self.data {
            _ if self.committed_end().is_some() => Data::Usable,
            Data::Usable if majors.is_some_and(|(own, groups)| own != groups) => Data::None,
            data => data,
        }
    }

    /// Breaks with the next step, if any, while an upgrade comes before the member's duty.
    pub(crate) fn upgrade_step(&self, duty: Duty) -> ControlFlow<Option<Step>> {
        let undecided = self.upgrade().filter(|it| it.is_undecided());
        match (&self.appointed.staged, undecided) {
            // A record that is lost before its election has ended may be rebuilt without the commit.
            (Some(_), _) if self.committed_end().is_some() => {
                ControlFlow::Break((duty != Duty::Fence).then_some(Step::Upgrade(UpgradeStep::Switch)))
            }
            (Some(staged), Some(upgrade)) if staged.lineage == upgrade.to.lineage => ControlFlow::Break(None),
            (Some(_), _) => ControlFlow::Break(Some(Step::Upgrade(UpgradeStep::Revert))),
            (None, Some(upgrade)) => ControlFlow::Break(self.stage(upgrade, duty)),
            (None, None) => ControlFlow::Continue(()),
        }
    }

    /// Nothing is tried twice. The planner aborts the upgrade when it hears of a failure or a restart.
    fn stage(&self, upgrade: &Upgrade, duty: Duty) -> Option<Step> {
        let last = match (duty, upgrade.stage) {
            _ if self.retry.is_some() || !self.appointed.has_replicated => return None,
            (Duty::StepDown, _) => UpgradeStep::Convert(upgrade.clone()),
            (Duty::Follow, UpgradeStage::Staging) => UpgradeStep::Receive(upgrade.clone()),
            _ => return None,
        };
        match self.appointed.is_quiesced {
            true => self.stop(Shutdown::Clean).or(Some(Step::Upgrade(last))),
            false => Some(Step::Upgrade(UpgradeStep::Quiesce)),
        }
    }

    pub(crate) fn finish_upgrade_step(&mut self, step: &UpgradeStep) {
        self.appointed.is_quiesced |= *step == UpgradeStep::Quiesce;
        if let UpgradeStep::Close(at) = step {
            self.appointed.closed_for = Some(*at);
        }
        self.appointed.forget_log();
    }

    pub(crate) fn upgrade_status(&self) -> Option<UpgradeStatus> {
        match &self.appointed.staged {
            Some(staged) => staged.end.map(|_| UpgradeStatus::Staged(staged.lineage.clone())),
            None if let Some(at) = self.appointed.closed_for.filter(|at| self.closing() == Some(*at)) => {
                Some(UpgradeStatus::Closed(at))
            }
            None => self.findings.upgrade.clone().filter(|_| self.server.as_primary().is_some()),
        }
    }
}
