//! The kubelet, the watchdog, and the loop that drives the real state machine.

use std::{rc::Rc, time::Duration};

use ballast_model::{Incarnation, MemberId, Provisioning};
use ballast_protocol::{
    Assignment, LogicalSlots, Report,
    appointed::{OperatorRequest, Watchdog},
    member::{Data, Member, Outcome, Probe, Reception, Step},
};

use crate::{
    Sabotage, Violation,
    network::{Message, address, operator_host},
    volume::Volume,
    world::{NODES, OPERATORS, World},
};

pub struct Agent {
    pub member: Member,
    step: Option<(Step, Stage)>,
    pub report: Rc<Report>,
    watchdog: Watchdog,
    heartbeat_at: Duration,
    pub has_credentials: bool,
    has_applied_accounts: bool,
    /// The server and the watchdog go on meanwhile.
    pub frozen_until: Duration,
    pub deleted_at: Option<Duration>,
}

impl Agent {
    pub fn delete_pod(&mut self, now: Duration) {
        self.deleted_at.get_or_insert(now);
        self.member.terminate(now);
    }
}

/// A step can be abandoned, or its agent killed, between any two of these.
#[derive(Clone)]
enum Stage {
    Chosen,
    Begun,
    Ended(Outcome),
}

impl World {
    pub fn run_kubelet(&mut self, index: usize) {
        self.delete_spent_volume(index);
        let node = &self.nodes[index];
        let is_recorded = self
            .stored
            .record_of(index)
            .is_none_or(|record| record.assignment.members.contains_key(&node.name));
        let is_needed = self.stored.wants(index) || (is_recorded && node.volume.is_some());
        let is_needed = if self.kubernetes.is_some() { self.sync_pod(index) } else { is_needed };
        let (now, data, node) = (self.now, self.data(index), &mut self.nodes[index]);
        match &mut node.agent {
            Some(agent) if !is_needed => agent.delete_pod(now),
            None if is_needed && now >= node.down_until => {
                let incarnation = Incarnation::from_random(self.rng.u64(..));
                let volume = node.volume.get_or_insert(Volume::new(incarnation));
                let id = MemberId { name: node.name.clone(), incarnation: volume.incarnation.clone() };
                let mut member = Member::new(id, volume.assignment.clone(), data, now);
                member.resume_trial(volume.trial_starts.as_ref());
                node.agent = Some(Agent {
                    report: member.report(now).into(),
                    member,
                    step: None,
                    watchdog: Watchdog::Disarmed,
                    heartbeat_at: Duration::ZERO,
                    has_credentials: false,
                    has_applied_accounts: false,
                    frozen_until: Duration::ZERO,
                    deleted_at: None,
                });
                self.trace(format_args!("m{index} starts"));
            }
            _ => {}
        }
    }

    /// A thawed watchdog is taken to run before a thawed server does. The manual states this limit.
    pub fn fire_watchdogs(&mut self) {
        for index in 0..NODES {
            let is_due =
                |agent: &Agent| matches!(agent.watchdog, Watchdog::FireAt(deadline) if self.now >= deadline);
            if !self.is_frozen(index) && self.nodes[index].agent.as_ref().is_some_and(is_due) {
                self.trace(format_args!("m{index}'s watchdog fires"));
                self.kill_container(index);
            }
        }
    }

    pub fn kill_container(&mut self, index: usize) {
        self.kill_server(index);
        let node = &mut self.nodes[index];
        node.agent = None;
        node.down_until = node.down_until.max(self.now + Duration::from_millis(self.rng.u64(..2000)));
        for other in 0..NODES {
            let name = self.nodes[index].name.clone();
            if self.reaches(index, other)
                && let Some(agent) = self.awake_agent(other)
                && agent.member.watched_primary().is_some_and(|primary| primary.name == name)
            {
                agent.member.primary_hung_up();
            }
        }
    }

    pub fn awake_agent(&mut self, index: usize) -> Option<&mut Agent> {
        let (now, node) = (self.now, &mut self.nodes[index]);
        node.agent.as_mut().filter(|agent| now >= agent.frozen_until && now >= node.frozen_until)
    }

    pub fn run_agent(&mut self, index: usize) -> Result<(), Violation> {
        self.recall(index);
        let (now, data) = (self.now, self.data(index));
        let Some(agent) = self.awake_agent(index) else { return Ok(()) };
        if agent.member.may_exit(now) {
            self.kill_container(index);
            return Ok(());
        }
        if agent.step.is_some() && agent.member.should_abandon(now) {
            agent.step = None;
            agent.member.abandon(data);
        }
        let step = agent.step.take().or_else(|| Some((agent.member.begin(now)?, Stage::Chosen)));
        let trial_starts = agent.member.trial_starts();
        if let Some(volume) = &mut self.nodes[index].volume {
            volume.trial_starts = trial_starts;
        }
        match step {
            Some((step, stage)) => self.advance(index, step, stage)?,
            None => self.probe(index),
        }
        if std::mem::take(&mut self.nodes[index].is_out_of_memory) {
            self.trace(format_args!("m{index} runs out of memory"));
            self.kill_container(index);
        }
        self.recall(index);
        self.publish(index);
        Ok(())
    }

