//! A primary's logical slots, and which of them are lost.

use std::{collections::BTreeMap, time::Duration};

use ballast_model::Lineage;
use futures::TryFutureExt;
use tokio::{
    select,
    time::{sleep, timeout},
};

use super::{
    Continuity,
    catalog::{self, Slots},
    comment::{self, Consumers},
    consumers::{Consumer, LastLook, TooFarAhead},
    exists,
};
use crate::{
    Context,
    postgresql::{
        Error, Postgresql, Result,
        layout::{Layout, PORT, SOCKET_DIR},
        session::{DEADLINE, Session},
    },
    process::{Line, Process},
    task::Task,
};

/// Each attempt disconnects a consumer.
const BETWEEN_MARKINGS: Duration = Duration::from_secs(30);

/// For a slot that the server does not have: whether the group had it, and nobody dropped it.
pub async fn was_lost(session: &Session, slot: &str, lineage: &Lineage) -> Result<bool> {
    Ok(comment::parse(comment::read(session).await?.as_deref(), lineage).contains_key(slot))
}

/// The slots that the group should have. One that this server had at the last look, and lacks now, was dropped on purpose.
fn expected(noted: &Consumers, had: impl Fn(&str) -> bool, found: &Slots) -> Consumers {
    let missing = noted.keys().filter(|name| !had(name)).map(|name| (name.clone(), Consumer::InStep));
    let present = found.keys().map(|name| (name.clone(), *noted.get(name).unwrap_or(&Consumer::InStep)));
    missing.chain(present).collect()
}

fn losses(expected: &Consumers, found: &Slots) -> BTreeMap<String, String> {
    let cause = |name: &String| match found.get(name) {
        None => Some(
            "either this primary had no whole copy of it, or its consumer was far ahead in the former primary's log",
        ),
        Some(slot) => {
            slot.is_invalidated.then_some("the server has given it up, as its consumer fell too far behind")
        }
    };
    expected.keys().filter_map(|name| Some((name.clone(), cause(name)?.to_owned()))).collect()
}

/// Marking disconnects the consumer. If its first request after a promotion had not been seen by then, its second would
/// be taken for the first, and found too far ahead.
fn next_to_mark<'a>(expected: &Consumers, found: &'a Slots) -> Option<&'a String> {
    let unmarked = found.iter().filter(|(_, it)| it.lacks_failover && !it.is_invalidated);
    unmarked.map(|(name, _)| name).find(|name| expected.get(*name) == Some(&Consumer::InStep))
}

impl Postgresql {
    pub(in crate::postgresql) async fn lead_slots(&mut self, context: &Context) -> Result<()> {
        let Some(assignment) = context.assignment.as_ref().filter(|_| self.settings.open) else {
            return Ok(());
        };
        let session = self.session().await?;
        let (mut found, before) = (catalog::read(session).await?, comment::read(session).await?);
        let mut noted = comment::parse(before.as_deref(), &assignment.lineage);
        for (name, consumer) in &mut noted {
            match found.get(name).map(|slot| consumer.review(name, slot, &self.logical.last_look)) {
                Some(Ok(now)) => *consumer = now,
                Some(Err(TooFarAhead)) => _ = self.logical.to_drop.insert(name.clone()),
                None => {}
            }
        }
        self.drop_slots_behind_their_consumers(&mut found).await?;

        let expected = expected(&noted, |it| self.logical.saved.slots.contains_key(it), &found);
        let after = comment::format(&expected, &assignment.lineage);
        if after != before {
            comment::write(self.session().await?, after.as_deref()).await?;
        }
        (self.logical.last_look, self.logical.lost) = (LastLook::Recent, losses(&expected, &found));
        if let Some(name) = next_to_mark(&expected, &found)
            && self.logical.marking.as_ref().is_none_or(Task::has_ended)
        {
            self.logical.marking = Some(Task::spawn(mark(self.layout.clone(), name.clone())));
        }
        let continuity =
            |is_invalidated| if is_invalidated { Continuity::Unproven } else { Continuity::Proven };
        Ok(self.note_slots(
            found.into_iter().map(|(name, it)| (name, continuity(it.is_invalidated))).collect(),
        )?)
    }

