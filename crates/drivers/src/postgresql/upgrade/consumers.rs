//! Logical slots through an upgrade. The new major cannot decode the old one's log, so each consumer must have confirmed
//! all of it. The slots then begin again at the start of the new log.

use std::{path::Path, time::Duration};

use ballast_protocol::list;
use tokio::time::{sleep, timeout};
use tokio_postgres::{Row, types::PgLsn};

use super::pg_upgrade::PgUpgrade;
use crate::{
    postgresql::{
        Error, Result,
        layout::PORT,
        server::is_passing,
        session::{DEADLINE, Session},
        wal,
    },
    process::{Line, Process},
};

/// Writes wait meanwhile. Most consumers confirm every 10 s.
const TO_CONFIRM: Duration = Duration::from_secs(30);
/// The primary has most likely just changed.
const TO_RECONNECT: Duration = Duration::from_secs(20);
/// From this major on, `pg_upgrade` moves the slots itself.
const MOVES_SLOTS: u32 = 17;
const LOGICAL: &str = "FROM pg_replication_slots slot WHERE slot_type = 'logical' AND NOT temporary";

/// The logical slots of a primary that has turned its clients away.
pub struct Consumers {
    slots: Vec<Slot>,
    /// Each has confirmed the log up to here.
    confirmed: u64,
}

struct Slot {
    name: String,
    database: String,
    plugin: String,
    is_two_phase: bool,
}

pub async fn objections(session: &Session) -> Result<Vec<String>> {
    let are_read = format!("SELECT NOT EXISTS (SELECT {LOGICAL} AND NOT active)");
    timeout(TO_RECONNECT, session.until(&are_read, &[])).await.unwrap_or(Ok(()))?;
    let idle =
        session.column::<String>(&format!("SELECT slot_name::text {LOGICAL} AND NOT active"), &[]).await?;
    let objection = |name| {
        format!("nobody reads the slot {name}, so it would miss changes; start its consumer, or drop it")
    };
    Ok(idle.iter().map(objection).collect())
}

impl Consumers {
    pub async fn drain(session: &Session) -> Result<Self> {
        let (_, confirmed) = session.write_position().await?;
        let (behind, end) =
            (format!("{LOGICAL} AND confirmed_flush_lsn < $1::pg_lsn"), PgLsn::from(confirmed).to_string());
        let has_caught_up = format!("SELECT NOT EXISTS (SELECT {behind})");
        let Ok(outcome) = timeout(TO_CONFIRM, session.until(&has_caught_up, &[&end])).await else {
            let names =
                list(session.column::<String>(&format!("SELECT slot_name::text {behind}"), &[&end]).await?);
            return Err(Error::Unexpected(format!(
                "the consumer of the slot {names} did not confirm the last changes in {TO_CONFIRM:?}"
            )));
        };
        outcome?;
        let slot = |row: &Row| {
            let (name, database, plugin) = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
            Ok(Slot { name, database, plugin, is_two_phase: row.try_get(3)? })
        };
        let columns =
            "slot_name::text, database::text, plugin::text, to_jsonb(slot) ->> 'two_phase' = 'true' IS TRUE";
        let slots = session
            .rows(&format!("SELECT {columns} {LOGICAL}"), &[])
            .await?
            .iter()
            .map(slot)
            .collect::<Result<_>>()?;
        Ok(Self { slots, confirmed })
    }

    /// A background worker is no client, and may have written since.
    pub fn check_nothing_follows(&self, wal: &Path) -> Result<()> {
        match !self.slots.is_empty() && wal::end_before(wal, self.confirmed, |_, _| true)?.1 {
            true => Err(Error::Unexpected(
                "a background worker wrote after the logical slots had been read to their end".into(),
            )),
            false => Ok(()),
        }
    }

    pub async fn create_slots(&self, pg_upgrade: &PgUpgrade) -> Result<()> {
        if self.slots.is_empty() || pg_upgrade.old.major >= MOVES_SLOTS {
            return Ok(());
        }
        let (layout, user) = (&pg_upgrade.new.layout, pg_upgrade.superuser()?);
        let mut postgres = layout.command("postgres");
        // In the mode for binary upgrades nothing runs by itself, so the tables that the old data shares stay as they are.
        postgres.arg("-b").arg("-D").arg(&layout.data).arg("-k").arg(&layout.config);
        postgres.args(["-p", &PORT.to_string(), "-c", "listen_addresses="]);
        postgres.args(pg_upgrade.new.settings().iter().flat_map(|it| ["-c", it]));
        let server = Process::spawn(&mut postgres, |_| Line::Log)?;
        for Slot { name, database, plugin, is_two_phase } in &self.slots {
            let session = timeout(DEADLINE, connect(&layout.config, &user, database)).await??;
            let create = "SELECT pg_create_logical_replication_slot($1, $2, false, $3::bool)::text";
            session.rows(create, &[name, plugin, &is_two_phase.to_string()]).await?;
        }
        server.signal(rustix::process::Signal::INT);
        Ok(timeout(DEADLINE, server.finish("")).await??)
    }
}

async fn connect(socket_folder: &Path, user: &str, database: &str) -> Result<Session> {
    loop {
        match Session::at(socket_folder, user, database).await {
            Err(error) if is_passing(&error) => sleep(Duration::from_millis(10)).await,
            outcome => return outcome,
        }
    }
}
