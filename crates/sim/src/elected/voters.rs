//! Those who elect: the watchers, or the other shards' primaries. They act as one, or not at all.

use std::time::Duration;

use ballast_model::MemberId;

use super::{Mode, SUSPICION};
use crate::{
    Sabotage,
    engine::Engine,
    network::OUTSIDE,
    world::{NODES, World},
};

/// Who is primary, and in which term. The greater of two prevails.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ElectionResult {
    pub term: u64,
    pub named: Option<MemberId>,
}

#[derive(Default)]
pub struct Voters {
    pub(super) result: ElectionResult,
    silent_since: Option<Duration>,
    pub away_until: Duration,
    /// A shard is given no slots before this.
    pub slots_from: Duration,
}

impl World {
    pub(super) fn hears_voters(&self, index: usize) -> bool {
        self.now >= self.voters.away_until && self.connects(index, OUTSIDE)
    }

    pub(super) fn is_named(&self, index: usize) -> bool {
        self.voters.result.named.as_ref().is_some_and(|named| self.is(index, named))
    }

    pub(super) fn is_named_down(&self) -> bool {
        self.voters.silent_since.is_some_and(|since| self.now >= since + SUSPICION)
    }

    pub(super) fn name(&mut self, result: ElectionResult) {
        self.trace(format_args!("the voters hold {result:?}"));
        (self.voters.result, self.voters.silent_since) = (result, None);
    }

    pub fn run_voters(&mut self) {
        if self.now < self.voters.away_until {
            return self.voters.silent_since = None;
        }
        let named = self.voters.result.named.clone();
        let answers = named.as_ref().is_some_and(|it| self.find_primary(OUTSIDE, it).is_some());
        self.voters.silent_since = (!answers).then(|| self.voters.silent_since.unwrap_or(self.now));
        if self.engine == Engine::Elected(Mode::Watched)
            && let Some(primary) = self.repoint_sentinels()
        {
            return self.name(ElectionResult { term: self.voters.result.term, named: Some(primary) });
        }
        // A vote can be tied.
        if !self.is_named_down() || self.rng.u8(..3) > 0 {
            return;
        }
        let candidates = (0..NODES).filter(|&it| {
            let state = &self.peers[it];
            let is_of_named = self.engine == Engine::Elected(Mode::Watched) || state.follows == named;
            let is_replica = state.follows.is_some() && state.runtime.synced_at.is_some();
            self.runs(it) && self.hears_voters(it) && is_replica && is_of_named
        });
        if let Some(winner) = candidates.max_by_key(|&it| self.log(it).map(<[_]>::len)) {
            self.elect(winner);
        }
    }

    fn elect(&mut self, winner: usize) {
        let result = ElectionResult { term: self.voters.result.term + 1, named: self.id(winner) };
        self.follow(winner, None);
        self.peers[winner].known = result.clone();
        self.name(result);
        self.tally.promotions += 1;
        if self.engine == Engine::Elected(Mode::Watched) {
            for other in 0..NODES {
                if self.runs(other) && self.hears_voters(other) && self.peers[other].follows.is_some() {
                    self.follow(other, self.id(winner));
                }
            }
        }
    }

    /// The primary pauses, the candidate catches up, and the voters elect it.
    pub(super) fn switch_over(&mut self, primary: usize, candidate: usize) {
        if self.options.sabotage != Some(Sabotage::CatchingUp) {
            self.set_log(candidate, self.log(primary).map(<[_]>::to_vec));
        }
        self.elect(candidate);
        self.follow(primary, self.id(candidate));
        self.peers[primary].runtime.has_own_writes = false;
        self.peers[primary].known = self.voters.result.clone();
        self.tally.switchovers += 1;
    }
}
