//! Declared slots. Each standby keeps its own copy of a physical one here, and of a logical one as of [any other](super::logical).

use std::{net::IpAddr, time::Duration};

use ballast_model::{Decoding, Lineage, Password, PermanentSlot};
use tokio::time::sleep;

use super::{Error, Result, accounts::AGENT, layout::SOCKET_DIR, logical, session::Session};

const EVERY: Duration = Duration::from_secs(5);
pub const ADVANCE: &str = "SELECT pg_replication_slot_advance(slot_name, $2::pg_lsn)::text FROM pg_replication_slots \
                           WHERE slot_name = $1 AND restart_lsn < $2::pg_lsn AND NOT active";
pub const CREATE_PHYSICAL: &str = "SELECT pg_create_physical_replication_slot($1, true)::text \
    WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1)";

#[derive(Clone, PartialEq)]
pub struct Primary {
    pub address: IpAddr,
    pub password: Password,
    pub has_tls: bool,
}

/// On a primary.
pub async fn create(
    PermanentSlot { name, decoding }: &PermanentSlot,
    lineage: &Lineage,
    session: &Session,
) -> Result<()> {
    let found = "SELECT concat_ws(' ', database, plugin), wal_status = 'lost' IS TRUE FROM pg_replication_slots WHERE slot_name = $1";
    let wanted = decoding.as_ref().map(|it| format!("{} {}", it.database, it.plugin)).unwrap_or_default();
    let objection = match (session.rows(found, &[name]).await?.pop(), decoding) {
        (Some(row), _) if row.try_get::<_, &str>(0)? != wanted => "it exists as another kind of slot",
        (Some(row), None) if row.try_get(1)? => {
            "its consumer fell behind by more than max_slot_wal_keep_size"
        }
        (Some(_), _) => return Ok(()),
        (None, None) => return session.rows(CREATE_PHYSICAL, &[name]).await.map(drop),
        // A new one would let its consumer go on as if it had missed nothing.
        (None, Some(_)) if logical::was_lost(session, name, lineage).await? => return Ok(()),
        (None, Some(Decoding { database, plugin })) => {
            let session = Session::at(SOCKET_DIR.as_ref(), AGENT, database).await?;
            let has_failover =
                session.value("SELECT current_setting('server_version_num')::int >= 170000", &[]).await?;
            let options = if has_failover { ", failover => true" } else { "" };
            let create = format!("SELECT pg_create_logical_replication_slot($1, $2{options})::text");
            return session.rows(&create, &[name, plugin]).await.map(drop);
        }
    };
    Err(Error::Unexpected(format!("{objection}; drop it, and it is made anew")))
}

pub async fn keep_in_step(slots: Vec<PermanentSlot>, primary: Primary) {
    loop {
        if let Err(error) = step(&slots, &primary).await {
            tracing::warn!(%error, "could not keep the permanent slots in step");
        }
        sleep(EVERY).await;
    }
}

async fn step(slots: &[PermanentSlot], Primary { address, password, has_tls }: &Primary) -> Result<()> {
    let (own, primary) = (Session::local(AGENT).await?, Session::remote(*address, password, *has_tls).await?);
    for PermanentSlot { name, .. } in slots.iter().filter(|it| it.decoding.is_none()) {
        own.rows(CREATE_PHYSICAL, &[name]).await?;
        let needed = "SELECT restart_lsn::text FROM pg_replication_slots WHERE slot_name = $1 AND restart_lsn IS NOT NULL";
        for needed in primary.column::<String>(needed, &[name]).await? {
            own.rows(ADVANCE, &[name, &needed]).await?;
        }
    }
    Ok(())
}
