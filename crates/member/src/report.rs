//! What the member says about itself.

use std::{collections::BTreeMap, time::Duration};

use ballast_model::{self as model, Assignment, Failure, MemberName, Report, State, Trouble, WitnessChange};

use crate::{
    Acks, Data, Duty, History, Member, Step,
    server::{Primary, Pulse, Server},
};

/// A replica stays ready for this long without a stream, so that a failover does not interrupt reads.
const READY_WITHOUT_STREAM: Duration = Duration::from_secs(10);

impl Member {
    pub fn report(&self, now: Duration) -> Report {
        Report {
            incarnation: self.id.incarnation.clone(),
            assignment: self.assignment.clone(),
            state: self.state(now),
            primary_silent: self.is_primary_silent(now),
            is_stale: !self.has_taken_part,
            terminating: self.terminating_since.is_some(),
            failure: self.failure(now),
            server_version: self.server_version.clone(),
            uptake: self.uptake(),
            sizes: self.tuning.sizes,
            run: self.tuning.run,
            disk: self.tuning.disk,
            reign: self.reign.filter(|_| self.server.is_stopped()),
            tls: self.tuning.tls_in_force.clone(),
            provisioning: self
                .provisioning
                .clone()
                .filter(|_| matches!(self.server, Server::Primary(_) | Server::Elector(_))),
            logical_slots: self.logical_slots.clone(),
            inspection: self.inspection.clone().filter(|_| self.is_unclaimed()),
            backups: Default::default(),
            blockers: if self.server.is_stopped() { BTreeMap::new() } else { self.blockers.clone() },
            persisted: self.persisted.clone().filter(|_| self.server.as_primary().is_some()),
            replicated: self.replicated.clone(),
            has_unlogged_writes: self.has_unlogged_writes,
        }
    }

    /// On a primary: how many bytes of its log each replica has yet to apply.
    pub fn lag(&self) -> BTreeMap<MemberName, u64> {
        let members = self.assignment.iter().flat_map(|assignment| &assignment.members);
        members
            .filter_map(|(name, id)| {
                Some((name.clone(), self.server.as_primary()?.followers.get(id)?.behind))
            })
            .collect()
    }

    /// Whether Kubernetes should count the pod as ready.
    pub fn is_ready(&self, now: Duration) -> bool {
        match &self.server {
            _ if self.volume_stalled => false,
            Server::Primary(primary) => primary.open && primary.pulse == Pulse::Answering,
            Server::Standby(standby) if standby.mirror.is_some() => {
                standby.open && standby.pulse == Pulse::Answering
            }
            Server::Standby(standby) => {
                standby.open
                    && !self.needs_repair()
                    && standby.streamed_at.is_some_and(|at| now < at + READY_WITHOUT_STREAM)
            }
            Server::Uncertain => matches!(self.running, Some((Step::Promote(_), ..))),
            Server::Elector(elector) => elector.is_ready(now),
            Server::Stopped => false,
        }
    }

    fn failure(&self, now: Duration) -> Option<Failure> {
        let stall = || Failure {
            action: "write to its volume".into(),
            evidence: "the write hangs".into(),
            trouble: Trouble::Engine,
            attempts: 0,
        };
        let doubt = || Failure {
            action: "go on as primary".into(),
            evidence: "it did not stop cleanly, so a replica may hold more than it does".into(),
            trouble: Trouble::Engine,
            attempts: 0,
        };
        let stands_down = self.assignment.as_ref().is_some_and(|it| self.must_stand_down(it, now));
        let is_busy = self.server.as_primary().is_some_and(|it| it.pulse == Pulse::Starting);
        let retried = || Some(self.retry.as_ref().filter(|it| !(is_busy && it.is_upkeep))?.failure.clone());
        self.volume_stalled.then(stall).or_else(retried).or_else(|| stands_down.then(doubt))
    }

    fn needs_repair(&self) -> bool {
        matches!(self.history, Some(History::Diverged | History::TooOld))
    }

