//! Connections to this server and to the others. Every call has a deadline.

use std::{collections::BTreeMap, fmt, path::Path, time::Duration};

use ballast_model::{Endpoint, Password};
use redis::{
    AsyncConnectionConfig, ConnectionAddr, FromRedisValue, IntoConnectionInfo, Pipeline, RedisConnectionInfo,
    aio::MultiplexedConnection, io::tcp::TcpSettings,
};
use tokio::time::{Instant, timeout};

use super::{
    Result,
    accounts::{AGENT, PEER},
    info::Info,
};

pub const DEADLINE: Duration = Duration::from_secs(5);
/// For another member, which may be gone without a word.
const PEER_DEADLINE: Duration = Duration::from_millis(700);
const IDLE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl From<&Endpoint> for Address {
    fn from(endpoint: &Endpoint) -> Self {
        Self { host: endpoint.host.clone(), port: endpoint.port() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Endpoint { host: self.host.clone(), ports: vec![self.port] }.fmt(formatter)
    }
}

#[derive(Clone)]
pub struct Client {
    connection: MultiplexedConnection,
    deadline: Duration,
}

impl Client {
    pub async fn local(socket: &Path, password: &Password) -> Result<Self> {
        Self::connect(ConnectionAddr::Unix(socket.into()), AGENT, password, DEADLINE).await
    }

    pub async fn remote(address: &Address, password: &Password) -> Result<Self> {
        Self::connect(ConnectionAddr::Tcp(address.host.clone(), address.port), PEER, password, PEER_DEADLINE)
            .await
    }

    async fn connect(
        address: ConnectionAddr,
        user: &str,
        password: &Password,
        deadline: Duration,
    ) -> Result<Self> {
        let login = RedisConnectionInfo::default().set_username(user).set_password(password.expose());
        let target = address.into_connection_info()?.set_redis_settings(login);
        let client = redis::Client::open(target.set_tcp_settings(TcpSettings::default().set_nodelay(true)))?;
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let connection =
            timeout(deadline, client.get_multiplexed_async_connection_with_config(&config)).await??;
        Ok(Self { connection, deadline })
    }

    pub fn within(&self, deadline: Duration) -> Self {
        Self { deadline, ..self.clone() }
    }

    pub async fn ask<T: FromRedisValue>(&self, words: &[&str]) -> Result<T> {
        let mut command = redis::Cmd::new();
        Ok(timeout(self.deadline, command.arg(words).query_async(&mut self.connection.clone())).await??)
    }

    pub async fn tell(&self, words: &[&str]) -> Result<()> {
        self.ask(words).await
    }

    pub async fn ask_all<T: FromRedisValue>(&self, pipeline: &Pipeline) -> Result<T> {
        Ok(timeout(self.deadline, pipeline.query_async(&mut self.connection.clone())).await??)
    }

    pub async fn info(&self) -> Result<Info> {
        Ok(Info::parse(&self.ask::<String>(&["INFO", "server", "replication", "persistence"]).await?))
    }

    pub async fn follow(&self, primary: &Address) -> Result<()> {
        self.tell(&["REPLICAOF", &primary.host, &primary.port.to_string()]).await
    }

    /// A pool would otherwise keep a connection that can no longer write.
    pub async fn evict_clients(&self) -> Result<()> {
        self.tell(&["CLIENT", "KILL", "TYPE", "normal", "SKIPME", "yes"]).await
    }
}

/// Keeps a connection for as long as it works and is used.
#[derive(Default)]
pub struct Remotes(std::sync::Mutex<BTreeMap<Address, (Client, Instant)>>);

impl Remotes {
    pub async fn with<T>(
        &self,
        address: &Address,
        password: &Password,
        work: impl AsyncFnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        let kept = self.0.lock().ok().and_then(|mut kept| {
            kept.retain(|_, (_, used)| used.elapsed() < IDLE);
            kept.remove(address)
        });
        let client = match kept {
            Some((client, _)) => client,
            None => Client::remote(address, password).await?,
        };
        let result = work(&client).await?;
        self.0
            .lock()
            .iter_mut()
            .for_each(|kept| _ = kept.insert(address.clone(), (client.clone(), Instant::now())));
        Ok(result)
    }

    /// An address says nothing of who is there now, so the server has to say it.
    pub async fn is_primary(&self, address: &Address, password: &Password) -> bool {
        self.primary_at(address, password).await.is_some()
    }

    pub async fn is_same_primary(&self, one: &Address, other: &Address, password: &Password) -> bool {
        let Some(first) = self.primary_at(one, password).await else { return false };
        self.primary_at(other, password).await.is_some_and(|second| second.run_id == first.run_id)
    }

    async fn primary_at(&self, address: &Address, password: &Password) -> Option<Info> {
        let info = self.with(address, password, async |client| client.info().await).await;
        info.ok().filter(|info| info.primary.is_none())
    }
}
