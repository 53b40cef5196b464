//! What an import puts into each of the source's databases: a publication, and event triggers that refuse changes to the schema.
//!
//! The triggers act only while the database's slot exists. So to drop the slot frees a source whose importer is gone.

use crate::postgresql::{Result, session::Session};

/// The tables whose rows are copied, each with the condition for those. A dump has no others of an extension.
pub const TABLES: &str = "WITH tables AS (SELECT it.*, it.oid::regclass::text AS name, coalesce(config.condition, '') AS condition \
    FROM pg_class it LEFT JOIN (SELECT id, condition FROM pg_extension, unnest(extconfig, extcondition) each (id, condition)) config ON id = it.oid \
    WHERE relkind = 'r' AND it.oid >= 16384 AND relpersistence <> 't' AND relnamespace <> 'information_schema'::regnamespace \
    AND (id IS NOT NULL OR NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = it.oid AND deptype = 'e')))";

/// Once such a table is published, the source refuses to update it.
pub const LACKS_IDENTITY: &str = "relreplident <> 'f' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = tables.oid AND indisvalid \
    AND indimmediate AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END)";

const EVENTS: [&str; 4] = ["ddl_command_start", "ddl_command_end", "sql_drop", "table_rewrite"];

/// `name` and `slot` are Ballast's own, and need no quoting.
pub async fn install(session: &Session, name: &str, slot: &str) -> Result<()> {
    let function = format!(include_str!("guard.sql"), name = name, slot = slot);
    let triggers = EVENTS.map(|event| {
        format!("CREATE EVENT TRIGGER {name}_{event} ON {event} EXECUTE FUNCTION {name}.guard(); ALTER EVENT TRIGGER {name}_{event} ENABLE ALWAYS;")
    });
    // A published table is locked until the commit, so none can lose its key between the last look and then.
    let publication = format!(
        "DO $$ BEGIN EXECUTE 'CREATE PUBLICATION {name}' || ({TABLES} SELECT coalesce(' FOR TABLE ' || string_agg('ONLY ' || name, ', '), '') FROM tables); \
         IF EXISTS ({TABLES} SELECT FROM tables WHERE {LACKS_IDENTITY}) THEN RAISE 'a table has just lost its primary key'; END IF; END $$"
    );
    session
        .execute_patiently(&format!("CREATE SCHEMA {name}; {function} {} {publication}", triggers.concat()))
        .await
}

pub async fn remove(session: &Session, name: &str) -> Result<()> {
    session.execute(&format!("DROP PUBLICATION IF EXISTS {name}; DROP SCHEMA IF EXISTS {name} CASCADE")).await
}

/// `session` is in any of the source's databases.
pub async fn drop_slots(session: &Session, name: &str) -> Result<()> {
    let slots = "FROM pg_replication_slots WHERE starts_with(slot_name, $1)";
    session
        .end_slot_holders(&format!("SELECT active_pid {slots} AND active_pid IS NOT NULL"), &[name])
        .await?;
    session
        .rows(&format!("SELECT pg_drop_replication_slot(slot_name)::text {slots}"), &[name])
        .await
        .map(drop)
}

/// It changes with whatever the triggers let pass that the copy would miss, and if anybody touches the triggers.
pub async fn digest(session: &Session, name: &str) -> Result<String> {
    let query = format!(
        "{TABLES} SELECT md5(concat_ws(' ', \
         (SELECT string_agg(concat_ws(':', oid, relnatts, relpersistence, pg_get_userbyid(relowner), \
         oid IN (SELECT prrelid FROM pg_publication_rel JOIN pg_publication it ON it.oid = prpubid WHERE pubname = $1)), ',' ORDER BY oid) FROM tables), \
         (SELECT string_agg(xmin::text, ',' ORDER BY oid) FROM pg_event_trigger WHERE starts_with(evtname, $1)), \
         EXISTS (SELECT FROM pg_largeobject_metadata)))"
    );
    session.value(&query, &[name]).await
}

/// Whether every table that there is now is in the publication.
pub async fn is_all_published(session: &Session, name: &str) -> Result<bool> {
    let query = format!(
        "{TABLES} SELECT NOT EXISTS (SELECT oid FROM tables EXCEPT \
         SELECT prrelid FROM pg_publication_rel JOIN pg_publication it ON it.oid = prpubid WHERE pubname = $1)"
    );
    session.value(&query, &[name]).await
}
