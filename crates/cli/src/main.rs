//! The `ballast` command line. It shows what the operator has recorded, and decides nothing.

mod explain;

use std::{
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use anyhow::Context;
use ballast_api::{Component, kubeblocks::Cluster, labels};
use clap::{Parser, Subcommand};
use kube::{
    Api, Client, Config, ResourceExt,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
};

const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    /// The namespace; by default that of the context.
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// The kubeconfig context; by default the current one.
    #[arg(long, global = true)]
    context: Option<String>,
    /// The kubeconfig file; by default the one that kubectl reads.
    #[arg(long, global = true)]
    kubeconfig: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show a cluster's members, and what it is waiting for.
    Explain { name: String },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let text =
        tokio::time::timeout(DEADLINE, run(arguments)).await.context("the API server did not answer")??;
    Ok(io::stdout().write_all(text.as_bytes())?)
}

async fn run(arguments: Arguments) -> anyhow::Result<String> {
    let file = arguments.kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
    let options = KubeConfigOptions { context: arguments.context, ..Default::default() };
    let config = Config::from_custom_kubeconfig(file, &options).await?;
    let namespace = arguments.namespace.unwrap_or_else(|| config.default_namespace.clone());
    let client = Client::try_from(config)?;
    let Command::Explain { name } = arguments.command;
    let cluster = Api::<Cluster>::namespaced(client.clone(), &namespace).get_opt(&name).await?;
    let cluster =
        cluster.with_context(|| format!("there is no cluster {name:?} in the namespace {namespace:?}"))?;
    let owned =
        ListParams::default().labels(&format!("{}={}", labels::OWNER, cluster.uid().unwrap_or_default()));
    let components = Api::<Component>::namespaced(client, &namespace).list(&owned).await?;
    Ok(explain::tree(&cluster, &components.items, jiff::Timestamp::now()))
}
