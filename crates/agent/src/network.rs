//! What the agent's connections have in common.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use ballast_link::Identity;
use ballast_model::{Tls, pod};
use tokio::{
    net::{TcpListener, lookup_host},
    time::timeout,
};

const LOOKUP: Duration = Duration::from_secs(10);

pub fn identity() -> io::Result<Identity> {
    Identity::mounted(pod::TLS_DIR.as_ref(), pod::AGENT_FILES)
}

pub fn server_certificate() -> io::Result<Tls> {
    Ok(Identity::mounted(pod::TLS_DIR.as_ref(), pod::SERVER_FILES)?.0)
}

pub async fn resolve(host: &str) -> io::Result<Vec<SocketAddr>> {
    Ok(timeout(LOOKUP, lookup_host((host, pod::AGENT_PORT))).await??.collect())
}

/// On every address of the pod's own family.
pub async fn listen(pod_ip: IpAddr, port: u16) -> io::Result<TcpListener> {
    let any: IpAddr =
        if pod_ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    TcpListener::bind((any, port)).await
}
