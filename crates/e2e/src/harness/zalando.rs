//! PostgreSQL in Zalando's dialect, as the engine suite sees it.

use anyhow::Result;
use tokio_postgres::Config;

use super::{Dialect, Engine, Feature, OtherMajor, Outlook, Setting, Sql, Stream};

pub struct Zalando(Sql);

impl Engine for Zalando {
    const NAME: &str = Sql::NAME;
    const TITLE: &str = "zalando";
    const DIALECT: Dialect = Dialect::Zalando;
    const CONTAINER: &str = "postgres";
    const SERVER: &str = Sql::SERVER;
    const WRITE_SERVICE: &str = "";
    const ADMINISTRATOR: &str = Sql::ADMINISTRATOR;
    const DATA_PATH: &str = Sql::DATA_PATH;
    const VITAL_FILES: &[&str] = Sql::VITAL_FILES;
    const FEATURES: &[Feature] = Sql::FEATURES;
    const STREAM: Option<Stream> = Sql::STREAM;
    const METRIC: &str = Sql::METRIC;
    const MINORS: [&str; 2] = Sql::MINORS;
    const OTHER_MAJOR: OtherMajor = Sql::OTHER_MAJOR;
    const RELOADED: Setting = Sql::RELOADED;
    const READ_AT_START: Setting = Sql::READ_AT_START;
    const INVALID: (Setting, &str) = Sql::INVALID;
    const RESERVED: Setting = Setting { name: "archive_command", value: "/bin/true" };

    type Login = Config;

    fn login(host: &str, password: &str) -> Config {
        Sql::login(host, password)
    }

    fn over_tls(login: Config) -> Config {
        Sql::over_tls(login)
    }

    fn as_user(login: Config, user: &str, password: &str, database: &str) -> Option<Config> {
        Sql::as_user(login, user, password, database)
    }

    async fn open(login: &Config) -> Result<Self> {
        Sql::open(login).await.map(Self)
    }

    async fn create_ledger(&self) -> Result<()> {
        self.0.create_ledger().await
    }

    async fn append(&self, id: u64) -> Result<()> {
        self.0.append(id).await
    }

    async fn ledger(&self) -> Result<Vec<u64>> {
        self.0.ledger().await
    }

    async fn outlook(&self) -> Result<Outlook> {
        self.0.outlook().await
    }

    async fn setting(&self, name: &str) -> Result<String> {
        self.0.setting(name).await
    }

    async fn persist(&self) -> Result<()> {
        self.0.persist().await
    }

    async fn has_persisted(&self) -> Result<()> {
        self.0.has_persisted().await
    }

    async fn customize(&self) -> Result<()> {
        self.0.customize().await
    }

    async fn is_customized(&self) -> Result<()> {
        self.0.is_customized().await
    }

    async fn synchronous_replicas(&self) -> Result<usize> {
        self.0.synchronous_replicas().await
    }
}
