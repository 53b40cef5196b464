//! Looking for anything against an upgrade, while the primary serves.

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
    let mut objections = own_objections(pg_upgrade, &session).await?;
    if objections.is_empty() {
        pg_upgrade.create_data(&session).await?;
        objections.extend(pg_upgrade.run(Mode::Check).await.err().map(|it| it.to_string()));
    }
    if objections.is_empty() { Ok(()) } else { Err(Error::Unexpected(objections.join("\n"))) }
}

/// What `pg_upgrade` would let pass.
async fn own_objections(pg_upgrade: &PgUpgrade, session: &Session) -> Result<Vec<String>> {
    let (old, new) = (Libraries::of_image(&pg_upgrade.old.layout.postgres).await?, Libraries::of_copy()?);
    let mut objections = consumers::objections(session).await?;

    if pg_upgrade.old.major < KEEPS_SUBSCRIPTIONS {
        let names = session.column::<String>("SELECT subname::text FROM pg_subscription", &[]).await?;
        objections.extend(
            names.iter().map(|it| format!("the subscription {it} would lose its position; drop it first")),
        );
    }
    let mut needed = SPARE_BYTES;
    for database in session.databases().await? {
        let session = Session::at(SOCKET_DIR.as_ref(), AGENT, &database).await?;
        // The dump of the schema takes room as well.
        needed += 2 * session.value::<i64>(CATALOG_BYTES, &[]).await?.unsigned_abs();
        if old.icu != new.icu && session.value(USES_ICU, &[]).await? {
            objections.push(format!(
                "the database {database} sorts text with ICU: the old image has {}, and the new one {}",
                old.icu, new.icu
            ));
        }
    }
    let blocks = statvfs(&pg_upgrade.staging.volume).map_err(std::io::Error::from)?;
    let free = blocks.f_bavail.saturating_mul(blocks.f_frsize);
    if free < needed {
        objections.push(format!(
            "it needs {} MiB on the volume, which has {} free",
            needed / MIB,
            free / MIB
        ));
    }
    Ok(objections)
}
