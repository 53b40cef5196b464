//! Turning the clients of a source outside Ballast away, in a way that outlasts its restart.

use postgres_protocol::escape::escape_identifier;
use serde::{Deserialize, Serialize};

use super::{guards::TABLES, link::Link, source::json};
use crate::postgresql::{Result, session::Session};

/// A session that is still starting holds a lock on its database, and is not yet among the active.
const END_CLIENTS: &str = "WITH fenced AS (SELECT oid FROM pg_database WHERE datname IN (SELECT json_array_elements_text($1::json))), \
    inside AS (SELECT pid FROM pg_locks WHERE classid = 'pg_database'::regclass AND objid IN (TABLE fenced) \
    UNION SELECT pid FROM pg_stat_activity WHERE datid IN (TABLE fenced)) \
    SELECT count(pg_terminate_backend(pid)) = 0 FROM inside LEFT JOIN pg_stat_activity USING (pid) \
    WHERE (backend_type IN ('walsender', 'autovacuum worker') OR usename = 'rdsadmin' \
    OR application_name = 'ballast-agent') IS NOT TRUE";

/// The databases that it closes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Fence(Vec<String>);

impl Fence {
    /// The source's own tools need the database `postgres`, so that stays open if it has no tables.
    pub async fn plan(links: &[Link]) -> Result<Self> {
        let (has_tables, mut databases) = (format!("{TABLES} SELECT EXISTS (TABLE tables)"), Vec::new());
        for link in links {
            if link.database != "postgres" || link.source.value(&has_tables, &[]).await? {
                databases.push(link.database.clone());
            }
        }
        Ok(Self(databases))
    }

    /// Returns once no client is left.
    pub async fn raise(&self, source: &Session) -> Result<()> {
        self.allow_connections(false, source).await?;
        source.until(END_CLIENTS, &[&json(&self.0)]).await
    }

    pub async fn lift(&self, source: &Session) -> Result<()> {
        self.allow_connections(true, source).await
    }

    async fn allow_connections(&self, are_allowed: bool, source: &Session) -> Result<()> {
        let statement = |name: &String| {
            format!("ALTER DATABASE {} ALLOW_CONNECTIONS {are_allowed};", escape_identifier(name))
        };
        source.execute(&String::from_iter(self.0.iter().map(statement))).await
    }
}
