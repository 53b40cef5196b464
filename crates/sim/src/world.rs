//! The state of everything, and the loop that advances it.

use std::{fmt, time::Duration};

use ballast_model::{Durability, Epoch, MemberId, MemberName, Parameters};
use ballast_protocol::{Assignment, PromotionRequest, appointed::Upstream};
use fastrand::Rng;

use crate::{
    Options, Sabotage, Tally, Violation,
    addon::AddOn,
    agent::Agent,
    appointed::{Primary, Promise},
    elected::{Ledger, PeerState, Voters},
    engine::Engine,
    ensemble::Ensemble,
    network::Network,
    operations::Store,
    operator::{Object, Operator},
    recovery::{Losses, TIME_TO_RECOVER},
    volume::{Entry, Volume},
};

pub const NODES: usize = 5;
pub const OPERATORS: usize = 2;

#[derive(Debug)]
pub enum Server {
    Stopped,
    Standby(Option<Upstream>),
    /// Of a standby cluster, while it follows the source.
    Following,
    Primary(Primary),
    /// Of a self-electing group.
    Peer,
}

pub struct Node {
    pub name: MemberName,
    pub volume: Option<Volume>,
    pub agent: Option<Agent>,
    pub server: Server,
    /// What its server was last started with.
    pub booted: Parameters,
    /// The kernel is about to end its container.
    pub is_out_of_memory: bool,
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
    pub tally: Tally,
    pub losses: Losses,
    /// Since when the group has been neither whole nor explained by a blocker.
    pub unexplained_since: Option<Duration>,
    pub engine: Engine,
    /// Of an appointed group.
    pub promise: Promise,
    /// The log of the server that a standby cluster follows.
    pub source: Option<Vec<Entry>>,
    /// These three are of an elected group.
    pub peers: [PeerState; NODES],
    pub voters: Voters,
    pub ledger: Ledger,
    pub ensemble: Ensemble,
    pub addon: AddOn,
}

/// Who may move in a round. Each moves once, in a random order.
#[derive(Clone, Copy)]
enum Turn {
    Kubelet(usize),
    Agent(usize),
    Server(usize),
    Operator(usize),
    Network,
    Outside,
}

impl World {
    pub fn new(seed: u64, options: Options) -> Self {
        let mut rng = Rng::with_seed(seed);
        let replicas = [1, 2, 2, 3, 3, 3, 3, 5][rng.usize(..8)];
        let durability =
            [Durability::Preferred, Durability::Preferred, Durability::Required, Durability::Async]
                [rng.usize(..4)];
        let mut stored = Object::new(replicas, durability);
        if seed.is_multiple_of(8) {
            // A manifest that is used again may hold a promotion that was forced on an earlier cluster.
            let request = PromotionRequest { member: "m1".into(), epoch: Epoch(rng.u32(1..6)) };
            stored.edit(|spec| spec.requests.force_promotion = Some(request));
        }
        let node = |index| Node {
            name: format!("m{index}").as_str().into(),
            volume: None,
            agent: None,
            server: Server::Stopped,
            booted: Parameters::new(),
            is_out_of_memory: false,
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
            losses: Losses::default(),
            unexplained_since: None,
            engine: Engine::Appointed,
            source: None,
            ensemble: Ensemble::default(),
            addon: AddOn::default(),
            peers: Default::default(),
            voters: Voters::default(),
            ledger: Ledger::default(),
            rng,
        }
    }

    pub fn run(mut self) -> Result<Tally, Violation> {
        self.suffer()?;
        if self.options.sabotage.is_none() {
            self.recover()?;
            self.force_needlessly()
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
        for _ in 0..self.rng.u32(30..if self.is_appointed() { 120 } else { 300 }) {
            if self.rng.u32(..one_fault_in) == 0 {
                self.inject()?;
            }
            self.round()?;
        }
        self.end_faults();
        Ok(())
    }

    pub fn round(&mut self) -> Result<(), Violation> {
        self.now += Duration::from_millis(self.rng.u64(10..300));
        self.fire_watchdogs();
        let present = (0..NODES).filter(|&index| {
            self.nodes[index].volume.is_some() || self.stored.wants(index) || self.kubernetes.is_some()
        });
        let mut turns: Vec<Turn> = present
            .flat_map(|it| [Turn::Kubelet(it), Turn::Agent(it), Turn::Agent(it), Turn::Server(it)])
            .collect();
        turns.extend((0..OPERATORS).map(Turn::Operator).chain([Turn::Network; 3]).chain([Turn::Outside]));
        self.rng.shuffle(&mut turns);
        for turn in turns {
            match turn {
                Turn::Kubelet(index) => self.run_kubelet(index),
                Turn::Agent(index) => self.run_agent(index)?,
                Turn::Server(index) => self.run_server(index)?,
                Turn::Operator(index) => self.run_operator(index)?,
                Turn::Network => self.deliver(),
                Turn::Outside => self.run_outside(),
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

    /// Whether the server of a self-electing member runs.
    pub fn runs(&self, index: usize) -> bool {
        matches!(self.nodes[index].server, Server::Peer) && !self.is_frozen(index)
    }

    pub fn id(&self, index: usize) -> Option<MemberId> {
        let node = &self.nodes[index];
        Some(MemberId { name: node.name.clone(), incarnation: node.volume.as_ref()?.incarnation.clone() })
    }

    pub fn index_of(&self, name: &MemberName) -> Option<usize> {
        self.nodes.iter().position(|it| it.name == *name)
    }

    /// The one that the node's agent holds.
    pub fn assignment(&self, index: usize) -> Option<&Assignment> {
        self.nodes[index].agent.as_ref()?.member.assignment()
    }

    pub fn is_without(&self, safeguard: Sabotage) -> bool {
        self.options.sabotage == Some(safeguard)
    }

    pub fn trace(&self, event: fmt::Arguments) {
        if self.options.trace {
            println!("{:8.3} {event}", self.now.as_secs_f64());
        }
    }
}
