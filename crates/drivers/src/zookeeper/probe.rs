//! One look at the server, and the remediations that it calls for.

use std::{io, time::Duration};

use ballast_model::{EngineId, MemberName, Role};
use ballast_protocol::{
    AssignmentVersion,
    elected::{Launch, Peer, PeerDetails},
    ensemble::{Change, EnsembleStatus, ListedMember, MemberList},
    member::{Health, Probe},
};
use tokio::time::Instant;

use super::{
    Runtime, ZooKeeper,
    client::{self, Status},
    members, purge,
    server::wanted_logins,
};
use crate::{Context, blocking, entry::Place, process::last_words};

/// Peers elect another leader long before; this only decides when the server is killed.
const HUNG: Duration = Duration::from_secs(30);
const BETWEEN_PURGES: Duration = Duration::from_secs(1);
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remediation {
    Add(EngineId, MemberName),
    Remove(EngineId),
    /// Start again as the voter that a fixed list has under this name.
    TakeVote,
    Purge,
}

/// The leader's member list. Reading it costs a write, so it is kept until one of the things in `under` changes.
pub struct Reading {
    /// The assignment, the leader's epoch, and the list that the server has stored.
    under: (AssignmentVersion, u64, Option<u64>),
    version: i64,
    listed: Vec<ListedMember>,
}

impl Runtime {
    fn remediation(&self, place: Place) -> Option<Remediation> {
        let ensemble = place.ensemble;
        // Otherwise it is made already, or was judged safe for another list.
        let is_open = ensemble.fixed.is_empty()
            && self.reading.as_ref().is_some_and(|it| ensemble.agrees_with(&it.listed));
        let name =
            |id| ensemble.entries.iter().find(|it| it.id.as_ref() == Some(id)).map(|it| it.name.clone());
        match ensemble.change.as_ref().filter(|_| is_open) {
            Some(Change::Promote(id)) => Some(Remediation::Add(id.clone(), name(id)?)),
            Some(Change::Remove(id)) => Some(Remediation::Remove(id.clone())),
            _ if self.observes && place.entry.votes => Some(Remediation::TakeVote),
            _ => None,
        }
    }
}

impl ZooKeeper {
    /// Says why the server has ended. One that has met a record that is too long for it is ended here.
    async fn ending(&mut self) -> Option<String> {
        let logged = self.runtime.as_ref().map(|runtime| runtime.logged.clone());
        let words = match self.runtime.as_mut().is_none_or(|runtime| runtime.server.status().is_some()) {
            true => Some(last_words(self.runtime.take().map(|runtime| runtime.server)).await),
            false => None,
        };
        if let Some(bytes) = logged.and_then(|it| it.borrow().refused).filter(|it| Some(*it) > self.refused) {
            self.stop_server().await;
            self.refused = Some(bytes);
            return Some(format!("it met a record of {bytes} bytes, and starts again with room for that"));
        }
        let words = words?;
        let cause = if words.contains("OutOfMemoryError") { "it ran out of memory: " } else { "" };
        Some(format!("{cause}{words}"))
    }

    pub(super) async fn look(&mut self, context: &Context) -> Probe {
        if let Some(words) = self.ending().await {
            return Health::Exited(words).into();
        }
        let answer = client::status().await;
        let (Some(runtime), Some(place)) = (&mut self.runtime, Place::of(&self.incarnation, context)) else {
            return Health::Starting.into();
        };
        let status = match answer {
            Ok(status) => status,
            Err(error) if runtime.answered_at.is_some_and(|at| at.elapsed() > HUNG) => {
                return Health::Unresponsive(error.to_string()).into();
            }
            Err(_) => return Health::Starting.into(),
        };
        runtime.answered_at = Some(Instant::now());
        runtime.version = status.as_ref().map(|it| it.version.clone()).or(runtime.version.take());
        let trouble = self.read_member_list(status.as_ref(), place).await.err();
        let Some(runtime) = &mut self.runtime else { return Health::Starting.into() };

        let remediation = runtime
            .remediation(place)
            .or((runtime.purged_at.elapsed() > BETWEEN_PURGES).then_some(Remediation::Purge));
        runtime.obstacle.take_if(|_| place.ensemble.change.is_none());
        runtime.remediation = remediation;
        let needs_reconcile = runtime.remediation.is_some() && Instant::now() >= runtime.rests_until;
        let peer = runtime.peer(status.as_ref(), place, trouble);
        let logins = wanted_logins(context);
        let drifted = std::mem::replace(&mut runtime.wanted_logins, logins.clone()) != logins;
        let health = Health::Peer { peer, has_followers: false, needs_reconcile };
        Probe { version: status.map(|it| it.version), drifted, ..health.into() }
    }

