//! A client's connection to one Redis server or Sentinel.

use std::{collections::BTreeMap, fmt, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::future::select_ok;
use redis::{
    AsyncConnectionConfig, Client, FromRedisValue, IntoConnectionInfo, RedisConnectionInfo,
    aio::MultiplexedConnection, cmd,
};

use crate::harness::Tunnels;

const CONNECT: Duration = Duration::from_secs(2);
const DEADLINE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn new(host: &str, port: u16) -> Self {
        Self { host: host.into(), port }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

pub struct Server {
    pub address: Address,
    pub(super) password: String,
    /// If it speaks TLS.
    pub(super) tunnels: Option<Tunnels>,
    connection: MultiplexedConnection,
}

/// Names and values, as INFO and Sentinel list them.
#[derive(Debug)]
pub struct Facts(pub(super) BTreeMap<String, String>);

impl Facts {
    pub fn get(&self, name: &str) -> Result<&str> {
        self.0.get(name).map(String::as_str).with_context(|| format!("no {name} in {:?}", self.0))
    }

    pub fn values(&self) -> impl Iterator<Item = &String> {
        self.0.values()
    }
}

impl Server {
    pub async fn connect(address: &Address, password: &str) -> Result<Self> {
        Self::connect_through(None, address, password).await
    }

    async fn connect_through(tunnels: Option<Tunnels>, address: &Address, password: &str) -> Result<Self> {
        let login = RedisConnectionInfo::default().set_password(password).set_skip_set_lib_name();
        let target = (address.host.clone(), address.port).into_connection_info()?.set_redis_settings(login);
        let mut limits = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT))
            .set_response_timeout(Some(DEADLINE));
        if let Some(tunnels) = &tunnels {
            limits = limits.set_dns_resolver(tunnels.clone());
        }
        let connection = Client::open(target)?.get_multiplexed_async_connection_with_config(&limits).await;
        let connection = connection.with_context(|| format!("connecting to {address}"))?;
        Ok(Self { address: address.clone(), password: password.into(), tunnels, connection })
    }

    /// The first to answer.
    pub async fn any_of(addresses: &[Address], password: &str) -> Result<Self> {
        Self::any_through(None, addresses, password).await
    }

    pub(super) async fn any_through(
        tunnels: Option<Tunnels>,
        addresses: &[Address],
        password: &str,
    ) -> Result<Self> {
        ensure!(!addresses.is_empty(), "there is no address to try");
        let attempt = |address| Box::pin(Self::connect_through(tunnels.clone(), address, password));
        Ok(select_ok(addresses.iter().map(attempt)).await?.0)
    }

    /// Another that has the same password.
    pub async fn peer(&self, address: &Address) -> Result<Self> {
        Self::connect_through(self.tunnels.clone(), address, &self.password).await
    }

    pub(super) fn connection(&self) -> MultiplexedConnection {
        self.connection.clone()
    }

    pub async fn ask<T: FromRedisValue>(&self, words: &[&str]) -> Result<T> {
        let (name, arguments) = words.split_first().context("no command")?;
        let answer = cmd(name).arg(arguments).query_async(&mut self.connection()).await;
        answer.with_context(|| format!("{} on {}", words.join(" "), self.address))
    }

    pub async fn run(&self, words: &[&str]) -> Result<()> {
        self.ask(words).await
    }

    /// For commands that answer in lines of `name:value`.
    pub async fn facts(&self, words: &[&str]) -> Result<Facts> {
        let text: String = self.ask(words).await?;
        let pairs = text.lines().filter_map(|line| line.split_once(':'));
        Ok(Facts(pairs.map(|(name, value)| (name.into(), value.into())).collect()))
    }
}
