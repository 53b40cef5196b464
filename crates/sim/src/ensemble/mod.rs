//! An ensemble, whose members are scaled while pods die, data is lost and the network splits.
//!
//! `consensus` is the engine, and `driver` what each agent does to it.

mod consensus;
mod driver;

use ballast_model::Code;
use ballast_protocol::ensemble::{EnsembleRules, JoinToken};

use self::consensus::{Consensus, Kind};
use crate::{
    Tally, Violation,
    engine::Engine,
    world::{NODES, World},
};

#[derive(Default)]
pub struct Ensemble {
    consensus: Consensus,
    /// Under which each server was last started.
    join_tokens: [Option<JoinToken>; NODES],
    /// Nothing is scaled or lost, so no member may ever be removed.
    pub only_restarts: bool,
}

impl Ensemble {
    pub fn rules(&self) -> EnsembleRules {
        let kind = self.consensus.kind;
        EnsembleRules {
            has_fixed_members: kind == Kind::Fixed,
            can_transfer_leadership: kind == Kind::Listing,
        }
    }

    pub fn lose_folder(&mut self, index: usize) {
        self.consensus.folders[index] = None;
    }
}

impl World {
    pub fn run_ensemble(mut self) -> Result<Tally, Violation> {
        self.engine = Engine::Ensemble;
        self.ensemble.consensus.kind = [Kind::Listing, Kind::Numbered, Kind::Fixed][self.rng.usize(..3)];
        self.ensemble.only_restarts = self.rng.u8(..5) == 0;
        let replicas = self.rng.usize(1..=NODES);
        self.stored.edit(|spec| spec.replicas = replicas);
        self.trace(format_args!("{:?}", self.ensemble.consensus.kind));
        self.suffer()?;
        self.recover()?;
        self.force_needlessly()?;
        Ok(Tally { list_changes: self.ensemble.consensus.changes, ..self.tally })
    }

    pub fn scale_ensemble(&mut self) {
        if self.ensemble.consensus.kind != Kind::Fixed {
            let first = self.rng.usize(..2);
            let replicas = self.rng.usize(1..=NODES - first);
            self.stored.edit(|spec| (spec.first, spec.replicas) = (first, replicas));
            self.trace(format_args!("{:?}", self.stored.spec.wanted()));
        }
    }

    /// The engine, once it knows which servers reach each other now.
    fn consensus(&mut self) -> &mut Consensus {
        let talk =
            |one, other| self.runs(one) && self.runs(other) && (one == other || self.connects(one, other));
        self.ensemble.consensus.talk =
            std::array::from_fn(|one| std::array::from_fn(|other| talk(one, other)));
        &mut self.ensemble.consensus
    }

    pub fn run_voter(&mut self, index: usize) -> Result<(), Violation> {
        let (is_late, with_proposal, skipped) = (self.mishap(2), !self.mishap(2), self.rng.usize(..NODES));
        let is_idle = self.rng.u8(..3) > 0;
        let consensus = self.consensus();
        match consensus.serving() {
            _ if is_late => {}
            None => consensus.stand(index)?,
            Some((leader, _)) if leader != index => consensus.catch_up(index),
            Some(_) if is_idle && consensus.proposal.is_none() => {}
            Some(_) => {
                consensus.commit(with_proposal, skipped);
                self.tally.acknowledged += 1;
            }
        }
        Ok(())
    }

    pub fn check_quorums(&self) -> Result<(), Violation> {
        if self.ensemble.only_restarts && self.ensemble.consensus.removals > 0 {
            return Err(Violation::Misapplied("a member was removed for a restart".into()));
        }
        self.ensemble.consensus.check()
    }

    /// An ensemble may be given up only by a blocker that names each voter that still has its data.
    pub fn check_copies_are_named(&self) -> Result<(), Violation> {
        let blockers = &self.operators[0].blockers;
        let copies = blockers
            .iter()
            .find(|it| it.code == Code::DataLost)
            .map(|it| it.evidence.split_once(';').unwrap_or_default().1);
        let mut voters = self.ensemble.consensus.voters_with_data();
        match copies.filter(|copies| voters.all(|it| copies.contains(self.nodes[it].name.as_str()))) {
            Some(_) => Ok(()),
            None => {
                Err(Violation::Stuck(format!("there is no remedy, and a copy is not named: {blockers:?}")))
            }
        }
    }

    pub fn why_ensemble_not_whole(&self) -> Option<&'static str> {
        let (consensus, wanted) = (&self.ensemble.consensus, self.stored.spec.wanted());
        let Some(listed) = consensus.member_list() else { return Some("no member leads") };
        match () {
            () if listed.len() != wanted.len() => Some("the member list is not as asked for"),
            () if !wanted.clone().all(|it| self.runs(it) && consensus.following(it) == Some(true)) => {
                Some("a member does not vote")
            }
            () => None,
        }
    }
}
