//! MySQL as the engine suite sees it.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use mysql_async::{Conn, Opts, OptsBuilder, Row, SslOpts, prelude::Queryable};
use tokio::sync::Mutex;

use super::{Engine, Feature, OtherMajor, Outlook, Setting, Signer, Stream, consumer::CONSUMER, eventually};

/// An epoch's marker is numbered by the time, so it is far above any other transaction.
const FIRST_MARKER_NUMBER: u64 = 1 << 30;

pub struct MySql(Mutex<Conn>);

impl MySql {
    pub async fn run(&self, statements: &str) -> Result<()> {
        Ok(self.0.lock().await.query_drop(statements).await?)
    }

    /// The last of each row.
    pub async fn column(&self, query: &str) -> Result<Vec<String>> {
        let rows: Vec<Row> = self.0.lock().await.query(query).await?;
        rows.into_iter().map(|row| Ok(row.get_opt(row.len() - 1).context("no column")??)).collect()
    }

    pub async fn value(&self, query: &str) -> Result<String> {
        self.column(query).await?.pop().with_context(|| format!("no row from {query}"))
    }

    pub async fn expect(&self, query: &str, wanted: &str) -> Result<()> {
        let found = self.value(query).await?;
        ensure!(found == wanted, "{query} gives {found:?}, not {wanted:?}");
        Ok(())
    }

    /// How many members are sent the log under an account whose name ends with `ending`.
    async fn count_replicas(&self, ending: &str) -> Result<usize> {
        let senders = format!(
            "SELECT SUBSTRING_INDEX(user, '_', 2) FROM information_schema.processlist \
             WHERE command LIKE 'Binlog Dump%' AND user LIKE 'bl\\_%{ending}'"
        );
        Ok(BTreeSet::from_iter(self.column(&senders).await?).len())
    }
}

impl Engine for MySql {
    const NAME: &str = "mysql";
    const SERVER: &str = "mysqld";
    const WRITE_SERVICE: &str = "";
    const ADMINISTRATOR: &str = "root";
    const DATA_PATH: &str = "/var/lib/mysql";
    const VITAL_FILES: &[&str] = &["mysql.ibd"];
    const FEATURES: &[Feature] = &[Feature::Tls, Feature::Users, Feature::Backups, Feature::Archive];
    const STREAM: Option<Stream> = Some(Stream::BinaryLog);
    const METRIC: &str = "mysql_up";
    const KEEPS_OLD_PASSWORD: bool = true;
    const MINORS: [&str; 2] = ["8.4.0", "8.4.2"];
    const OTHER_MAJOR: OtherMajor = OtherMajor::Refused { version: "8.0.33", words: "the data belongs to" };
    const RELOADED: Setting = Setting { name: "binlog_expire_logs_seconds", value: "691200" };
    const READ_AT_START: Setting = Setting { name: "back_log", value: "250" };
    const INVALID: (Setting, &str) =
        (Setting { name: "expire_logs_days", value: "7" }, "unknown variable 'expire_logs_days=7'");
    const RESERVED: Setting = Setting { name: "sync_binlog", value: "0" };

    type Login = Opts;

    fn login(host: &str, password: &str) -> Opts {
        let options = OptsBuilder::default().ip_or_hostname(host).prefer_socket(false);
        let options = options.max_allowed_packet(Some(64 << 20)).wait_timeout(Some(28800));
        options.user(Some(Self::ADMINISTRATOR)).pass(Some(password)).into()
    }

    fn over_tls(login: Opts) -> Opts {
        let any = SslOpts::default().with_danger_accept_invalid_certs(true);
        OptsBuilder::from_opts(login).ssl_opts(any.with_danger_skip_domain_validation(true)).into()
    }

    fn as_user(login: Opts, user: &str, password: &str, database: &str) -> Option<Opts> {
        Some(
            OptsBuilder::from_opts(login)
                .user(Some(user))
                .pass(Some(password))
                .db_name(Some(database))
                .into(),
        )
    }

