//! What logical replication could not carry. These only read.

use ballast_model::Check;

use super::{
    NAME_IN_UPGRADE,
    guards::{LACKS_IDENTITY, TABLES},
    source::{Databases, Source, json, local},
};
use crate::postgresql::{Error, Result, session::Session};

/// Earlier majors print floating-point numbers otherwise, so a copy could not be compared.
const OLDEST_SOURCE: u32 = 12;

/// Each query gives objections. `$1` is the import's name, and `$2` lists its databases.
const OF_SERVER: [(&str, &str); 5] = [
    ("the source's role", "SELECT 'it is a standby; name its primary' WHERE pg_is_in_recovery()"),
    (
        "wal_level",
        "SELECT format('its wal_level is %s; set that to logical', setting) FROM pg_settings WHERE name = 'wal_level' AND setting <> 'logical'",
    ),
    (
        "free slots and senders",
        "SELECT format('each database takes one of its %s; raise that to %s', name, needed) FROM pg_settings, LATERAL (SELECT json_array_length($2::json) + \
      CASE name WHEN 'max_wal_senders' THEN (SELECT count(*) FROM pg_stat_replication WHERE NOT starts_with(application_name, $1)) \
      ELSE (SELECT count(*) FROM pg_replication_slots WHERE NOT starts_with(slot_name, $1)) END AS needed) it \
      WHERE name IN ('max_replication_slots', 'max_wal_senders') AND needed > current_setting(name)::int",
    ),
    (
        "synchronous standbys",
        "SELECT 'its synchronous_standby_names has a *, so its commits would wait for the copy; name the standbys' \
      WHERE current_setting('synchronous_standby_names') LIKE '%*%'",
    ),
    (
        "closed databases",
        "SELECT format('the database %s admits no connections', datname) FROM pg_database \
      WHERE NOT datallowconn AND datname IN (SELECT json_array_elements_text($2::json))",
    ),
];

/// A migration leaves these behind on a server that stays. An upgrade would lose them.
const OF_UPGRADE: [(&str, &str); 2] = [
    (
        "logical slots",
        "SELECT format('the logical slot %s cannot move to new members; drop it, or upgrade InPlace', slot_name) \
      FROM pg_replication_slots WHERE slot_type = 'logical' AND NOT temporary AND NOT starts_with(slot_name, $1)",
    ),
    (
        "tablespaces",
        "SELECT format('the tablespace %s would not be copied; upgrade InPlace', spcname) FROM pg_tablespace WHERE oid >= 16384",
    ),
];

/// `tables` are those to replicate. `$1` lists the extensions that the copy can have, or is null.
const OF_DATABASE: [(&str, &str); 8] = [
    (
        "columns that cannot be compared",
        "SELECT DISTINCT format('%s has a column of %s, by which no row can be found; add a primary key', name, atttypid::regtype) FROM tables \
         JOIN pg_attribute ON attrelid = tables.oid WHERE relreplident = 'f' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indisprimary) \
         AND atttypid::regtype::text ~ '^(json|jsonpath|xml|point|line|lseg|box|path|polygon|circle)(\\[\\])?$'",
    ),
    (
        "unlogged tables",
        "SELECT format('%s is unlogged; set it logged', name) FROM tables WHERE relpersistence = 'u'",
    ),
    (
        "large objects",
        "SELECT 'there are large objects, which logical replication does not carry' WHERE EXISTS (SELECT FROM pg_largeobject_metadata)",
    ),
    (
        "triggers",
        "SELECT format('the trigger %s on %s would fire again on the copy; enable it plainly', tgname, name) \
      FROM tables JOIN pg_trigger ON tgrelid = tables.oid WHERE tgenabled IN ('A', 'R')",
    ),
    (
        "subscriptions",
        "SELECT format('the subscription %s would lose its position; drop it first', subname) FROM pg_subscription \
      JOIN pg_database ON pg_database.oid = subdbid WHERE datname = current_database()",
    ),
    (
        "generated columns",
        "SELECT DISTINCT format('%s has a generated column in its replica identity', name) FROM tables \
      JOIN pg_attribute ON attrelid = tables.oid AND attgenerated <> '' AND NOT attisdropped \
      WHERE (relreplident = 'f' AND current_setting('server_version_num')::int >= 180000) OR EXISTS (SELECT FROM pg_index \
      WHERE indrelid = attrelid AND attnum = ANY (indkey) AND CASE relreplident WHEN 'd' THEN indisprimary ELSE indisreplident END)",
    ),
    (
        "extensions that keep their own tables",
        "SELECT format('logical replication cannot carry the tables of %s', extname) FROM pg_extension WHERE extname IN ('timescaledb', 'citus')",
    ),
    (
        "extensions in the new image",
        "SELECT format('the new image lacks the extension %s; add it to the manifest, or drop it', extname) FROM pg_extension \
      WHERE NOT $1::jsonb ? extname",
    ),
];

