//! ZooKeeper as the engine suite sees it.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use zookeeper_client::{Acls, Client, CreateMode, CreateOptions, Error, SaslOptions};

use super::{Engine, Feature, Manifest, OtherMajor, Outlook, Setting, Transport, Tunnels};

const OPEN: CreateOptions = CreateMode::Persistent.with_acls(Acls::anyone_all());
const PATIENCE: Duration = Duration::from_secs(10);
/// A list of children has to fit into one packet.
const BUCKETS: u64 = 16;

pub struct ZooKeeper<const IS_FIXED: bool = false> {
    pub client: Client,
    address: String,
    _tunnels: Tunnels,
}

#[derive(Clone)]
pub struct Login {
    host: String,
    password: String,
    transport: Transport,
}

/// Version 3.4.
pub type Fixed = ZooKeeper<true>;

impl<const IS_FIXED: bool> ZooKeeper<IS_FIXED> {
    /// The value after `name` in the answer to a four-letter word.
    async fn ask(&self, word: &str, name: &str) -> Result<String> {
        let exchange = async {
            let (mut socket, mut answer) = (TcpStream::connect(&self.address).await?, String::new());
            socket.write_all(word.as_bytes()).await?;
            socket.read_to_string(&mut answer).await?;
            let value = answer.lines().find_map(|line| line.strip_prefix(name));
            value.map(|it| it.trim().to_owned()).with_context(|| format!("no {name} in {answer}"))
        };
        timeout(PATIENCE, exchange).await?
    }

    /// Makes a node, unless it is there.
    pub async fn ensure(&self, path: &str) -> Result<()> {
        match self.client.create(path, b"", &OPEN).await {
            Ok(_) | Err(Error::NodeExists) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

impl<const IS_FIXED: bool> Engine for ZooKeeper<IS_FIXED> {
    const NAME: &str = "zookeeper";
    const TITLE: &str = if IS_FIXED { "zookeeper_3_4" } else { Self::NAME };
    const SERVER: &str = "java";
    const WRITE_SERVICE: &str = "";
    const ADMINISTRATOR: &str = "admin";
    const DATA_PATH: &str = "/bitnami/zookeeper/data";
    const VITAL_FILES: &[&str] = &["/snapshot.", "/log."];
    const FEATURES: &[Feature] =
        if IS_FIXED { &[Feature::Backups] } else { &[Feature::Tls, Feature::Backups] };
    const ANY_MEMBER_WRITES: bool = true;
    const HANDS_OVER: bool = false;
    const RELOADS: bool = false;
    const KEEPS_OLD_PASSWORD: bool = true;
    const DEADLINE: Duration = Duration::from_secs(1);
    const MINORS: [&str; 2] = if IS_FIXED { ["3.4", "3.4"] } else { ["3.8", "3.9"] };
    const OTHER_MAJOR: OtherMajor = OtherMajor::Refused { version: "3.4.14", words: "the data belongs to" };
    const RELOADED: Setting = Setting { name: "maxClientCnxns", value: "200" };
    const READ_AT_START: Setting = Setting { name: "maxSessionTimeout", value: "50000" };
    const INVALID: (Setting, &str) = (Setting { name: "initLimit", value: "many" }, "NumberFormatException");
    const RESERVED: Setting = Setting { name: "dataDir", value: "/tmp" };

    type Login = Login;

    fn shape(manifest: Manifest) -> Manifest {
        if IS_FIXED { manifest.component("serviceVersion", "3.4.14") } else { manifest }
    }

    fn login(host: &str, password: &str) -> Login {
        Login { host: host.into(), password: password.into(), transport: Transport::Plain }
    }

    fn over_tls(login: Login) -> Login {
        Login { transport: Transport::Tls, ..login }
    }

    async fn open(Login { host, password, transport }: &Login) -> Result<Self> {
        let (tunnels, sasl) =
            (Tunnels::default(), SaslOptions::digest_md5(Self::ADMINISTRATOR, password.clone()));
        let address = tunnels.reach(host, 2181, *transport).await?;
        let connector =
            Client::connector().with_sasl(sasl).with_fail_eagerly().with_session_timeout(PATIENCE);
        let connector = if IS_FIXED { connector.with_server_version(3, 4, 0) } else { connector };
        Ok(Self {
            client: timeout(PATIENCE, connector.connect(&address)).await??,
            address,
            _tunnels: tunnels,
        })
    }

    async fn create_ledger(&self) -> Result<()> {
        for bucket in 0..BUCKETS {
            self.ensure(&format!("/ledger-{bucket}")).await?;
        }
        Ok(())
    }

    async fn append(&self, id: u64) -> Result<()> {
        Ok(self.client.create(&format!("/ledger-{}/{id}", id % BUCKETS), b"", &OPEN).await.map(drop)?)
    }

    async fn ledger(&self) -> Result<Vec<u64>> {
        self.client.sync("/").await?;
        let list = async |bucket| self.client.list_children(&format!("/ledger-{bucket}")).await;
        let names: Vec<String> = stream::iter(0..BUCKETS).then(list).try_concat().await?;
        names.iter().map(|name| Ok(name.parse()?)).collect()
    }

    async fn outlook(&self) -> Result<Outlook> {
        let mode = self.ask("srvr", "Mode:").await?;
        Ok(Outlook {
            is_primary: mode == "leader" || mode == "standalone",
            followers: if mode == "leader" {
                self.ask("mntr", "zk_synced_followers").await?.parse()?
            } else {
                0
            },
            version: self.ask("srvr", "Zookeeper version:").await?,
            // It tells nothing of the kind, and every change of a setting restarts it.
            started: String::new(),
        })
    }

    async fn setting(&self, name: &str) -> Result<String> {
        self.ask("conf", &format!("{name}=")).await
    }
}
