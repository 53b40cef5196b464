//! What a member has to do about the member list, its leadership and its database's size.

use std::time::Duration;

use ballast_model::{EngineId, MemberId};
use ballast_protocol::{
    Assignment,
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
pub enum Remediation {
    Make(Change),
    TransferLeadership(EngineId),
    RaiseAlarm(EngineId),
    /// Do what this member can to end the alarm.
    EndAlarm {
        has_room: bool,
    },
    KeepRoot,
}

pub struct Observation<'a> {
    pub status: &'a Status,
    pub assignment: &'a Assignment,
    pub ensemble: &'a Ensemble,
    pub quota: Option<u64>,
    pub is_volume_full: bool,
    pub is_root_in_doubt: bool,
}

impl Observation<'_> {
    pub fn remediation(&self) -> Option<Remediation> {
        let (status, me) = (self.status, self.status.header.member_id.as_ref()?);
        let is_mine = |change: &&Change| match change {
            Change::Defragment(id) => id == me && self.needs_defragmenting(),
            // This member was elected after its removal was ordered, and has to transfer leadership first.
            Change::Remove(id) if id == me => false,
            _ => status.leads(),
        };
        let change = self.ensemble.change.as_ref().filter(is_mine).cloned().map(Remediation::Make);
        let of_room = match status.is_alarmed() {
            _ if status.leader.is_none() || status.is_learner => None,
            true => Some(Remediation::EndAlarm { has_room: self.has_room() }),
            false => self.is_volume_full.then(|| Remediation::RaiseAlarm(me.clone())),
        };
        let of_root = self.is_root_in_doubt.then_some(Remediation::KeepRoot);
        self.candidate(me).map(Remediation::TransferLeadership).or(change).or(of_room).or(of_root)
    }

    /// Whom to transfer leadership to. An assignment can arrive late, so only the leader that it names does that.
    fn candidate(&self, me: &EngineId) -> Option<EngineId> {
        let (id, leadership) = (
            |member: &MemberId| self.ensemble.entry_of(&member.incarnation)?.0.id.as_ref(),
            self.assignment.elected()?,
        );
        let is_due = self.status.leads() && id(&leadership.primary) == Some(me);
        id(leadership.switchover_target().filter(|_| is_due)?).cloned()
    }

    /// With a margin, so that the alarm does not come and go.
    fn has_room(&self) -> bool {
        !self.is_volume_full && self.quota.is_none_or(|quota| self.status.db_size < quota / 10 * 9)
    }

    pub fn needs_defragmenting(&self) -> bool {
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
    pub(super) async fn remediate(&mut self, context: &Context) -> Result<()> {
        let Some(remediation) = self.runtime.as_ref().and_then(|runtime| runtime.remediation.clone()) else {
            return Ok(());
        };
        let outcome = self.carry_out(&remediation, context).await;
        let Some(runtime) = &mut self.runtime else { return outcome };
        let rest = if matches!(remediation, Remediation::EndAlarm { .. }) { 2000 } else { 250 };
        runtime.rests_until = Instant::now() + Duration::from_millis(rest);
        match outcome {
            Err(Error::Refused(why)) if PUT_OFF.iter().any(|words| why.contains(words)) => {
                runtime.obstacle = Some(format!("etcd puts the change of its members off: {why}"));
                Ok(())
            }
            outcome => outcome.inspect(|()| tracing::info!(?remediation, "reconciled")),
        }
    }

    async fn carry_out(&mut self, remediation: &Remediation, context: &Context) -> Result<()> {
        let Some((_, ensemble)) = ensemble(context) else { return Ok(()) };
        match remediation {
            // It was withdrawn since the last look, or is made already, or was judged safe for another list.
            Remediation::Make(change)
                if ensemble.change.as_ref() != Some(change)
                    || !ensemble.agrees_with(&self.listed().await?) =>
            {
                Ok(())
            }
            Remediation::Make(Change::AddLearner(name)) => {
                self.gateway.add_learner(&flags::peer_url(name, &self.peer_domain)).await
            }
            Remediation::Make(Change::Promote(id)) => self.gateway.promote(id).await,
            Remediation::Make(Change::Remove(id)) => self.gateway.remove(id).await,
            Remediation::Make(Change::Defragment(_)) => self.gateway.defragment().await,
            Remediation::TransferLeadership(id) => self.gateway.transfer(id).await,
            Remediation::RaiseAlarm(me) => self.gateway.set_alarm(me, true).await,
            Remediation::EndAlarm { has_room } => self.end_alarm(*has_room, ensemble).await,
            Remediation::KeepRoot => self.keep_root(context).await,
        }
    }

    /// etcd counts freed pages only at a later commit, and under an alarm it may make none, so no member would see that
    /// it needs defragmenting. Alarms are among the few things that it still writes.
    async fn cause_commit(&self) -> Result<()> {
        let no_member = &EngineId::from("1");
        self.gateway.set_alarm(no_member, true).await?;
        self.gateway.set_alarm(no_member, false).await
    }

    /// Each member ends its own alarm, and the leader those of members that have left.
    async fn end_alarm(&self, has_room: bool, ensemble: &Ensemble) -> Result<()> {
        let status = self.gateway.status().await?;
        if status.leads() {
            self.gateway.compact(&status.header.revision).await?;
            self.cause_commit().await?;
        }
        for id in self.gateway.alarmed().await? {
            let has_left = ensemble.entries.iter().all(|entry| entry.id.as_ref() != Some(&id));
            if has_room && (status.header.member_id.as_ref() == Some(&id) || (has_left && status.leads())) {
                self.gateway.set_alarm(&id, false).await?;
            }
        }
        Ok(())
    }
}
