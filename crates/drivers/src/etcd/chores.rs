//! What a member has to do about the member list, its leadership and its database's size.

use std::time::Duration;

use ballast_model::{
    Assignment, EngineId, Office,
    ensemble::{Change, Ensemble},
};
use tokio::time::Instant;

use super::{Error, Etcd, Result, ensemble, flags, gateway::Status};
use crate::Context;

/// Less is not worth the pause, and is used again anyway.
const LEAST_WASTE: u64 = 64 << 20;
/// etcd's words for "not yet". It changes its list only when it has been in touch with the others for 5 s.
const PUT_OFF: [&str; 4] =
    ["unhealthy cluster", "in sync with leader", "not enough started members", "leader changed"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Chore {
    Make(Change),
    HandOver(EngineId),
    RaiseAlarm(EngineId),
    /// Do what this member can to end the alarm.
    Relieve {
        has_room: bool,
    },
    KeepRoot,
}

pub struct Sight<'a> {
    pub status: &'a Status,
    pub assignment: &'a Assignment,
    pub ensemble: &'a Ensemble,
    pub quota: Option<u64>,
    pub is_volume_full: bool,
    pub is_root_in_doubt: bool,
}

impl Sight<'_> {
    pub fn chore(&self) -> Option<Chore> {
        let (status, me) = (self.status, self.status.header.member_id.as_ref()?);
        let is_mine = |change: &&Change| match change {
            Change::Tidy(id) => id == me && self.wants_tidying(),
            // It was elected since, and has to hand over first.
            Change::Remove(id) if id == me => false,
            _ => status.leads(),
        };
        let change = self.ensemble.change.as_ref().filter(is_mine).cloned().map(Chore::Make);
        let of_room = match status.is_alarmed() {
            _ if status.leader.is_none() || status.is_learner => None,
            true => Some(Chore::Relieve { has_room: self.has_room() }),
            false => self.is_volume_full.then(|| Chore::RaiseAlarm(me.clone())),
        };
        let of_root = self.is_root_in_doubt.then_some(Chore::KeepRoot);
        self.heir(me).map(Chore::HandOver).or(change).or(of_room).or(of_root)
    }

    /// Orders can be late, so only the leader that they are about hands over.
    fn heir(&self, me: &EngineId) -> Option<EngineId> {
        let id = |incarnation| self.ensemble.seat_of(incarnation)?.0.id.as_ref();
        let is_due = self.assignment.office == Office::Yielding
            && self.status.leads()
            && id(&self.assignment.primary.incarnation) == Some(me);
        id(&self.assignment.heir.as_ref().filter(|_| is_due)?.member.incarnation).cloned()
    }

    /// With a margin, so that the alarm does not come and go.
    fn has_room(&self) -> bool {
        !self.is_volume_full && self.quota.is_none_or(|quota| self.status.db_size < quota / 10 * 9)
    }

    pub fn wants_tidying(&self) -> bool {
        let (size, waste) =
            (self.status.db_size, self.status.db_size.saturating_sub(self.status.db_size_in_use));
        let is_tight = self.quota.is_some_and(|quota| size >= quota / 10 * 9);
        waste > LEAST_WASTE.max(size / 2) || (is_tight && waste > size / 8)
    }

    pub fn alarm(&self) -> Option<String> {
        let cause = match self.quota {
            _ if self.is_volume_full => "its volume is nearly full".to_owned(),
            Some(quota) => {
                format!("its database takes {} MiB of a quota of {}", self.status.db_size >> 20, quota >> 20)
            }
            None => format!("its database takes {} MiB", self.status.db_size >> 20),
        };
        self.status
            .is_alarmed()
            .then(|| format!("etcd has raised NOSPACE, and takes only reads and deletes: {cause}"))
    }
}

impl Etcd {
    pub(super) async fn attend(&mut self, context: &Context) -> Result<()> {
        let Some(chore) = self.life.as_ref().and_then(|life| life.chore.clone()) else { return Ok(()) };
        let outcome = self.carry_out(&chore, context).await;
        let Some(life) = &mut self.life else { return outcome };
        let rest = if matches!(chore, Chore::Relieve { .. }) { 2000 } else { 250 };
        life.rests_until = Instant::now() + Duration::from_millis(rest);
        match outcome {
            Err(Error::Refused(why)) if PUT_OFF.iter().any(|words| why.contains(words)) => {
                life.obstacle = Some(format!("etcd puts the change of its members off: {why}"));
                Ok(())
            }
            outcome => outcome.inspect(|()| tracing::info!(?chore, "attended")),
        }
    }

    async fn carry_out(&mut self, chore: &Chore, context: &Context) -> Result<()> {
        let Some((_, ensemble)) = ensemble(context) else { return Ok(()) };
        match chore {
            // It was withdrawn since the last look, or is made already, or was judged safe for another list.
            Chore::Make(change)
                if ensemble.change.as_ref() != Some(change)
                    || !ensemble.agrees_with(&self.entries().await?) =>
            {
                Ok(())
            }
            Chore::Make(Change::Enrol(name)) => {
                self.gateway.add_learner(&flags::peer_url(name, &self.peer_domain)).await
            }
            Chore::Make(Change::Promote(id)) => self.gateway.promote(id).await,
            Chore::Make(Change::Remove(id)) => self.gateway.remove(id).await,
            Chore::Make(Change::Tidy(_)) => self.gateway.defragment().await,
            Chore::HandOver(id) => self.gateway.transfer(id).await,
            Chore::RaiseAlarm(me) => self.gateway.set_alarm(me, true).await,
            Chore::Relieve { has_room } => self.relieve(*has_room, ensemble).await,
            Chore::KeepRoot => self.keep_root(context).await,
        }
    }

    /// Each member ends its own alarm, and the leader those of members that have left.
    async fn relieve(&self, has_room: bool, ensemble: &Ensemble) -> Result<()> {
        let status = self.gateway.status().await?;
        if status.leads() {
            self.gateway.compact(&status.header.revision).await?;
        }
        for id in self.gateway.alarmed().await? {
            let has_left = ensemble.seats.iter().all(|seat| seat.id.as_ref() != Some(&id));
            if has_room && (status.header.member_id.as_ref() == Some(&id) || (has_left && status.leads())) {
                self.gateway.set_alarm(&id, false).await?;
            }
        }
        Ok(())
    }
}