    async fn drop_slots_behind_their_consumers(&mut self, found: &mut Slots) -> Result<()> {
        while let Some(name) = self.logical.to_drop.first().cloned() {
            // A slot that is removed from `SavedSlots` first is not taken for one that a user has dropped.
            let mut slots = self.logical.saved.slots.clone();
            slots.remove(&name);
            self.note_slots(slots)?;
            let session = self.session().await?;
            catalog::disconnect(session, &name).await?;
            catalog::drop_slot(session, &name).await?;
            found.remove(&name);
            self.logical.to_drop.remove(&name);
        }
        Ok(())
    }

    /// Before a primary admits consumers.
    pub(in crate::postgresql) async fn drop_unproven_slots(&mut self) -> Result<()> {
        let mut slots = self.logical.saved.slots.clone();
        for (name, _) in slots.iter().filter(|(_, it)| **it == Continuity::Unproven) {
            catalog::drop_slot(self.session().await?, name).await?;
        }
        slots.retain(|name, _| exists(&self.layout.data, name));
        Ok(self.note_slots(slots)?)
    }

    /// After a promotion. A consumer that was ahead of this member asks to go on from its own position, and
    /// would be sent nothing that is written before that. So the next segment is left unused.
    pub(in crate::postgresql) async fn skip_past_consumers(&mut self) -> Result<()> {
        if self.logical.saved.slots.is_empty() {
            return Ok(());
        }
        let skip =
            "SELECT pg_switch_wal(); SELECT pg_create_restore_point('promotion'); SELECT pg_switch_wal()";
        let session = self.session().await?;
        session.execute(skip).await?;
        let ((_, commits_from), slots) = (session.write_position().await?, catalog::read(session).await?);
        self.logical.last_look = LastLook::AtPromotion { commits_from, slots };
        Ok(())
    }
}

/// The server keeps a consumer behind the standbys only if its slot has the option `failover`. That can be set only
/// while the slot is not in use, and only over a replication connection, which the client library cannot make.
async fn mark(layout: Layout, slot: String) {
    let attempt = async {
        let session = Session::local(layout.agent()).await?;
        let target = format!(
            "host={SOCKET_DIR} port={PORT} user={} dbname=postgres replication=database",
            layout.agent()
        );
        let mut psql = layout.command("psql");
        psql.args(["--no-psqlrc", "--no-password", "--dbname", &target]);
        psql.args(["--command", &format!("ALTER_REPLICATION_SLOT \"{slot}\" (FAILOVER true)")]);
        let alter = Process::spawn(&mut psql, |_| Line::Evidence)?.finish("").err_into::<Error>();
        timeout(DEADLINE, async {
            select! { outcome = alter => outcome, Err(error) = make_way(&session, &slot) => Err(error) }
        })
        .await?
    };
    if let Err(error) = attempt.await {
        tracing::warn!(%error, slot, "could not keep a slot's consumer behind the standbys");
        sleep(BETWEEN_MARKINGS).await;
    }
}

/// A consumer can come back sooner than a command starts, so it is disconnected only once the command waits for its slot.
async fn make_way(session: &Session, slot: &str) -> Result<()> {
    let is_waiting = "SELECT EXISTS (SELECT FROM pg_stat_activity \
        WHERE usename = current_user AND backend_type = 'walsender' AND wait_event = 'ReplicationSlotDrop')";
    session.until(is_waiting, &[]).await?;
    catalog::disconnect(session, slot).await
}

#[cfg(test)]
mod tests {
    use super::{super::catalog::Slot, *};

    #[test]
    fn a_slot_is_lost_if_it_is_missing_or_invalid_and_nobody_dropped_it() {
        let noted = Consumers::from(["dropped", "kept", "missing"].map(|it| (it.into(), Consumer::InStep)));
        let invalid = Slot { is_invalidated: true, ..Slot::default() };
        let found = Slots::from([("kept".into(), Slot::default()), ("new".into(), invalid)]);
        let expected = expected(&noted, |it| it != "missing", &found);
        assert_eq!(Vec::from_iter(expected.keys()), ["kept", "missing", "new"]);
        assert_eq!(Vec::from_iter(losses(&expected, &found).into_keys()), ["missing", "new"]);
    }

    #[test]
    fn a_consumer_is_not_disconnected_before_its_first_request_has_been_seen() {
        let found = Slots::from([("s".into(), Slot { lacks_failover: true, ..Slot::default() })]);
        let is_marked = |consumer| next_to_mark(&[("s".into(), consumer)].into(), &found).is_some();
        assert!(!is_marked(Consumer::Away { commits_from: 100 }));
        assert!(is_marked(Consumer::InStep));
    }
}
