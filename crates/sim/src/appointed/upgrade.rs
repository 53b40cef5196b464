//! Major upgrades in place. The upgraded log is the old one and an entry of epoch 1, since timelines begin again.

use std::iter;

use ballast_model::{Epoch, Version};
use ballast_protocol::{
    Record,
    appointed::{DesiredUpgrade, Staged, Upgrade, UpgradeStage, UpgradeStatus, UpgradeStep},
    member::{Outcome, Step},
};

use super::end_of;
use crate::{
    Sabotage, Tally, Violation,
    operator::Object,
    volume::{Entry, FIRST_MAJOR, StagedLog},
    world::{NODES, Server, World},
};

impl Object {
    pub fn data_major(&self) -> u32 {
        let upgrade = self.record.as_ref().and_then(|it| it.assignment.upgrade.as_ref());
        upgrade.and_then(|it| it.data().version.major()).unwrap_or(FIRST_MAJOR)
    }

    /// Lowering refuses a major that is below the data's.
    pub fn desired_upgrade(&self) -> Option<DesiredUpgrade> {
        let (from, (to, generation)) = (self.data_major(), self.spec.major?);
        let [from, to] = [from, to].map(|it| Version::new(&[it]));
        (to > from).then_some(DesiredUpgrade { from, to, generation, is_backed_up: true })
    }
}

impl World {
    pub fn run_upgrades(mut self) -> Result<Tally, Violation> {
        self.stored.edit(|spec| spec.major = Some((FIRST_MAJOR, 0)));
        self.suffer()?;
        self.recover()?;
        // With no more faults, an upgrade must succeed.
        if self.why_not_whole().is_none() {
            let major = self.change_major(1);
            self.recover()?;
            if self.why_not_whole().is_none() && self.stored.data_major() != major {
                return Err(Violation::Misapplied(format!(
                    "it is not upgraded: {:?}",
                    self.operators[0].blockers
                )));
            }
        }
        Ok(self.tally)
    }

    /// Asks for a major that is this far above the data's.
    pub fn change_major(&mut self, by: u32) -> u32 {
        let (major, generation) = (self.stored.data_major() + by, self.stored.version.cast_signed());
        self.trace(format_args!("MAJOR {major}"));
        self.stored.edit(|spec| spec.major = Some((major, generation)));
        major
    }

    pub fn major(&self, index: usize) -> Option<u32> {
        self.nodes[index].volume.as_ref().map(|it| it.major)
    }

    fn staged(&self, index: usize) -> Option<&StagedLog> {
        self.nodes[index].volume.as_ref()?.staged.as_ref()
    }

    pub fn staged_facts(&self, index: usize) -> Option<Staged> {
        let staged = self.staged(index)?;
        Some(Staged { lineage: staged.upgrade.to.lineage.clone(), end: staged.log.as_deref().map(end_of) })
    }

    /// What a primary's driver finds.
    pub fn upgrade_status(&self, index: usize) -> Option<UpgradeStatus> {
        let upgrade =
            self.assignment(index)?.upgrade.as_ref().filter(|it| it.stage == UpgradeStage::Committed);
        let status =
            upgrade.map_or(UpgradeStatus::Passed, |it| UpgradeStatus::Finished(it.to.lineage.clone()));
        (self.stored.spec.major.is_some() || self.kubernetes.is_some()).then_some(status)
    }

    /// A replica's step lasts until its primary has staged the same upgrade.
    fn converted(&self, index: usize, upgrade: &Upgrade) -> Option<(usize, &[Entry])> {
        let primary = self.index_of(self.assignment(index)?.primary_name()?)?;
        let staged = self.staged(primary).filter(|it| it.upgrade.to == upgrade.to)?;
        Some((primary, staged.log.as_deref()?))
    }

    pub fn awaits_primary(&self, index: usize, step: &Step) -> bool {
        matches!(step, Step::Upgrade(UpgradeStep::Receive(it)) if self.converted(index, it).is_none())
    }

