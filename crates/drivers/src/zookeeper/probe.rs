//! One look at the server, and the chores that it finds.

use std::{io, time::Duration};

use ballast_member::{Health, Outcome, Probe};
use ballast_model::{
    EngineId, MemberName, Peer, Role, Stamp,
    ensemble::{Change, Entry, Roll, Sitting},
};
use tokio::time::Instant;

use super::{
    Life, ZooKeeper,
    client::{self, Status},
    members, purge,
    server::wanted_logins,
};
use crate::{Context, blocking, process::last_words, seat::Place};

/// Peers elect another leader long before; this only decides when the server is killed.
const HUNG: Duration = Duration::from_secs(30);
const BETWEEN_PURGES: Duration = Duration::from_secs(1);
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Chore {
    Add(EngineId, MemberName),
    Remove(EngineId),
    /// Start again as the voter that a fixed list has under this name.
    TakeVote,
    Purge,
}

/// The leader's roll. Reading it costs a write, so it is kept until one of the things in `under` changes.
pub struct Reading {
    /// The assignment, the leader's epoch, and the list that the server has stored.
    under: (Stamp, u64, Option<u64>),
    version: i64,
    entries: Vec<Entry>,
}

impl Life {
    fn chore(&self, place: Place) -> Option<Chore> {
        let ensemble = place.ensemble;
        // Otherwise it is made already, or was judged safe for another list.
        let is_open = ensemble.fixed.is_empty()
            && self.reading.as_ref().is_some_and(|it| ensemble.agrees_with(&it.entries));
        let name = |id| ensemble.seats.iter().find(|it| it.id.as_ref() == Some(id)).map(|it| it.name.clone());
        match ensemble.change.as_ref().filter(|_| is_open) {
            Some(Change::Promote(id)) => Some(Chore::Add(id.clone(), name(id)?)),
            Some(Change::Remove(id)) => Some(Chore::Remove(id.clone())),
            _ if self.observes && place.seat.votes => Some(Chore::TakeVote),
            _ => None,
        }
    }
}

