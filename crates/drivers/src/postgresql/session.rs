//! SQL connections, with a deadline on every call.

use std::{error::Error as _, net::IpAddr, path::Path, time::Duration};

use ballast_model::{Epoch, Password};
use tokio::{
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_postgres::{
    Client, Config, Row, SimpleQueryMessage, SimpleQueryRow,
    config::SslMode,
    types::{FromSqlOwned, PgLsn, ToSql, Type},
};

use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    Error, Result,
    accounts::REPLICATOR,
    layout::{PORT, SOCKET_DIR},
};
use crate::tls;

/// Long enough that a busy server on a small CPU limit is not taken for a hung one.
pub const DEADLINE: Duration = Duration::from_secs(15);
const LONG_DEADLINE: Duration = Duration::from_secs(3600);
const SLOT_PATIENCE: Duration = Duration::from_secs(5);
pub const POLL: Duration = Duration::from_millis(2);

/// They override what users may have set for the database. The first keeps password hashes out of the log.
const LOCAL_OPTIONS: &str = "-c log_min_error_statement=panic -c log_statement=none -c log_min_duration_statement=-1 \
    -c synchronous_commit=local -c default_transaction_read_only=off -c default_transaction_isolation=read\\ committed \
    -c statement_timeout=0 -c lock_timeout=5s -c search_path=pg_catalog -c jit=off";

pub struct Session {
    client: Client,
    connection: JoinHandle<()>,
    pub version: Option<String>,
}

impl Session {
    pub async fn local(user: &str) -> Result<Self> {
        Self::at(SOCKET_DIR.as_ref(), user, "postgres").await
    }

    pub async fn at(socket_folder: &Path, user: &str, database: &str) -> Result<Self> {
        let mut config = Config::new();
        config.host_path(socket_folder).port(PORT).dbname(database).user(user);
        let session = Self::connect(config.options(LOCAL_OPTIONS).ssl_mode(SslMode::Disable)).await?;
        // PostgreSQL 13 has no such setting, and would refuse a connection that named it.
        if !session.is_of_13() {
            session.execute("SET idle_session_timeout = 0").await?;
        }
        Ok(session)
    }

    fn is_of_13(&self) -> bool {
        self.version.as_ref().is_some_and(|it| it.starts_with("13."))
    }

    /// Ends the processes whose ids `query` gives, and waits a while for them to let go of their replication slots.
    pub async fn end_slot_holders(&self, query: &str, arguments: &[&str]) -> Result<()> {
        let holders: Vec<i32> = self.column(query, arguments).await?;
        for holder in holders.iter().map(i32::to_string) {
            self.rows("SELECT pg_terminate_backend($1::int4)", &[&holder]).await?;
            let is_free = "SELECT NOT EXISTS (SELECT FROM pg_replication_slots WHERE active_pid = $1::int4)";
            timeout(SLOT_PATIENCE, self.until(is_free, &[&holder])).await.unwrap_or(Ok(()))?;
        }
        Ok(())
    }

    /// Returns once only Ballast's own sessions and the senders of the log are left. Scheduled jobs end too.
    pub async fn end_clients(&self) -> Result<()> {
        let have_ended = "SELECT count(pg_terminate_backend(pid)) = 0 FROM pg_stat_activity \
                          WHERE datid IS NOT NULL AND backend_type <> 'walsender' AND usename NOT IN (current_user, $1)";
        timeout(DEADLINE, self.until(have_ended, &[REPLICATOR])).await?
    }

    /// Those that admit sessions. One whose removal was interrupted has the limit -2, and admits nobody.
    pub async fn databases(&self) -> Result<Vec<String>> {
        self.column("SELECT datname::text FROM pg_database WHERE datallowconn AND datconnlimit <> -2", &[])
            .await
    }

    pub async fn remote(address: IpAddr, password: &Password, has_tls: bool) -> Result<Self> {
        Self::over_tcp(&address.to_string(), PORT, REPLICATOR, password, has_tls).await
    }

