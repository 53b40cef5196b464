//! Ballast's agent. It is copied into an engine's unmodified image, and runs the database there.

mod backups;
mod clock;
mod disk;
mod engine;
mod exchange;
mod folders;
mod health;
mod input;
mod memory;
mod metrics;
mod moving_in;
mod network;
mod operator_link;
mod options;
mod peers;
mod preview;
mod supervisor;
mod upgrade;
mod verify;
mod volume;
mod watchdog;

use std::{
    env, fs,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Context;
use clap::Parser;

use crate::options::{Options, Software};

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Copy this program to a path.
    Install {
        destination: PathBuf,
        /// Also claim this volume for an add-on, and write its files.
        #[arg(long, env = ballast_model::pod::env::ADDON_VOLUME)]
        addon_volume: Option<PathBuf>,
    },
    /// Copy extensions of PostgreSQL out of this image, for a server in another.
    CopyExtensions(Software),
    /// Copy PostgreSQL out of this image, for an upgrade in a pod that has an earlier major's.
    CopyPrograms(Software),
    /// Be the container's first process: start `supervise`, and end everything if that gets stuck.
    Run {
        /// An add-on's server.
        #[arg(last = true)]
        command: Vec<String>,
    },
    /// Run an add-on's actions in another image than its server's.
    HelpOut { container: String },
    /// Open redis-cli as the administrator, with no password in its arguments.
    RedisCli {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Print as JSON what the running server has against a major upgrade.
    CheckUpgrade(preview::Question),
    /// Run the database.
    Supervise(Box<Options>),
    /// Restore a backup onto a scratch volume, and have the engine check it.
    Verify(Box<verify::Verification>),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().json().flatten_event(true).with_writer(io::stderr).with_target(false).init();
    let result = match Command::parse() {
        Command::Install { destination, addon_volume } => install(&destination, addon_volume),
        Command::CopyExtensions(software) => copy_extensions(software).await,
        Command::CopyPrograms(software) => copy_programs(software).await,
        Command::HelpOut { container } => help_out(&container).await,
        Command::RedisCli { arguments } => Err(ballast_drivers::redis::become_client(&arguments).into()),
        Command::CheckUpgrade(question) => return preview::print(&question).await,
        Command::Run { command } => watchdog::run(&command).await,
        Command::Supervise(options) => supervisor::wiring::run(*options).await.map(|()| ExitCode::SUCCESS),
        Command::Verify(it) => {
            verify::run(*it).await.map_err(|error| anyhow::anyhow!("{error}")).map(|found| {
                leave_words(&found);
                ExitCode::SUCCESS
            })
        }
    };
    result.unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        leave_words(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}

/// Kubernetes shows this file in the pod's status. Outside a pod there is none.
fn leave_words(words: &str) {
    let _ = fs::OpenOptions::new()
        .write(true)
        .open("/dev/termination-log")
        .map(|mut file| file.write_all(words.as_bytes()));
}

async fn copy_programs(Software { version, .. }: Software) -> anyhow::Result<ExitCode> {
    let version = version.context("name the version of the server")?;
    ballast_drivers::postgresql::upgrade::programs::copy(&version).await?;
    Ok(ExitCode::SUCCESS)
}

async fn copy_extensions(Software { version, extensions }: Software) -> anyhow::Result<ExitCode> {
    let version = version.context("name the version of the server")?;
    ballast_drivers::postgresql::extensions::copy(&extensions, &version, &Default::default()).await?;
    Ok(ExitCode::SUCCESS)
}

async fn help_out(container: &str) -> anyhow::Result<ExitCode> {
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    tokio::select! {
    outcome = ballast_drivers::addon::help_out(container) => outcome?,
    _ = terminate.recv() => {}
    }
    Ok(ExitCode::SUCCESS)
}

fn install(destination: &PathBuf, addon_volume: Option<PathBuf>) -> anyhow::Result<ExitCode> {
    if let Some(root) = addon_volume {
        volume::Volume::open(&root)?;
        ballast_drivers::addon::lay_out_files()?;
    }
    fs::copy(env::current_exe()?, destination)
        .with_context(|| format!("copying the agent to {}", destination.display()))?;
    Ok(ExitCode::SUCCESS)
}