impl ZooKeeper {
    /// Says why the server has ended. One that has met a record that is too long for it is ended here.
    async fn ending(&mut self) -> Option<String> {
        let logged = self.life.as_ref().map(|life| life.logged.clone());
        let words = match self.life.as_mut().is_none_or(|life| life.server.status().is_some()) {
            true => Some(last_words(self.life.take().map(|life| life.server)).await),
            false => None,
        };
        if let Some(bytes) = logged.and_then(|it| it.borrow().refused).filter(|it| Some(*it) > self.refused) {
            self.stop().await;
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
        let (Some(life), Some(place)) = (&mut self.life, Place::of(&self.incarnation, context)) else {
            return Health::Starting.into();
        };
        let status = match answer {
            Ok(status) => status,
            Err(error) if life.answered_at.is_some_and(|at| at.elapsed() > HUNG) => {
                return Health::Unresponsive(error.to_string()).into();
            }
            Err(_) => return Health::Starting.into(),
        };
        life.answered_at = Some(Instant::now());
        life.version = status.as_ref().map(|it| it.version.clone()).or(life.version.take());
        let trouble = self.take_stock(status.as_ref(), place).await.err();
        let Some(life) = &mut self.life else { return Health::Starting.into() };

        let chore = life.chore(place).or((life.purged_at.elapsed() > BETWEEN_PURGES).then_some(Chore::Purge));
        life.obstacle.take_if(|_| place.ensemble.change.is_none());
        life.chore = chore;
        let has_chores = life.chore.is_some() && Instant::now() >= life.rests_until;
        let peer = life.peer(status.as_ref(), place, trouble);
        let logins = wanted_logins(context);
        let drifted = std::mem::replace(&mut life.wanted_logins, logins.clone()) != logins;
        let health = Health::Peer { peer, has_followers: false, has_chores };
        Probe { version: status.map(|it| it.version), drifted, ..health.into() }
    }

    /// Calls the roll if it leads, and notes that it has data under its seat.
    async fn take_stock(&mut self, status: Option<&Status>, place: Place<'_>) -> Result<(), String> {
        let Some(life) = &mut self.life else { return Ok(()) };
        let stored = members::stored(&self.layout.config()).ok().flatten().map(|(version, _)| version);
        let under = status.filter(|it| it.leads).map(|it| (place.assignment.stamp, it.epoch, stored));
        life.reading.take_if(|reading| Some(reading.under) != under);
        if let Some(under) = under.filter(|_| life.reading.is_none()) {
            let is_fixed = !place.ensemble.fixed.is_empty();
            let read = client::read_list(&life.login, is_fixed).await;
            let (list, version) = read.map_err(|why| format!("it cannot read the member list: {why}"))?;
            let entries = match is_fixed {
                true => place.ensemble.as_ordered(),
                false => place.ensemble.with_learners(members::parse(&list, &self.peer_domain)),
            };
            life.reading = Some(Reading { under, version, entries });
        }
        if status.is_some() && !life.has_noted && self.layout.has_data().unwrap_or(false) {
            // 3.4 does not sync a snapshot that it has copied, and would go on from the log alone.
            let layout = self.layout.clone();
            let flushed = blocking(move || layout.flush()).await;
            flushed
                .and_then(|()| self.seat.note(Some(life.ticket), true))
                .map_err(|why| format!("it cannot note its seat: {why}"))?;
            life.has_noted = true;
        }
        Ok(())
    }

    pub(super) async fn attend(&mut self, context: &Context) -> io::Result<()> {
        let (Some(life), Some(place)) = (&mut self.life, Place::of(&self.incarnation, context)) else {
            return Ok(());
        };
        // The order may have been withdrawn since the look.
        let is_current = life.reading.as_ref().is_none_or(|it| it.under.0 == place.assignment.stamp);
        let Some(chore) = life.chore.take().filter(|_| is_current) else { return Ok(()) };
        let (layout, version) = (self.layout.clone(), life.reading.as_ref().map_or(0, |it| it.version));
        let outcome = match &chore {
            Chore::Purge => {
                let kept = purge::kept(&life.settings);
                life.purged_at = Instant::now();
                return blocking(move || kept.map_or(Ok(()), |kept| purge::purge(&layout, kept))).await;
            }
            Chore::TakeVote => {
                self.stop().await;
                // 3.4 does not sync the snapshot that it copied.
                blocking(move || layout.flush()).await?;
                return self.launch(context).await.map(|_: Outcome| ());
            }
            Chore::Add(id, name) => {
                client::change_list(
                    &life.login,
                    Some(&members::line(id, name, &self.peer_domain)),
                    None,
                    version,
                )
                .await
            }
            Chore::Remove(id) => client::change_list(&life.login, None, Some(id.as_str()), version).await,
        };
        // Even one that failed may have been made, as when the leader removes itself.
        tracing::info!(?chore, ?outcome, "attended");
        (life.reading, life.rests_until) = (None, Instant::now() + BETWEEN_ATTEMPTS);
        life.obstacle = outcome.err().map(|why| format!("ZooKeeper has not changed its members: {why}"));
        Ok(())
    }
}

impl Life {
    fn peer(&self, status: Option<&Status>, place: Place, trouble: Option<String>) -> Peer {
        let Some(status) = status else {
            let sitting = Sitting { position: self.logged.borrow().position, ..Sitting::new(self.ticket) };
            return Peer {
                waits_for: Some("it has no leader".into()),
                sitting: Some(sitting.into()),
                ..Peer::default()
            };
        };
        let votes = status.leads || (place.seat.votes && !self.observes);
        let roll = self.reading.as_ref().map(|it| Roll { stamp: it.under.0, entries: it.entries.clone() });
        let learns = (!votes).then(|| "it follows the leader, and has no vote yet".to_owned());
        Peer {
            conduct: None,
            role: votes.then_some(if status.leads { Role::Primary } else { Role::Secondary }),
            term: if status.leads { status.epoch } else { 0 },
            is_working: votes,
            is_electable: trouble.is_none(),
            slots: None,
            waits_for: trouble.or(learns).or(self.obstacle.clone()),
            sitting: Some(Sitting { roll, ..Sitting::new(self.ticket) }.into()),
            hushed: None,
        }
    }
}
