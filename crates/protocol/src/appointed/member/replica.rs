//! A member that is not primary: how it fences itself, and how it comes to follow the primary.

use std::time::Duration;

use ballast_model::Epoch;

use super::state::{HEAD_START, STALL};
use crate::{
    Assignment,
    appointed::{AppointedState, AppointedStep, History, Upstream},
    member::{
        Data, Member, Restoring, Shutdown, Step,
        server::{Liveness, PrimaryLink, Server, StandbyServer},
    },
};

/// A former primary turns clients away for this long. The write Service may still lead to it, and a connection pool
/// would keep the read-only connections for good.
const ROUTES_SETTLE: Duration = Duration::from_secs(5);

impl Member {
    /// Stops following, and then finds the end of the log.
    pub(crate) fn fence(&self) -> Option<Step> {
        self.detach().or_else(|| self.locate().filter(|_| self.data() == Data::Usable))
    }

    pub(crate) fn locate(&self) -> Option<Step> {
        self.appointed.fenced_at.is_none().then(|| AppointedStep::Locate.into())
    }

    /// A server that cannot be asked to stop following is stopped altogether.
    pub(super) fn detach(&self) -> Option<Step> {
        let Server::Standby(standby) = &self.server else { return None };
        match standby.liveness {
            Liveness::Unresponsive => Some(Step::Stop(Shutdown::Immediate)),
            _ if standby.source_link.is_some() => Some(Step::Stop(Shutdown::Clean)),
            _ if standby.link.is_none() => None,
            Liveness::Answering => Some(AppointedStep::Detach.into()),
            Liveness::Starting => Some(Step::Stop(Shutdown::Immediate)),
        }
    }

    pub(crate) fn follow(
        &self,
        assignment: &Assignment,
        state: &AppointedState,
        now: Duration,
    ) -> Option<Step> {
        let address = self.appointed.heartbeats.primary_address;
        let works = |link: &PrimaryLink| {
            link.record_epoch == assignment.record_epoch()
                && !link.stalled
                && address.is_none_or(|it| it == link.upstream.address)
        };
        if let Server::Standby(standby) = &self.server
            && standby.link.as_ref().is_some_and(works)
            && standby.liveness != Liveness::Unresponsive
        {
            return self.serve_readers(standby, assignment.epoch(), now);
        }
        if let Some(step) = self.fence() {
            return Some(step);
        }
        // If the other replicas can let the primary open, this server's start would only take the processor from them.
        let others = state.quorum.members.iter().filter(|it| **it != self.id && **it != state.primary);
        if self.server.is_stopped()
            && others.count() >= state.quorum.copies.max(1)
            && now < self.duty_since + HEAD_START
        {
            return None;
        }

        let upstream =
            Upstream { primary: state.primary.clone(), epoch: assignment.epoch(), address: address? };
        // An election may count on what a member of a quorum holds, so such a member gives up nothing.
        let repair = |step: Step| {
            (!state.is_in_quorum(&self.id)).then(|| self.stop(Shutdown::Immediate).unwrap_or(step))
        };
        match (self.data(), self.appointed.history) {
            (Data::Foreign, _) | (Data::Usable, Some(History::Ahead)) => None,
            (Data::None, _) | (Data::Usable, Some(History::TooOld)) => repair(self.copy(upstream)),
            (Data::Usable, Some(History::Diverged)) => repair(AppointedStep::Rewind(upstream).into()),
            (Data::Usable, Some(History::Continues)) => Some(AppointedStep::Follow(upstream).into()),
            (Data::Usable, None) => Some(AppointedStep::Compare(upstream, self.appointed.fenced_at?).into()),
        }
    }

    fn copy(&self, upstream: Upstream) -> Step {
        match self.seed.clone().filter(|_| self.seed != self.restored) {
            Some(backup) => Step::Restore(backup.into(), Restoring::Replica),
            None => AppointedStep::Copy(upstream).into(),
        }
    }

    fn serve_readers(&self, standby: &StandbyServer, epoch: Epoch, now: Duration) -> Option<Step> {
        let is_unrouted = epoch == Epoch(1) || now >= self.duty_since + ROUTES_SETTLE;
        match standby.liveness {
            Liveness::Answering
                if !standby.open && standby.streamed_at.is_some() && is_unrouted && self.may_open() =>
            {
                Some(AppointedStep::Open.into())
            }
            Liveness::Answering if now >= self.duty_since + HEAD_START => {
                self.repair_accounts().or_else(|| self.configure())
            }
            _ => None,
        }
    }

    pub(crate) fn probed_standby(&mut self, streaming: bool, received: u64, now: Duration) {
        let record_epoch = self.record_epoch();
        let Server::Standby(standby) = &mut self.server else { return };
        let has_just_started =
            std::mem::replace(&mut standby.liveness, Liveness::Answering) != Liveness::Answering;
        let has_advanced = std::mem::replace(&mut standby.received, received) < received;
        let worked_at = (streaming || has_advanced || has_just_started).then_some(now);
        if let Some(link) = &mut standby.link {
            (link.streaming, link.worked_at) = (streaming, worked_at.unwrap_or(link.worked_at));
            link.stalled = now >= link.worked_at + STALL;
            if streaming {
                standby.streamed_at = Some(now);
            }
            // A primary whose log still arrives is alive, however little processor time its agent gets.
            if streaming && has_advanced && link.record_epoch == record_epoch {
                self.appointed.heartbeats.primary_heard = Some(now);
            }
        }
        if let Some(link) = &mut standby.source_link {
            (link.streaming, link.worked_at) = (streaming, worked_at.unwrap_or(link.worked_at));
        }
        if streaming {
            self.appointed.has_replicated = true;
            self.retry
                .take_if(|retry| retry.failure.action != Step::Configure(Default::default()).describe());
        }
    }
}
