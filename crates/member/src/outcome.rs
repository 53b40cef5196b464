//! How steps and probes change what the member knows.

use std::{collections::BTreeMap, time::Duration};

use ballast_model::{Failure, Incarnation, Progress, Term, Trouble};

use crate::{
    Data, Duty, Follower, Health, History, Member, Outcome, Probe, Retry, Shutdown, Step, Upstream,
    elected::BETWEEN_LAUNCHES,
    server::{Elector, InForce, Link, Primary, Pulse, Server, Standby},
};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// A follower that has not streamed for this long compares histories again, which finds out why.
const STALL: Duration = Duration::from_secs(5);

impl Member {
    /// Records what may be true from the moment that `step` begins.
    pub(crate) fn anticipate(&mut self, step: &Step, now: Duration) {
        if self.server.is_stopped() && matches!(step, Step::Start(_) | Step::Follow(_) | Step::Launch) {
            self.before_starting();
        }
        match step {
            Step::Copy(_) | Step::Rewind(_) => {
                self.forget_log();
                self.progress = Progress::default();
            }
            Step::Start(_) | Step::Promote(_) => {
                self.forget_log();
                self.server = Server::Uncertain;
            }
            Step::Follow(upstream) => {
                self.forget_log();
                self.attach(upstream.clone(), self.term(), now);
            }
            Step::Await(_) => {
                if let Server::Primary(primary) = &mut self.server {
                    primary.in_force = None;
                }
            }
            // Set now, so that passwords that change while the step runs are applied again.
            Step::ApplyAccounts => (self.accounts_applied, self.accounts_drifted) = (true, false),
            Step::Launch => self.launched_under = self.ticket(),
            Step::Attend => {
                if let Server::Elector(elector) = &mut self.server {
                    (elector.has_chores, elector.attended_at) = (false, now);
                }
            }
            _ => {}
        }
    }

    /// Gives up the running step. `data` is what the volume holds now.
    pub fn abandon(&mut self, data: Data) {
        self.data = data;
        match self.running.take() {
            Some((Step::Follow(_) | Step::Rewind(_) | Step::Detach | Step::Open | Step::Launch, ..)) => {
                self.server = Server::Uncertain
            }
            Some((Step::ApplyAccounts, ..)) => self.accounts_applied = false,
            Some((Step::Retain(_), ..)) => self.retained = None,
            Some((Step::Configure(_), ..)) => self.tuning.reconsider(),
            _ => {}
        }
    }

    pub fn finish(&mut self, outcome: Outcome, data: Data, now: Duration) {
        let Some((step, term, _)) = self.running.clone() else { return };
        if let Outcome::Failed(evidence) = outcome {
            self.abandon(data);
            if matches!(step, Step::Stop(Shutdown::Clean)) {
                self.server = Server::Uncertain;
            }
            let trouble = match step {
                Step::Promote(_) if self.blames_trial(&evidence) => return,
                Step::Compare(..) | Step::Copy(_) | Step::Rewind(_) | Step::Attend => Trouble::Replication,
                _ => Trouble::Engine,
            };
            return self.fail(step.describe(), evidence, trouble, now);
        }
        self.running = None;
        self.data = data;
        if let (Step::Configure(configuration), Outcome::Configured(uptake)) = (&step, &outcome)
            && let Some(evidence) = self.tuned(configuration.clone(), uptake.clone())
        {
            return self.fail(step.describe(), evidence, Trouble::Engine, now);
        }
        self.recovered_from(step.describe());
        match (step, outcome, &mut self.server) {
            (Step::Stop(_), ..) => self.stopped(),
            (Step::Launch, Outcome::Waiting(why), _) => self.waiting = Some((why, now + BETWEEN_LAUNCHES)),
            (Step::Launch, Outcome::Forfeited, _) => {
                self.forfeited = self.launched_under;
                self.waiting = Some(("its data is gone".into(), now + BETWEEN_LAUNCHES));
            }
            (Step::Launch, _, server) => {
                (*server, self.waiting, self.forfeited) = (Server::Elector(Elector::default()), None, None)
            }
            (Step::Start(_), Outcome::Started { as_primary: true }, server) => {
                *server = Server::Primary(Primary::new(term, Pulse::Starting, None));
            }
            (Step::Start(_), _, server) => *server = Server::Standby(Standby::starting()),
            (Step::Promote(acks), Outcome::InForceFrom(offset), server) => {
                *server =
                    Server::Primary(Primary::new(term, Pulse::Answering, Some(InForce::new(acks, offset))));
                self.accounts_applied = false;
                self.tuning.reconsider();
            }
            (Step::Await(acks), Outcome::InForceFrom(offset), Server::Primary(primary)) => {
                primary.in_force = Some(InForce::new(acks, offset));
            }
            // A step that failed on the way here, such as a promotion, may never be needed again.
            (Step::Open, _, Server::Primary(primary)) => (primary.open, self.retry) = (true, None),
            (Step::Open, _, Server::Standby(standby)) => standby.open = true,
            (Step::Detach, _, Server::Standby(standby)) => standby.link = None,
            (Step::Retain(members), ..) => self.retained = Some(members),
            (Step::Rewind(upstream), ..) => self.attach(upstream, term, now),
            // Nothing can have added to the log since, whatever the term is now.
            (Step::Locate, Outcome::Located(position), _) => self.fenced_at = Some(position),
            (Step::Compare(..), Outcome::Compared(history), _) => self.compared(history, term),
            _ => {}
        }
    }

