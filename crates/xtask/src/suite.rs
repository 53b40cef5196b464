//! Running `ballast-e2e` on the lab's client host, as `cargo xtask demo` and `chaos` do.

use anyhow::Result;
use ballast_lab::Lab;

use crate::cargo::Binaries;
use crate::lab::{self, Purpose, UpOptions};
use crate::root;

pub async fn demo() -> Result<()> {
    let (lab, binaries) = lab::up(&UpOptions::default(), Purpose::Demo).await?;
    run(&lab, &binaries, &["demo"])
}

pub async fn chaos(arguments: &[String]) -> Result<()> {
    let arguments: Vec<&str> = ["chaos"].into_iter().chain(arguments.iter().map(String::as_str)).collect();
    let (lab, binaries) = lab::up(&UpOptions::default(), Purpose::Suite).await?;
    on_client_host(&lab, &binaries, &arguments)
}

/// First installs the servers and clients that tests use.
pub fn on_client_host(lab: &Lab, binaries: &Binaries, arguments: &[&str]) -> Result<()> {
    ballast_lab::tools::MINIO.install()?;
    ballast_lab::tools::MYSQL_CLIENT.install()?;
    ballast_lab::tools::PROMETHEUS.install()?;
    ballast_lab::tools::promtool()?;
    run(lab, binaries, arguments)
}

fn run(lab: &Lab, binaries: &Binaries, arguments: &[&str]) -> Result<()> {
    let status =
        lab.client_command(binaries.get("ballast-e2e")?)?.args(arguments).current_dir(root()).status()?;
    anyhow::ensure!(status.success(), "`ballast-e2e {}` failed ({status})", arguments.join(" "));
    Ok(())
}
