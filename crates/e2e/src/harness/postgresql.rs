//! PostgreSQL as the engine suite sees it, and what only its own tests need.

use anyhow::{Context, Result};
use tokio_postgres::{Config, config::SslMode};

use super::{
    Database, Engine, Feature, OtherMajor, Outlook, Setting, Signer, Sql, Stream, consumer::CONSUMER,
    eventually,
};

impl Engine for Sql {
    const NAME: &str = "postgresql";
    const SERVER: &str = "postgres";
    const WRITE_SERVICE: &str = "postgresql";
    const ADMINISTRATOR: &str = "postgres";
    const DATA_PATH: &str = "/home/postgres/pgdata";
    const VITAL_FILES: &[&str] = &["global/pg_control"];
    const FEATURES: &[Feature] =
        &[Feature::Tls, Feature::Pooler, Feature::Users, Feature::Backups, Feature::Archive];
    const STREAM: Option<Stream> = Some(Stream::LogicalSlot);
    const METRIC: &str = "pg_up";
    const MINORS: [&str; 2] = ["17.5", "17.10"];
    const OTHER_MAJOR: OtherMajor = OtherMajor::InPlace { version: "18" };
    const RELOADED: Setting = Setting { name: "work_mem", value: "9MB" };
    const READ_AT_START: Setting = Setting { name: "max_connections", value: "250" };
    const INVALID: (Setting, &str) =
        (Setting { name: "vacuum_defer_cleanup_age", value: "5" }, "unrecognized configuration parameter");
    const RESERVED: Setting = Setting { name: "fsync", value: "off" };

    type Login = Config;

    fn login(host: &str, password: &str) -> Config {
        Config::new().host(host).user(Self::ADMINISTRATOR).dbname("postgres").password(password).clone()
    }

    fn over_tls(mut login: Config) -> Config {
        login.ssl_mode(SslMode::Require).clone()
    }

    fn through_pooler(mut login: Config) -> Config {
        login.port(6432).clone()
    }

    fn as_user(mut login: Config, user: &str, password: &str, database: &str) -> Option<Config> {
        Some(login.user(user).password(password).dbname(database).clone())
    }

    async fn open(login: &Config) -> Result<Self> {
        Self::connect(login).await
    }

    async fn create_ledger(&self) -> Result<()> {
        self.run("CREATE TABLE IF NOT EXISTS ledger (id bigint PRIMARY KEY)").await
    }

    async fn append(&self, id: u64) -> Result<()> {
        self.run(&format!("INSERT INTO ledger VALUES ({id})")).await
    }

    async fn ledger(&self) -> Result<Vec<u64>> {
        self.column("SELECT id FROM ledger").await?.iter().map(|id| Ok(id.parse()?)).collect()
    }

    async fn outlook(&self) -> Result<Outlook> {
        let followers = "SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming' \
            AND pid NOT IN (SELECT active_pid FROM pg_replication_slots WHERE active AND slot_type = 'logical')";
        Ok(Outlook {
            is_primary: self.is_primary().await?,
            followers: self.value(followers).await?.parse()?,
            version: self.value("SELECT split_part(current_setting('server_version'), ' ', 1)").await?,
            started: self.value("SELECT pg_postmaster_start_time()").await?,
        })
    }

    async fn setting(&self, name: &str) -> Result<String> {
        self.value(&format!("SHOW {name}")).await
    }

    async fn persist(&self) -> Result<()> {
        self.run("ALTER SYSTEM SET default_statistics_target = 150").await?;
        self.run("SELECT pg_reload_conf()").await
    }

    async fn has_persisted(&self) -> Result<()> {
        self.expect("SHOW default_statistics_target", "150").await
    }

    async fn customize(&self) -> Result<()> {
        for statement in [
            format!(
                "DROP ROLE IF EXISTS {CONSUMER}; CREATE USER {CONSUMER} REPLICATION PASSWORD '{CONSUMER}'"
            ),
            format!("SELECT pg_create_logical_replication_slot('{CONSUMER}', 'test_decoding')"),
        ] {
            self.run(&statement).await?;
        }
        Ok(())
    }

    async fn is_customized(&self) -> Result<()> {
        self.expect(&format!("SELECT count(*) FROM pg_replication_slots WHERE slot_name = '{CONSUMER}'"), "1")
            .await
    }

    async fn is_primary(&self) -> Result<bool> {
        Ok(self.value("SELECT pg_is_in_recovery()").await? == "f")
    }

    async fn synchronous_replicas(&self) -> Result<usize> {
        let counted =
            "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'quorum' AND state = 'streaming'";
        Ok(self.value(counted).await?.parse()?)
    }

    /// The server names its own timeline, which is its epoch, and its own volume.
    async fn append_and_sign(&self, id: u64) -> Result<Option<Signer>> {
        const WHO: &str = "('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int || ' ' || current_setting('primary_slot_name')";
        let who = self.value(&format!("INSERT INTO ledger VALUES ({id}) RETURNING {WHO}")).await?;
        let (epoch, server) = who.split_once(' ').context("no epoch")?;
        Ok(Some(Signer { epoch: epoch.parse()?, server: server.to_owned() }))
    }
}

impl Database {
    /// As an application would: by the URI in the Secret.
    pub async fn config(&self) -> Result<Config> {
        Ok(self.secret(Sql::ADMINISTRATOR, "uri").await?.parse()?)
    }

    pub async fn seed(&self) -> Result<()> {
        let seed = "CREATE TABLE IF NOT EXISTS seeded AS SELECT generate_series(1, 1000) id";
        eventually("the first rows", async || self.connect().await?.run(seed).await).await
    }

    /// Waits until every member has the rows of [`Database::seed`].
    pub async fn check_seed(&self) -> Result<()> {
        let digest = "SELECT count(*) || ':' || sum(id) FROM seeded";
        self.on_every_member(async |sql| sql.expect(digest, "1000:500500").await).await
    }
}