    fn advance(&mut self, index: usize, step: Step, mut stage: Stage) -> Result<(), Violation> {
        let failed = || Outcome::Failed("it went wrong".into());
        let outcome = loop {
            // Killing processes does not fail, and without that nothing could be promised.
            let may_fail = !matches!(step, Step::Stop(_));
            if matches!(stage, Stage::Begun) && self.awaits_primary(index, &step) {
                self.nodes[index]
                    .agent
                    .iter_mut()
                    .for_each(|agent| agent.step = Some((step.clone(), Stage::Begun)));
                return Ok(());
            }
            stage = match stage {
                Stage::Ended(_) | Stage::Begun if may_fail && self.mishap(60) => break Some(failed()),
                Stage::Chosen if self.begin_step(index, &step)? => Stage::Begun,
                Stage::Chosen => Stage::Ended(failed()),
                Stage::Begun => Stage::Ended(self.complete_step(index, &step).unwrap_or_else(failed)),
                Stage::Ended(outcome) => break Some(outcome),
            };
            if self.mishap(3) {
                if let Some(agent) = &mut self.nodes[index].agent {
                    agent.step = Some((step.clone(), stage));
                }
                break None;
            }
        };
        self.trace(format_args!("m{index} {step:?}: {outcome:?}"));
        let (now, data) = (self.now, self.data(index));
        if let (Some(outcome), Some(agent)) = (outcome, &mut self.nodes[index].agent) {
            agent.has_applied_accounts |= step == Step::ApplyAccounts && outcome == Outcome::Done;
            agent.member.finish(outcome, data, now);
        }
        Ok(())
    }

    fn probe(&mut self, index: usize) {
        if let Some(agent) = self.nodes[index].agent.as_ref().filter(|agent| agent.member.wants_probes()) {
            let store = self.kubernetes.as_ref().filter(|_| agent.has_applied_accounts);
            let provisioning = store.map(|it| Provisioning { digest: it.digest.clone(), errors: Vec::new() });
            let health = self.health(index);
            let import = self.run_import(index);
            let probe =
                Probe { provisioning, import, upgrade: self.upgrade_status(index), ..Probe::from(health) };
            self.nodes[index].agent.iter_mut().for_each(|agent| agent.member.probed(probe.clone(), self.now));
        }
    }

    fn publish(&mut self, index: usize) {
        let (now, is_appointed, node) = (self.now, self.is_appointed(), &mut self.nodes[index]);
        let Some(agent) = &mut node.agent else { return };
        agent.watchdog = agent.member.watchdog(now).unwrap_or(agent.watchdog);
        let mut report = agent.member.report(now);
        if let Some(volume) = node.volume.as_ref().filter(|_| is_appointed) {
            let held = volume.has_slot.then(|| "changes".to_owned()).into_iter().collect();
            report.logical_slots = Some(LogicalSlots { held, ..LogicalSlots::default() });
            report.backups.lacks_log = volume.lacks_log;
        }
        if report != *agent.report {
            agent.report = report.into();
        }
        let (report, is_new_round) =
            (agent.report.clone(), std::mem::replace(&mut agent.heartbeat_at, now) != now);
        let (heartbeat, operator_request) = if is_new_round {
            (agent.member.heartbeat(now), agent.member.operator_request(now))
        } else {
            (None, None)
        };
        for operator in 0..OPERATORS {
            // Sending again until it has arrived stands in for reconnecting.
            if !self.operators[operator].knows(index, &report) {
                self.send(index, operator_host(operator), Message::Report(report.clone()));
            }
            if let Some(OperatorRequest::Lease(lease_request)) = &operator_request {
                self.send(index, operator_host(operator), Message::LeaseAsked(lease_request.clone()));
            }
        }
        let Some(heartbeat) = heartbeat else { return };
        for other in (0..NODES).filter(|other| *other != index) {
            if self.nodes[other].agent.is_some() {
                self.send(index, other, Message::Heartbeat(heartbeat.clone()));
            }
        }
    }

    pub fn agent_hears(&mut self, index: usize, from: usize, message: Message) {
        let now = self.now;
        let Some(agent) = self.awake_agent(index) else { return };
        match message {
            Message::Orders(assignment) => self.obey(index, &assignment),
            Message::LeaseGranted(lease_request) => agent.member.heard_lease(&lease_request),
            Message::HeartbeatAck(ack) => agent.member.heard_ack(&ack),
            Message::Heartbeat(heartbeat) => {
                if let Some(ack) = agent.member.heard_heartbeat(&heartbeat, address(from), now) {
                    self.send(index, from, Message::HeartbeatAck(ack));
                }
            }
            Message::Report(_) | Message::LeaseAsked(_) | Message::Flushed { .. } => {}
        }
    }

    pub fn needs_orders(&self, index: usize, assignment: &Assignment) -> bool {
        self.nodes[index].agent.as_ref().is_some_and(|agent| {
            !agent.has_credentials
                || agent.member.assignment().is_none_or(|held| !held.is_same_as(assignment))
        })
    }

    fn obey(&mut self, index: usize, assignment: &Assignment) {
        let (now, takes_any) = (self.now, self.options.sabotage == Some(Sabotage::EpochCheck));
        let node = &mut self.nodes[index];
        let (Some(agent), Some(volume)) = (&mut node.agent, &mut node.volume) else { return };
        agent.member.heard_operator(now);
        let is_current = agent.member.assignment().is_some_and(|held| held.is_same_as(assignment));
        match agent.member.consider(assignment) {
            Reception::Refuse if !is_current && !takes_any => return,
            Reception::Refuse | Reception::Persist => {}
            Reception::DiscardDataAndPersist => {
                (volume.log, volume.join_record) = (None, None);
                (agent.step, self.peers[index].last_primacy) = (None, None);
                agent.member.abandon(Data::None);
            }
        }
        if !std::mem::replace(&mut agent.has_credentials, true) {
            agent.member.credentials_changed();
        }
        if !is_current {
            volume.assignment = Some(assignment.clone());
            agent.member.assign(assignment.clone(), now);
            agent.watchdog = agent.member.watchdog(now).unwrap_or(agent.watchdog);
            self.trace(format_args!("m{index} persists {:?}", assignment.version));
        }
    }
}
