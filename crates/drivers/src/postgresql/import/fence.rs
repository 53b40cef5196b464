//! Turning the clients of a source outside Ballast away, in a way that outlasts its restart.
//!
//! The database `postgres` stays open to superusers, read-only, since the source's own tools need it.

use postgres_protocol::escape::escape_identifier;
use serde::{Deserialize, Serialize};

use super::source::{Databases, json};
use crate::postgresql::{Result, session::Session};

/// A session that is still starting holds a lock on its database, and is not yet among the active.
const END_CLIENTS: &str = "WITH fenced AS (SELECT oid FROM pg_database WHERE datname IN (SELECT json_array_elements_text($1::json))), \
    inside AS (SELECT pid FROM pg_locks WHERE classid = 'pg_database'::regclass AND objid IN (TABLE fenced) \
    UNION SELECT pid FROM pg_stat_activity WHERE datid IN (TABLE fenced)) \
    SELECT count(pg_terminate_backend(pid)) = 0 FROM inside LEFT JOIN pg_stat_activity USING (pid) \
    WHERE (backend_start > $2::timestamptz OR backend_type IN ('walsender', 'autovacuum worker') OR usename = 'rdsadmin' \
    OR application_name = 'ballast-agent') IS NOT TRUE";

/// What it takes to undo one.
#[derive(Clone, Serialize, Deserialize)]
pub struct Fence {
    databases: Vec<String>,
    /// Of the database `postgres`.
    connection_limit: i32,
}

impl Fence {
    pub async fn plan(source: &Session, databases: &Databases) -> Result<Self> {
        let limit = "SELECT coalesce(min(datconnlimit), -1) FROM pg_database WHERE datname = 'postgres'";
        Ok(Self {
            databases: databases.keys().cloned().collect(),
            connection_limit: source.value(limit, &[]).await?,
        })
    }

    /// Returns once no client is left.
    pub async fn raise(&self, source: &Session) -> Result<()> {
        source
            .execute(&self.statements("ALLOW_CONNECTIONS false", 0, "SET default_transaction_read_only = on"))
            .await?;
        let since: String = source.value("SELECT clock_timestamp()::text", &[]).await?;
        source.until(END_CLIENTS, &[&json(&self.databases), &since]).await
    }

    pub async fn lift(&self, source: &Session) -> Result<()> {
        source
            .execute(&self.statements(
                "ALLOW_CONNECTIONS true",
                self.connection_limit,
                "RESET default_transaction_read_only",
            ))
            .await
    }

    fn statements(&self, change: &str, limit: i32, setting: &str) -> String {
        let statement = |database: &String| match database.as_str() {
            "postgres" => format!(
                "ALTER DATABASE postgres CONNECTION LIMIT {limit}; ALTER DATABASE postgres {setting};"
            ),
            _ => format!("ALTER DATABASE {} {change};", escape_identifier(database)),
        };
        self.databases.iter().map(statement).collect()
    }
}
