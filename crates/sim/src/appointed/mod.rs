//! An appointed group's engine: a replicated log that does to the letter what its steps say, and no more.
//!
//! `standby` adds a source outside the group, `upgrade` and `online` change the major, and `checks` has the promises.

mod checks;
mod online;
mod standby;
mod upgrade;

use std::collections::BTreeMap;

use ballast_model::{Epoch, Incarnation, Position};
use ballast_protocol::{
    appointed::{Acks, AppointedStep, CutOver, Follower, History, Upstream},
    member::{Health, Outcome, Restoring, Shutdown, Step},
};

use crate::{
    Sabotage,
    network::{Message, node_at},
    volume::{Entry, is_prefix},
    world::{Server, World},
};

pub use checks::Promise;

#[derive(Debug)]
pub struct Primary {
    /// Tells this process from earlier ones, whose connections died with them.
    run: u64,
    pub acks: Acks,
    pub open: bool,
    flushed: BTreeMap<Incarnation, u64>,
    /// The offset of the oldest commit that a client waits for.
    waiting: Option<usize>,
    /// The cut-over that it has drained its source for, and where its log ended then.
    drained: Option<(CutOver, u64)>,
}

fn end_of(log: &[Entry]) -> Position {
    Position { epoch: log.last().map(|entry| entry.epoch).unwrap_or_default(), offset: log.len() as u64 }
}

impl World {
    fn log_mut(&mut self, index: usize) -> Option<&mut Vec<Entry>> {
        self.nodes[index].volume.as_mut()?.log.as_mut()
    }

    fn append(&mut self, index: usize, epoch: Epoch) -> usize {
        let entry = Entry { epoch, id: self.tally.steps };
        self.log_mut(index).map_or(0, |log| {
            log.push(entry);
            log.len()
        })
    }

    /// The primary that a standby streams from now, whichever epoch that is in.
    fn source(&self, index: usize) -> Option<(usize, Epoch)> {
        let Server::Standby(Some(upstream)) = &self.nodes[index].server else { return None };
        let source = node_at(upstream.address);
        let is_up = matches!(self.nodes[source].server, Server::Primary(_))
            && !self.is_frozen(source)
            && !self.is_frozen(index)
            && self.major(source) == self.major(index);
        (is_up && self.connects(index, source) && is_prefix(self.log(index)?, self.log(source)?))
            .then_some((source, upstream.epoch))
    }

    /// The log of the primary of this epoch, if it can be reached.
    fn reach(&self, index: usize, upstream: &Upstream) -> Option<&[Entry]> {
        let source = node_at(upstream.address);
        let Server::Primary(primary) = &self.nodes[source].server else { return None };
        self.log(source).filter(|_| {
            primary.acks.epoch == upstream.epoch && self.connects(index, source) && !self.is_frozen(source)
        })
    }

    pub fn run_appointed_server(&mut self, index: usize) {
        self.stream_from_source(index);
        if let Some((source, epoch)) = self.source(index) {
            // Followers lag by different amounts, so that it matters which is chosen.
            if self.mishap(index as u32 + 2) {
                return;
            }
            let has_slot = self.nodes[source].volume.as_ref().is_some_and(|it| it.has_slot);
            let (is_slot_late, is_log_late) = (self.mishap(2), self.mishap(2));
            if let Some(volume) = &mut self.nodes[index].volume {
                volume.has_slot = has_slot && (volume.has_slot || !is_slot_late);
                volume.lacks_log &= is_log_late;
            }
            let have = self.log(index).map_or(0, <[_]>::len);
            let fresh = self.log(source).map(|log| log[have..].to_vec()).unwrap_or_default();
            let offset = (have + fresh.len()) as u64;
            self.log_mut(index).into_iter().for_each(|log| log.extend(&fresh));
            if let (Server::Primary(primary), Some(volume)) =
                (&self.nodes[source].server, &self.nodes[index].volume)
            {
                let flushed = Message::Flushed {
                    follower: volume.incarnation.clone(),
                    epoch,
                    offset,
                    primary_run: primary.run,
                };
                self.send(index, source, flushed);
            }
        }
        let Server::Primary(Primary { open: true, acks, .. }) = &self.nodes[index].server else { return };
        if !self.is_frozen(index) {
            let offset = self.append(index, acks.epoch);
            if let Server::Primary(primary) = &mut self.nodes[index].server {
                primary.waiting.get_or_insert(offset);
            }
            self.release_commits(index);
        }
    }

