//! One look at the server.

use std::time::Duration;

use ballast_model::{Code, Role};
use ballast_protocol::{
    elected::{Peer, PeerDetails},
    ensemble::{EnsembleStatus, JoinToken, ListedMember, MemberList},
    member::{Health, Probe},
};
use tokio::time::Instant;

use super::{
    Error, Etcd, Result, ensemble, flags, gateway::Status, remediations::Observation, root::Checked,
};
use crate::{Context, process::last_words};

/// Peers elect another leader long before; this only decides when the server is killed.
const HUNG: Duration = Duration::from_secs(15);
/// etcd itself turns requests away from 5,000 unapplied entries on.
const LAG: u64 = 1000;

pub fn gauge(metrics: &str, name: &str) -> Option<f64> {
    metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

impl Etcd {
    pub(super) async fn look(&mut self, context: &Context) -> Probe {
        let running = self
            .runtime
            .as_mut()
            .and_then(|runtime| runtime.server.status().is_none().then_some(runtime.join_token));
        let Some(join_token) = running else {
            return Health::Exited(last_words(self.runtime.take().map(|runtime| runtime.server)).await)
                .into();
        };
        let seen = match self.gateway.status().await {
            Ok(status) => self.serving(join_token, status, context).await,
            Err(why) => self.not_serving(join_token, &why).await.map(Probe::from),
        };
        let Some(runtime) = &mut self.runtime else { return Health::Starting.into() };
        match seen {
            Ok(probe) => {
                runtime.answered_at = Some(Instant::now());
                probe
            }

            Err(error) if runtime.answered_at.is_some_and(|at| at.elapsed() > HUNG) => {
                Health::Unresponsive(error.to_string()).into()
            }
            Err(_) => Health::Starting.into(),
        }
    }

    /// Until it has first had a quorum, and while it defragments, only its metrics answer.
    async fn not_serving(&self, join_token: JoinToken, why: &Error) -> Result<Health> {
        let metrics = self.gateway.metrics().await?;
        let has_leader = gauge(&metrics, "etcd_server_has_leader").is_some_and(|it| it > 0.0);
        let position = gauge(&metrics, "etcd_server_proposals_committed_total")
            .filter(|_| !has_leader)
            .map(|it| it as u64);
        let peer = Peer {
            // It serves its clients, and only turns the agent away.
            is_working: has_leader && matches!(why, Error::Refused(_)),
            waits_for: Some(if has_leader {
                format!("it gives no status: {why}")
            } else {
                "it has no leader".into()
            }),
            details: Some(PeerDetails::Ensemble(
                EnsembleStatus { position, ..EnsembleStatus::new(join_token) }.into(),
            )),
            ..Peer::default()
        };
        Ok(Health::Peer { peer, has_followers: false, needs_reconcile: false })
    }

    pub(super) async fn listed(&self) -> Result<Vec<ListedMember>> {
        let listed = self.gateway.members().await?.into_iter().map(|member| ListedMember {
            name: flags::name_in(&member.peer_urls.join(","), &self.peer_domain),
            id: member.id,
            votes: !member.is_learner,
        });
        Ok(listed.collect())
    }

    async fn read_member_list(&mut self, context: &Context) -> Result<Vec<ListedMember>> {
        let version = context.assignment.as_ref().map(|it| it.version);
        if let Some(runtime) = self.runtime.as_mut().filter(|it| it.wrote_under != version) {
            // Asking for alarms goes through the log, behind any change that timed out and may yet be made.
            self.gateway.alarmed().await?;
            runtime.wrote_under = version;
        }
        self.listed().await
    }

    async fn serving(&mut self, join_token: JoinToken, status: Status, context: &Context) -> Result<Probe> {
        // Tried again at each look. A full volume is no reason to end a server that answers.
        let unnoted = self
            .entry
            .note(Some(join_token), true)
            .err()
            .map(|why| format!("it cannot note its join token: {why}"));
        let listing = if status.leads() { Some(self.read_member_list(context).await) } else { None };
        let is_root_in_doubt = status.leads() && self.is_root_in_doubt(context).await;
        let has_former_key = self.has_former_key(context);
        let (Some(runtime), Some((assignment, ensemble))) = (&mut self.runtime, ensemble(context)) else {
            return Ok(Health::Starting.into());
        };
        let quota = runtime.settings.get(flags::QUOTA).and_then(|it| it.parse().ok()).filter(|it| *it > 0);
        let observation = Observation {
            status: &status,
            assignment,
            ensemble,
            quota,
            is_volume_full: context.configuration.refuses_writes,
            is_root_in_doubt,
        };
        let remediation = observation.remediation();
        if remediation != runtime.remediation {
            (runtime.remediation, runtime.obstacle, runtime.rests_until) =
                (remediation, None, Instant::now());
        }

        let is_voter = status.leader.is_some() && !status.is_learner;
        let role = is_voter.then_some(if status.leads() { Role::Primary } else { Role::Secondary });
        let unlisted = listing
            .as_ref()
            .and_then(|it| it.as_ref().err())
            .map(|why| format!("it cannot read the member list: {why}"));
        let learns = status.is_learner.then(|| "it is a learner, and votes once it has caught up".to_owned());
        let ensemble_status = EnsembleStatus {
            member_list: listing
                .and_then(Result::ok)
                .map(|listed| MemberList { version: assignment.version, listed }),
            position: status.leader.is_none().then_some(status.raft_index),
            needs_defragmenting: observation.needs_defragmenting(),
            alarm: observation.alarm(),
            join_token,
        };
        let peer = Peer {
            role,
            term: if status.leads() { status.raft_term } else { 0 },
            is_working: is_voter,
            is_electable: unnoted.is_none()
                && status.leader.is_some()
                && status.raft_applied_index + LAG >= status.raft_index,
            waits_for: status
                .other_error()
                .cloned()
                .or(unnoted)
                .or(learns)
                .or(unlisted)
                .or(runtime.obstacle.clone()),
            details: Some(PeerDetails::Ensemble(ensemble_status.into())),
        };
        let health = Health::Peer {
            peer,
            has_followers: status.leads() && ensemble.voters().count() > 1,
            needs_reconcile: runtime.remediation.is_some() && Instant::now() >= runtime.rests_until,
        };
        let notice = runtime.root.as_ref().filter(|_| status.leads()).and_then(Checked::notice);
        let blockers = notice.map(|it| (Code::ForeignAccount, it)).into_iter().collect();
        let drifted = has_former_key != runtime.has_told_of_key;
        Ok(Probe { version: Some(status.version), drifted, blockers, ..health.into() })
    }
}
