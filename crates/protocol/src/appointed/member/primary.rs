//! The member that the record names as primary: its next step, and what it finds out about its replicas.

use std::{collections::BTreeMap, time::Duration};

use ballast_model::{Incarnation, MemberId, MemberName};

use super::state::HEAD_START;
use crate::{
    appointed::{
        Acks, AppointedState, AppointedStep, Follower, PrimaryStatus, QuorumChange, ReplicaStatus,
        UpgradeStep,
    },
    member::{
        Data, Member, Step,
        server::{InForce, Liveness, PrimaryServer, Server},
        state::Duty,
    },
    messages::LEASE_WAIT,
};

impl Member {
    /// Once the primary has taken a write that it did not log, this holds until every replica of the quorum has been
    /// copied afresh or has left the quorum.
    pub(crate) fn has_unlogged_writes(&self, is_writing_unlogged: bool) -> bool {
        let Some(state) =
            self.assignment.as_ref().and_then(|it| it.appointed()).filter(|it| it.primary == self.id)
        else {
            return false;
        };
        let followers = self.server.as_primary().map(|primary| &primary.followers);
        let has_them = |member: &MemberId| {
            *member == self.id
                || followers.and_then(|it| it.get(&member.incarnation)).is_some_and(|it| it.flushed > 0)
        };
        is_writing_unlogged
            || (self.appointed.has_unlogged_writes && !state.quorum.members.iter().all(has_them))
    }

    pub(crate) fn lead(&self, state: &AppointedState, now: Duration) -> Option<Step> {
        if let Some(step) = self.detach() {
            return Some(step);
        }
        let are_leases_over =
            state.leaseholders.iter().all(|holder| *holder == self.id) || now >= self.duty_since + LEASE_WAIT;
        let may_write = are_leases_over && self.has_authority(now) && self.may_change_acks(state, now);
        match &self.server {
            Server::Stopped if self.must_step_down(now) => None,
            Server::Stopped if self.data() == Data::Usable && may_write => {
                Some(AppointedStep::Start(self.acks()?).into())
            }
            // Some servers answer only once they are promoted.
            Server::Standby(standby) if standby.liveness != Liveness::Unresponsive && may_write => {
                Some(AppointedStep::Promote(self.acks()?).into())
            }
            Server::Primary(primary) if primary.liveness == Liveness::Answering => {
                self.serve(primary, state, now)
            }
            _ => None,
        }
    }

    /// Whom the assignment says to wait for.
    pub(crate) fn acks(&self) -> Option<Acks> {
        let assignment = self.assignment.as_ref()?;
        Some(Acks::of(assignment.appointed()?, assignment.epoch()))
    }

    /// A primary stops waiting for its replicas only under a lease.
    fn may_change_acks(&self, state: &AppointedState, now: Duration) -> bool {
        !state.quorum.is_async() || self.holds_lease(state, now)
    }

    /// A primary that may have lost writes in a crash would erase them from its replicas too. While one of those may be
    /// alive, it reports a failure instead of starting, and so causes an election.
    pub(crate) fn must_step_down(&self, now: Duration) -> bool {
        let Some(assignment) = &self.assignment else { return false };
        let patience = assignment.suspect_after();
        let may_be_alive = |it: &MemberId| {
            now < self.duty_since + patience
                || self.appointed.heartbeats.acknowledged_within(it, patience, now)
        };
        self.last_primacy.is_some_and(|it| !it.stopped_cleanly && it.term == u64::from(assignment.epoch().0))
            && self.duty() == Duty::Lead
            && self.server.is_stopped()
            && assignment
                .appointed()
                .is_some_and(|state| state.quorum_members().any(|it| *it != self.id && may_be_alive(it)))
    }