    /// Whether there is a server to look at.
    pub fn wants_probes(&self) -> bool {
        matches!(self.server, Server::Standby(_) | Server::Primary(_) | Server::Elector(_))
    }

    pub fn probed(&mut self, probe: Probe, now: Duration) {
        self.server_version = probe.version.or(self.server_version.take());
        match &probe.health {
            Health::Exited(evidence) | Health::Unresponsive(evidence) if self.blames_trial(evidence) => {
                return self.server = Server::Uncertain;
            }
            Health::Standby { .. } | Health::Primary { .. } | Health::Peer { .. } => {
                self.tuning.server_answered()
            }
            _ => {}
        }
        self.accounts_drifted = probe.accounts_drifted;
        self.accounts_applied &= !probe.accounts_drifted;
        if probe.drifted {
            self.tuning.reconsider();
        }
        match (probe.health, &mut self.server) {
            (Health::Exited(evidence), _) => {
                self.stopped();
                self.fail(
                    KEEP_RUNNING,
                    evidence,
                    if probe.starved { Trouble::Memory } else { Trouble::Engine },
                    now,
                );
            }
            (Health::Unresponsive(evidence), _) => {
                self.set_pulse(Pulse::Unresponsive);
                self.fail(GET_ANSWER, evidence, Trouble::Engine, now);
            }
            (Health::Starting, _) => self.set_pulse(Pulse::Starting),
            (Health::Standby { streaming, received }, Server::Standby(_)) => {
                self.probed_standby(streaming, received, now)
            }
            (Health::Primary { followers, tampered }, Server::Primary(_)) => {
                self.probed_primary(followers, tampered, now)
            }
            (Health::Peer { peer, has_followers, has_chores }, Server::Elector(_)) => {
                self.probed_elector(peer, has_followers, has_chores, now)
            }
            // Somebody has changed its role by hand.
            (Health::Standby { .. } | Health::Primary { .. } | Health::Peer { .. }, server) => {
                *server = Server::Uncertain;
                self.forget_log();
            }
        }
        if let Some(retry) = &mut self.retry {
            retry.probed = true;
        }
    }

    fn probed_standby(&mut self, streaming: bool, received: u64, now: Duration) {
        let term = self.term();
        let Server::Standby(standby) = &mut self.server else { return };
        let just_started = std::mem::replace(&mut standby.pulse, Pulse::Answering) != Pulse::Answering;
        let advanced = std::mem::replace(&mut standby.received, received) < received;
        if let Some(link) = &mut standby.link {
            link.streaming = streaming;
            if streaming || advanced || just_started {
                link.worked_at = now;
            }
            link.stalled = now >= link.worked_at + STALL;
            if streaming {
                standby.streamed_at = Some(now);
            }
            // A primary whose log still arrives is alive, however starved its agent is.
            if streaming && advanced && link.term == term {
                self.contact.primary_heard = Some(now);
            }
        }
        if streaming {
            self.has_taken_part = true;
            self.retry
                .take_if(|retry| retry.failure.action != Step::Configure(Default::default()).describe());
        }
        self.recovered_from(GET_ANSWER);
    }