    /// `has_tls` is about the other end.
    pub async fn over_tcp(
        host: &str,
        port: u16,
        user: &str,
        password: &Password,
        has_tls: bool,
    ) -> Result<Self> {
        let mode = match (has_tls, tls::is_on()) {
            (true, true) => SslMode::Require,
            (true, false) => SslMode::Prefer,
            (false, _) => SslMode::Disable,
        };
        Self::connect(
            Config::new()
                .host(host)
                .port(port)
                .dbname("postgres")
                .user(user)
                .password(password.expose())
                .ssl_mode(mode),
        )
        .await
    }

    pub async fn connect(config: &mut Config) -> Result<Self> {
        Self::connect_with(config, tls::client()?).await
    }

    pub async fn connect_with(config: &mut Config, tls: rustls::ClientConfig) -> Result<Self> {
        config.application_name("ballast-agent");
        let (client, connection) = timeout(DEADLINE, config.connect(MakeRustlsConnect::new(tls))).await??;
        let version =
            connection.parameter("server_version").and_then(|it| it.split(' ').next()).map(str::to_owned);
        // Its error also reaches whoever is waiting for a result.
        let connection = tokio::spawn(async move { drop(connection.await) });
        Ok(Self { client, connection, version })
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    /// `texts` are bound to `$1`, `$2` and so on.
    pub async fn rows(&self, sql: &str, texts: &[&str]) -> Result<Vec<Row>> {
        let parameters: Vec<(&(dyn ToSql + Sync), Type)> =
            texts.iter().map(|text| (text as _, Type::TEXT)).collect();
        Ok(timeout(DEADLINE, self.client.query_typed(sql, &parameters)).await??)
    }

    /// For a query that reads a whole table. There is no deadline: that may be of any size.
    pub async fn scan(&self, sql: &str) -> Result<Vec<Row>> {
        Ok(self.client.query_typed(sql, &[]).await?)
    }

    pub async fn major(&self) -> Result<u32> {
        Ok(self
            .value::<i32>("SELECT current_setting('server_version_num')::int / 10000", &[])
            .await?
            .unsigned_abs())
    }

    pub async fn row(&self, sql: &str, texts: &[&str]) -> Result<Row> {
        self.rows(sql, texts).await?.pop().ok_or_else(|| Error::Unexpected(format!("no row from: {sql}")))
    }

    pub async fn value<T: FromSqlOwned>(&self, sql: &str, texts: &[&str]) -> Result<T> {
        Ok(self.row(sql, texts).await?.try_get(0)?)
    }

    pub async fn column<T: FromSqlOwned>(&self, sql: &str, texts: &[&str]) -> Result<Vec<T>> {
        self.rows(sql, texts).await?.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    pub async fn execute(&self, statements: &str) -> Result<()> {
        Ok(timeout(DEADLINE, self.client.batch_execute(statements)).await??)
    }

    /// For several statements at once, and for PgBouncer's console, which has only the simple protocol.
    pub async fn simple_rows(&self, command: &str) -> Result<Vec<SimpleQueryRow>> {
        let messages = timeout(DEADLINE, self.client.simple_query(command)).await??;
        let row = |message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None };
        Ok(messages.into_iter().filter_map(row).collect())
    }

    /// For work that grows with the data.
    pub async fn execute_patiently(&self, statements: &str) -> Result<()> {
        Ok(timeout(LONG_DEADLINE, self.client.batch_execute(statements)).await??)
    }

    /// Asks until the answer is true, more slowly the longer that takes.
    pub async fn until(&self, condition: &str, texts: &[&str]) -> Result<()> {
        let started = tokio::time::Instant::now();
        while !self.value::<bool>(condition, texts).await? {
            sleep((started.elapsed() / 20).clamp(POLL, Duration::from_millis(500))).await;
        }
        Ok(())
    }

    /// The timeline that a primary writes, and how far it has flushed.
    pub async fn write_position(&self) -> Result<(Epoch, u64)> {
        let sql = "SELECT ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int, pg_current_wal_flush_lsn()";
        let row = self.row(sql, &[]).await?;
        Ok((Epoch(row.try_get::<_, i32>(0)?.cast_unsigned()), row.try_get::<_, PgLsn>(1)?.into()))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

/// On a connection of its own, so that giving up on it leaves no later query waiting.
pub async fn checkpoint(user: &str) -> Result<()> {
    Session::local(user).await?.execute_patiently("CHECKPOINT").await
}

/// The client's own text is only "db error".
pub fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(server), _) => format!("{}: {}", server.severity(), server.message()),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
