//! Elected groups, whose engine replicates without waiting and has `voters` of its own, and leaderless ones.
//!
//! `watched` and `shard` are the I/O of Redis's two drivers, around their shipped decisions.

mod checks;
mod redis;
mod shard;
mod voters;
mod watched;

use std::time::Duration;

use ballast_model::{Epoch, MemberId};
use ballast_protocol::{
    LastPrimacy,
    elected::{
        Launch, Peer, SelfElectingStep,
        redis::watched::{RoleConfig, Watch},
    },
    member::{Health, Outcome, Shutdown, Step, VolumeFacts},
};

use self::{checks::Comeback, redis::Orders, voters::ElectionResult};
use crate::{
    Sabotage, Violation,
    engine::Engine,
    volume::{Entry, is_prefix},
    world::{NODES, Server, World},
};

pub use checks::Ledger;
pub use voters::Voters;
pub const SUSPICION: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// A server is primary only on the voters' word, and they know it by its address.
    Watched,
    /// A server comes back in the role that it had, and steps down when it hears of a later term.
    Shard,
    Leaderless,
}

/// What a member's volume holds beside its log, and what its server has in mind.
#[derive(Default)]
pub struct PeerState {
    pub last_primacy: Option<LastPrimacy>,
    follows: Option<MemberId>,
    /// In a shard: the latest owner of the slots that it has heard of.
    known: ElectionResult,
    runtime: Runtime,
}

/// What ends with the server's process.
#[derive(Default)]
struct Runtime {
    started: Duration,
    /// How much of the log was on the volume then.
    loaded: usize,
    /// When it first had a primary's whole data.
    synced_at: Option<Duration>,
    is_linked: bool,
    /// Its log ends in writes that it took as primary, and that it has not handed to a successor.
    has_own_writes: bool,
    role_config: RoleConfig,
    watch: Watch,
    /// In a shard: when it last had reason to think that it is not cut off.
    accompanied_at: Option<Duration>,
    serving_since: Option<Duration>,
    comeback: Option<Comeback>,
}

impl World {
    pub fn run_elected(mut self) -> Result<crate::Tally, Violation> {
        use Mode::*;
        self.engine = Engine::Elected(
            [Watched, Watched, Watched, Shard, Shard, Shard, Shard, Leaderless][self.rng.usize(..8)],
        );
        self.ledger.is_gentle = self.rng.u8(..4) == 0;
        self.voters.slots_from =
            self.now + Duration::from_secs(self.rng.u64(..20) * u64::from(self.rng.u8(..4) == 0));
        self.trace(format_args!("{:?}, gentle: {}", self.engine, self.ledger.is_gentle));
        self.suffer()?;

        if !self.ledger.is_gentle && self.rng.u8(..4) == 0 {
            self.outlast_a_node()?;
        }
        self.recover()?;
        self.force_needlessly()?;
        Ok(self.tally)
    }

    /// Whether the engine takes the server on this node for that member.
    fn is(&self, index: usize, member: &MemberId) -> bool {
        let node = &self.nodes[index];
        let has_volume = node.volume.as_ref().is_some_and(|it| it.incarnation == member.incarnation);
        node.name == member.name && (has_volume || self.engine == Engine::Elected(Mode::Watched))
    }

    /// Where a member's server answers this host.
    fn find(&self, host: usize, member: &MemberId) -> Option<usize> {
        (0..NODES).find(|&it| self.runs(it) && self.is(it, member) && self.connects(host, it))
    }

    fn find_primary(&self, host: usize, member: &MemberId) -> Option<usize> {
        self.find(host, member).filter(|&it| self.peers[it].follows.is_none())
    }

    fn upstream(&self, index: usize) -> Option<usize> {
        self.find_primary(index, self.peers[index].follows.as_ref().filter(|_| self.runs(index))?)
    }

    fn is_linked(&self, index: usize) -> bool {
        self.peers[index].runtime.is_linked && self.upstream(index).is_some()
    }

