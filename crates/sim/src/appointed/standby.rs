//! A standby cluster, whose members each follow a server outside the group until it is promoted.

use ballast_model::{Epoch, Origin};
use ballast_protocol::{
    GroupPhase, GroupState, MemberState, Record, View,
    member::{Outcome, Shutdown, Step},
};

use crate::{
    Sabotage, Tally, Violation,
    network::OUTSIDE,
    volume::{Entry, is_prefix},
    world::{NODES, Server, World},
};

impl World {
    pub fn run_standby(mut self) -> Result<Tally, Violation> {
        self.source = Some(vec![Entry { epoch: Epoch(self.rng.u32(1..9)), id: 0 }]);
        self.stored.edit(|spec| spec.is_standby = true);
        self.suffer()?;
        self.recover()?;
        self.force_needlessly()?;
        if self.stored.spec.is_standby && self.why_not_whole().is_none() {
            self.promote_standby();
            self.recover()?;
        }
        Ok(self.tally)
    }

    pub fn promote_standby(&mut self) {
        self.trace(format_args!("PROMOTE"));
        self.stored.edit(|spec| spec.is_standby = false);
    }

    /// Ballast cannot fence the source, so it goes on after a promotion too.
    pub fn run_source(&mut self) {
        let Some(last) = self.source.as_ref().and_then(|log| log.last().copied()) else { return };
        let epoch = if self.mishap(25) { last.epoch.next() } else { last.epoch };
        self.source.iter_mut().for_each(|log| log.push(Entry { epoch, id: self.tally.steps }));
        self.tally.acknowledged += u64::from(self.stored.spec.is_standby);
    }

    fn reach_source(&self, index: usize) -> Option<&[Entry]> {
        self.source.as_deref().filter(|_| self.connects(index, OUTSIDE) && !self.is_frozen(index))
    }

    pub(super) fn streams_from_source(&self, index: usize) -> bool {
        matches!(self.nodes[index].server, Server::Following)
            && self
                .log(index)
                .zip(self.reach_source(index))
                .is_some_and(|(own, source)| is_prefix(own, source))
    }

    pub(super) fn stream_from_source(&mut self, index: usize) {
        if self.streams_from_source(index) && !self.mishap(index as u32 + 2) {
            self.set_log(index, self.source.clone());
        }
    }

    pub(super) fn is_about_source(&self, index: usize, step: &Step) -> bool {
        match step {
            Step::FollowSource(_) => true,
            Step::Initialize => {
                self.assignment(index).is_some_and(|it| matches!(it.origin, Origin::Standby(_)))
            }
            Step::Stop(Shutdown::Clean) => {
                self.is_without(Sabotage::LeavingSource)
                    && matches!(self.nodes[index].server, Server::Following)
            }
            _ => false,
        }
    }

    pub(super) fn complete_standby_step(&mut self, index: usize, step: &Step) -> Option<Outcome> {
        match step {
            Step::Initialize => self.set_log(index, Some(self.reach_source(index)?.to_vec())),
            Step::FollowSource(_) => {
                self.nodes[index].server = self.log(index).map(|_| Server::Following)?;
                self.boot(index);
            }
            _ => {}
        }
        Some(Outcome::Done)
    }

    /// The new primary has all that any member in touch has, and an epoch that the source never used.
    pub fn check_promotion(&self, before: Option<&Record>, view: &View) -> Result<(), Violation> {
        let was_standby = before.is_some_and(|it| matches!(it.assignment.state, GroupState::Standby(_)));
        let promoted = self
            .stored
            .record
            .as_ref()
            .map(|it| &it.assignment)
            .filter(|it| was_standby && it.appointed().is_some());
        let Some(assignment) = promoted else { return Ok(()) };
        let winner = self.index_of(&assignment.primary_or_first_member().name);
        // The winner may have lost its volume since it reported.
        let Some(own) =
            winner.filter(|it| self.id(*it).as_ref() == assignment.primary()).and_then(|it| self.log(it))
        else {
            return Ok(());
        };
        for (index, id) in
            (0..NODES).filter_map(|it| Some((it, self.id(it).filter(|id| assignment.is_member(id))?)))
        {
            let log = self.log(index).unwrap_or_default();
            let was_heard = view.live_member(&id, assignment).is_some_and(|it| it.state.holds_data());
            if was_heard && !is_prefix(log, own) {
                return Err(Violation::LostWrite(format!(
                    "m{index} has {} entries, and the promoted member {}",
                    log.len(),
                    own.len()
                )));
            } else if log.last().is_some_and(|it| it.epoch >= assignment.epoch()) {
                return Err(Violation::Misapplied(format!(
                    "m{index} has the source's epoch {}",
                    assignment.epoch()
                )));
            }
        }
        Ok(())
    }

    pub(super) fn why_standby_not_whole(&self, record: &Record) -> Option<&'static str> {
        let follows = |index: usize| {
            let state = self.nodes[index].agent.as_ref().map(|it| &it.report.state);
            self.streams_from_source(index)
                && state == Some(&MemberState::Standby { streaming: true, open: true })
        };
        match () {
            () if record.assignment.phase() != GroupPhase::Standby => Some("it is no standby"),
            () if !self.stored.spec.wanted().all(follows) => Some("a member does not follow the source"),
            () => None,
        }
    }
}
