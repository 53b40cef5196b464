//! The agent's command line, which the operator writes into each pod.

use std::{net::IpAddr, path::PathBuf, str::FromStr};

use ballast_link::Peer;
use ballast_model::{Engine, Extensions, ExtraVolume, TlsScope, UpgradeTarget, Version, pod::env};

/// What the pod's spec tells its agent.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    #[arg(long, env = env::ENGINE)]
    pub engine: Engine,
    #[command(flatten)]
    pub software: Software,
    #[arg(long, env = env::UPGRADE, value_parser = |json: &str| serde_json::from_str::<UpgradeTarget>(json))]
    pub upgrade: Option<UpgradeTarget>,
    #[arg(long, env = env::NAMESPACE)]
    pub namespace: String,
    #[arg(long, env = env::COMPONENT)]
    pub component: String,
    #[arg(long, env = env::MEMBER)]
    pub member: String,
    #[arg(long, env = env::POD_UID)]
    pub pod_uid: String,
    #[arg(long, env = env::POD_IP)]
    pub pod_ip: IpAddr,
    /// A member's name followed by this resolves to it.
    #[arg(long, env = env::PEER_DOMAIN)]
    pub peer_domain: String,
    /// A name that resolves to every operator replica.
    #[arg(long, env = env::OPERATOR)]
    pub operator: String,
    #[arg(long, env = env::VOLUME)]
    pub volume: PathBuf,
    #[arg(long, env = env::EXTRA_VOLUMES, default_value = "[]")]
    pub extra_volumes: ExtraVolumes,
    #[arg(long, env = env::VOLUME_BYTES)]
    pub volume_bytes: u64,
    #[arg(long, env = env::MEMORY_BYTES)]
    pub memory_bytes: Option<u64>,
    #[arg(long, env = env::TLS)]
    pub tls: Option<TlsScope>,
    #[arg(long, env = env::EXPORTER_PORT)]
    pub exporter_port: Option<u16>,
    #[arg(long, env = env::INSPECTS)]
    pub inspects: bool,
    #[arg(long, env = env::INHERITS)]
    pub inherits: Option<String>,
    /// An add-on's server.
    #[arg(last = true)]
    pub command: Vec<String>,
}

/// Which of an image's programs to run.
#[derive(Clone, Debug, clap::Args)]
pub struct Software {
    #[arg(id = "engine_version", long = "engine-version", env = env::VERSION)]
    pub version: Option<Version>,
    #[arg(long, env = env::EXTENSIONS, default_value = "{}", value_parser = |json: &str| serde_json::from_str::<Extensions>(json))]
    pub extensions: Extensions,
}

#[derive(Clone, Debug)]
pub struct ExtraVolumes(pub Vec<ExtraVolume>);

impl FromStr for ExtraVolumes {
    type Err = serde_json::Error;

    fn from_str(json: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(json).map(Self)
    }
}

impl Options {
    /// Who this agent and its peers are to each other.
    pub fn peer(&self) -> Peer<'_> {
        Peer::Agent { namespace: &self.namespace, component: &self.component }
    }
}
