//! A member of a self-electing group. Its engine decides who leads, so the agent only starts the
//! server when that is safe, and keeps it in touch with the others.

use std::time::Duration;

use ballast_model::{Assignment, Peer, Role, State, ensemble::Ticket};

use crate::{
    Data, Member, Shutdown, Step,
    server::{Elector, Pulse, Server},
};

/// Most chores take effect by gossip, which asking again does not hurry.
const BETWEEN_CHORES: Duration = Duration::from_millis(20);
pub(crate) const BETWEEN_LAUNCHES: Duration = Duration::from_millis(200);
/// A member stays ready for this long without working, so that a failover does not interrupt reads.
const READY_WITHOUT_WORK: Duration = Duration::from_secs(10);

impl Member {
    pub(crate) fn attend(&self, assignment: &Assignment, now: Duration) -> Option<Step> {
        match &self.server {
            Server::Elector(_) if self.launched_under != self.ticket() => Some(Step::Stop(Shutdown::Clean)),
            Server::Stopped => {
                let may_start = self.data != Data::Foreign
                    && !self.lacks_seat()
                    && !self.awaits_successor(assignment)
                    && self.waiting.as_ref().is_none_or(|(_, not_before)| now >= *not_before);
                may_start.then_some(Step::Launch)
            }
            // Another can take over. A sole member may only be busy, and has nobody to keep its writes.
            Server::Elector(elector)
                if elector.pulse == Pulse::Unresponsive && assignment.members.len() > 1 =>
            {
                Some(Step::Stop(Shutdown::Immediate))
            }
            Server::Elector(elector) if elector.pulse == Pulse::Answering => {
                let is_due = elector.has_chores && now >= elector.attended_at + BETWEEN_CHORES;
                // Settings go first, because chores can go on for hours.
                self.accounts().or_else(|| self.tune()).or(is_due.then_some(Step::Attend))
            }
            _ => None,
        }
    }

    /// A primary that crashed may have lost writes that its replicas have. If it came back before the
    /// engine had replaced it, they would copy its loss.
    pub(crate) fn awaits_successor(&self, assignment: &Assignment) -> bool {
        self.reign.is_some_and(|reign| !reign.is_whole)
            && assignment.primary == self.id
            && assignment.members.len() > 1
            && !assignment.is_heir(&self.id.incarnation)
    }

    /// Of the seat under which its server may run.
    pub(crate) fn ticket(&self) -> Option<Ticket> {
        Some(self.assignment.as_ref()?.ensemble.as_ref()?.seat_of(&self.id.incarnation)?.1.ticket)
    }

    fn lacks_seat(&self) -> bool {
        self.assignment.as_ref().is_some_and(|it| it.ensemble.is_some()) && self.ticket().is_none()
    }

    /// Why the server of an ensemble does not run, if that has to do with its seat.
    pub(crate) fn unseated(&self) -> Option<State> {
        let why = || "it is not on the engine's member list".to_owned();
        match self.ticket() {
            _ if !self.server.is_stopped() || self.data == Data::Foreign => None,
            Some(ticket) => (self.forfeited == Some(ticket)).then_some(State::Forfeited(ticket)),
            None if self.data == Data::None => self.lacks_seat().then(|| State::Joining(why())),
            None => self.lacks_seat().then(|| State::Waiting(why())),
        }
    }

    pub(crate) fn joining(&self) -> Option<String> {
        match &self.server {
            Server::Elector(elector) => elector.peer.waits_for.clone(),
            _ => self.waiting.as_ref().map(|(why, _)| why.clone()),
        }
    }

    pub(crate) fn probed_elector(
        &mut self,
        peer: Peer,
        has_followers: bool,
        has_chores: bool,
        now: Duration,
    ) {
        let Server::Elector(elector) = &mut self.server else { return };
        // Its first data arrives with no step of the agent's.
        if peer.role == Some(Role::Primary) || peer.is_electable {
            self.data = Data::Usable;
        }
        let worked_at = peer.is_working.then_some(now).or(elector.worked_at);
        *elector =
            Elector { pulse: Pulse::Answering, peer, has_followers, has_chores, worked_at, ..*elector };
        if !has_chores {
            self.recovered_from(Step::Attend.describe());
        }
        self.server_is_well();
    }
}

impl Elector {
    pub(crate) fn is_ready(&self, now: Duration) -> bool {
        self.pulse == Pulse::Answering && self.worked_at.is_some_and(|at| now < at + READY_WITHOUT_WORK)
    }
}
