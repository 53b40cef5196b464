//! A primary's logical slots. Their names are kept in the comment on the agent's role, which is replicated. So a
//! standby knows that there are some to copy, and a later primary knows which it lacks.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ballast_model::Lineage;
use postgres_protocol::escape::escape_literal;
use tokio::time::{sleep, timeout};

use super::{
    Continuity,
    catalog::{self, Slots},
    exists,
};
use crate::{
    Context,
    postgresql::{
        Postgresql, Result,
        accounts::AGENT,
        layout::{Layout, PORT, SOCKET_DIR},
        session::{DEADLINE, Session},
    },
    process::{Line, Process},
    task::Task,
};

/// Each attempt disconnects a consumer.
const BETWEEN_MARKINGS: Duration = Duration::from_secs(30);

type Names = BTreeSet<String>;

/// A restored cluster has its source's comment, and is no continuation of its slots.
fn heading(lineage: &Lineage) -> String {
    format!("The logical slots of {lineage}: ")
}

fn names_in(comment: Option<&str>, lineage: &Lineage) -> Names {
    let list = comment.and_then(|it| it.strip_prefix(&heading(lineage))).unwrap_or_default();
    list.split_whitespace().map(String::from).collect()
}

async fn comment(session: &Session) -> Result<Option<String>> {
    session.value("SELECT shobj_description(to_regrole($1), 'pg_authid')", &[AGENT]).await
}

/// For a slot that the server does not have: whether the group had it, and nobody dropped it.
pub async fn was_lost(session: &Session, slot: &str, lineage: &Lineage) -> Result<bool> {
    Ok(names_in(comment(session).await?.as_deref(), lineage).contains(slot))
}

/// The slots that the group should have. One that this server had at the last look, and lacks now, was dropped on purpose.
fn expected(mut noted: Names, had: impl Fn(&str) -> bool, found: &Slots) -> Names {
    noted.retain(|name| !had(name));
    noted.into_iter().chain(found.keys().cloned()).collect()
}

fn losses(expected: &Names, found: &Slots) -> BTreeMap<String, String> {
    let cause = |name: &String| match found.get(name) {
        None => Some("this primary had no whole copy of it when it took over"),
        Some(slot) => {
            slot.is_invalidated.then_some("the server has given it up, as its consumer fell too far behind")
        }
    };
    expected.iter().filter_map(|name| Some((name.clone(), cause(name)?.to_owned()))).collect()
}

impl Postgresql {
    pub(in crate::postgresql) async fn lead_slots(&mut self, context: &Context) -> Result<()> {
        let Some(assignment) = context.assignment.as_ref().filter(|_| self.settings.open) else {
            return Ok(());
        };
        let had = self.logical.memo.slots.clone();
        let session = self.session().await?;
        let (found, before) = (catalog::read(session).await?, comment(session).await?);
        let expected =
            expected(names_in(before.as_deref(), &assignment.lineage), |it| had.contains_key(it), &found);
        let list = Vec::from_iter(expected.iter().map(String::as_str)).join(" ");
        let after = (!list.is_empty()).then(|| heading(&assignment.lineage) + &list);
        if after != before {
            let text = after.map_or("NULL".into(), |it| escape_literal(&it));
            session.execute(&format!("COMMENT ON ROLE {AGENT} IS {text}")).await?;
        }
        self.logical.lost = losses(&expected, &found);
        let unmarked = found.iter().find(|(_, it)| it.lacks_failover && !it.is_invalidated);
        if let Some((name, _)) =
            unmarked.filter(|_| self.logical.marking.as_ref().is_none_or(Task::has_ended))
        {
            self.logical.marking = Some(Task::spawn(mark(self.layout.clone(), name.clone())));
        }
        let continuity =
            |is_invalidated| if is_invalidated { Continuity::Unproven } else { Continuity::Proven };
        Ok(self.note_slots(
            found.into_iter().map(|(name, it)| (name, continuity(it.is_invalidated))).collect(),
        )?)
    }

    /// Before a primary admits consumers.
    pub(in crate::postgresql) async fn drop_unproven_slots(&mut self) -> Result<()> {
        let mut slots = self.logical.memo.slots.clone();
        for (name, _) in slots.iter().filter(|(_, it)| **it == Continuity::Unproven) {
            catalog::drop_slot(self.session().await?, name).await?;
        }
        slots.retain(|name, _| exists(&self.layout.data, name));
        Ok(self.note_slots(slots)?)
    }

    /// After a promotion. A consumer that was ahead of this member asks to go on from its own position, and
    /// would be sent nothing that is written before that. So the next segment is left unused.
    pub(in crate::postgresql) async fn skip_past_consumers(&mut self) -> Result<()> {
        if self.logical.memo.slots.is_empty() {
            return Ok(());
        }
        let skip =
            "SELECT pg_switch_wal(); SELECT pg_create_restore_point('promotion'); SELECT pg_switch_wal()";
        self.session().await?.execute(skip).await
    }
}

/// The server keeps a consumer behind the standbys only if its slot has the option `failover`. That can be set only
/// while the slot is not in use, and only over a replication connection, which the client library cannot make.
async fn mark(layout: Layout, slot: String) {
    let attempt = async {
        let disconnect = "SELECT pg_terminate_backend(pid, 2000) FROM pg_replication_slots \
            JOIN pg_stat_activity ON pid = active_pid WHERE slot_name = $1 AND backend_type = 'walsender'";
        Session::local(layout.agent()).await?.rows(disconnect, &[&slot]).await?;
        let target = format!(
            "host={SOCKET_DIR} port={PORT} user={} dbname=postgres replication=database",
            layout.agent()
        );
        let mut psql = layout.command("psql");
        psql.args(["--no-psqlrc", "--no-password", "--dbname", &target]);
        psql.args(["--command", &format!("ALTER_REPLICATION_SLOT \"{slot}\" (FAILOVER true)")]);
        Result::Ok(timeout(DEADLINE, Process::spawn(&mut psql, |_| Line::Evidence)?.finish("")).await??)
    };
    if let Err(error) = attempt.await {
        tracing::warn!(%error, slot, "could not keep a slot's consumer behind the standbys");
        sleep(BETWEEN_MARKINGS).await;
    }
}

#[cfg(test)]
mod tests {
    use super::{super::catalog::Slot, *};

    #[test]
    fn a_slot_is_lost_if_it_is_missing_or_invalid_and_nobody_dropped_it() {
        let (lineage, invalid) = (Lineage::from("ours"), Slot { is_invalidated: true, ..Slot::default() });
        let comment = heading(&lineage) + "dropped kept missing";
        let found = Slots::from([("kept".into(), Slot::default()), ("new".into(), invalid)]);
        let expected = expected(names_in(Some(&comment), &lineage), |it| it != "missing", &found);
        assert_eq!(Vec::from_iter(&expected), ["kept", "missing", "new"]);
        assert_eq!(Vec::from_iter(losses(&expected, &found).into_keys()), ["missing", "new"]);
        assert!(names_in(Some(&comment), &"restored".into()).is_empty());
    }
}