    pub fn primary_hears(
        &mut self,
        index: usize,
        follower: Incarnation,
        epoch: Epoch,
        offset: u64,
        run: u64,
    ) {
        let any_epoch = self.options.sabotage == Some(Sabotage::EpochCheck);
        let is_frozen = self.is_frozen(index);
        if let Server::Primary(primary) = &mut self.nodes[index].server
            && primary.run == run
            && (primary.acks.epoch == epoch || any_epoch)
            && !is_frozen
        {
            let known = primary.flushed.entry(follower).or_default();
            *known = offset.max(*known);
            self.release_commits(index);
        }
    }

    fn release_commits(&mut self, index: usize) {
        let length = self.log(index).map_or(0, <[_]>::len);
        let Server::Primary(primary) = &mut self.nodes[index].server else { return };
        let mut flushed: Vec<usize> =
            primary.acks.from.iter().filter_map(|it| Some(*primary.flushed.get(it)? as usize)).collect();
        flushed.sort_unstable();
        let safe = primary
            .acks
            .copies
            .checked_sub(1)
            .map_or(Some(length), |skip| flushed.into_iter().nth_back(skip));
        if let Some((oldest, safe)) = primary.waiting.zip(safe).filter(|(oldest, safe)| oldest <= safe) {
            primary.waiting = (safe < length).then_some(safe + 1);
            self.tally.acknowledged += (safe + 1 - oldest) as u64;
            self.acknowledged(index, safe);
        }
    }

    pub fn appointed_health(&self, index: usize) -> Option<Health> {
        let primary = match &self.nodes[index].server {
            Server::Stopped | Server::Peer => return None,
            Server::Standby(_) | Server::Following => {
                return Some(Health::Standby {
                    streaming: self.source(index).is_some() || self.streams_from_source(index),
                    received: self.log(index).map_or(0, |it| it.len() as u64),
                });
            }
            Server::Primary(primary) => primary,
        };
        let connected =
            (0..self.nodes.len()).filter(|&other| self.source(other) == Some((index, primary.acks.epoch)));
        let followers = connected.filter_map(|other| {
            let incarnation = &self.nodes[other].volume.as_ref()?.incarnation;
            Some((
                incarnation.clone(),
                Follower {
                    flushed: *primary.flushed.get(incarnation)?,
                    behind: 0,
                    streaming: true,
                    lagging: false,
                },
            ))
        });
        Some(Health::Primary { followers: followers.collect(), tampered: false })
    }

    fn try_erase_for(&mut self, index: usize, step: &Step) -> bool {
        match step {
            Step::Appointed(AppointedStep::Copy(upstream))
            | Step::Appointed(AppointedStep::Rewind(upstream))
                if self.reach(index, upstream).is_none() =>
            {
                return false;
            }
            Step::Initialize
            | Step::Restore(..)
            | Step::Appointed(AppointedStep::Copy(_))
            | Step::Appointed(AppointedStep::Rewind(_)) => {
                self.nodes[index].server = Server::Stopped;
                self.set_log(index, None);
                if let Some(volume) = &mut self.nodes[index].volume {
                    (volume.has_slot, volume.lacks_log) = (!step.replaces_log(), step.replaces_log());
                }
            }
            _ => {}
        }
        true
    }

