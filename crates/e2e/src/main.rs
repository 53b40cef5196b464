//! The end-to-end `tests`, the `chaos` runs, the benchmarks (`bench`) and the `demo`, all written with `harness`.
//!
//! This program runs on the lab's client host, where Services and cluster DNS work. `cargo xtask` starts it.

mod bench;
mod chaos;
mod demo;
mod harness;
mod tests;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Run the end-to-end tests.
    Test(harness::runner::Options),
    /// Show a PostgreSQL surviving the loss of its primary's node.
    Demo,
    /// Cause random faults under writers, and check every acknowledgement.
    Chaos(chaos::Options),
    /// Measure Ballast and Patroni.
    Bench(bench::Options),
    /// Measure the other engines.
    BenchEngines(bench::engines::Options),
    /// Measure backups against pgBackRest.
    BenchBackup(bench::backup::Options),
    /// Measure major upgrades.
    BenchUpgrade(bench::upgrade::Options),
    /// Measure the operator under a fleet.
    BenchFleet(bench::fleet::Options),
}

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    #[expect(deprecated, reason = "ring is the provider that kube uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let succeeded = match Command::parse() {
        Command::Test(options) => {
            let tests = if options.ipv6 { tests::on_ipv6() } else { tests::all() };
            harness::runner::run(tests, &options).map(|()| true)?
        }
        Command::Demo => demo::run().await.map(|()| true)?,
        Command::Chaos(options) => chaos::run(&options).await?,
        Command::Bench(options) => bench::run(&options).await?,
        Command::BenchBackup(options) => bench::backup::run(&options).await.map(|()| true)?,
        Command::BenchUpgrade(options) => bench::upgrade::run(&options).await.map(|()| true)?,
        Command::BenchFleet(options) => bench::fleet::run(&options).await.map(|()| true)?,
        Command::BenchEngines(options) => bench::engines::run(&options).await?,
    };
    Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