    fn serve(&self, primary: &PrimaryServer, state: &AppointedState, now: Duration) -> Option<Step> {
        let acks = self.acks()?;
        let in_force = primary.in_force.as_ref().filter(|in_force| in_force.acks == acks);
        if in_force.is_none() && self.may_change_acks(state, now) {
            return Some(AppointedStep::Await(acks).into());
        }
        if let Some(at) = self.closing().filter(|at| self.appointed.closed_for != Some(*at)) {
            return Some(Step::Upgrade(UpgradeStep::Close(at)));
        }
        // Until the quorum holds the log, a client could read what a failover would take back.
        let may_open = self.may_open() && self.closing().is_none();
        if !primary.open && may_open && in_force.is_some_and(|in_force| in_force.complete) {
            return Some(AppointedStep::Open.into());
        }
        let others = self
            .assignment
            .as_ref()?
            .members
            .values()
            .filter(|it| **it != self.id.incarnation)
            .cloned()
            .collect();
        if self.appointed.retained.as_ref() != Some(&others) {
            return Some(AppointedStep::Retain(others).into());
        }
        // Accounts cannot wait until the primary is open, because a new password may be what the replicas lack.
        let accounts = (self.accounts.are_known && !self.accounts.are_applied).then_some(Step::ApplyAccounts);
        (now >= self.duty_since + HEAD_START).then(|| accounts.or_else(|| self.configure()))?
    }

    pub(crate) fn probed_primary(
        &mut self,
        followers: BTreeMap<Incarnation, Follower>,
        tampered: bool,
        now: Duration,
    ) {
        let (Server::Primary(primary), Some(assignment)) = (&mut self.server, &self.assignment) else {
            return;
        };
        (primary.liveness, self.appointed.has_replicated) = (Liveness::Answering, true);
        if tampered {
            (primary.in_force, self.appointed.retained) = (None, None);
        }
        if let Some(InForce { acks, from_offset, complete }) = &mut primary.in_force {
            let holders =
                acks.from.iter().filter(|id| followers.get(id).is_some_and(|it| it.flushed >= *from_offset));
            *complete |= holders.count() >= acks.copies;
        }

        let (patience, heartbeats) = (assignment.suspect_after(), &self.appointed.heartbeats);
        let quorum = assignment
            .appointed()
            .into_iter()
            .flat_map(|it| &it.quorum.members)
            .filter(|member| **member != self.id);
        let present_at = |member: &MemberId| {
            let id = &member.incarnation;
            let is_present =
                followers.contains_key(id) && heartbeats.acknowledged_within(member, patience / 2, now);
            // A replica that has yet to attach may have a server to start first.
            let last = primary.present_at.get(id).copied().unwrap_or(now + patience);
            (id.clone(), if is_present { now } else { last })
        };
        primary.present_at = quorum.map(present_at).collect();
        let overdue = primary.present_at.iter().filter(|(_, at)| now >= **at + patience / 2);
        primary.absent = overdue.map(|(id, _)| id.clone()).collect();

        let answering =
            assignment.member_ids().filter(|member| heartbeats.acknowledged_within(member, patience, now));
        primary.followers = answering
            .filter_map(|member| Some((member.incarnation.clone(), *followers.get(&member.incarnation)?)))
            .collect();
    }

    /// Nothing, if the server is the primary of an earlier epoch.
    pub(crate) fn primary_status(&self, primary: &PrimaryServer, now: Duration) -> Option<PrimaryStatus> {
        let state =
            self.assignment.as_ref().filter(|it| it.record_epoch() == primary.record_epoch)?.appointed()?;
        let (acks, is_leased) = (self.acks()?, state.outgoing.is_empty() || self.may_change_acks(state, now));
        let streaming = primary.followers.iter().filter(|(_, follower)| follower.streaming);
        let status = |follower: &Follower| {
            if follower.lagging { ReplicaStatus::Lagging } else { ReplicaStatus::Current }
        };
        Some(PrimaryStatus {
            open: primary.open,
            accounts_applied: self.accounts.are_applied && self.running_step() != Some(&Step::ApplyAccounts),
            quorum: match primary.in_force.as_ref().filter(|in_force| is_leased && in_force.acks == acks) {
                None => QuorumChange::Pending,
                Some(in_force) if in_force.complete => QuorumChange::Complete,
                Some(_) => QuorumChange::InForce,
            },
            followers: streaming.map(|(id, follower)| (id.clone(), status(follower))).collect(),
            absent: primary.absent.clone(),
        })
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
}