    fn followers(&self, index: usize) -> Vec<usize> {
        (0..NODES)
            .filter(|&it| self.peers[it].runtime.is_linked && self.upstream(it) == Some(index))
            .collect()
    }

    fn orders(&self, index: usize) -> Option<Orders> {
        Some(Orders::new(self.id(index)?, self.assignment(index)?.clone(), self.is_given_slots(index)))
    }

    fn follow(&mut self, index: usize, primary: Option<MemberId>) {
        self.trace(format_args!("m{index} follows {primary:?}"));
        let state = &mut self.peers[index];
        (state.follows, state.runtime.is_linked, state.runtime.comeback) = (primary, false, None);
    }

    /// A leaderless server takes a while to be of use.
    fn has_warmed_up(&self, index: usize) -> bool {
        self.runs(index) && self.now >= self.peers[index].runtime.started + Duration::from_secs(1)
    }

    fn takes_writes(&self, index: usize) -> bool {
        let state = &self.peers[index];
        self.runs(index)
            && state.follows.is_none()
            && match self.engine {
                Engine::Elected(Mode::Watched) => !state.runtime.role_config.is_fenced,
                Engine::Elected(Mode::Shard) => self.owns_slots(index) && self.is_in_majority(index),
                _ => false,
            }
    }

    pub fn run_peer(&mut self, index: usize) -> Result<(), Violation> {
        if self.engine == Engine::Elected(Mode::Shard) && self.runs(index) {
            self.gossip(index);
        }
        match self.upstream(index) {
            Some(_) if self.mishap(index as u32 + 2) => {}
            Some(source) => self.replicate(index, source)?,
            None => self.peers[index].runtime.is_linked = false,
        }
        let (now, takes_writes) = (self.now, self.takes_writes(index));
        let runtime = &mut self.peers[index].runtime;
        runtime.serving_since = takes_writes.then(|| runtime.serving_since.unwrap_or(now));
        if takes_writes {
            self.check_writer(index)?;
            let entry = Entry { epoch: Epoch(0), id: self.tally.steps };
            let Some(volume) = &mut self.nodes[index].volume else { return Ok(()) };
            let log = volume.log.get_or_insert_default();
            log.push(entry);
            self.peers[index].runtime.has_own_writes = true;
            self.ledger.last_write = Some((log.len(), entry));
            self.tally.acknowledged += 1;
        }
        Ok(())
    }

    /// A replica takes whatever its primary has, even if that is less.
    fn replicate(&mut self, index: usize, source: usize) -> Result<(), Violation> {
        let theirs = self.log(source).unwrap_or_default().to_vec();
        if !is_prefix(self.log(index).unwrap_or_default(), &theirs) {
            self.check_erasure(index, source)?;
            self.tally.rewinds += 1;
        }
        self.set_log(index, Some(theirs));
        let runtime = &mut self.peers[index].runtime;
        (runtime.is_linked, runtime.synced_at) = (true, runtime.synced_at.or(Some(self.now)));
        runtime.has_own_writes = false;
        Ok(())
    }

    /// A server of a self-electing group loses its last writes with its process, or all since it started.
    pub fn lose_last_writes(&mut self, index: usize) {
        if let Server::Peer = self.nodes[index].server {
            let lost = if self.rng.u8(..4) == 0 { usize::MAX } else { self.rng.usize(..6) };
            let loaded = self.peers[index].runtime.loaded;
            let logs = self.nodes[index].volume.iter_mut().flat_map(|volume| &mut volume.log);
            logs.for_each(|log| log.truncate(log.len().saturating_sub(lost).max(loaded)));
            self.peers[index].runtime = Runtime::default();
        }
    }

    fn shut_down(&mut self, index: usize) {
        if let Server::Peer = self.nodes[index].server {
            self.health(index);
            let state = &self.peers[index];
            let waits_for_replicas = state.follows.is_none()
                && (state.runtime.synced_at.is_some() || !self.followers(index).is_empty());
            let followers = Vec::from_iter(
                (0..NODES).filter(|it| waits_for_replicas && self.upstream(*it) == Some(index)),
            );
            for follower in followers {
                self.set_log(follower, self.log(index).map(<[_]>::to_vec));
                self.peers[follower].runtime.synced_at.get_or_insert(self.now);
            }
            let state = &mut self.peers[index];
            state.last_primacy.iter_mut().for_each(|last_primacy| last_primacy.stopped_cleanly = true);
            (state.runtime, self.nodes[index].server) = (Runtime::default(), Server::Stopped);
        }
    }

