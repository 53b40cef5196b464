//! One look at the server.

use std::time::Duration;

use ballast_member::{Health, Probe};
use ballast_model::{
    Code, Peer, Role,
    ensemble::{Entry, Roll, Sitting, Ticket},
};
use tokio::time::Instant;

use super::{Error, Etcd, Result, chores::Sight, ensemble, flags, gateway::Status, root::Checked};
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
        let running =
            self.life.as_mut().and_then(|life| life.server.status().is_none().then_some(life.ticket));
        let Some(ticket) = running else {
            return Health::Exited(last_words(self.life.take().map(|life| life.server)).await).into();
        };
        let seen = match self.gateway.status().await {
            Ok(status) => self.serving(ticket, status, context).await,
            Err(why) => self.not_serving(ticket, &why).await.map(Probe::from),
        };
        let Some(life) = &mut self.life else { return Health::Starting.into() };
        match seen {
            Ok(probe) => {
                life.answered_at = Some(Instant::now());
                probe
            }

            Err(error) if life.answered_at.is_some_and(|at| at.elapsed() > HUNG) => {
                Health::Unresponsive(error.to_string()).into()
            }
            Err(_) => Health::Starting.into(),
        }
    }

    /// Until it has first had a quorum, and while it defragments, only its metrics answer.
    async fn not_serving(&self, ticket: Ticket, why: &Error) -> Result<Health> {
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
            sitting: Some(Sitting { position, ..Sitting::new(ticket) }.into()),
            ..Peer::default()
        };
        Ok(Health::Peer { peer, has_followers: false, has_chores: false })
    }

    pub(super) async fn entries(&self) -> Result<Vec<Entry>> {
        let entries = self.gateway.members().await?.into_iter().map(|member| Entry {
            name: flags::name_in(&member.peer_urls.join(","), &self.peer_domain),
            id: member.id,
            votes: !member.is_learner,
        });
        Ok(entries.collect())
    }

    async fn call_roll(&mut self, context: &Context) -> Result<Vec<Entry>> {
        let stamp = context.assignment.as_ref().map(|it| it.stamp);
        if let Some(life) = self.life.as_mut().filter(|it| it.wrote_under != stamp) {
            // Asking for alarms goes through the log, behind any change that timed out and may yet be made.
            self.gateway.alarmed().await?;
            life.wrote_under = stamp;
        }
        self.entries().await
    }

    async fn serving(&mut self, ticket: Ticket, status: Status, context: &Context) -> Result<Probe> {
        // Tried again at each look. A full volume is no reason to end a server that answers.
        let unnoted =
            self.seat.note(Some(ticket), true).err().map(|why| format!("it cannot note its seat: {why}"));
        let listing = if status.leads() { Some(self.call_roll(context).await) } else { None };
        let is_root_in_doubt = status.leads() && self.is_root_in_doubt(context).await;
        let has_former_key = self.has_former_key(context);
        let (Some(life), Some((assignment, ensemble))) = (&mut self.life, ensemble(context)) else {
            return Ok(Health::Starting.into());
        };
        let quota = life.settings.get(flags::QUOTA).and_then(|it| it.parse().ok()).filter(|it| *it > 0);
        let sight = Sight {
            status: &status,
            assignment,
            ensemble,
            quota,
            is_volume_full: context.configuration.refuses_writes,
            is_root_in_doubt,
        };
        let chore = sight.chore();
        if chore != life.chore {
            (life.chore, life.obstacle, life.rests_until) = (chore, None, Instant::now());
        }

        let is_voter = status.leader.is_some() && !status.is_learner;
        let role = is_voter.then_some(if status.leads() { Role::Primary } else { Role::Secondary });
        let unlisted = listing
            .as_ref()
            .and_then(|it| it.as_ref().err())
            .map(|why| format!("it cannot read the member list: {why}"));
        let learns = status.is_learner.then(|| "it is a learner, and votes once it has caught up".to_owned());
        let sitting = Sitting {
            roll: listing.and_then(Result::ok).map(|entries| Roll { stamp: assignment.stamp, entries }),
            position: status.leader.is_none().then_some(status.raft_index),
            wants_tidying: sight.wants_tidying(),
            alarm: sight.alarm(),
            ticket,
        };
        let peer = Peer {
            conduct: None,
            role,
            term: if status.leads() { status.raft_term } else { 0 },
            is_working: is_voter,
            is_electable: unnoted.is_none()
                && status.leader.is_some()
                && status.raft_applied_index + LAG >= status.raft_index,
            slots: None,
            hushed: None,
            waits_for: status
                .other_error()
                .cloned()
                .or(unnoted)
                .or(learns)
                .or(unlisted)
                .or(life.obstacle.clone()),
            sitting: Some(sitting.into()),
        };
        let health = Health::Peer {
            peer,
            has_followers: status.leads() && ensemble.voters().count() > 1,
            has_chores: life.chore.is_some() && Instant::now() >= life.rests_until,
        };
        let notice = life.root.as_ref().filter(|_| status.leads()).and_then(Checked::notice);
        let blockers = notice.map(|it| (Code::ForeignAccount, it)).into_iter().collect();
        let drifted = has_former_key != life.has_told_of_key;
        Ok(Probe { version: Some(status.version), drifted, blockers, ..health.into() })
    }
}
