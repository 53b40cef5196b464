//! Roles, rights on databases, and settings. Neither a dump of a database nor logical replication has them.
//!
//! One query describes them on either server, as statements. The copy runs those that only the source gives.

use std::collections::BTreeSet;

use super::source::{Databases, json};
use crate::{
    import::Job,
    postgresql::{Error, Result, session::Session},
};

/// In the order in which they must be applied.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Fact {
    rank: i32,
    apply: String,
    /// Absent where applying another fact replaces this one.
    undo: Option<String>,
}

pub struct Globals {
    query: String,
    managed: String,
    reads_passwords: bool,
}

impl Globals {
    pub async fn new(job: &Job, source: &Session) -> Result<Self> {
        let major = source.major().await?;
        let reads_passwords = source.value("SELECT has_table_privilege('pg_authid', 'SELECT')", &[]).await?;
        let query = format!(
            include_str!("globals.sql"),
            roles = if reads_passwords { "pg_authid" } else { "pg_roles" },
            membership_options = match major {
                16.. =>
                    "format(' WITH ADMIN %s, INHERIT %s, SET %s', bool_or(admin_option)::text, bool_or(inherit_option)::text, bool_or(set_option)::text)",
                _ => "CASE WHEN bool_or(admin_option) THEN ' WITH ADMIN OPTION' END",
            },
            parameter_rights = if major >= 15 {
                "SELECT parname, paracl FROM pg_parameter_acl"
            } else {
                "SELECT '', NULL::aclitem[] WHERE false"
            },
            altered = match job.import.is_for_upgrade() {
                true =>
                    "SELECT name, setting FROM pg_file_settings WHERE sourcefile LIKE '%/postgresql.auto.conf'",
                false => "SELECT '', '' WHERE false",
            },
        );
        // A pooler signs in with what its clients have proved against a role's hash, so an upgrade must keep every hash.
        let managed = json(job.managed.iter().filter(|_| !job.import.is_for_upgrade()));
        Ok(Self { query, managed, reads_passwords })
    }

    async fn read(&self, session: &Session, databases: &str) -> Result<BTreeSet<Fact>> {
        let rows =
            session.rows(&self.query, &[&self.managed, databases, &self.reads_passwords.to_string()]).await?;
        rows.iter()
            .map(|row| Ok(Fact { rank: row.try_get(0)?, apply: row.try_get(1)?, undo: row.try_get(2)? }))
            .collect()
    }

    /// `databases` are those that the copy has so far.
    pub async fn mirror(&self, source: &Session, target: &Session, databases: &Databases) -> Result<()> {
        let databases = json(databases.keys());
        let (wanted, found) = tokio::try_join!(self.read(source, &databases), self.read(target, &databases))?;
        let undone = Vec::from_iter(found.difference(&wanted).filter_map(|it| it.undo.as_ref()));
        let statements =
            Vec::from_iter(undone.into_iter().rev().chain(wanted.difference(&found).map(|it| &it.apply)));
        for statement in &statements {
            target.execute(statement).await.map_err(|error| {
                Error::Unexpected(format!("a role or a setting cannot be copied: {error}"))
            })?;
        }
        if statements.iter().any(|it| it.starts_with("ALTER SYSTEM")) {
            target.execute("SELECT pg_reload_conf()").await?;
        }
        Ok(())
    }
}
