//! The next step, from the assignment and what is known of the server.

use std::{ops::ControlFlow, time::Duration};

use ballast_model::Origin;

use crate::{
    appointed::AppointedStep,
    elected::SelfElectingStep,
    member::{
        Data, Member, Restoring, Shutdown, Step,
        server::Server,
        state::{Duty, Retry, Running},
    },
};

/// How long a deleted primary serves on while it waits for a successor. Pods get three times this to stop.
const PRIMARY_LINGER: Duration = Duration::from_secs(20);
/// How long a deleted synchronous replica stays, so that commits need not stall when it goes.
const REPLICA_LINGER: Duration = Duration::from_secs(3);

impl Member {
    /// Chooses the next step and counts it as begun. Call [`Member::finish`] or [`Member::abandon`] before the next.
    pub fn begin(&mut self, now: Duration) -> Option<Step> {
        let step = self.next(now)?;
        self.anticipate(&step, now);
        self.running =
            Some(Running { step: step.clone(), record_epoch: self.record_epoch(), duty: self.duty() });
        Some(step)
    }

    /// Whether [`Member::begin`] would return a step.
    pub fn has_work(&self, now: Duration) -> bool {
        self.next(now).is_some()
    }

    /// Whether the running step has been overtaken by events.
    pub fn should_abandon(&self, now: Duration) -> bool {
        let (Some(Running { step, record_epoch, duty }), Some(assignment)) =
            (&self.running, &self.assignment)
        else {
            return false;
        };
        let is_new_epoch = *record_epoch != assignment.record_epoch();
        let must_fence = self.server.may_be_primary() && !self.has_authority(now);
        match step {
            Step::Stop(Shutdown::Immediate)
            | Step::Appointed(AppointedStep::Detach | AppointedStep::Locate) => false,
            Step::Restore(backup, _)
                if ![assignment.origin.restore(), self.seed.as_ref()].contains(&Some(backup)) =>
            {
                true
            }
            // Whom the engine elects meanwhile changes nothing about the step of a self-electing member.
            _ if *duty == Duty::RunAsPeer && self.duty() == Duty::RunAsPeer => {
                self.is_leaving(now)
                    && !matches!(step, Step::Stop(_) | Step::SelfElecting(SelfElectingStep::Reconcile))
            }
            Step::Stop(Shutdown::Clean) => self.server.may_be_primary() && (is_new_epoch || must_fence),
            Step::Appointed(AppointedStep::Await(acks)) if Some(acks) != self.acks().as_ref() => true,
            _ => is_new_epoch || must_fence || *duty != self.duty() || self.is_leaving(now),
        }
    }

    /// Whether a terminating agent has nothing left to do.
    pub fn may_exit(&self, now: Duration) -> bool {
        self.is_leaving(now) && self.server.is_stopped() && self.running.is_none()
    }

    /// Whether the pod is being deleted, and the group has had its time to do without this member.
    fn is_leaving(&self, now: Duration) -> bool {
        let Some(since) = self.terminating_since else { return false };
        let Some(assignment) = self.assignment.as_ref().filter(|assignment| !assignment.paused) else {
            return true;
        };
        let linger = match (self.duty(), &self.server) {
            (Duty::Lead, Server::Primary(primary)) if !primary.followers.is_empty() => PRIMARY_LINGER,
            (Duty::RunAsPeer, Server::Peer(server)) if server.has_followers => PRIMARY_LINGER,
            // With this member's position an election is quickest, and loses nothing even when asynchronous.
            (Duty::StepDown | Duty::Fence, _) => PRIMARY_LINGER,
            (Duty::Follow, Server::Standby(_))
                if assignment.appointed().is_some_and(|it| it.is_in_quorum(&self.id)) =>
            {
                REPLICA_LINGER
            }
            _ => Duration::ZERO,
        };
        now >= since + linger
    }

    fn next(&self, now: Duration) -> Option<Step> {
        let (assignment, duty) = (self.assignment.as_ref()?, self.duty());
        let must_fence = match &self.server {
            Server::Uncertain => !assignment.paused,
            Server::Primary(primary) => {
                let may_lead = matches!(duty, Duty::Lead | Duty::StepDown) && self.has_authority(now);
                primary.record_epoch != assignment.record_epoch() || !may_lead
            }
            Server::Stopped | Server::Standby(_) | Server::Peer(_) => false,
        };
        if must_fence {
            return Some(Step::Stop(Shutdown::Immediate));
        }
        if self.is_leaving(now) {
            return self.stop(Shutdown::Clean);
        }
        let must_wait = |retry: &Retry| now < retry.not_before || (!retry.probed && self.wants_probes());
        if assignment.paused || self.retry.as_ref().is_some_and(must_wait) {
            return None;
        }
        if let ControlFlow::Break(step) = self.upgrade_step(duty) {
            return step;
        }
        match duty {
            Duty::Idle | Duty::StepDown => self.stop(Shutdown::Clean),
            Duty::Bootstrap => self.bootstrap(&assignment.origin),
            Duty::Fence => self.fence(),
            _ if self.is_told_to_restart(assignment) && !self.server.is_stopped() => {
                Some(Step::Stop(Shutdown::Clean))
            }
            Duty::Lead => self.lead(assignment.appointed()?, now),
            Duty::Follow => self.follow(assignment, assignment.appointed()?, now),
            Duty::FollowSource => self.follow_source(assignment, now),
            Duty::RunAsPeer => self.run_as_peer(assignment, now),
        }
    }

    fn bootstrap(&self, origin: &Origin) -> Option<Step> {
        match self.data {
            Data::None if *origin != Origin::Inherited && self.accounts.are_known => {
                Some(match origin.restore() {
                    Some(backup) => Step::Restore(backup.clone().into(), Restoring::FirstData),
                    None => Step::Initialize,
                })
            }
            // The group's first epoch is the one that the log ends in.
            Data::Usable if origin.continues_a_log() => self.locate(),
            Data::None | Data::Usable | Data::Foreign => None,
        }
    }

    pub(crate) fn stop(&self, shutdown: Shutdown) -> Option<Step> {
        (!self.server.is_stopped()).then_some(Step::Stop(shutdown))
    }

    /// For a server whose accounts are not replicated to it.
    pub(crate) fn repair_accounts(&self) -> Option<Step> {
        (self.accounts.are_known && self.accounts.have_drifted).then_some(Step::ApplyAccounts)
    }
}
