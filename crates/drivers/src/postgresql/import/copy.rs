//! The first copy of a database: a dump as of the snapshot at which its slot begins.

use std::io::{BufRead, BufReader};

use ballast_model::Import;
use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::{
    guards,
    source::{self, OPTIONS, local},
    upkeep,
};
use crate::{
    blocking,
    postgresql::{
        Error, Result,
        accounts::AGENT,
        layout::{Layout, PORT, SOCKET_DIR},
        session::Session,
    },
    process::{Line, Process},
};

/// The agent and its replicas live in that database, so it is emptied and not dropped.
const EMPTY_POSTGRES: &str = "DO $$ DECLARE statement text; BEGIN FOR statement IN \
    SELECT format('DROP EVENT TRIGGER IF EXISTS %I CASCADE', evtname) FROM pg_event_trigger \
    WHERE oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e') \
    UNION ALL SELECT format('DROP PUBLICATION %I', pubname) FROM pg_publication \
    UNION ALL SELECT format('DROP EXTENSION IF EXISTS %I CASCADE', extname) FROM pg_extension WHERE oid >= 16384 \
    UNION ALL SELECT format('DROP FOREIGN DATA WRAPPER IF EXISTS %I CASCADE', fdwname) FROM pg_foreign_data_wrapper \
    UNION ALL SELECT format('DROP SCHEMA IF EXISTS %I CASCADE', nspname) FROM pg_namespace WHERE nspname !~ '^pg_|^information_schema$' \
    LOOP EXECUTE statement; END LOOP; END $$; CREATE SCHEMA public AUTHORIZATION postgres; GRANT USAGE ON SCHEMA public TO PUBLIC";

/// Removes an earlier copy.
pub async fn clear(session: &Session) -> Result<()> {
    upkeep::drop_subscriptions(session).await?;
    upkeep::revoke_elevations(session).await?;
    session
        .execute("UPDATE pg_database SET datistemplate = false WHERE datistemplate AND oid >= 16384")
        .await?;
    let others =
        "SELECT datname::text FROM pg_database WHERE datname NOT IN ('postgres', 'template0', 'template1')";
    for database in session.column::<String>(others, &[]).await?.iter().map(|it| escape_identifier(it)) {
        session.execute_patiently(&format!("DROP DATABASE {database} WITH (FORCE)")).await?;
    }
    // A dump leaves out the rights that a new database of its own major has.
    let rights = match session.major().await? {
        15.. => "ALTER SCHEMA public OWNER TO pg_database_owner",
        _ => "GRANT CREATE ON SCHEMA public TO PUBLIC",
    };
    session.execute_patiently(&format!("{EMPTY_POSTGRES}; {rights}")).await
}

/// One database on its way.
pub struct Transfer<'a> {
    pub import: &'a Import,
    pub layout: &'a Layout,
    pub name: &'a str,
    pub database: &'a str,
    pub slot: String,
}

impl Transfer<'_> {
    /// Returns the digest of the schema that it has copied.
    pub async fn run(&self, source: &Session) -> Result<String> {
        let (name, slot) = (self.name, &self.slot);
        guards::install(source, name, slot).await?;
        let conninfo = source::conninfo(self.import, self.database, self.layout);
        let (exporter, snapshot) = self.create_slot(&conninfo).await?;
        // The guards act from now on.
        let digest = guards::digest(source, name).await?;
        if !guards::is_all_published(source, name).await? {
            return Err(Error::Unexpected(format!(
                "a table was created in {} as its copy began",
                self.database
            )));
        }
        self.load(&conninfo, &snapshot).await?;
        drop(exporter);

        let target = local(self.database).await?;
        guards::remove(&target, name).await?;
        let options = match target.major().await? {
            // As the tables' owners, the worker would fail on row security.
            16.. => ", streaming = off, run_as_owner = true",
            _ => "",
        };
        let subscribe = format!(
            "CREATE SUBSCRIPTION {slot} CONNECTION {} PUBLICATION {name} WITH (create_slot = false, copy_data = false{options})",
            escape_literal(&conninfo)
        );
        target.execute_patiently(&subscribe).await?;
        target.execute_patiently("ANALYZE").await?;
        Ok(digest)
    }

    /// The snapshot lasts as long as the process. Only a replication connection gives one, and the client library has none.
    async fn create_slot(&self, conninfo: &str) -> Result<(Process, String)> {
        let mut psql = source::client("psql", &format!("{conninfo} replication=database"), self.layout);
        psql.args(["--no-psqlrc", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"]);
        let (mut process, output) = Process::printing(psql, |_| Line::Evidence)?;
        // If it has exited already, its own words say more than a broken pipe.
        let _ = process
            .feed(&format!("CREATE_REPLICATION_SLOT {} LOGICAL pgoutput EXPORT_SNAPSHOT;\n", self.slot))
            .await;
        // There is no deadline: the source first waits for every transaction that is open.
        let row = blocking(|| BufReader::new(output).lines().next().transpose()).await?.unwrap_or_default();
        match row.split('|').nth(2) {
            Some(snapshot) => Ok((process, snapshot.into())),
            None => Err(Error::Unexpected(process.exit_report().await)),
        }
    }

    async fn load(&self, conninfo: &str, snapshot: &str) -> Result<()> {
        let mut dump = source::client("pg_dump", conninfo, self.layout);
        dump.args([
            "--format=custom",
            "--compress=0",
            "--quote-all-identifiers",
            "--no-subscriptions",
            "--snapshot",
            snapshot,
        ]);
        let local = format!("host={SOCKET_DIR} port={PORT} user={AGENT} dbname=postgres");
        let mut restore = source::client("pg_restore", &local, self.layout);
        restore.env("PGOPTIONS", format!("{OPTIONS} -c lc_monetary=C -c log_min_error_statement=panic -c session_replication_role=replica"));
        restore
            .args(["--exit-on-error", "--no-tablespaces"])
            .args((self.database != "postgres").then_some("--create"));
        // Their other lines repeat users' rows and statements.
        let sort = |line: &str| {
            if line.starts_with("pg_") && line.contains(": error: ") { Line::Evidence } else { Line::Drop }
        };
        let (dump, stream) = Process::printing(dump, sort)?;
        match tokio::join!(dump.finish(""), Process::reading(restore, stream, sort)?.finish("")) {
            (Ok(()), Ok(())) => Ok(()),
            (dumped, restored) => {
                let words = Vec::from_iter(
                    [restored, dumped].into_iter().filter_map(|it| Some(it.err()?.to_string())),
                );
                Err(Error::Unexpected(format!(
                    "the database {} cannot be copied: {}",
                    self.database,
                    words.join("\n")
                )))
            }
        }
    }
}
