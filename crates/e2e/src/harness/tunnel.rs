//! Letting a plain client reach a server that speaks only TLS.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use futures::future::select_ok;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream, lookup_host},
    sync::Mutex,
    task::{JoinHandle, JoinSet},
};
use tokio_rustls::TlsConnector;

use super::{
    Site,
    tls::{Identity, verifying},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Plain,
    /// Whatever the server's certificate, since clients reach members by address.
    Tls,
}

enum Trust {
    /// It shows this certificate, if it is asked for one.
    Anyone(Option<Identity>),
    /// What this Secret holds at the time, as an application would. It shows the certificate in there.
    Secret(Box<Api<Secret>>, String),
}

impl Trust {
    async fn config(&self) -> Result<ClientConfig> {
        match self {
            Self::Anyone(None) => Ok(ballast_pki::client_for_any_name(None)?),
            Self::Anyone(Some(identity)) => Ok(identity.shown_by(ballast_pki::client_for_any_name(None)?)),
            Self::Secret(secrets, name) => {
                let data = secrets.get(name).await?.data.unwrap_or_default();
                let file = |key: &str| data.get(key).map(|it| &it.0).with_context(|| format!("no {key}"));
                let identity = Identity::parse(file("cert.pem")?, file("key.pem")?)?;
                Ok(identity.shown_by(verifying(str::from_utf8(file("ca.pem")?)?)?))
            }
        }
    }
}

pub struct Tunnel {
    /// It listens there, on the server's own port.
    pub host: String,
    address: SocketAddr,
    task: JoinHandle<()>,
}

impl Tunnel {
    /// It checks the server's name, and its authority against the Secret.
    pub async fn open(site: &Site, secret: &str, server: &str, port: u16) -> Result<Self> {
        Ok(Self::trusting(Trust::Secret(site.api().into(), secret.into()), server, port).await?)
    }

    async fn trusting(trust: Trust, server: &str, port: u16) -> io::Result<Self> {
        let host = Ipv4Addr::new(127, rand::random_range(1..255), rand::random(), rand::random_range(1..255));
        let listener = TcpListener::bind((host, port)).await?;
        let target = Arc::new((trust, server.to_owned()));
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let target = target.clone();
                connections.spawn(async move { relay(client, &target.0, &target.1, port).await });
            }
        });
        Ok(Self { host: host.to_string(), address: (host, port).into(), task })
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn relay(mut client: TcpStream, trust: &Trust, server: &str, port: u16) -> Result<()> {
    // A headless Service also names the pods of a node that is off, which never answer.
    let attempts =
        Vec::from_iter(lookup_host((server, port)).await?.map(|it| Box::pin(TcpStream::connect(it))));
    ensure!(!attempts.is_empty(), "{server} has no address");
    let socket = select_ok(attempts).await?.0;
    socket.set_nodelay(true).and(client.set_nodelay(true))?;
    let connector = TlsConnector::from(Arc::new(trust.config().await?));
    let mut stream = connector.connect(ServerName::try_from(server.to_owned())?, socket).await?;
    Ok(copy_bidirectional(&mut client, &mut stream).await.map(drop)?)
}

/// The tunnels of one session, by server. They close with the last clone.
#[derive(Clone, Default)]
pub struct Tunnels {
    open: Arc<Mutex<BTreeMap<(String, u16), Tunnel>>>,
    identity: Option<Identity>,
}

impl Tunnels {
    pub fn showing(identity: Option<Identity>) -> Self {
        Self { identity, ..Self::default() }
    }

    pub async fn to(&self, server: &str, port: u16) -> io::Result<SocketAddr> {
        Ok(match self.open.lock().await.entry((server.into(), port)) {
            Entry::Occupied(known) => known.get().address,
            Entry::Vacant(new) => {
                new.insert(Tunnel::trusting(Trust::Anyone(self.identity.clone()), server, port).await?)
                    .address
            }
        })
    }

    /// The `host:port` that a plain client is to connect to.
    pub async fn reach(&self, server: &str, port: u16, transport: Transport) -> io::Result<String> {
        Ok(match transport {
            Transport::Tls => self.to(server, port).await?.to_string(),
            Transport::Plain if server.contains(':') => format!("[{server}]:{port}"),
            Transport::Plain => format!("{server}:{port}"),
        })
    }
}

/// A Redis Cluster's client learns of servers as it goes, and asks its resolver about each.
impl redis::io::AsyncDNSResolver for Tunnels {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        host: &'b str,
        port: u16,
    ) -> redis::RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async move {
            let addresses: Box<dyn Iterator<Item = SocketAddr> + Send> =
                Box::new(std::iter::once(self.to(host, port).await?));
            Ok(addresses)
        })
    }
}
