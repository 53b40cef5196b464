//! Schedules of resharding. Lowering and the cluster planner are the real ones, run by two operators
//! with caches of their own. Each shard is one model server, with a key in each slot.

mod group;
mod operator;
mod servers;

use std::{collections::BTreeMap, fmt};

use ballast_model::Slots;
use fastrand::Rng;

use self::{
    operator::{Api, Operator, Planner},
    servers::Server,
};
use crate::{Options, Tally, Violation};

const FEWEST: usize = 3;
const MOST: usize = 8;
const ROUNDS_TO_SETTLE: u64 = 600;

pub struct Sharding {
    rng: Rng,
    options: Options,
    round: u64,
    calm: bool,
    api: Api,
    planner: Planner,
    operators: [Operator; 2],
    /// By the name of the Component. Each lasts as long as its claim.
    servers: BTreeMap<String, Server>,
    /// The slots whose keys must exist.
    written: Slots,
    tally: Tally,
}

impl Sharding {
    pub fn new(seed: u64, options: Options) -> Self {
        let mut rng = Rng::with_seed(seed);
        let api = Api::new(rng.usize(FEWEST..=MOST));
        Self {
            options,
            round: 0,
            calm: false,
            planner: Planner::new(),
            operators: std::array::from_fn(|_| Operator::new(&api)),
            api,
            servers: BTreeMap::new(),
            written: Slots::default(),
            tally: Tally::default(),
            rng,
        }
    }

    pub fn run(mut self) -> Result<Tally, Violation> {
        if self.rng.u8(..4) > 0 {
            self.settle()?;
        }
        for _ in 0..self.rng.u32(20..80) {
            if self.rng.u8(..4) == 0 {
                self.inject();
            }
            self.advance()?;
        }
        self.settle()?;
        if self.api.wanted < MOST && self.rng.bool() {
            self.grow()?;
        }
        Ok(self.tally)
    }

    fn advance(&mut self) -> Result<(), Violation> {
        self.round += 1;
        let mut turns: Vec<usize> =
            (0..self.operators.len() + self.api.objects.components.len() * 2).collect();
        self.rng.shuffle(&mut turns);
        let names = self.api.names();
        for turn in turns {
            match turn.checked_sub(self.operators.len()) {
                None => self.run_operator(turn)?,
                Some(it) if it % 2 == 0 => self.run_group(&names[it / 2]),
                Some(it) => self.run_server(&names[it / 2])?,
            }
            self.tally.steps += 1;
        }
        Ok(())
    }

    fn inject(&mut self) {
        let (names, until) = (self.api.names(), self.round + self.rng.u64(1..25));
        let name = self.rng.choice(names).unwrap_or_default();
        let (operator, kind) = (self.rng.usize(..2), self.rng.usize(..3));
        self.tally.faults += 1;
        match self.rng.u8(..16) {
            0..6 => {
                let count = self.rng.usize(FEWEST..=MOST);
                self.ask_for(count)
            }
            6..10 => self.fail_over(&name),
            10 => self.wipe(&name),
            11 | 12 => self.servers.get_mut(&name).into_iter().for_each(|it| it.unheard_until = until),
            _ => self.operators[operator].stale_until[kind] = until,
        }
    }

    fn ask_for(&mut self, count: usize) {
        self.trace(format_args!("ASK for {count} shards"));
        (self.api.wanted, self.api.generation) = (count, self.api.generation + 1);
    }

    /// Growing takes from the old shards what the new ones need, and no slot moves twice.
    fn grow(&mut self) -> Result<(), Violation> {
        let (before, moved) = (self.api.wanted, self.tally.slots_moved);
        let after = self.rng.usize(before + 1..=MOST);
        self.ask_for(after);
        self.settle()?;
        let needed =
            (after - before) * (Slots::COUNT / after) + (Slots::COUNT % after).saturating_sub(before);
        match self.tally.slots_moved - moved {
            moved if moved == needed as u64 => Ok(()),
            moved => {
                Err(Violation::Misapplied(format!("{before} shards to {after} moved {moved}, not {needed}")))
            }
        }
    }

    /// A shard that never starts stays so, unless it is wanted.
    fn settle(&mut self) -> Result<(), Violation> {
        self.trace(format_args!("CALM"));
        self.calm = true;
        let (give_up, mut still_for, mut unexplained_for) = (self.round + ROUNDS_TO_SETTLE, 0, 0);
        while still_for < 5 {
            let version = self.api.objects.version;
            self.advance()?;
            let why = self.why_unsettled();
            let is_still = version == self.api.objects.version;
            still_for = if why.is_none() && is_still { still_for + 1 } else { 0 };
            let is_mute = why.is_some() && is_still && self.operators[0].blockers.is_empty();
            unexplained_for = if is_mute { unexplained_for + 1 } else { 0 };
            if self.round > give_up || unexplained_for > 60 {
                let blockers = &self.operators[0].blockers;
                return Err(Violation::Stuck(format!("{why:?}; the blockers are {blockers:?}")));
            }
        }
        self.calm = false;
        let reachable: Vec<Slots> = self.servers.values().map(|it| it.keys.among(&it.owns)).collect();
        match self.written.without(&Slots::union(&reachable)) {
            lost if lost.is_empty() => Ok(()),
            lost => Err(Violation::LostWrite(format!("the owners of {lost:?} lack their keys"))),
        }
    }

    fn why_unsettled(&self) -> Option<&'static str> {
        let (wanted, record) = (self.api.wanted, self.api.record());
        let counts = || self.servers.values().map(|it| it.owns.len());
        match () {
            () if self.api.objects.components.len() != wanted
                || self.api.objects.components.iter().any(|it| it.spec.is_leaving()) =>
            {
                Some("there are other shards than those asked for")
            }
            () if self.servers.len() != wanted => Some("a volume is missing or left over"),
            () if !record.moves.is_empty() || !record.retired.is_empty() => Some("the record is not at rest"),
            () if Slots::union(self.servers.values().map(|it| &it.owns)) != Slots::all() => {
                Some("a slot has no owner")
            }
            () if counts().sum::<usize>() != Slots::COUNT => Some("a slot has two owners"),
            () if counts().max() > counts().min().map(|it| it + 1) => Some("the shares are uneven"),
            () => None,
        }
    }

    /// True once in `odds` while there are faults.
    fn mishap(&mut self, odds: u32) -> bool {
        !self.calm && self.rng.u32(..odds) == 0
    }

    fn trace(&self, event: fmt::Arguments) {
        if self.options.trace {
            println!("{:4} {event}", self.round);
        }
    }
}
