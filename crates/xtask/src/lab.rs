//! `cargo xtask lab`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};
use ballast_lab::shell::progress;
use ballast_lab::{Engines, Lab, Network, Node, NodeAction, Product, Setup, Timings};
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
            up(&options, Purpose::Use).await?;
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

/// What the lab is brought up for, which decides what is built.
#[derive(Clone, Copy)]
pub enum Purpose {
    Use,
    Demo,
    /// Tests, chaos or benchmarks.
    Suite,
}

impl Purpose {
    fn engines(self) -> Engines {
        match self {
            Self::Demo => Engines::One { engine: "postgresql", version: "18" },
            Self::Use | Self::Suite => Engines::All,
        }
    }

    /// The whole workspace is selected, so that every purpose shares one build of each dependency.
    fn build(self, options: &UpOptions) -> Result<Binaries> {
        let product =
            ["--bin=ballast-operator", "--bin=ballast-agent", "--bin=ballast-gateway", "--bin=ballast"];
        let runner = match self {
            Self::Use => None,
            Self::Demo | Self::Suite => Some("--bin=ballast-e2e"),
        };
        let product = product.into_iter().filter(|_| !options.bare);
        cargo::build_only(["--workspace", "--bin=ballast-labd"].into_iter().chain(product).chain(runner))
    }
}

pub async fn up(options: &UpOptions, purpose: Purpose) -> Result<(Lab, Binaries)> {
    ballast_lab::check_prerequisites()?;
    // Downloads leave the processor idle, so they run beside the compiler.
    let images = tokio::task::spawn_blocking(move || ballast_lab::prepare(purpose.engines()));
    progress("Building");
    let binaries = purpose.build(options)?;
    let optimised = cargo::PRODUCT.into_iter().chain(["--release"]);
    let optimised = options.release.then(|| cargo::build(optimised)).transpose()?;
    let network = if options.ipv6 { Network::Unusual } else { Network::Usual };
    let timings = if options.stock_timings { Timings::Stock } else { Timings::Quick };
    let lab = ballast_lab::up(&Setup {
        daemon: binaries.get("ballast-labd")?,
        revision: revision()?,
        timings,
        network,
        images: images.await??,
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
