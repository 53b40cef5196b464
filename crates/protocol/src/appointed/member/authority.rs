//! Heartbeats, leases and self-fencing: whether this member may act as primary right now.

use std::{net::IpAddr, time::Duration};

use ballast_model::MemberId;

use crate::{
    appointed::AppointedState,
    member::{Member, state::Duty},
    messages::{Heartbeat, HeartbeatAck, LEASE, LeaseRequest, Sent},
};

/// A synchronous primary that is cut off can acknowledge nothing anyway. Stopping only frees its clients and ends stale
/// reads, so it can afford to wait for this many failure timeouts.
const ISOLATION_FACTOR: u32 = 3;
/// The watchdog restarts an agent that has been stuck for this long.
const STUCK: Duration = Duration::from_secs(30);
/// Lets the agent stop the server itself, just before the watchdog would.
const WATCHDOG_SLACK: Duration = Duration::from_millis(250);

/// What a primary asks of the operator when too few replicas acknowledge its heartbeats.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OperatorRequest {
    Ping,
    Lease(LeaseRequest),
}

/// When a separate process must end the agent and the server, unless it is told otherwise first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watchdog {
    Disarmed,
    FireAt(Duration),
}

/// What a primary needs in order to keep serving.
enum Need {
    /// Nobody can be elected without this member's own answer.
    Nothing,
    /// A sign of life from any replica, or from the operator.
    Contact,
    Lease,
}

fn need(state: &AppointedState, is_paused: bool) -> Need {
    if state.quorums().any(|quorum| quorum.is_alone(&state.primary)) && !state.quorum.is_async() {
        Need::Nothing
    } else if state.is_async() {
        Need::Lease
    } else if is_paused {
        Need::Nothing
    } else {
        Need::Contact
    }
}

impl Member {
    pub fn heard_operator(&mut self, now: Duration) {
        self.appointed.operator_heard = Some(now);
    }

    pub fn heard_lease(&mut self, granted: &LeaseRequest) {
        if self.is_own(granted) {
            let lease = &mut self.appointed.heartbeats.operator_lease;
            *lease = Some(granted.sent.0).max(*lease);
        }
    }

    pub fn heard_ack(&mut self, ack: &HeartbeatAck) {
        if self.is_own(&ack.lease_request) {
            let sent = self.appointed.heartbeats.acknowledged.entry(ack.from.clone()).or_default();
            *sent = ack.lease_request.sent.0.max(*sent);
        }
    }

    /// Answers only the primary of this member's own assignment, because the answer extends that primary's lease.
    pub fn heard_heartbeat(
        &mut self,
        heartbeat: &Heartbeat,
        from: IpAddr,
        now: Duration,
    ) -> Option<HeartbeatAck> {
        if self.duty() != Duty::Follow || !heartbeat.lease_request.is_granted_by(self.assignment.as_ref()?) {
            return None;
        }
        let heard = &mut self.appointed.heartbeats;
        heard.primary_heard = Some(now);
        heard.primary_hung_up = false;
        heard.primary_has_tls = heartbeat.has_tls;
        heard.primary_address = heartbeat.promoted.then_some(from);
        Some(HeartbeatAck { lease_request: heartbeat.lease_request.clone(), from: self.id.clone() })
    }

    /// The primary to keep a heartbeat connection with.
    pub fn watched_primary(&self) -> Option<&MemberId> {
        self.assignment.as_ref().filter(|_| self.duty() == Duty::Follow)?.primary()
    }

    /// As its heartbeats say. Members differ in this only while TLS is rolled out or back.
    pub fn primary_has_tls(&self) -> bool {
        self.appointed.heartbeats.primary_has_tls
    }

    pub fn primary_hung_up(&mut self) {
        let heard = &mut self.appointed.heartbeats;
        (heard.primary_hung_up, heard.primary_address) = (heard.primary_heard.is_some(), None);
    }

    pub(crate) fn is_primary_silent(&self, now: Duration) -> bool {
        let Some(assignment) = self.assignment.as_ref().filter(|_| self.duty() == Duty::Follow) else {
            return false;
        };
        let heard = &self.appointed.heartbeats;
        heard.primary_hung_up
            || now >= heard.primary_heard.unwrap_or(self.duty_since) + assignment.suspect_after() / 2
    }

