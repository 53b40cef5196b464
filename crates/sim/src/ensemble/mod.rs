//! An ensemble that is scaled while pods die, data is lost, the network splits and the operator hears and is heard late.

mod engine;
mod pod;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ballast_model::{Blocker, Code, Incarnation, Lineage, MemberName};
use ballast_protocol::{
    Assignment, GroupKind, LastReport, Link, Record, Requests, View, ensemble::EnsembleRules, planner::decide,
};
use jiff::Timestamp;

use self::{
    engine::{Engine, Kind},
    pod::Pod,
};
use crate::{Options, Sabotage, Tally, Violation};

const NAMES: u32 = 5;
const TICK: Duration = Duration::from_millis(20);
const STORMY_STEPS: u64 = 6000;
const CALM_STEPS: u64 = 30_000;

fn name(ordinal: u32) -> MemberName {
    format!("m{ordinal}").as_str().into()
}

pub struct Group {
    random: fastrand::Rng,
    options: Options,
    now: Duration,
    engine: Engine,
    /// By the names that have a volume.
    pods: BTreeMap<MemberName, Pod>,
    wanted: BTreeSet<MemberName>,
    /// Nothing is scaled or lost, so no member may ever be removed.
    only_restarts: bool,
    has_lost_data: bool,
    record: Option<Record>,
    sent: Vec<Assignment>,
    heard: BTreeMap<MemberName, LastReport>,
    requests: Requests,
    blockers: Vec<Blocker>,
    tally: Tally,
}

