//! The state of everything, and the loop that advances it.

use std::{fmt, time::Duration};

use ballast_model::{Durability, MemberName, Parameters};
use fastrand::Rng;

use crate::{
    Options, Tally, Violation,
    agent::Agent,
    checks::Promise,
    database::{Server, Volume},
    elected::{Engine, Ledger, PeerState, Voters},
    network::Network,
    operations::Store,
    operator::{Object, Operator},
};

pub const NODES: usize = 5;
pub const OPERATORS: usize = 2;
/// Far longer than any back-off, lease or damping.
const TIME_TO_RECOVER: Duration = Duration::from_secs(180);
/// Longer than the time to suspicion, so that a group that would go on changing does.
const STAYS_WHOLE_FOR: Duration = Duration::from_secs(3);

const MOST_REMEDIES: u64 = 20;

pub struct Node {
    pub name: MemberName,
    pub volume: Option<Volume>,
    pub agent: Option<Agent>,
    pub server: Server,
    /// What its server was last started with.
    pub booted: Parameters,
    /// The kubelet starts no agent before this.
    pub down_until: Duration,
    /// Agent, watchdog and server all stand still.
    pub frozen_until: Duration,
}

pub struct World {
    pub rng: Rng,
    pub options: Options,
    pub now: Duration,
    /// Faults have stopped.
    pub calm: bool,
    pub nodes: Vec<Node>,
    pub operators: [Operator; OPERATORS],
    /// The Component, as the API server has it.
    pub stored: Object,
    /// Every other object, in a schedule of operations.
    pub kubernetes: Option<Box<Store>>,
    pub api_down_until: Duration,
    pub network: Network,
    pub promise: Promise,
    pub tally: Tally,
    /// Absent in an appointed group, which has no use for the next three either.
    pub engine: Option<Engine>,
    pub peers: [PeerState; NODES],
    pub voters: Voters,
    pub ledger: Ledger,
}

/// Who may move in a round. Each moves once, in a random order.
#[derive(Clone, Copy)]
enum Turn {
    Kubelet(usize),
    Agent(usize),
    Server(usize),
    Operator(usize),
    Network,
    Voters,
}

impl World {
    pub fn new(seed: u64, options: Options) -> Self {
        let mut rng = Rng::with_seed(seed);
        let replicas = [1, 2, 2, 3, 3, 3, 3, 5][rng.usize(..8)];
        let durability =
            [Durability::Preferred, Durability::Preferred, Durability::Required, Durability::Async]
                [rng.usize(..4)];
        let stored = Object::new(replicas, durability);
        let node = |index| Node {
            name: format!("m{index}").as_str().into(),
            volume: None,
            agent: None,
            server: Server::Stopped,
            booted: Parameters::new(),
            down_until: Duration::ZERO,
            frozen_until: Duration::ZERO,
        };
        Self {
            options,
            now: Duration::from_secs(100),
            calm: false,
            nodes: (0..NODES).map(node).collect(),
            operators: std::array::from_fn(|_| Operator::new(stored.clone(), Duration::from_secs(100))),
            stored,
            kubernetes: None,
            api_down_until: Duration::ZERO,
            network: Network::new(&mut rng),
            promise: Promise::default(),
            tally: Tally::default(),
            engine: None,
            peers: Default::default(),
            voters: Voters::default(),
            ledger: Ledger::default(),
            rng,
        }
    }

    pub fn run(mut self) -> Result<Tally, Violation> {
        self.suffer()?;
        if self.options.sabotage.is_none() {
            self.recover()
        } else {
            (0..40).try_for_each(|_| self.round())
        }?;
        Ok(self.tally)
    }