    fn probed_primary(&mut self, followers: BTreeMap<Incarnation, Follower>, tampered: bool, now: Duration) {
        let (Server::Primary(primary), Some(assignment)) = (&mut self.server, &self.assignment) else {
            return;
        };
        (primary.pulse, self.has_taken_part) = (Pulse::Answering, true);
        if tampered {
            primary.in_force = None;
            self.retained = None;
        }
        if let Some(InForce { acks, from_offset, complete }) = &mut primary.in_force {
            let holders =
                acks.from.iter().filter(|id| followers.get(id).is_some_and(|it| it.flushed >= *from_offset));
            *complete |= holders.count() >= acks.copies;
        }
        let patience = assignment.suspect_after();
        let witnesses = assignment.witnesses.members.iter().filter(|member| **member != self.id);
        primary.present_at = witnesses
            .map(|member| {
                let id = &member.incarnation;
                let present =
                    followers.contains_key(id) && self.contact.echoed_within(member, patience / 2, now);
                // One that has yet to attach may have a server to start first.
                let last = primary.present_at.get(id).copied().unwrap_or(now + patience);
                (id.clone(), if present { now } else { last })
            })
            .collect();
        let overdue = primary.present_at.iter().filter(|(_, at)| now >= **at + patience / 2);
        primary.absent = overdue.map(|(id, _)| id.clone()).collect();
        let answering =
            assignment.member_ids().filter(|member| self.contact.echoed_within(member, patience, now));
        primary.followers = answering
            .filter_map(|member| Some((member.incarnation.clone(), *followers.get(&member.incarnation)?)))
            .collect();
        self.server_is_well();
    }

    pub(crate) fn server_is_well(&mut self) {
        self.recovered_from(KEEP_RUNNING);
        self.recovered_from(GET_ANSWER);
    }

    fn compared(&mut self, history: History, term: Term) {
        if term == self.term() && self.duty() == Duty::Follow {
            self.history = Some(history);
        }
    }

    fn attach(&mut self, upstream: Upstream, term: Term, now: Duration) {
        let link = Some(Link { upstream, term, streaming: false, worked_at: now, stalled: false });
        self.retained = None;
        match &mut self.server {
            Server::Standby(standby) => standby.link = link,
            server => *server = Server::Standby(Standby { link, ..Standby::starting() }),
        }
    }

    fn stopped(&mut self) {
        self.server = Server::Stopped;
        self.tuning.server_stopped();
        self.retained = None;
    }

    fn forget_log(&mut self) {
        self.fenced_at = None;
        self.history = None;
    }

    fn set_pulse(&mut self, pulse: Pulse) {
        match &mut self.server {
            Server::Standby(standby) => standby.pulse = pulse,
            Server::Primary(primary) => primary.pulse = pulse,
            Server::Elector(elector) => elector.pulse = pulse,
            Server::Stopped | Server::Uncertain => {}
        }
    }

    fn fail(&mut self, action: &str, evidence: String, trouble: Trouble, now: Duration) {
        let attempts = self.retry.as_ref().map_or(0, |retry| retry.attempts.saturating_add(1));
        let delay = FIRST_RETRY.saturating_mul(2u32.saturating_pow(attempts)).min(LONGEST_RETRY);
        self.retry = Some(Retry {
            failure: Failure { action: action.to_owned(), evidence, trouble },
            attempts,
            not_before: now + delay,
            probed: false,
        });
    }

    /// A failure stands until the same thing succeeds, so that the steps of a retry do not hide it.
    pub(crate) fn recovered_from(&mut self, action: &str) {
        self.retry.take_if(|retry| retry.failure.action == action);
    }
}

const KEEP_RUNNING: &str = "keep the server running";
const GET_ANSWER: &str = "get an answer from the server";
