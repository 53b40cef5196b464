//! How an appointed member's steps change what it knows.

use std::time::Duration;

use crate::{
    RecordEpoch,
    appointed::{AppointedStep, Upstream},
    member::{
        Member, Outcome,
        server::{InForce, Liveness, PrimaryLink, PrimaryServer, Server, StandbyServer},
        state::Duty,
    },
};

impl Member {
    pub(crate) fn anticipate_appointed(&mut self, step: &AppointedStep, now: Duration) {
        match step {
            AppointedStep::Start(_) | AppointedStep::Promote(_) => {
                self.appointed.forget_log();
                self.server = Server::Uncertain;
            }
            AppointedStep::Follow(upstream) => {
                self.appointed.forget_log();
                self.attach(upstream.clone(), self.record_epoch(), now);
            }

            AppointedStep::Await(_) => {
                if let Server::Primary(primary) = &mut self.server {
                    primary.in_force = None;
                }
            }
            _ => {}
        }
    }

    /// `record_epoch` is the one in which the step began.
    pub(crate) fn finish_appointed(
        &mut self,
        step: AppointedStep,
        outcome: Outcome,
        record_epoch: RecordEpoch,
        now: Duration,
    ) {
        let is_still_following = record_epoch == self.record_epoch() && self.duty() == Duty::Follow;
        let starting = PrimaryServer { record_epoch, ..PrimaryServer::default() };
        match (step, outcome, &mut self.server) {
            (AppointedStep::Start(_), Outcome::Started { as_primary: true }, server) => {
                *server = Server::Primary(starting)
            }
            (AppointedStep::Start(_), _, server) => *server = Server::Standby(StandbyServer::default()),
            (AppointedStep::Promote(acks), Outcome::InForceFrom(offset), server) => {
                let in_force = Some(InForce::new(acks, offset));
                *server =
                    Server::Primary(PrimaryServer { liveness: Liveness::Answering, in_force, ..starting });
                self.accounts.are_applied = false;
                self.tuning.reconsider();
            }
            (AppointedStep::Await(acks), Outcome::InForceFrom(offset), Server::Primary(primary)) => {
                primary.in_force = Some(InForce::new(acks, offset))
            }
            // A step that failed on the way here, such as a promotion, may never be needed again, so its failure is dropped.
            (AppointedStep::Open, _, Server::Primary(primary)) => (primary.open, self.retry) = (true, None),
            (AppointedStep::Open, _, Server::Standby(standby)) => standby.open = true,
            (AppointedStep::Detach, _, Server::Standby(standby)) => standby.link = None,
            (AppointedStep::Retain(members), ..) => self.appointed.retained = Some(members),
            (AppointedStep::Rewind(upstream), ..) => self.attach(upstream, record_epoch, now),
            // Nothing can have added to the log since, whatever the epoch is now.
            (_, Outcome::Located(position), _) => self.appointed.fenced_at = Some(position),
            (_, Outcome::Compared(history), _) if is_still_following => {
                self.appointed.history = Some(history)
            }
            _ => {}
        }
    }

    fn attach(&mut self, upstream: Upstream, record_epoch: RecordEpoch, now: Duration) {
        let link = PrimaryLink { upstream, record_epoch, streaming: false, worked_at: now, stalled: false };
        self.appointed.retained = None;
        self.server.edit_standby(|standby| standby.link = Some(link));
    }
}