    fn is_primary_silent(&self, now: Duration) -> bool {
        let Some(assignment) = self.assignment.as_ref().filter(|_| self.duty() == Duty::Follow) else {
            return false;
        };
        let heard = self.contact.primary_heard.unwrap_or(self.duty_since);
        self.contact.primary_hung_up || now >= heard + assignment.suspect_after() / 2
    }

    fn state(&self, now: Duration) -> State {
        if let Some(state) = self.unseated() {
            return state;
        }
        match (self.running.as_ref().map(|(step, ..)| step), self.data) {
            (Some(Step::Initialize), _) => return State::Initializing,
            (Some(Step::Copy(_)), _) => return State::Copying(self.progress),
            // An engine that cannot rewind copies.
            (Some(Step::Rewind(_)), _) if self.progress.done_bytes > 0 => {
                return State::Copying(self.progress);
            }
            (Some(Step::Rewind(_)), _) => return State::Rewinding,
            (_, Data::None) => return self.joining().map_or(State::Empty, State::Joining),
            (_, Data::Foreign) => return State::Foreign,
            (_, Data::Usable) => {}
        }
        let Some(assignment) = &self.assignment else { return State::Stopped };
        let duty = self.duty();
        if let Some(position) = self.fenced_at.filter(|_| matches!(duty, Duty::Fence | Duty::Found)) {
            return State::Fenced(position);
        }
        match &self.server {
            _ if self.volume_stalled => State::Unresponsive,
            _ if self.needs_repair() => State::Diverged,
            _ if self.history == Some(History::Ahead) => State::Ahead,
            // Some engines start their server for this, and a slow recovery must not pass for the last failure going on.
            Server::Stopped if self.retry.is_some() && matches!(self.running, Some((Step::Locate, ..))) => {
                State::Starting
            }
            Server::Stopped => {
                self.waiting.as_ref().map_or(State::Stopped, |(why, _)| State::Waiting(why.clone()))
            }
            Server::Elector(elector) => match elector.pulse {
                Pulse::Unresponsive => State::Unresponsive,
                Pulse::Starting => State::Starting,
                Pulse::Answering => State::Peer(elector.peer.clone()),
            },
            Server::Uncertain if matches!(self.running, Some((Step::Promote(_), ..))) => State::Promoting,
            Server::Uncertain => State::Starting,
            Server::Standby(standby) => match standby.pulse {
                Pulse::Unresponsive => State::Unresponsive,
                Pulse::Starting => State::Starting,
                Pulse::Answering if duty == Duty::Lead => State::Promoting,
                Pulse::Answering => State::Standby {
                    open: standby.open,
                    streaming: standby
                        .link
                        .as_ref()
                        .is_some_and(|link| link.streaming && link.term == assignment.term())
                        || standby.mirror.as_ref().is_some_and(|it| it.streaming),
                },
            },
            Server::Primary(primary) => match primary.pulse {
                Pulse::Unresponsive => State::Unresponsive,
                Pulse::Answering if primary.term == assignment.term() => {
                    State::Primary(self.primary_report(primary, assignment, now))
                }
                Pulse::Starting | Pulse::Answering => State::Starting,
            },
        }
    }

    fn primary_report(&self, primary: &Primary, assignment: &Assignment, now: Duration) -> model::Primary {
        let leased = !assignment.witnesses.is_async()
            || assignment.outgoing.is_empty()
            || self.holds_lease(assignment, now);
        let in_force =
            primary.in_force.as_ref().filter(|in_force| leased && in_force.acks == Acks::of(assignment));
        let streaming = primary.followers.iter().filter(|(_, follower)| follower.streaming);
        let pace = |lagging| if lagging { model::Follower::Lagging } else { model::Follower::Current };
        model::Primary {
            open: primary.open,
            accounts_applied: self.accounts_applied
                && !matches!(self.running, Some((Step::ApplyAccounts, ..))),
            witnesses: match in_force {
                None => WitnessChange::Pending,
                Some(in_force) if in_force.complete => WitnessChange::Complete,
                Some(_) => WitnessChange::InForce,
            },
            followers: streaming.map(|(id, follower)| (id.clone(), pace(follower.lagging))).collect(),
            absent: primary.absent.clone(),
        }
    }
}