/// The server that is to get the copy.
pub struct Target {
    major: u32,
    extensions: Vec<String>,
    workers: i32,
}

impl Target {
    pub async fn read() -> Result<Self> {
        let session = local("postgres").await?;
        let workers = "SELECT least(current_setting('max_logical_replication_workers')::int, current_setting('max_worker_processes')::int - 2)";
        Ok(Self {
            major: session.major().await?,
            extensions: session.column("SELECT name::text FROM pg_available_extensions", &[]).await?,
            workers: session.value(workers, &[]).await?,
        })
    }

    async fn check(&self, source: &Session, databases: &Databases) -> Result<[Check; 2]> {
        let (major, most, count) = (source.major().await?, self.major, databases.len());
        let is_short = usize::try_from(self.workers).is_ok_and(|it| it < count);
        Ok([
            Check::new("the source's major", (!(OLDEST_SOURCE..=most).contains(&major)).then(|| format!("it runs PostgreSQL {major}; this cluster imports {OLDEST_SOURCE} to {most}"))),
            Check::new("workers", is_short.then(|| format!("for {count} databases, set max_logical_replication_workers to {count} and max_worker_processes to {}", count + 8))),
        ])
    }
}

/// On the primary, without the checks that need the new image.
pub async fn before_online_upgrade() -> Result<Vec<Check>> {
    let databases = Source::Local.databases(&Source::Local.administration().await?).await?;
    run(&Source::Local, NAME_IN_UPGRADE, &databases, None).await
}

pub async fn run(
    source: &Source,
    name: &str,
    databases: &Databases,
    target: Option<&Target>,
) -> Result<Vec<Check>> {
    let (session, mut checks) = (source.administration().await?, Vec::new());
    if let Some(target) = target {
        checks.extend(target.check(&session, databases).await?);
    }
    for (subject, query) in OF_SERVER.iter().chain(OF_UPGRADE.iter().filter(|_| source.is_for_upgrade())) {
        checks.push(Check::new(
            subject,
            session.column::<String>(query, &[name, &json(databases.keys())]).await?,
        ));
    }
    drop(session);
    // The other checks might only fail for the same cause.
    if checks.iter().all(|it| it.objections.is_empty()) {
        checks.extend(of_databases(source, databases, target).await?);
    }
    Ok(checks)
}

/// An upgrade may wait for days after its copy, and nothing keeps users from creating what it would lose.
pub async fn repeat(source: &Source, session: &Session, name: &str) -> Result<()> {
    for (_, query) in OF_UPGRADE.iter().filter(|_| source.is_for_upgrade()) {
        if let Some(objection) = session.column(query, &[name]).await?.pop() {
            return Err(Error::Unexpected(objection));
        }
    }
    Ok(())
}

async fn of_databases(source: &Source, databases: &Databases, target: Option<&Target>) -> Result<Vec<Check>> {
    let identity = format!(
        "SELECT format('%s has no primary key, or a deferrable one; add one, or set its REPLICA IDENTITY to FULL', name) FROM tables WHERE {LACKS_IDENTITY}"
    );
    let queries = [("replica identities", identity.as_str())].into_iter().chain(OF_DATABASE);
    let queries = Vec::from_iter(queries.filter(|(_, query)| target.is_some() || !query.contains("$1")));
    let extensions = json(target.iter().flat_map(|it| &it.extensions));
    let mut checks = Vec::from_iter(queries.iter().map(|(subject, _)| Check::new(subject, [])));
    for database in databases.keys() {
        let session = source.session(database).await?;
        for (check, (_, query)) in checks.iter_mut().zip(&queries) {
            let found = session.column::<String>(&format!("{TABLES} {query}"), &[&extensions]).await?;
            check.objections.extend(found.iter().map(|it| format!("in the database {database}, {it}")));
        }
    }
    if source.is_for_upgrade() {
        let query = format!(
            "{TABLES} SELECT format('template1 is not copied, and has the table %s', name) FROM tables"
        );
        checks.push(Check::new(
            "template1",
            source.session("template1").await?.column::<String>(&query, &[]).await?,
        ));
    }
    Ok(checks)
}