    /// No other step may touch a volume that has staged data, whose old data may then be unusable.
    pub fn begin_upgrade_step(&mut self, index: usize, step: &Step) -> Result<(), Violation> {
        let Some(volume) = &mut self.nodes[index].volume else { return Ok(()) };
        match step {
            Step::Upgrade(UpgradeStep::Convert(upgrade) | UpgradeStep::Receive(upgrade)) => {
                volume.staged = Some(StagedLog { upgrade: upgrade.clone(), log: None })
            }
            Step::Upgrade(_) | Step::Stop(_) => {}
            _ if volume.staged.is_some() => {
                return Err(Violation::Misapplied(format!("m{index} has staged data, and began {step:?}")));
            }
            _ => {}
        }
        Ok(())
    }

    /// A primary that stops for an upgrade waits for its followers, unless something goes wrong.
    pub fn hand_log_over(&mut self, index: usize) {
        let is_upgrading = self.assignment(index).is_some_and(|it| it.is_upgrading());
        for follower in (0..NODES).filter(|_| is_upgrading) {
            if self.source(follower).is_some_and(|(it, _)| it == index) && !self.mishap(8) {
                self.set_log(follower, self.log(index).map(<[_]>::to_vec));
            }
        }
    }

    pub fn complete_upgrade_step(&mut self, index: usize, step: &UpgradeStep) -> Option<Outcome> {
        let log = match step {
            UpgradeStep::Convert(_) => {
                Some([self.log(index)?, &[Entry { epoch: Epoch(1), id: self.tally.steps }]].concat())
            }
            UpgradeStep::Receive(upgrade) => {
                let (primary, theirs) = self.converted(index, upgrade)?;
                let (ours, (marker, theirs)) = (self.log(index)?, theirs.split_last()?);
                let is_same = ours == theirs || self.is_without(Sabotage::SameCheckpoint);
                // The primary's control file says where the log ends, whatever the replica's own tables hold.
                let missed = iter::repeat_n(*marker, theirs.len().saturating_sub(ours.len()) + 1);
                Some(
                    (is_same && self.connects(index, primary))
                        .then(|| ours.iter().copied().chain(missed).collect())?,
                )
            }
            _ => None,
        };
        let stays_open = self.is_without(Sabotage::Closing);
        let node = &mut self.nodes[index];
        let volume = node.volume.as_mut()?;
        match (step, &mut node.server) {
            (UpgradeStep::Close(_), Server::Primary(_)) if stays_open => {}
            (UpgradeStep::Quiesce | UpgradeStep::Close(_), Server::Primary(primary)) => primary.open = false,
            (UpgradeStep::Quiesce, Server::Standby(_)) => {}
            (UpgradeStep::Convert(_) | UpgradeStep::Receive(_), Server::Stopped) => {
                volume.staged.as_mut()?.log = log
            }
            (UpgradeStep::Switch, Server::Stopped) => {
                let staged = volume.staged.take()?;
                (volume.major, volume.log) = (staged.upgrade.to.version.major()?, staged.log);
                self.tally.upgrades += 1;
            }
            (UpgradeStep::Revert, Server::Stopped) => {
                volume.staged = None;
                self.tally.reverts += 1;
            }
            _ => return None,
        }
        Some(Outcome::Done)
    }

    pub fn why_upgrade_not_over(&self, record: &Record) -> Option<&'static str> {
        let online = record.online_upgrade.as_ref().and_then(|it| it.failure.as_ref());
        let has_given_up = record.upgrade_failure.as_ref().or(online).is_some_and(|it| it.attempts_left == 0);
        let mut members = self.stored.spec.wanted();
        match &record.assignment.upgrade {
            _ if self.kubernetes.is_some() => None,
            _ if self.stored.desired_upgrade().is_some() && !has_given_up => Some("an upgrade is due"),
            _ if !has_given_up && self.has_leftovers(record) => {
                Some("an online upgrade has left something behind")
            }
            Some(upgrade) if upgrade.stage == UpgradeStage::Committed => Some("an upgrade is unfinished"),
            _ if members
                .any(|it| self.staged(it).is_some() || self.major(it) != Some(self.stored.data_major())) =>
            {
                Some("a member has another major's data")
            }
            _ => None,
        }
    }
}