impl Group {
    pub fn new(seed: u64, options: Options) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            wanted: (0..random.u32(1..=NAMES)).map(name).collect(),
            only_restarts: random.u32(0..5) == 0,
            engine: Engine::new([Kind::Listing, Kind::Numbered, Kind::Fixed][random.usize(0..3)]),
            random,
            options,
            now: Duration::ZERO,
            pods: BTreeMap::new(),
            has_lost_data: false,
            record: None,
            sent: Vec::new(),
            heard: BTreeMap::new(),
            requests: Requests::default(),
            blockers: Vec::new(),
            tally: Tally::default(),
        }
    }

    pub fn run(mut self) -> Result<Tally, Violation> {
        for _ in 0..STORMY_STEPS {
            if self.random.u32(0..120) == 0 {
                self.fault();
            }
            self.step()?;
        }
        self.engine.cut.clear();
        for _ in 0..CALM_STEPS {
            self.step()?;
            let names_every_copy = |it: &Blocker| {
                self.engine
                    .voters_with_data()
                    .all(|name| it.evidence.contains(&format!("{name} was joining")))
            };
            let is_beyond_help = self.has_lost_data
                && self.blockers.iter().any(|it| it.code == Code::DataLost && names_every_copy(it));
            if self.is_whole() || is_beyond_help {
                return Ok(Tally { list_changes: self.engine.changes, ..self.tally });
            }
        }
        Err(Violation::Stuck(format!("{:?}", self.blockers)))
    }

    fn is_whole(&self) -> bool {
        let member_list = self.engine.member_list().unwrap_or_default();
        let voters: BTreeSet<MemberName> =
            member_list.iter().filter(|it| it.votes).map(|it| it.name.clone()).collect();
        let members = self.record.iter().flat_map(|it| it.assignment.members.keys());
        (member_list.len() == voters.len()
            && voters == self.wanted
            && members.eq(&self.wanted)
            && self.blockers.is_empty())
            && self
                .wanted
                .iter()
                .all(|name| self.engine.following(name) == Some(true) && self.engine.is_current(name))
    }

    fn trace(&self, what: std::fmt::Arguments) {
        if self.options.trace {
            println!("{:>7.2} {what}", self.now.as_secs_f64());
        }
    }

    fn step(&mut self) -> Result<(), Violation> {
        self.now += TICK;
        self.tally.steps += 1;
        let (name, now) = (name(self.random.u32(0..NAMES)), self.now);
        let is_forgetful = self.options.sabotage == Some(Sabotage::JoinRecord);
        match (self.random.u32(0..12), self.pods.get_mut(&name)) {
            (0..=3, Some(pod)) => pod.turn(&mut self.engine, is_forgetful, now),
            (4 | 5, Some(Pod { agent: Some(agent), .. })) => {
                let heard = LastReport {
                    report: agent.report(now),
                    link: Link::Open(Duration::ZERO),
                    probed_for: Duration::ZERO,
                    is_fresh: true,
                };
                self.heard.insert(name, heard);
            }
            (6 | 7, Some(pod)) => {
                let late = self.random.usize(0..6).saturating_sub(3);
                self.sent.iter().rev().nth(late).into_iter().for_each(|it| pod.obey(it.clone(), now));
            }
            (8, _) if self.engine.serving().is_none() => self.engine.stand(&name)?,
            (8, _) => self.engine.catch_up(&name),
            (9, _) if self.random.u32(0..3) == 0 => {
                self.tally.acknowledged +=
                    u64::from(self.engine.commit(self.random.bool(), self.random.usize(0..4)))
            }
            (10, _) => self.pass(),
            (11, _) => self.provide(name),
            _ => {}
        }
        if self.only_restarts && self.engine.removals > 0 {
            return Err(Violation::Misapplied("a member was removed for a restart".into()));
        }
        self.engine.check()
    }

    /// As the group planner and the kubelet would.
    fn provide(&mut self, name: MemberName) {
        let may_matter = self.record.as_ref().is_none_or(|it| it.assignment.members.contains_key(&name));
        if self.wanted.contains(&name) || (may_matter && self.pods.contains_key(&name)) {
            let incarnation = Incarnation::from_random(self.random.u64(..));
            self.pods
                .entry(name.clone())
                .or_insert_with(|| Pod::on_new_volume(name, incarnation))
                .start(self.now);
        } else {
            self.kill(&name);
        }
    }

    fn kill(&mut self, name: &MemberName) {
        self.pods.get_mut(name).into_iter().for_each(|pod| pod.kill(&mut self.engine));
        // The operator may not know at once.
        if self.random.bool() {
            self.heard.remove(name);
        }
    }

    fn pass(&mut self) {
        let view = View {
            commands: Default::default(),
            kind: GroupKind::Ensemble(EnsembleRules {
                has_fixed_members: self.engine.kind == Kind::Fixed,
                can_transfer_leadership: self.engine.kind == Kind::Listing,
            }),
            origin: Default::default(),
            first_parameters: Default::default(),
            is_neighbour_switching_over: false,
            group: "group".into(),
            now: Timestamp::UNIX_EPOCH + self.now,
            listening_for: self.now,
            fresh_lineage: Lineage::from_random(self.random.u64(..)),
            wanted: self.wanted.clone(),
            with_volumes: self.pods.keys().cloned().collect(),
            departing: BTreeMap::new(),
            durability: Default::default(),
            suspect_after_ms: 2000,
            requests: self.requests.clone(),
            settings: Default::default(),
            reports: self.heard.clone(),
        };
        let decision = decide(self.record.as_ref(), &view);
        if let Some(record) = decision.record.as_ref().filter(|it| self.sent.last() != Some(&it.assignment)) {
            self.trace(format_args!("{:?} {:?}", record.assignment.version, record.assignment.ensemble()));
            self.sent.push(record.assignment.clone());
        }
        if decision.record != self.record {
            self.age_reports();
        }
        (self.record, self.blockers) = (decision.record, decision.blockers);
        // A person who does as the remedy says, at once.
        let remedy = crate::checks::offered_promotion(&self.blockers);
        self.tally.forced += u64::from(remedy.is_some() && remedy != self.requests.force_promotion);
        self.requests.force_promotion = remedy;
        let is_there = |name: &MemberName| self.pods.get(name).is_some_and(|it| it.agent.is_some());
        let notices = self.random.u32(0..3) == 0;
        self.heard.retain(|name, _| is_there(name) || !notices);
    }

    /// The record has changed or gone, so the reports that the operator holds predate it.
    fn age_reports(&mut self) {
        self.heard.values_mut().for_each(|last| last.is_fresh = false);
    }

    fn fault(&mut self) {
        let (kind, name) =
            (self.random.u32(0..if self.only_restarts { 5 } else { 10 }), name(self.random.u32(0..NAMES)));
        self.trace(format_args!("fault {kind} at {name}"));
        self.tally.faults += 1;
        match kind {
            0 => self.kill(&name),
            1 => _ = self.engine.running.remove(&name),
            2 => _ = self.engine.cut.insert(name),
            3 => self.engine.cut.clear(),
            4 => self.heard.clear(),
            5 | 6 if self.engine.kind != Kind::Fixed => {
                let first = self.random.u32(0..2);
                self.wanted = (first..self.random.u32(first + 1..=NAMES)).map(self::name).collect();
            }
            7 | 8 if self.random.bool() => {
                self.kill(&name);
                self.has_lost_data |=
                    self.engine.nodes.remove(&name).is_some() || self.pods.contains_key(&name);
                // Else only the engine's folder goes.
                if kind == 7 {
                    self.pods.remove(&name);
                }
            }
            // With volumes lost as well, nothing would be left to rebuild it from.
            9 if !self.has_lost_data && self.random.bool() => {
                (self.record, self.sent) = Default::default();
                self.age_reports();
            }
            _ => {}
        }
    }
}