    /// The time of faults.
    pub fn suffer(&mut self) -> Result<(), Violation> {
        self.trace(format_args!("{:?}", self.stored.spec));
        // Most schedules let the group form first, so that their faults have something to break.
        self.calm = self.rng.u8(..8) > 0;
        let formed_by = self.now + TIME_TO_RECOVER;
        while self.calm && self.why_not_whole().is_some() && self.now < formed_by {
            self.round()?;
        }
        self.calm = false;
        let one_fault_in = self.rng.u32(3..16);
        // An engine is given a good while to elect before Ballast steps in.
        for _ in 0..self.rng.u32(30..if self.engine.is_some() { 300 } else { 120 }) {
            if self.rng.u32(..one_fault_in) == 0 {
                self.inject()?;
            }
            self.round()?;
        }
        self.end_faults();
        Ok(())
    }

    pub fn recover(&mut self) -> Result<(), Violation> {
        let (mut give_up, mut whole_since, mut excused) = (self.now + TIME_TO_RECOVER, None, 0);
        loop {
            self.round()?;
            let Some(why) = self.why_not_whole() else {
                let (since, version, acknowledged) =
                    *whole_since.get_or_insert((self.now, self.stored.version, self.tally.acknowledged));
                let has_written = self.tally.acknowledged > acknowledged || self.kind().is_leaderless();
                if version != self.stored.version {
                    whole_since = None;
                } else if self.now > since + STAYS_WHOLE_FOR && has_written {
                    return Ok(());
                }
                if self.now > give_up + STAYS_WHOLE_FOR * 2 {
                    return Err(Violation::Stuck(
                        "it is whole, but takes no writes or keeps changing its record".into(),
                    ));
                }
                continue;
            };
            whole_since = None;
            excused = if self.is_excusably_stuck() { excused + 1 } else { 0 };
            if excused > 20 {
                if self.tally.forced > MOST_REMEDIES {
                    let blockers = &self.operators[0].blockers;
                    return Err(Violation::Stuck(format!("the remedy does not work: {blockers:?}")));
                } else if !self.follow_remedy() {
                    return Ok(());
                }
                (give_up, excused) = (give_up.max(self.now + STAYS_WHOLE_FOR * 10), 0);
            }
            if self.now > give_up {
                return Err(Violation::Stuck(format!(
                    "{why}; the blockers are {:?}",
                    self.operators[0].blockers
                )));
            }
        }
    }

    pub fn round(&mut self) -> Result<(), Violation> {
        self.now += Duration::from_millis(self.rng.u64(10..300));
        self.fire_watchdogs();
        let present = (0..NODES).filter(|&index| {
            self.nodes[index].volume.is_some()
                || index < self.stored.spec.replicas
                || self.kubernetes.is_some()
        });
        let mut turns: Vec<Turn> = present
            .flat_map(|it| [Turn::Kubelet(it), Turn::Agent(it), Turn::Agent(it), Turn::Server(it)])
            .collect();
        turns.extend((0..OPERATORS).map(Turn::Operator).chain([Turn::Network; 3]));
        turns.extend(self.engine.map(|_| Turn::Voters));
        self.rng.shuffle(&mut turns);
        for turn in turns {
            match turn {
                Turn::Kubelet(index) => self.run_kubelet(index),
                Turn::Agent(index) => self.run_agent(index)?,
                Turn::Server(index) if self.engine.is_some() => self.run_peer(index)?,
                Turn::Server(index) => self.run_server(index),
                Turn::Operator(index) => self.run_operator(index)?,
                Turn::Network => self.deliver(),
                Turn::Voters => self.run_voters(),
            }
            self.tally.steps += 1;
            self.check()?;
        }
        Ok(())
    }

    /// True once in `odds` while there are faults, and never after.
    pub fn mishap(&mut self, odds: u32) -> bool {
        !self.calm && self.rng.u32(..odds) == 0
    }

    pub fn is_frozen(&self, index: usize) -> bool {
        self.now < self.nodes[index].frozen_until
    }

    pub fn trace(&self, event: fmt::Arguments) {
        if self.options.trace {
            println!("{:8.3} {event}", self.now.as_secs_f64());
        }
    }
}
