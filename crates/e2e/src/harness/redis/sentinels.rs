//! Asking Sentinels.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::{Address, Login, Redis, Sentinel, Server, Way, server::Facts};
use crate::harness::{Database, Engine, eventually};

pub const SENTINEL_PORT: u16 = 26379;

#[derive(Clone)]
pub struct Sentinels {
    pub addresses: Vec<Address>,
    pub password: String,
    pub master_name: String,
}

/// Whom one Sentinel knows, dead or alive.
#[derive(Debug)]
pub struct Acquaintances {
    pub primary: Address,
    pub replicas: BTreeSet<Address>,
    pub sentinels: BTreeSet<Address>,
}

impl Sentinels {
    /// By the word of the first to answer.
    pub async fn primary(&self) -> Result<Address> {
        self.primary_by(&Server::any_of(&self.addresses, &self.password).await?).await
    }

    async fn primary_by(&self, sentinel: &Server) -> Result<Address> {
        let (host, port) = sentinel.ask(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", &self.master_name]).await?;
        Ok(Address { host, port })
    }

    /// Fails unless it could also lead a failover.
    pub async fn known_to(&self, address: &Address) -> Result<Acquaintances> {
        let sentinel = Server::connect(address, &self.password).await?;
        sentinel.run(&["SENTINEL", "CKQUORUM", &self.master_name]).await?;
        let list = async |what| -> Result<BTreeSet<Address>> {
            let all: Vec<BTreeMap<String, String>> =
                sentinel.ask(&["SENTINEL", what, &self.master_name]).await?;
            all.into_iter()
                .map(Facts)
                .map(|it| Ok(Address::new(it.get("ip")?, it.get("port")?.parse()?)))
                .collect()
        };
        Ok(Acquaintances {
            primary: self.primary_by(&sentinel).await?,
            replicas: list("REPLICAS").await?,
            sentinels: list("SENTINELS").await?,
        })
    }
}

impl Database<Redis<Sentinel>> {
    pub fn sentinel_group(&self) -> Self {
        self.group(Sentinel::COMPONENT)
    }

    /// Behind their Service.
    pub async fn sentinels(&self) -> Result<Sentinels> {
        let group = self.sentinel_group();
        let service =
            self.service_address(&format!("{}-{}", group.component_name(), Sentinel::COMPONENT)).await?;
        Ok(Sentinels {
            addresses: vec![Address::new(&service, SENTINEL_PORT)],
            password: group.secret(Redis::<Sentinel>::ADMINISTRATOR, "password").await?,
            master_name: self.component_name(),
        })
    }

    pub async fn login_by(&self, sentinels: Sentinels) -> Result<Login> {
        let password = self.secret(Redis::<Sentinel>::ADMINISTRATOR, "password").await?;
        Ok(Login { way: Way::Asking(sentinels), password })
    }

    /// Waits until every Sentinel knows every pod at its own address, and nobody who has gone.
    pub async fn sentinels_agree(&self) -> Result<()> {
        eventually("the Sentinels to know exactly who is there", async || {
            let servers = self.pod_addresses(super::PORT).await?;
            self.sentinels_know(servers, &self.sentinel_group().pod_addresses(SENTINEL_PORT).await?).await
        })
        .await
    }

    /// Both maps are by member.
    pub async fn sentinels_know(
        &self,
        mut servers: BTreeMap<String, Address>,
        sentinels: &BTreeMap<String, Address>,
    ) -> Result<()> {
        let (access, primary) = (self.sentinels().await?, servers.remove(&self.primary().await?));
        let replicas: BTreeSet<Address> = servers.into_values().collect();
        ensure!(!sentinels.is_empty(), "there are no Sentinels");
        for (member, address) in sentinels {
            let known = access.known_to(address).await?;
            let others: BTreeSet<Address> = sentinels.values().filter(|it| *it != address).cloned().collect();
            ensure!(
                Some(&known.primary) == primary.as_ref()
                    && known.replicas == replicas
                    && known.sentinels == others,
                "{member} has {known:?}, but there are {primary:?}, {replicas:?} and {others:?}"
            );
        }
        Ok(())
    }
}
