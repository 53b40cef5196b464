//! A server's logical slots, as it lists them.

use std::collections::BTreeMap;

use tokio_postgres::{Row, types::PgLsn};

use crate::postgresql::{Result, session::Session};

/// A slot that is still being created has no position. One that copies a table for a new subscription is soon gone.
/// An import begins again when the primary changes.
const SLOTS: &str = "SELECT slot_name::text, database::text, plugin::text, coalesce(catalog_xmin::text::int8, 0), \
    confirmed_flush_lsn, wal_status = 'lost' IS TRUE OR restart_lsn IS NULL, \
    to_jsonb(slot) ->> 'synced' = 'true' IS TRUE, to_jsonb(slot) ->> 'failover' = 'false' IS TRUE, \
    (SELECT substring(query FROM '(?i)LOGICAL[[:space:]]+([0-9a-f]{1,8}/[0-9a-f]{1,8})')::pg_lsn \
     FROM pg_stat_get_activity(active_pid) WHERE active_pid IS NOT NULL AND backend_type = 'walsender'), coalesce(restart_lsn, '0/0') \
    FROM pg_replication_slots slot WHERE slot_type = 'logical' AND NOT temporary \
    AND confirmed_flush_lsn IS NOT NULL AND slot_name !~ '^pg_[0-9]+_sync_[0-9]+_[0-9]+$|^import_[0-9a-f]{16}_[0-9]+$'";

/// A transaction's id. They wrap around, so they have no total order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Xid(pub u32);

impl Xid {
    pub fn precedes(self, other: Self) -> bool {
        self.0.wrapping_sub(other.0).cast_signed() < 0
    }
}

#[derive(Clone, Default)]
pub struct Slot {
    pub database: String,
    pub plugin: String,
    /// It needs the catalog rows that this transaction and later ones have deleted.
    pub catalog_xmin: Xid,
    pub restart: u64,
    pub confirmed: u64,
    /// Where a consumer that is streaming asked to begin.
    pub requested: Option<u64>,
    pub is_invalidated: bool,
    /// The server has copied it itself, and lets nobody else move it on a standby.
    pub is_synced: bool,
    /// The server could keep its consumer behind the standbys, and has not been told to.
    pub lacks_failover: bool,
}

pub type Slots = BTreeMap<String, Slot>;

pub async fn read(session: &Session) -> Result<Slots> {
    let slot = |row: &Row| {
        let slot = Slot {
            database: row.try_get(1)?,
            plugin: row.try_get(2)?,
            catalog_xmin: Xid(row.try_get::<_, i64>(3)? as u32),
            restart: row.try_get::<_, PgLsn>(9)?.into(),
            confirmed: row.try_get::<_, PgLsn>(4)?.into(),
            requested: row.try_get::<_, Option<PgLsn>>(8)?.map(u64::from),
            is_invalidated: row.try_get(5)?,
            is_synced: row.try_get(6)?,
            lacks_failover: row.try_get(7)?,
        };
        Ok((row.try_get(0)?, slot))
    };
    session.rows(SLOTS, &[]).await?.iter().map(slot).collect()
}

pub async fn read_valid(session: &Session) -> Result<Slots> {
    let mut slots = read(session).await?;
    slots.retain(|_, it| !it.is_invalidated);
    Ok(slots)
}

pub async fn disconnect(session: &Session, name: &str) -> Result<()> {
    let consumer = "SELECT pid FROM pg_replication_slots \
        JOIN pg_stat_activity ON pid = active_pid WHERE slot_name = $1 AND backend_type = 'walsender'";
    session.end_slot_holders(consumer, &[name]).await
}

pub async fn drop_slot(session: &Session, name: &str) -> Result<()> {
    let if_there =
        "SELECT pg_drop_replication_slot(slot_name)::text FROM pg_replication_slots WHERE slot_name = $1";
    session.rows(if_there, &[name]).await.map(drop)
}
