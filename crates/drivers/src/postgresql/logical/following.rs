//! Keeping a standby's copies in step with the primary's slots, and proving that they lack nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    time::Duration,
};

use tokio::{sync::watch, time::sleep};
use tokio_postgres::{error::SqlState, types::PgLsn};

use super::{
    Continuity, Logical,
    catalog::{self, Slot, Xid},
};
use crate::{
    Context,
    postgresql::{
        Error, Postgresql, Result, accounts::AGENT, config::slot_name, layout::SOCKET_DIR, session::Session,
        slots::Primary,
    },
    task::Task,
};

const EVERY: Duration = Duration::from_millis(500);
/// Each copy costs a restart.
const BETWEEN_COPIES: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Copy {
    /// It has none that could ever do.
    Missing,
    Unproven,
    Proven,
}

pub struct Follower {
    primary: Primary,
    /// Absent until the primary has answered.
    copies: watch::Receiver<Option<BTreeMap<String, Copy>>>,
    _task: Task,
}

/// Whether the primary may have removed catalog rows that a copy needs.
#[derive(Clone, Copy, Default)]
struct Proof {
    /// It has removed none that this transaction or a later one deleted.
    horizon: Xid,
    /// At the last look, this standby's feedback held the copy's rows.
    was_protected: bool,
}

impl Proof {
    /// Until the feedback holds the rows, only the primary's own slot does, which was read after `feedback`.
    fn update(&mut self, feedback: Option<Xid>, theirs: Xid, ours: Xid) {
        let is_protected = feedback.is_some_and(|it| !ours.precedes(it));
        if !std::mem::replace(&mut self.was_protected, is_protected) || !is_protected {
            self.horizon = theirs;
        }
    }

    fn holds_for(self, ours: Xid) -> bool {
        !ours.precedes(self.horizon)
    }
}

impl Logical {
    fn copies(&self) -> BTreeMap<String, Copy> {
        self.follower.as_ref().and_then(|it| it.copies.borrow().clone()).unwrap_or_default()
    }

    pub fn needs_restart(&self) -> bool {
        let is_due =
            |name: &String| self.attempts.get(name).is_none_or(|it| it.at.elapsed() > BETWEEN_COPIES);
        self.copies().iter().any(|(name, copy)| *copy == Copy::Missing && is_due(name))
    }

    /// The slots of which it has no proven copy, each with what it waits for.
    pub(super) fn copying(&self) -> BTreeMap<String, String> {
        let why =
            |name: &String, copy| match (copy, self.attempts.get(name).and_then(|it| it.failure.clone())) {
                (Copy::Proven, _) => None,
                (Copy::Unproven, _) => Some("the copy is catching up".to_owned()),
                (Copy::Missing, failure) => {
                    failure.or(Some("it is copied when this server restarts".to_owned()))
                }
            };
        self.copies().into_iter().filter_map(|(name, copy)| why(&name, copy).map(|why| (name, why))).collect()
    }
}

impl Postgresql {
    pub(super) fn follow_slots(&mut self, context: &Context) -> Result<()> {
        let (primary, logical) = (self.primary(context), &mut self.logical);
        logical.follower.take_if(|it| Some(&it.primary) != primary.as_ref());
        let Some(primary) = primary else { return Ok(()) };
        let follower = logical.follower.get_or_insert_with(|| {
            let (sender, copies) = watch::channel(None);
            let slot_sync = SlotSync {
                own_slot: slot_name(&self.environment.incarnation),
                known: logical.saved.slots.keys().cloned().collect(),
                copies: sender,
            };
            Follower { primary: primary.clone(), copies, _task: Task::spawn(slot_sync.run(primary)) }
        });
        let Some(copies) = follower.copies.borrow().clone() else { return Ok(()) };
        logical.attempts.retain(|name, _| copies.contains_key(name));
        let continuity = |copy| if copy == Copy::Proven { Continuity::Proven } else { Continuity::Unproven };
        Ok(self.note_slots(copies.into_iter().map(|(name, copy)| (name, continuity(copy))).collect())?)
    }
}

struct SlotSync {
    /// The physical slot on the primary that takes this standby's feedback.
    own_slot: String,
    /// The slots that came from a primary. Others were made for decoding on this standby, and are their users'.
    known: BTreeSet<String>,
    copies: watch::Sender<Option<BTreeMap<String, Copy>>>,
}

impl SlotSync {
    async fn run(mut self, primary: Primary) {
        let mut last_words = String::new();
        loop {
            let Err(error) = self.keep_in_step(&primary).await;
            if std::mem::replace(&mut last_words, error.to_string()) != last_words {
                tracing::warn!(%error, "could not keep the logical slots in step");
            }
            sleep(EVERY).await;
        }
    }

