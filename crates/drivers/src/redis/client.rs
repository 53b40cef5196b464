//! Connections to this server and to the others. Every call has a deadline.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use ballast_engines::redis::MEMBERS_PORT;
use ballast_model::{Password, TlsScope};
use ballast_protocol::elected::redis::{Address, Info, nodes::PodPorts};
use redis::{
    AsyncConnectionConfig, FromRedisValue, Pipeline, RedisConnectionInfo, aio::MultiplexedConnection,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, UnixStream},
    time::{Instant, timeout},
};
use tokio_rustls::TlsConnector;

use super::{
    Result,
    accounts::{AGENT, PEER},
    layout::{BUS_PORT, PORT},
};
use crate::{task::Task, tls};

pub const DEADLINE: Duration = Duration::from_secs(5);
/// For another member, which may be gone without a word.
const PEER_DEADLINE: Duration = Duration::from_millis(700);
const IDLE: Duration = Duration::from_secs(30);

pub fn pod_ports() -> PodPorts {
    let has_own_port = tls::scope() == Some(TlsScope::Members);
    PodPorts { clients: PORT, members: if has_own_port { MEMBERS_PORT } else { PORT }, bus: BUS_PORT }
}

#[derive(Clone)]
pub struct Client {
    connection: MultiplexedConnection,
    deadline: Duration,
    _traffic: Arc<Task>,
}

impl Client {
    pub async fn local(socket: &Path, password: &Password) -> Result<Self> {
        Self::local_as(socket, AGENT, password).await
    }

    pub async fn local_as(socket: &Path, user: &str, password: &Password) -> Result<Self> {
        timeout(DEADLINE, async {
            Self::over(UnixStream::connect(socket).await?, user, password, DEADLINE).await
        })
        .await?
    }

    pub async fn remote(address: &Address, password: &Password) -> Result<Self> {
        let connect = async {
            let socket = TcpStream::connect((address.host.as_str(), address.port)).await?;
            socket.set_nodelay(true)?;
            if !tls::is_on() {
                return Self::over(socket, PEER, password, PEER_DEADLINE).await;
            }
            let name = socket.peer_addr()?.ip().into();
            let stream = TlsConnector::from(Arc::new(tls::client()?)).connect(name, socket).await?;
            Self::over(stream, PEER, password, PEER_DEADLINE).await
        };
        timeout(PEER_DEADLINE, connect).await?
    }

    async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        user: &str,
        password: &Password,
        deadline: Duration,
    ) -> Result<Self> {
        let login = RedisConnectionInfo::default().set_username(user).set_password(password.expose());
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let (connection, traffic) = MultiplexedConnection::new_with_config(&login, stream, config).await?;
        Ok(Self { connection, deadline, _traffic: Arc::new(Task::spawn(traffic)) })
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