    /// What to tell the members that watch this one.
    pub fn heartbeat(&self, now: Duration) -> Option<Heartbeat> {
        let promoted =
            self.server.as_primary().is_some_and(|primary| primary.in_force.is_some() || primary.open);
        Some(Heartbeat {
            lease_request: self.lease_request(now)?,
            promoted,
            has_tls: self.tuning.tls.is_some(),
        })
    }

    pub fn operator_request(&self, now: Duration) -> Option<OperatorRequest> {
        let (request, assignment) = (self.lease_request(now)?, self.assignment.as_ref()?);
        let state = assignment.appointed()?;
        match need(state, assignment.paused) {
            Need::Nothing => None,
            Need::Contact => {
                let is_old = |sent: &Duration| now >= *sent + assignment.suspect_after() / 2;
                self.appointed.heartbeats.acknowledged.values().all(is_old).then_some(OperatorRequest::Ping)
            }
            Need::Lease => self
                .replicas_lease(state)
                .is_none_or(|sent| now >= sent + LEASE / 4)
                .then_some(OperatorRequest::Lease(request)),
        }
    }

    /// What to tell the watchdog. A deposed primary tells it nothing until its server has stopped.
    pub fn watchdog(&self, now: Duration) -> Option<Watchdog> {
        let end = match &self.assignment {
            Some(_) if self.server.may_be_primary() && self.lease_request(now).is_some() => {
                self.authority_ends().map(|end| end + WATCHDOG_SLACK)
            }
            Some(assignment) if assignment.paused => None,
            _ if self.server.may_be_primary() => return None,
            _ => Some(now + STUCK),
        };
        Some(end.map_or(Watchdog::Disarmed, Watchdog::FireAt))
    }

    pub(crate) fn has_authority(&self, now: Duration) -> bool {
        !self.appointed.is_outranked && self.authority_ends().is_none_or(|end| now < end)
    }

    /// Nothing, if it lasts.
    fn authority_ends(&self) -> Option<Duration> {
        let Some((assignment, state)) = self.assignment.as_ref().and_then(|it| Some((it, it.appointed()?)))
        else {
            return Some(Duration::ZERO);
        };
        let (since, length) = match need(state, assignment.paused) {
            Need::Nothing => return None,
            Need::Contact => {
                let replica_heard = self.appointed.heartbeats.acknowledged.values().max().copied();
                (
                    replica_heard.max(self.appointed.operator_heard),
                    assignment.suspect_after() * ISOLATION_FACTOR,
                )
            }
            Need::Lease => {
                let granted = self.lease(state);
                // While an outgoing quorum is this member alone, nobody can replace it, so it may wait for its first lease.
                if granted.is_none() && state.outgoing.iter().any(|quorum| quorum.is_alone(&self.id)) {
                    return None;
                }
                (granted, LEASE)
            }
        };
        Some(since.map_or(Duration::ZERO, |since| since + length))
    }

    /// Whether asynchronous commits may begin: from then on the record may drop every other quorum.
    pub(super) fn holds_lease(&self, state: &AppointedState, now: Duration) -> bool {
        self.lease(state).is_some_and(|sent| now < sent + LEASE)
    }

    /// When the latest lease began.
    fn lease(&self, state: &AppointedState) -> Option<Duration> {
        self.replicas_lease(state).max(self.appointed.heartbeats.operator_lease)
    }

    /// Every candidate must grant the lease, because any one of them can settle an election.
    fn replicas_lease(&self, state: &AppointedState) -> Option<Duration> {
        let candidates =
            state.quorums().filter(|quorum| quorum.is_async()).flat_map(|quorum| &quorum.members);
        candidates.map(|member| self.appointed.heartbeats.acknowledged.get(member).copied()).min().flatten()
    }

    fn lease_request(&self, now: Duration) -> Option<LeaseRequest> {
        let assignment =
            self.assignment.as_ref().filter(|_| matches!(self.duty(), Duty::Lead | Duty::StepDown))?;
        Some(LeaseRequest {
            lineage: assignment.lineage.clone(),
            record_epoch: assignment.record_epoch(),
            primary: self.id.clone(),
            sent: Sent(now),
        })
    }

    fn is_own(&self, request: &LeaseRequest) -> bool {
        request.primary == self.id
            && self.assignment.as_ref().is_some_and(|assignment| request.is_granted_by(assignment))
    }
}
