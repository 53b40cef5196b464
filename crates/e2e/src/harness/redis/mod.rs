//! Redis as the engine suite sees it, in each of its topologies.

mod nodes;
mod sentinels;
mod server;
mod topology;
mod usage;
mod valkey;

use std::{collections::BTreeMap, marker::PhantomData, ops::Deref, time::Duration};

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use redis::{cluster::ClusterClient, cluster_async::ClusterConnection, cmd, pipe};
use tokio::sync::OnceCell;

pub use self::{
    nodes::ClusterNode,
    sentinels::{SENTINEL_PORT, Sentinels},
    server::{Address, Server},
    topology::{Cluster, Replicas, Sentinel, Standalone, Topology},
    valkey::Valkey,
};
use super::{
    Database, Engine, Feature, Layout, Manifest, OrdinaryUse, OtherMajor, Outlook, Setting, Tunnels,
};

pub const PORT: u16 = 6379;
/// Where members reach each other over TLS.
pub const MEMBERS_PORT: u16 = 6380;
const LEDGER: &str = "ledger:";

pub struct Redis<T> {
    server: Server,
    /// Opened by the first write to a Cluster.
    routed: OnceCell<ClusterConnection>,
    topology: PhantomData<T>,
}

#[derive(Clone)]
pub struct Login {
    pub way: Way,
    pub password: String,
}

/// How a client finds its server.
#[derive(Clone)]
pub enum Way {
    AnyOf(Vec<Address>),
    OverTls(Vec<Address>),
    Asking(Sentinels),
}

impl<T> Deref for Redis<T> {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl<T: Topology> Engine for Redis<T> {
    const NAME: &str = "redis";
    const TITLE: &str = T::TITLE;
    const COMPONENT: &str = if Self::IS_CLUSTER { "shard" } else { "redis" };
    const CONTAINER: &str = if Self::IS_CLUSTER { "redis-cluster" } else { "redis" };
    const LAYOUT: Layout = T::LAYOUT;
    const SERVER: &str = "redis-server";
    const WRITE_SERVICE: &str = "redis";
    const ADMINISTRATOR: &str = "default";
    const DATA_PATH: &str = "/data";
    const VITAL_FILES: &[&str] = &[".rdb", ".aof"];
    const FEATURES: &[Feature] = &[Feature::Tls, Feature::Backups];
    const ORDINARY_USE: Option<OrdinaryUse<Self>> = Some(|db| Box::pin(db.survives_ordinary_use()));
    const METRIC: &str = "redis_up";
    const IS_SYNCHRONOUS: bool = false;
    const KEEPS_OLD_PASSWORD: bool = true;
    /// A Cluster's client connects to every node before it writes, and waits for those that are off.
    const DEADLINE: Duration = Duration::from_millis(if Self::IS_CLUSTER { 5000 } else { 250 });
    const MINORS: [&str; 2] = ["7.2.4", "7.2.11"];
    const OTHER_MAJOR: OtherMajor = OtherMajor::Opens { version: "8.6.3", runs: "8.6.2" };
    const RELOADED: Setting = Setting { name: "maxclients", value: "900" };
    /// A Cluster has one database, whatever it is told.
    const READ_AT_START: Setting = match Self::IS_CLUSTER {
        true => Setting { name: "tcp-backlog", value: "600" },
        false => Setting { name: "databases", value: "32" },
    };
    const INVALID: (Setting, &str) =
        (Setting { name: "maxmemory-policy", value: "oldest" }, "must be one of the following");
    const RESERVED: Setting = Setting { name: "port", value: "7000" };

    type Login = Login;

    fn shape(manifest: Manifest) -> Manifest {
        T::shape(topology::small(manifest))
    }

    fn login(host: &str, password: &str) -> Login {
        Self::login_to_any(&[host.to_owned()], password)
    }

    fn login_to_any(hosts: &[String], password: &str) -> Login {
        let addresses = hosts.iter().map(|host| Address::new(host, PORT)).collect();
        Login { way: Way::AnyOf(addresses), password: password.into() }
    }

    fn over_tls(login: Login) -> Login {
        match login.way {
            Way::AnyOf(addresses) => Login { way: Way::OverTls(addresses), ..login },
            Way::OverTls(_) | Way::Asking(_) => login,
        }
    }

