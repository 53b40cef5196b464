//! `cargo xtask lab`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};
use ballast_lab::shell::progress;
use ballast_lab::{Lab, Network, Node, NodeAction, Product, Setup, Timings};
use clap::{Args, Subcommand};

use crate::cargo::{self, Binaries};
use crate::{digest, root};

#[derive(Subcommand)]
pub enum LabTask {
    /// Start or heal the lab, then build this tree and install it
    Up(UpOptions),
    /// Remove the lab and its data; downloads stay cached
    Down,
    /// Print export lines for KUBECONFIG and PATH
    Env,
    /// Run a command on the client host, where Services and cluster DNS work
    Run {
        program: OsString,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Cause or end a fault on a node
    Node {
        /// off, on, cut, break-cni, heal, freeze or thaw
        action: NodeAction,
        /// node1, node2 or node3
        node: Node,
    },
}

#[derive(Args, Default)]
pub struct UpOptions {
    /// Start only Kubernetes: do not build or install Ballast
    #[arg(long)]
    bare: bool,
    /// Keep Kubernetes' own node grace period and restart back-off, for benchmarks
    #[arg(long)]
    stock_timings: bool,
    /// Build the operator's image with optimisations, for benchmarks
    #[arg(long, conflicts_with = "bare")]
    release: bool,
    /// Use only IPv6, and another cluster domain than cluster.local
    #[arg(long)]
    pub ipv6: bool,
}

impl UpOptions {
    pub fn for_benchmark(release: bool) -> Self {
        Self { bare: false, stock_timings: true, release, ipv6: false }
    }
}

pub async fn run(task: LabTask) -> Result<()> {
    match task {
        LabTask::Up(options) => {
            up(&options).await?;
            progress("The lab is up. To use it: eval \"$(cargo xtask lab env)\"");
            Ok(())
        }
        LabTask::Down => ballast_lab::down(),
        LabTask::Env => {
            let lab = Lab::open()?;
            println!("export KUBECONFIG={}", lab.kubeconfig().display());
            println!("export PATH=\"{}:$PATH\"", lab.bin_dir().display());
            Ok(())
        }
        LabTask::Run { program, arguments } => {
            Err(Lab::open()?.client_command(program)?.args(arguments).exec())
                .context("cannot enter the client host")
        }
        LabTask::Node { action, node } => Lab::open()?.node(node, action).await,
    }
}

pub async fn up(options: &UpOptions) -> Result<(Lab, Binaries)> {
    ballast_lab::check_prerequisites()?;
    progress("Building");
    let binaries = cargo::build([if options.bare { "--package=ballast-lab" } else { "--workspace" }])?;
    let optimised = cargo::PRODUCT.into_iter().chain(["--release"]);
    let optimised = options.release.then(|| cargo::build(optimised)).transpose()?;
    let network = if options.ipv6 { Network::Unusual } else { Network::Usual };
    let timings = if options.stock_timings { Timings::Stock } else { Timings::Quick };
    let lab = ballast_lab::up(&Setup {
        daemon: binaries.get("ballast-labd")?,
        revision: revision()?,
        timings,
        network,
    })?;
    if !options.bare {
        progress("Installing Ballast");
        let chart = root().join("charts/ballast");
        let operator = optimised.as_ref().unwrap_or(&binaries).operator()?;
        lab.deploy(Product { binaries: operator, cli: binaries.get("ballast")?, chart }).await?;
    }
    Ok((lab, binaries))
}

/// Taken from the lab's sources. Its binary would also differ between checkouts and package selections.
fn revision() -> Result<String> {
    digest(&root().join("crates/lab"))
}