    async fn keep_in_step(&mut self, Primary { address, password, has_tls }: &Primary) -> Result<Infallible> {
        let (own, primary) =
            (Session::local(AGENT).await?, Session::remote(*address, password, *has_tls).await?);
        let mut proofs = BTreeMap::<String, Proof>::new();
        loop {
            let feedback =
                "SELECT max(catalog_xmin::text::int8) FROM pg_replication_slots WHERE slot_name = $1";
            let feedback =
                primary.value::<Option<i64>>(feedback, &[&self.own_slot]).await?.map(|it| Xid(it as u32));
            let (theirs, ours) = (catalog::read_valid(&primary).await?, catalog::read_valid(&own).await?);
            for name in self.known.iter().filter(|it| !theirs.contains_key(*it)) {
                catalog::drop_slot(&own, name).await?;
            }
            self.known = theirs.keys().cloned().collect();
            proofs.retain(|name, _| theirs.contains_key(name));
            let mut copies = BTreeMap::new();
            for (name, theirs) in theirs {
                let is_its = |it: &&Slot| {
                    (&it.database, &it.plugin) == (&theirs.database, &theirs.plugin) && !it.is_synced
                };
                let copy = match ours.get(&name).filter(is_its) {
                    Some(ours) => {
                        let proof = proofs.entry(name.clone()).or_default();
                        proof.update(feedback, theirs.catalog_xmin, ours.catalog_xmin);
                        advance(&own, &name, (ours, &theirs), *proof).await?
                    }
                    None => Copy::Missing,
                };
                copies.insert(name, copy);
            }
            self.copies.send_replace(Some(copies));
            sleep(EVERY).await;
        }
    }
}

/// Moves a copy as far as the consumer has confirmed and this standby has replayed.
async fn advance(own: &Session, name: &str, (ours, theirs): (&Slot, &Slot), proof: Proof) -> Result<Copy> {
    let replayed = u64::from(own.value::<PgLsn>("SELECT pg_last_wal_replay_lsn()", &[]).await?);
    if replayed < ours.confirmed {
        return Ok(Copy::Unproven);
    }
    let target = theirs.confirmed.min(replayed).max(ours.confirmed);
    let mut catalog_xmin = ours.catalog_xmin;
    // A call lets go only of what the call before it has passed, so one to the same position can be of use.
    let calls =
        usize::from(target > ours.confirmed) + usize::from(catalog_xmin.precedes(theirs.catalog_xmin));
    if calls > 0 {
        let session = Session::at(SOCKET_DIR.as_ref(), AGENT, &ours.database).await?;
        for _ in 0..calls {
            let target = PgLsn::from(target).to_string();
            match session
                .rows("SELECT pg_replication_slot_advance($1::name, $2::pg_lsn)::text", &[name, &target])
                .await
            {
                Err(Error::Sql(error)) if error.code() == Some(&SqlState::UNDEFINED_FILE) => {
                    return Ok(Copy::Missing);
                }
                // A call that took too long is still at work.
                Err(Error::Sql(error)) if error.code() == Some(&SqlState::OBJECT_IN_USE) => {}
                outcome => drop(outcome?),
            }
        }
        catalog_xmin = catalog::read(own).await?.get(name).map_or(catalog_xmin, |it| it.catalog_xmin);
    }
    Ok(if proof.holds_for(catalog_xmin) { Copy::Proven } else { Copy::Unproven })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each look has the feedback, the primary's slot and the copy.
    fn proven(looks: &[(Option<u32>, u32, u32)]) -> Vec<bool> {
        let mut proof = Proof::default();
        let look = |(feedback, theirs, ours): &(Option<u32>, u32, u32)| {
            proof.update(feedback.map(Xid), Xid(*theirs), Xid(*ours));
            proof.holds_for(Xid(*ours))
        };
        looks.iter().map(look).collect()
    }

    #[test]
    fn a_copy_is_proven_once_it_has_passed_what_was_unprotected() {
        assert_eq!(proven(&[(None, 10, 10), (Some(10), 10, 10), (Some(10), 50, 10)]), [true; 3]);
        assert_eq!(proven(&[(None, 20, 10), (Some(10), 30, 20), (Some(20), 40, 30)]), [false, false, true]);
        assert_eq!(proven(&[(Some(10), 10, 10), (None, 20, 10), (Some(10), 20, 10)]), [true, false, false]);
        assert_eq!(proven(&[(None, 5, u32::MAX), (None, 5, 5)]), [false, true]);
    }
}
