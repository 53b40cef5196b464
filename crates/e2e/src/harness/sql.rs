//! A client's connection to PostgreSQL.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::{task::JoinHandle, time::timeout};
use tokio_postgres::{Client, Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

const DEADLINE: Duration = Duration::from_secs(60);

pub struct Sql {
    client: Client,
    connection: JoinHandle<()>,
}

impl Sql {
    /// With TLS if the server has it, and whatever its certificate.
    pub async fn connect(config: &Config) -> Result<Self> {
        Self::connect_by(config, ballast_pki::client_for_any_name(None)?).await
    }

    pub async fn connect_by(config: &Config, tls: rustls::ClientConfig) -> Result<Self> {
        let (client, connection) = config
            .clone()
            .connect_timeout(Duration::from_secs(2))
            .connect(MakeRustlsConnect::new(tls))
            .await?;
        Ok(Self { client, connection: tokio::spawn(async move { drop(connection.await) }) })
    }

    /// The first column of every row, as text.
    pub async fn column(&self, statements: &str) -> Result<Vec<String>> {
        let messages = timeout(DEADLINE, self.client.simple_query(statements))
            .await?
            .with_context(|| statements.to_owned())?;
        let first = |message| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or_default().to_owned()),
            _ => None,
        };
        Ok(messages.into_iter().filter_map(first).collect())
    }

    pub async fn value(&self, query: &str) -> Result<String> {
        self.column(query).await?.pop().with_context(|| format!("no row from {query}"))
    }

    pub async fn run(&self, statements: &str) -> Result<()> {
        self.column(statements).await.map(drop)
    }

    pub async fn expect(&self, query: &str, expected: &str) -> Result<()> {
        let found = self.value(query).await?;
        anyhow::ensure!(found == expected, "{query} gave {found:?}, not {expected:?}");
        Ok(())
    }
}

impl Drop for Sql {
    fn drop(&mut self) {
        self.connection.abort();
    }
}
