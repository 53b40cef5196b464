//! What the member says about itself, to the operator and to the kubelet.

use std::{collections::BTreeMap, time::Duration};

use ballast_model::backup::Activity;

use crate::{
    Failure, MemberState, Report,
    appointed::{AppointedStep, History},
    member::{
        Data, Member, Restoring, Step,
        server::{Liveness, Server},
        state::Duty,
    },
};

/// A replica stays ready for this long after it last worked, so that a failover does not interrupt reads.
const READY_WITHOUT_PRIMARY: Duration = Duration::from_secs(10);

impl Member {
    pub fn report(&self, now: Duration) -> Report {
        let Self { findings, server, tuning, .. } = self;
        Report {
            incarnation: self.id.incarnation.clone(),
            assignment: self.assignment.clone(),
            state: self.state(now),
            primary_silent: self.is_primary_silent(now),
            is_stale: !self.appointed.has_replicated,
            terminating: self.terminating_since.is_some(),
            failure: self.failure(now),
            server_version: findings.server_version.clone(),
            config_status: self.config_status(),
            sizes: tuning.sizes,
            run: tuning.run,
            disk: tuning.disk,
            largest_folders: tuning.disk.map(|_| findings.largest_folders.clone()).unwrap_or_default(),
            used_bytes: findings.used_bytes,
            last_primacy: self.last_primacy.filter(|_| server.is_stopped()),
            tls: tuning.tls_in_force.clone(),
            provisioning: findings
                .provisioning
                .clone()
                .filter(|_| matches!(server, Server::Primary(_) | Server::Peer(_))),
            logical_slots: findings.logical_slots.clone(),
            inspection: findings.inspection.clone().filter(|_| self.is_moving_in()),
            backups: Activity::default(),
            blockers: if server.is_stopped() { BTreeMap::new() } else { findings.blockers.clone() },
            persisted: findings.persisted.clone().filter(|_| server.as_primary().is_some()),
            replicated: findings.replicated.clone(),
            has_unlogged_writes: self.appointed.has_unlogged_writes,
            upgrade: self.upgrade_status(),
            import: findings.import.clone().filter(|_| server.as_primary().is_some()),
        }
    }

    /// Whether Kubernetes should count the pod as ready.
    pub fn is_ready(&self, now: Duration) -> bool {
        let is_recent = |time: Option<Duration>| time.is_some_and(|at| now < at + READY_WITHOUT_PRIMARY);
        // An import may go on for weeks, and rollouts wait for readiness. No Service may lead to an upgrade's new members.
        let works_closed =
            self.assignment.as_ref().is_some_and(|it| it.is_importing() && !it.is_importing_for_upgrade());
        match &self.server {
            _ if self.volume_stalled => false,
            Server::Primary(primary) => {
                (primary.open || works_closed) && primary.liveness == Liveness::Answering
            }
            Server::Standby(standby) if standby.source_link.is_some() => {
                standby.open && standby.liveness == Liveness::Answering
            }
            Server::Standby(standby) => {
                (standby.open || works_closed)
                    && !self.appointed.needs_repair()
                    && is_recent(standby.streamed_at)
            }
            Server::Peer(server) => server.liveness == Liveness::Answering && is_recent(server.worked_at),
            Server::Uncertain => self.is_promoting(),
            Server::Stopped => false,
        }
    }

    fn is_promoting(&self) -> bool {
        matches!(self.running_step(), Some(Step::Appointed(AppointedStep::Promote(_))))
    }

    fn failure(&self, now: Duration) -> Option<Failure> {
        let is_busy = self.server.as_primary().is_some_and(|it| it.liveness == Liveness::Starting);
        match &self.retry {
            _ if self.volume_stalled => Some(Failure::new("write to its volume", "the write hangs")),
            Some(retry) if !(is_busy && retry.is_upkeep) => Some(retry.failure.clone()),
            _ => self.must_step_down(now).then(|| {
                Failure::new(
                    "go on as primary",
                    "it did not stop cleanly, so a replica may hold more than it does",
                )
            }),
        }
    }

    fn state(&self, now: Duration) -> MemberState {
        self.state_outside_ensemble()
            .or_else(|| self.state_of_data())
            .unwrap_or_else(|| self.state_of_server(now))
    }

    /// Nothing, if the volume has usable data and no step is replacing it.
    fn state_of_data(&self) -> Option<MemberState> {
        let progress = self.findings.progress;
        Some(match (self.running_step(), self.data()) {
            (Some(Step::Initialize | Step::Restore(_, Restoring::FirstData)), _) => MemberState::Initializing,
            // An engine that cannot rewind copies, and then shows progress.
            (Some(Step::Appointed(AppointedStep::Rewind(_))), _) if progress.done_bytes == 0 => {
                MemberState::Rewinding
            }
            (Some(step), _) if step.replaces_log() => MemberState::Copying(progress),
            (_, Data::None) => self.why_joining().map_or(MemberState::Empty, MemberState::Joining),
            (_, Data::Foreign) => MemberState::Foreign,
            (_, Data::Usable) => return None,
        })
    }

    fn state_of_server(&self, now: Duration) -> MemberState {
        let (Some(assignment), duty) = (&self.assignment, self.duty()) else { return MemberState::Stopped };
        if let Some(position) = self
            .committed_end()
            .or(self.appointed.fenced_at)
            .filter(|_| matches!(duty, Duty::Fence | Duty::Bootstrap))
        {
            return MemberState::Fenced(position);
        }
        let unless_silent = |liveness, state| match liveness {
            Liveness::Unresponsive => MemberState::Unresponsive,
            Liveness::Starting => MemberState::Starting,
            Liveness::Answering => state,
        };
        match &self.server {
            _ if self.volume_stalled => MemberState::Unresponsive,
            _ if self.appointed.needs_repair() => MemberState::Diverged,
            _ if self.appointed.history == Some(History::Ahead) => MemberState::Ahead,
            // Some engines start their server to find the end of the log, and a slow recovery is no longer the last failure.
            Server::Stopped
                if self.retry.is_some() && self.running_step() == Some(&AppointedStep::Locate.into()) =>
            {
                MemberState::Starting
            }
            Server::Stopped => self.launches.why_waiting().map_or(MemberState::Stopped, MemberState::Waiting),
            Server::Uncertain if self.is_promoting() => MemberState::Promoting,
            Server::Uncertain => MemberState::Starting,
            Server::Peer(server) => unless_silent(server.liveness, MemberState::Peer(server.peer.clone())),
            Server::Standby(standby) if duty == Duty::Lead => {
                unless_silent(standby.liveness, MemberState::Promoting)
            }
            Server::Standby(standby) => {
                let streaming = standby
                    .link
                    .as_ref()
                    .is_some_and(|it| it.streaming && it.record_epoch == assignment.record_epoch())
                    || standby.source_link.as_ref().is_some_and(|it| it.streaming);
                unless_silent(standby.liveness, MemberState::Standby { open: standby.open, streaming })
            }
            Server::Primary(primary) => unless_silent(
                primary.liveness,
                self.primary_status(primary, now).map_or(MemberState::Starting, MemberState::Primary),
            ),
        }
    }
}