    fn start(&mut self, index: usize) -> Launch {
        self.nodes[index].server = Server::Peer;
        let loaded = self.log(index).map_or(0, <[_]>::len);
        self.peers[index].runtime = Runtime { started: self.now, loaded, ..Runtime::default() };
        self.note_comeback(index);
        self.boot(index);
        Launch::Started
    }

    /// What the driver tells the agent of how the server last stopped.
    pub fn recall(&mut self, index: usize) {
        let forgets = self.options.sabotage == Some(Sabotage::CrashMemory);
        let last_primacy = self.peers[index]
            .last_primacy
            .map(|it| LastPrimacy { stopped_cleanly: it.stopped_cleanly || forgets, ..it });
        self.peers[index].last_primacy = last_primacy;
        let (data_major, staged) = (self.major(index), self.staged_facts(index));
        if let Some(agent) = &mut self.nodes[index].agent {
            agent.member.set_volume_facts(VolumeFacts {
                last_primacy,
                data_major,
                staged,
                ..VolumeFacts::default()
            })
        }
    }

    pub fn complete_elected_step(&mut self, index: usize, step: &Step, mode: Mode) -> Option<Outcome> {
        let orders = self.orders(index)?;
        match (step, mode) {
            (Step::Stop(Shutdown::Clean), _) => self.shut_down(index),
            (Step::Stop(Shutdown::Immediate), _) => self.kill_server(index),
            (Step::Initialize, _) => {
                self.set_log(index, Some(Vec::new()));
                self.peers[index].last_primacy =
                    (mode != Mode::Leaderless).then_some(LastPrimacy { term: 0, stopped_cleanly: true });
            }
            (Step::SelfElecting(SelfElectingStep::Launch), Mode::Watched) => {
                return Some(Outcome::Launched(self.launch_watched(index, &orders)));
            }
            (Step::SelfElecting(SelfElectingStep::Launch), Mode::Shard) => {
                return Some(Outcome::Launched(self.launch_shard(index, &orders)));
            }
            (Step::SelfElecting(SelfElectingStep::Launch), Mode::Leaderless) => {
                self.set_log(index, Some(Vec::new()));
                return Some(Outcome::Launched(self.start(index)));
            }
            _ if !self.runs(index) => return None,
            (Step::Configure(it), _) => {
                return Some(Outcome::Configured(self.config_status(index, &it.parameters)));
            }
            (Step::SelfElecting(SelfElectingStep::Reconcile), Mode::Watched) => {
                self.reconcile_watched(index, &orders)
            }
            (Step::SelfElecting(SelfElectingStep::Reconcile), Mode::Shard) => {
                self.reconcile_shard(index, &orders)
            }
            (Step::ApplyAccounts, _) => {}
            _ => return None,
        }
        Some(Outcome::Done)
    }

    pub fn elected_health(&mut self, index: usize, mode: Mode) -> Option<Health> {
        let orders = self.orders(index).filter(|_| self.runs(index))?;
        let state = &mut self.peers[index];
        state.last_primacy.take_if(|_| state.follows.is_some());
        let (peer, needs_reconcile) = match mode {
            Mode::Watched => self.look_at_watched(index, &orders),
            Mode::Shard => self.look_at_shard(index, &orders),
            Mode::Leaderless => (
                Peer {
                    is_working: self.has_warmed_up(index) || self.is_without(Sabotage::Readiness),
                    ..Peer::default()
                },
                false,
            ),
        };
        let is_needed = peer.slots().is_none_or(|slots| !slots.is_empty());
        Some(Health::Peer {
            has_followers: is_needed && !self.followers(index).is_empty(),
            peer,
            needs_reconcile,
        })
    }
}