    /// Reads the member list if this server leads, and records that it has data under its join token.
    async fn read_member_list(&mut self, status: Option<&Status>, place: Place<'_>) -> Result<(), String> {
        let Some(runtime) = &mut self.runtime else { return Ok(()) };
        let stored = members::stored(&self.layout.config()).ok().flatten().map(|(version, _)| version);
        let under = status.filter(|it| it.leads).map(|it| (place.assignment.version, it.epoch, stored));
        runtime.reading.take_if(|reading| Some(reading.under) != under);
        if let Some(under) = under.filter(|_| runtime.reading.is_none()) {
            let is_fixed = !place.ensemble.fixed.is_empty();
            let read = client::read_list(&runtime.login, is_fixed).await;
            let (list, version) = read.map_err(|why| format!("it cannot read the member list: {why}"))?;
            let listed = match is_fixed {
                true => place.ensemble.as_ordered(),
                false => place.ensemble.with_learners(members::parse(&list, &self.peer_domain)),
            };
            runtime.reading = Some(Reading { under, version, listed });
        }
        if status.is_some() && !runtime.has_noted && self.layout.has_data().unwrap_or(false) {
            // 3.4 does not sync a snapshot that it has copied, and would go on from the log alone.
            let layout = self.layout.clone();
            let flushed = blocking(move || layout.flush()).await;
            flushed
                .and_then(|()| self.entry.note(Some(runtime.join_token), true))
                .map_err(|why| format!("it cannot note its join token: {why}"))?;
            runtime.has_noted = true;
        }
        Ok(())
    }

    pub(super) async fn remediate(&mut self, context: &Context) -> io::Result<()> {
        let (Some(runtime), Some(place)) = (&mut self.runtime, Place::of(&self.incarnation, context)) else {
            return Ok(());
        };
        // The order may have been withdrawn since the look.
        let is_current = runtime.reading.as_ref().is_none_or(|it| it.under.0 == place.assignment.version);
        let Some(remediation) = runtime.remediation.take().filter(|_| is_current) else { return Ok(()) };
        let (layout, version) = (self.layout.clone(), runtime.reading.as_ref().map_or(0, |it| it.version));
        let outcome = match &remediation {
            Remediation::Purge => {
                let kept = purge::kept(&runtime.settings);
                runtime.purged_at = Instant::now();
                return blocking(move || kept.map_or(Ok(()), |kept| purge::purge(&layout, kept))).await;
            }
            Remediation::TakeVote => {
                self.stop_server().await;
                // 3.4 does not sync the snapshot that it copied.
                blocking(move || layout.flush()).await?;
                return self.start_server(context).await.map(|_: Launch| ());
            }
            Remediation::Add(id, name) => {
                client::change_list(
                    &runtime.login,
                    Some(&members::line(id, name, &self.peer_domain)),
                    None,
                    version,
                )
                .await
            }
            Remediation::Remove(id) => {
                client::change_list(&runtime.login, None, Some(id.as_str()), version).await
            }
        };
        // Even one that failed may have been made, as when the leader removes itself.
        tracing::info!(?remediation, ?outcome, "reconciled");
        (runtime.reading, runtime.rests_until) = (None, Instant::now() + BETWEEN_ATTEMPTS);
        runtime.obstacle = outcome.err().map(|why| format!("ZooKeeper has not changed its members: {why}"));
        Ok(())
    }
}

impl Runtime {
    fn peer(&self, status: Option<&Status>, place: Place, trouble: Option<String>) -> Peer {
        let Some(status) = status else {
            let ensemble_status = EnsembleStatus {
                position: self.logged.borrow().position,
                ..EnsembleStatus::new(self.join_token)
            };
            return Peer {
                waits_for: Some("it has no leader".into()),
                details: Some(PeerDetails::Ensemble(ensemble_status.into())),
                ..Peer::default()
            };
        };
        let votes = status.leads || (place.entry.votes && !self.observes);
        let member_list =
            self.reading.as_ref().map(|it| MemberList { version: it.under.0, listed: it.listed.clone() });
        let learns = (!votes).then(|| "it follows the leader, and has no vote yet".to_owned());
        Peer {
            role: votes.then_some(if status.leads { Role::Primary } else { Role::Secondary }),
            term: if status.leads { status.epoch } else { 0 },
            is_working: votes,
            is_electable: trouble.is_none(),
            waits_for: trouble.or(learns).or(self.obstacle.clone()),
            details: Some(PeerDetails::Ensemble(
                EnsembleStatus { member_list, ..EnsembleStatus::new(self.join_token) }.into(),
            )),
        }
    }
}