    pub fn complete_appointed_step(&mut self, index: usize, step: &Step) -> Option<Outcome> {
        if self.is_about_source(index, step) {
            return self.complete_standby_step(index, step);
        }
        let primary = |world: &Self, acks: &Acks| {
            Server::Primary(Primary {
                run: world.tally.steps,
                acks: acks.clone(),
                open: false,
                flushed: BTreeMap::new(),
                waiting: None,
                drained: None,
            })
        };
        let end = self.log(index).map(end_of);
        match step {
            Step::Upgrade(step) => return self.complete_upgrade_step(index, step),
            Step::Stop(Shutdown::Clean) => self.hand_log_over(index),
            Step::Appointed(AppointedStep::Compare(it, _) | AppointedStep::Rewind(it))
                if self.major(index) != self.major(node_at(it.address)) =>
            {
                return None;
            }
            Step::Appointed(AppointedStep::Copy(it)) => {
                self.nodes[index].volume.as_mut()?.major = self.major(node_at(it.address))?
            }
            Step::Initialize | Step::Restore(..) => {
                self.nodes[index].volume.as_mut()?.major = self.major_of_new_data(index)
            }
            _ => {}
        }
        match (step, &mut self.nodes[index].server) {
            (Step::Stop(_), server) => *server = Server::Stopped,
            (Step::Initialize | Step::Restore(_, Restoring::FirstData), _) => {
                self.set_log(index, Some(vec![Entry { epoch: Epoch(1), id: self.tally.steps }]))
            }
            (Step::Appointed(AppointedStep::Copy(upstream)), _) => {
                self.set_log(index, Some(self.reach(index, upstream)?.to_vec()))
            }
            (Step::Appointed(AppointedStep::Rewind(upstream)), _) => {
                self.set_log(index, Some(self.reach(index, upstream)?.to_vec()));
                self.nodes[index].server = Server::Standby(Some(upstream.clone()));
                self.tally.rewinds += 1;
            }
            (Step::Appointed(AppointedStep::Start(acks)), _) => {
                let as_primary = end?.epoch == acks.epoch;
                self.nodes[index].server =
                    if as_primary { primary(self, acks) } else { Server::Standby(None) };
                self.boot(index);
                return Some(Outcome::Started { as_primary });
            }
            (Step::Appointed(AppointedStep::Detach), Server::Standby(_))
                if self.options.sabotage == Some(Sabotage::Fencing) => {}
            (Step::Appointed(AppointedStep::Detach), Server::Standby(upstream)) => *upstream = None,
            (Step::Appointed(AppointedStep::Locate), _) => return end.map(Outcome::Located),
            (Step::Appointed(AppointedStep::Compare(upstream, _)), _) => {
                let continues = is_prefix(self.log(index)?, self.reach(index, upstream)?);
                let history = if continues { History::Continues } else { History::Diverged };
                return Some(Outcome::Compared(if continues && self.mishap(30) {
                    History::TooOld
                } else {
                    history
                }));
            }
            (
                Step::Appointed(AppointedStep::Follow(upstream)),
                server @ (Server::Stopped | Server::Standby(_) | Server::Following),
            ) if end.is_some() => {
                *server = Server::Standby(Some(upstream.clone()));
                self.boot(index);
            }
            (Step::Configure(it), Server::Standby(_) | Server::Following | Server::Primary(_)) => {
                return Some(Outcome::Configured(self.config_status(index, &it.parameters)));
            }
            (Step::Appointed(AppointedStep::Promote(acks)), Server::Standby(_)) => {
                self.nodes[index].server = primary(self, acks);
                self.tally.promotions += 1;
                return Some(Outcome::InForceFrom(self.append(index, acks.epoch) as u64));
            }
            (Step::Appointed(AppointedStep::Await(acks)), Server::Primary(primary)) => {
                primary.acks = acks.clone();
                return Some(Outcome::InForceFrom(end?.offset));
            }
            (Step::Appointed(AppointedStep::Open), Server::Primary(primary)) => primary.open = true,
            (
                Step::Appointed(AppointedStep::Open)
                | Step::Appointed(AppointedStep::Retain(_))
                | Step::ApplyAccounts,
                Server::Standby(_) | Server::Following | Server::Primary(_),
            ) => {}
            _ => return None,
        }
        Some(Outcome::Done)
    }
}
