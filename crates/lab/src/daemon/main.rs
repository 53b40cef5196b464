//! The lab's daemon, and the small roles through which it enters cgroups and namespaces.

mod control_plane;
mod disks;
mod load_balancer;
mod machine;
mod mounts;
mod network;
mod provisioner;
mod quantity;
mod readiness;
mod registry;
mod rig;
mod service;
mod supervisor;
mod watch;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, bail};
use ballast_lab::cgroup::Cgroup;
use ballast_lab::{Node, paths};
use clap::Parser;
use rustix::process::{Pid, WaitOptions};

/// Started by `cargo xtask lab`, never by hand.
#[derive(Parser)]
enum Role {
    /// Runs the lab and answers on its control socket.
    Supervise,
    /// Boots a node inside its namespaces.
    Node { node: Node },
    /// Becomes COMMAND, with the cluster's DNS.
    Client {
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Becomes COMMAND, inside one of the lab's cgroups.
    Join {
        cgroup: String,
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Acts as PID 1: runs another role, and reaps orphans until that ends.
    Init {
        #[arg(last = true)]
        role: Vec<OsString>,
    },
}

fn main() -> Result<()> {
    match Role::parse() {
        Role::Supervise => supervisor::run(),
        Role::Node { node } => machine::boot(node),
        Role::Client { command } => {
            mounts::use_cluster_dns()?;
            exec(&command)
        }
        Role::Join { cgroup, command } => {
            Cgroup::lab()?.child(&cgroup).join()?;
            exec(&command)
        }
        Role::Init { role } => init(&role),
    }
}

fn exec(command: &[OsString]) -> Result<()> {
    let (program, arguments) = command.split_first().context("no command was given")?;
    let error = Command::new(program).args(arguments).exec();
    eprintln!("cannot run {}: {error}", program.display());
    // What a shell reports for a command that it cannot find.
    std::process::exit(127)
}

fn init(role: &[OsString]) -> Result<()> {
    let child = Pid::from_child(&Command::new(paths::daemon()).args(role).spawn()?);
    loop {
        if rustix::process::wait(WaitOptions::empty())?.is_some_and(|(ended, _)| ended == child) {
            bail!("{role:?} ended");
        }
    }
}

/// Writes a line to the daemon's log.
fn log(message: impl std::fmt::Display) {
    eprintln!("{:.3} {message}", k8s_openapi::jiff::Timestamp::now());
}