    async fn open(Login { way, password }: &Login) -> Result<Self> {
        let server = match way {
            Way::AnyOf(addresses) => Server::any_of(addresses, password).await?,
            Way::OverTls(addresses) => {
                Server::any_through(Some(Tunnels::default()), addresses, password).await?
            }
            Way::Asking(sentinels) => Server::connect(&sentinels.primary().await?, password).await?,
        };
        Ok(Self { server, routed: OnceCell::new(), topology: PhantomData })
    }

    async fn create_ledger(&self) -> Result<()> {
        self.run(&["PING"]).await
    }

    async fn append(&self, id: u64) -> Result<()> {
        self.set(&format!("{LEDGER}{id}"), &id.to_string()).await
    }

    async fn ledger(&self) -> Result<Vec<u64>> {
        let mut ids = Self::ledger_on(self).await?;
        if Self::IS_CLUSTER {
            let nodes = self.nodes().await?;
            let own = nodes.iter().find(|node| node.is_myself).context("it does not list itself")?.shard();
            for other in nodes.iter().filter(|node| !node.slots.is_empty() && node.id != own) {
                ids.extend(Self::ledger_on(&self.peer(&other.address).await?).await?);
            }
        }
        Ok(ids)
    }

    async fn outlook(&self) -> Result<Outlook> {
        let facts = self.facts(&["INFO", "server", "replication"]).await?;
        Ok(Outlook {
            is_primary: facts.get("role")? == "master",
            followers: facts.values().filter(|it| it.contains(",state=online,")).count(),
            version: facts.get("redis_version")?.into(),
            started: facts.get("run_id")?.into(),
        })
    }

    async fn setting(&self, name: &str) -> Result<String> {
        let mut pair: Vec<String> = self.ask(&["CONFIG", "GET", name]).await?;
        pair.pop().with_context(|| format!("the server knows no {name}"))
    }

    async fn persist(&self) -> Result<()> {
        self.make_reader("auditor", "by hand").await
    }

    async fn has_persisted(&self) -> Result<()> {
        self.peer(&self.address).await?.run(&["AUTH", "auditor", "by hand"]).await
    }
}

impl<T: Topology> Database<Redis<T>> {
    /// Where its pods listen, by member.
    pub async fn pod_addresses(&self, port: u16) -> Result<BTreeMap<String, Address>> {
        let mut addresses = BTreeMap::new();
        for member in self.pods().await?.iter().map(ResourceExt::name_any) {
            addresses.insert(member.clone(), Address::new(&self.address_of(&member).await?, port));
        }
        Ok(addresses)
    }
}

impl<T: Topology> Redis<T> {
    const IS_CLUSTER: bool = matches!(T::LAYOUT, Layout::Sharded);

    /// In a Cluster, on whichever shard has the key.
    pub async fn set(&self, key: &str, value: &str) -> Result<()> {
        if !Self::IS_CLUSTER {
            return self.run(&["SET", key, value]).await;
        }
        let mut routed = self.routed.get_or_try_init(|| self.route()).await?.clone();
        cmd("SET").arg(key).arg(value).exec_async(&mut routed).await.with_context(|| format!("SET {key}"))
    }

    async fn route(&self) -> Result<ClusterConnection> {
        let second = Duration::from_secs(1);
        let mut client = ClusterClient::builder([(self.address.host.clone(), self.address.port)]);
        if let Some(tunnels) = &self.tunnels {
            client = client.async_dns_resolver(tunnels.clone());
        }
        let client = client.password(&self.password).connection_timeout(second).response_timeout(second * 2);
        Ok(client.retries(4).min_retry_wait(10).max_retry_wait(100).build()?.get_async_connection().await?)
    }

    /// Reads each value too, which a Cluster refuses for a key that was left on the wrong shard.
    async fn ledger_on(server: &Server) -> Result<Vec<u64>> {
        if Self::IS_CLUSTER {
            server.run(&["READONLY"]).await?;
        }
        let keys: Vec<String> = server.ask(&["KEYS", &format!("{LEDGER}*")]).await?;
        let mut ids = Vec::new();
        for keys in keys.chunks(1000) {
            let mut reads = pipe();
            for key in keys {
                reads.get(key);
            }
            let values = reads.query_async::<Vec<u64>>(&mut server.connection()).await;
            for (key, id) in keys.iter().zip(values.with_context(|| format!("reading {}", server.address))?) {
                ensure!(*key == format!("{LEDGER}{id}"), "{key} is {id} on {}", server.address);
                ids.push(id);
            }
        }
        Ok(ids)
    }
}
