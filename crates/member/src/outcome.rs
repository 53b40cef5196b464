//! How steps change what the member knows.

use std::time::Duration;

use ballast_model::{Failure, Progress, Term, Trouble};

use crate::{
    Data, Duty, History, Member, Outcome, Retry, Shutdown, Step, Upstream,
    elected::BETWEEN_LAUNCHES,
    mirror::Mirror,
    probe::GET_ANSWER,
    server::{Elector, InForce, Link, Primary, Pulse, Server, Standby},
};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// A follower that has not streamed for this long compares histories again, which finds out why.
pub(crate) const STALL: Duration = Duration::from_secs(5);

impl Member {
    /// Records what may be true from the moment that `step` begins.
    pub(crate) fn anticipate(&mut self, step: &Step, now: Duration) {
        if self.server.is_stopped()
            && matches!(step, Step::Start(_) | Step::Follow(_) | Step::Launch | Step::Mirror(_))
        {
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
            Step::Mirror(source) => {
                self.forget_log();
                let mirror = Some(Mirror { source: source.clone(), streaming: false, worked_at: now });
                match &mut self.server {
                    Server::Standby(standby) => standby.mirror = mirror,
                    server => *server = Server::Standby(Standby { mirror, ..Standby::starting() }),
                }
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
        let is_starved = matches!(outcome, Outcome::Starved(_));
        if let Outcome::Failed(evidence) | Outcome::Starved(evidence) = outcome {
            self.abandon(data);
            if matches!(step, Step::Stop(Shutdown::Clean)) {
                self.server = Server::Uncertain;
            }
            let trouble = match step {
                Step::Promote(_) if self.blames_trial(&evidence) => return,
                _ if is_starved => Trouble::Memory,
                Step::Compare(..) | Step::Copy(_) | Step::Rewind(_) | Step::Attend | Step::Mirror(_) => {
                    Trouble::Replication
                }
                _ => Trouble::Engine,
            };
            self.fail(step.describe(), evidence, trouble, now);
            if let Some(retry) = &mut self.retry {
                retry.is_upkeep = matches!(step, Step::ApplyAccounts | Step::Configure(_));
            }
            return;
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

    pub(crate) fn stopped(&mut self) {
        self.server = Server::Stopped;
        self.tuning.server_stopped();
        self.retained = None;
    }

    pub(crate) fn forget_log(&mut self) {
        self.fenced_at = None;
        self.history = None;
    }

    pub(crate) fn fail(&mut self, action: &str, evidence: String, trouble: Trouble, now: Duration) {
        let doublings = self.retry.as_ref().map_or(0, |retry| retry.doublings.saturating_add(1));
        let delay = FIRST_RETRY.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_RETRY);
        let earlier = self.retry.as_ref().map(|it| &it.failure).filter(|it| it.trouble == trouble);
        // A server that hangs fails every probe, and none of those is an attempt to start it.
        let in_a_row = match action {
            GET_ANSWER => 0,
            _ => (earlier.map_or(0, |it| it.attempts) + 1).min(Failure::MOST_ATTEMPTS),
        };
        self.retry = Some(Retry {
            failure: Failure { action: action.to_owned(), evidence, trouble, attempts: in_a_row },
            doublings,
            not_before: now + delay,
            probed: false,
            is_upkeep: false,
        });
    }

    /// A failure stands until the same thing succeeds, so that the steps of a retry do not hide it.
    pub(crate) fn recovered_from(&mut self, action: &str) {
        self.retry.take_if(|retry| retry.failure.action == action);
    }
}
