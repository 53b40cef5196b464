//! The Valkey add-on as the engine suite sees it. Its clients are Redis Cluster's.

use std::{ops::Deref, time::Duration};

use anyhow::Result;
use serde_json::json;

use super::{Cluster, Login, Redis, Server};
use crate::harness::{Engine, Layout, Manifest, OtherMajor, Outlook, Setting};

type Client = Redis<Cluster>;

pub struct Valkey(pub Client);

impl Deref for Valkey {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}

impl Engine for Valkey {
    const NAME: &str = "valkey";
    const ADDON: Option<&str> = Some("valkey");
    const COMPONENT: &str = "shard";
    const LAYOUT: Layout = Layout::Sharded;
    const SERVER: &str = "valkey-server";
    const WRITE_SERVICE: &str = "";
    const ADMINISTRATOR: &str = "default";
    const DATA_PATH: &str = "/data";
    const IS_SYNCHRONOUS: bool = false;
    const KEEPS_OLD_PASSWORD: bool = true;
    const DEADLINE: Duration = Client::DEADLINE;
    const MINORS: [&str; 2] = ["9.0.3", "9.1.0"];
    const OTHER_MAJOR: OtherMajor = OtherMajor::Refused { version: "10", words: "is not offered" };
    const RELOADED: Setting = Setting { name: "appendfsync", value: "no" };
    const READ_AT_START: Setting = Client::READ_AT_START;
    const INVALID: (Setting, &str) = Client::INVALID;
    const RESERVED: Setting = Setting { name: "timeout", value: "1\nport 1" };

    type Login = Login;

    fn shape(manifest: Manifest) -> Manifest {
        let resources = json!({"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}});
        manifest.component("resources", resources).sharded(Self::COMPONENT, 3)
    }

    fn login(host: &str, password: &str) -> Login {
        Client::login(host, password)
    }

    fn login_to_any(hosts: &[String], password: &str) -> Login {
        Client::login_to_any(hosts, password)
    }

    async fn open(login: &Login) -> Result<Self> {
        Client::open(login).await.map(Self)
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
        let version = self.0.facts(&["INFO", "server"]).await?.get("valkey_version")?.into();
        Ok(Outlook { version, ..self.0.outlook().await? })
    }

    async fn setting(&self, name: &str) -> Result<String> {
        self.0.setting(name).await
    }
}
