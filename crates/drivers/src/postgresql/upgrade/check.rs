//! Looking for anything against an upgrade, while the primary serves.

use std::path::Path;

use ballast_model::Check;
use rustix::fs::statvfs;

use super::{
    consumers,
    pg_upgrade::{Mode, PgUpgrade},
    programs::Libraries,
};
use crate::postgresql::{Error, Result, accounts::AGENT, layout::SOCKET_DIR, session::Session};

const MIB: u64 = 1 << 20;
/// For the log that `pg_upgrade` writes.
const SPARE_BYTES: u64 = 96 * MIB;
/// From this major on, `pg_upgrade` keeps how far each subscription has got.
const KEEPS_SUBSCRIPTIONS: u32 = 17;

/// The new data has its own of everything but users' tables and large objects.
const CATALOG_BYTES: &str = "SELECT sum(pg_total_relation_size(oid))::int8 FROM pg_class \
    WHERE relkind = 'r' AND relnamespace = 'pg_catalog'::regnamespace AND relname <> 'pg_largeobject'";
const USES_ICU: &str = "SELECT EXISTS (SELECT FROM pg_collation WHERE collprovider = 'i' AND oid IN \
    (SELECT unnest(indcollation::oid[]) FROM pg_index UNION SELECT unnest(partcollation::oid[]) FROM pg_partitioned_table)) \
    OR EXISTS (SELECT FROM pg_database it WHERE datname = current_database() AND to_jsonb(it) ->> 'datlocprovider' = 'i')";

/// Fails with the objections. When it succeeds, the new major's empty data is ready.
pub async fn run(pg_upgrade: &PgUpgrade) -> Result<()> {
    let session = Session::local(AGENT).await?;
    let mut checks = without_new_image(&session, &pg_upgrade.staging.volume).await?;
    checks.push(collations(pg_upgrade, &session).await?);
    if let Some(refusal) = Check::refusal(checks) {
        return Err(Error::Unexpected(refusal));
    }
    pg_upgrade.create_data(&session).await?;
    pg_upgrade.run(Mode::Check).await
}

/// `pg_upgrade` would let these pass.
pub async fn without_new_image(session: &Session, volume: &Path) -> Result<Vec<Check>> {
    let subscriptions = match session.major().await? < KEEPS_SUBSCRIPTIONS {
        true => session.column::<String>("SELECT subname::text FROM pg_subscription", &[]).await?,
        false => Vec::new(),
    };
    let mut needed = SPARE_BYTES;
    for database in session.databases().await? {
        let session = Session::at(SOCKET_DIR.as_ref(), AGENT, &database).await?;
        // The dump of the schema takes room as well.
        needed += 2 * session.value::<i64>(CATALOG_BYTES, &[]).await?.unsigned_abs();
    }
    let blocks = statvfs(volume).map_err(std::io::Error::from)?;
    let free = blocks.f_bavail.saturating_mul(blocks.f_frsize);
    Ok(vec![
        Check::new("logical slots", consumers::objections(session).await?),
        Check::new(
            "subscriptions",
            subscriptions
                .iter()
                .map(|it| format!("the subscription {it} would lose its position; drop it first")),
        ),
        Check::new(
            "disk space",
            (free < needed).then(|| {
                format!("it needs {} MiB on the volume, which has {} free", needed / MIB, free / MIB)
            }),
        ),
    ])
}

async fn collations(pg_upgrade: &PgUpgrade, session: &Session) -> Result<Check> {
    let (old, new) =
        (Libraries::of_image(&pg_upgrade.old.layout.postgres).await?.icu, Libraries::of_copy()?.icu);
    let mut objections = Vec::new();
    for database in session.databases().await?.iter().filter(|_| old != new) {
        if Session::at(SOCKET_DIR.as_ref(), AGENT, database).await?.value(USES_ICU, &[]).await? {
            objections.push(format!(
                "the database {database} sorts text with ICU: the old image has {old}, and the new one {new}"
            ));
        }
    }
    Ok(Check::new("collations", objections))
}