    async fn open(login: &Opts) -> Result<Self> {
        Ok(Self(Conn::new(login.clone()).await?.into()))
    }

    async fn create_ledger(&self) -> Result<()> {
        self.run("CREATE DATABASE IF NOT EXISTS test").await?;
        self.run("CREATE TABLE IF NOT EXISTS test.ledger (id bigint PRIMARY KEY)").await
    }

    async fn append(&self, id: u64) -> Result<()> {
        self.run(&format!("INSERT INTO test.ledger VALUES ({id})")).await
    }

    async fn ledger(&self) -> Result<Vec<u64>> {
        Ok(self.0.lock().await.query("SELECT id FROM test.ledger").await?)
    }

    async fn outlook(&self) -> Result<Outlook> {
        Ok(Outlook {
            is_primary: self.is_primary().await?,
            followers: self.count_replicas("").await?,
            version: self.value("SELECT @@version").await?,
            // The agent draws its password at each start. The uptime is too coarse to tell.
            started: self
                .value("SELECT SHA2(authentication_string, 256) FROM mysql.user WHERE user = 'ballast_agent'")
                .await?,
        })
    }

    async fn setting(&self, name: &str) -> Result<String> {
        self.value(&format!("SELECT @@global.{name}")).await
    }

    async fn persist(&self) -> Result<()> {
        self.run("SET PERSIST max_connect_errors = 150").await
    }

    async fn has_persisted(&self) -> Result<()> {
        self.expect("SELECT @@max_connect_errors", "150").await
    }

    async fn customize(&self) -> Result<()> {
        self.create_ledger().await?;
        self.run(&format!(
            "CREATE USER IF NOT EXISTS {CONSUMER} IDENTIFIED BY '{CONSUMER}'; GRANT REPLICATION SLAVE ON *.* TO {CONSUMER}; \
             CREATE TABLE IF NOT EXISTS test.ticks (id serial); \
             CREATE EVENT IF NOT EXISTS test.tick ON SCHEDULE EVERY 1 SECOND DO INSERT INTO test.ticks VALUES ()"
        ))
        .await?;
        let is_noted = "SELECT COUNT(*) FROM mysql.ballast_events";
        eventually("the event to be noted", async || self.expect(is_noted, "1").await).await
    }

    async fn is_customized(&self) -> Result<()> {
        let so_far = self.value("SELECT COUNT(*) FROM test.ticks").await?;
        let more = format!("SELECT COUNT(*) > {so_far} FROM test.ticks");
        eventually("the event to run", async || self.expect(&more, "1").await).await
    }

    async fn is_primary(&self) -> Result<bool> {
        Ok(self.value("SELECT @@read_only").await? == "0")
    }

    async fn synchronous_replicas(&self) -> Result<usize> {
        let waits = self.value("SHOW GLOBAL STATUS LIKE 'Rpl_semi_sync_source_status'").await? == "ON";
        if waits { self.count_replicas("ack").await } else { Ok(0) }
    }

    /// A change of role ends every session, so both statements are of one epoch.
    async fn append_and_sign(&self, id: u64) -> Result<Option<Signer>> {
        self.append(id).await?;
        let who = self.value("SELECT CONCAT(@@report_user, ' ', @@global.gtid_executed)").await?;
        let (server, executed) = who.split_once(' ').context("no GTIDs")?;
        let epochs = executed.split(',').filter_map(|group| {
            let (uuid, number) = group.trim().split_once(':')?;
            number.parse::<u64>().ok().filter(|it| *it >= FIRST_MARKER_NUMBER)?;
            u32::from_str_radix(uuid.replace('-', "").get(8..16)?, 16).ok()
        });
        Ok(Some(Signer { epoch: epochs.max().context("no marker")?, server: server.to_owned() }))
    }
}
