//! Ballast's developer commands: `cargo xtask help`.
//!
//! `bench`, `image`, `lab`, `lint` and `test` are the commands of those names. They build with `cargo` and `released`,
//! and run `ballast-e2e` through `suite`.

mod bench;
mod cargo;
mod image;
mod lab;
mod lint;
mod released;
mod suite;
mod test;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use ballast_lab::shell::Run;
use clap::{Args, Parser};
use sha2::{Digest, Sha256};

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Ballast's developer commands")]
enum Task {
    /// Bring up the lab and show a PostgreSQL surviving the loss of its primary's node
    Demo,
    /// Run the unit tests, then the end-to-end tests on the lab
    Test(test::Options),
    /// Simulate failover under random faults; `sim --help` lists the arguments
    #[command(disable_help_flag = true)]
    Sim(Passed),
    /// Cause faults on the lab, and check every acknowledged write; `--engine` picks the engine
    Chaos(Passed),
    /// Run a benchmark
    #[command(subcommand)]
    Bench(bench::Benchmark),
    /// Check formatting, Rust lints, shell scripts, workflows and the chart
    Lint,
    /// Run a real three-node Kubernetes on this machine
    #[command(subcommand)]
    Lab(lab::LabTask),
    /// Build the operator's image as an OCI archive, without Docker
    Image(image::ImageOptions),
    /// Generate the CRDs from the Rust types
    Crds,
}

#[derive(Args)]
struct Passed {
    /// Passed on unchanged
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run(Task::parse()).await.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

async fn run(task: Task) -> Result<ExitCode> {
    let outcome = match task {
        Task::Demo => suite::demo().await,
        Task::Test(options) => return test::run(&options).await,
        Task::Sim(Passed { arguments }) => {
            cargo::command().args(["run", "--package", "ballast-sim", "--"]).args(arguments).show()
        }
        Task::Chaos(Passed { arguments }) => suite::chaos(&arguments).await,
        Task::Bench(benchmark) => bench::run(benchmark).await,
        Task::Lint => lint::run(),
        Task::Lab(task) => lab::run(task).await,
        Task::Image(options) => image::build(&options),
        Task::Crds => cargo::command().args(["run", "--package", "ballast-api", "--example", "crds"]).show(),
    };
    outcome.map(|()| ExitCode::SUCCESS)
}

/// The root of this checkout.
fn root() -> &'static Path {
    let own = Path::new(env!("CARGO_MANIFEST_DIR"));
    own.ancestors().nth(2).unwrap_or(own)
}

/// The files under a folder, in order, leaving out build output and Git's own.
fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_type()?.is_dir() {
            files.push(entry.path());
        } else if entry.file_name() != "target" && entry.file_name() != ".git" {
            files.extend(files_under(&entry.path())?);
        }
    }
    files.sort();
    Ok(files)
}

/// Of the contents of [`files_under`] a folder.
fn digest(folder: &Path) -> Result<String> {
    let mut hasher = Sha256::new();
    for file in files_under(folder)? {
        hasher.update(std::fs::read(file)?);
    }
    Ok(format!("{:x}", hasher.finalize()))
}
