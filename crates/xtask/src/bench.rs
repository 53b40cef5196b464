//! `cargo xtask bench`.

use anyhow::Result;
use ballast_lab::image::{patroni, pgbackrest, two_majors};
use clap::{Args, Subcommand};

use crate::lab::{self, UpOptions};
use crate::suite;

#[derive(Subcommand)]
pub enum Benchmark {
    /// Measure Ballast and Patroni on the lab, with Kubernetes' own timings
    Failover(FailoverOptions),
    /// Measure Redis against plain Sentinel and redis-cli, MySQL against PostgreSQL, and etcd and ZooKeeper against their own elections
    Engines(EnginesOptions),
    /// Measure backups and restores of PostgreSQL against pgBackRest
    Backup(BackupOptions),
    /// Measure the pause of a major upgrade, against a bare pg_upgrade and against a switchover
    Upgrade(UpgradeOptions),
    /// Measure the operator under a fleet whose pods and databases are stand-ins. It takes the lab down afterwards
    Fleet(FleetOptions),
}

#[derive(Args)]
pub struct FleetOptions {
    /// The size of the fleet, which has a tenth of that at first
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u16).range(10..=1000))]
    clusters: u16,
    /// How long to measure at rest. The default covers one pass over every object
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    rest_for: u64,
    /// Cause no faults in real clusters
    #[arg(long)]
    stand_ins_only: bool,
    /// Run the operator without optimisations
    #[arg(long)]
    debug: bool,
}

#[derive(Args)]
pub struct BackupOptions {
    /// How often to repeat each measurement
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Measure only this system
    #[arg(long, value_name = "SYSTEM", value_parser = ["ballast", "pgbackrest"])]
    only: Option<String>,
    /// Run Ballast without optimisations
    #[arg(long)]
    debug: bool,
    /// Sizes of the database
    #[arg(value_name = "MEGABYTES", default_values = ["500", "5000"])]
    sizes: Vec<String>,
}

#[derive(Args)]
pub struct UpgradeOptions {
    /// How often to repeat each measurement
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Run Ballast without optimisations
    #[arg(long)]
    debug: bool,
    /// Sizes of the database
    #[arg(value_name = "MEGABYTES", default_values = ["500", "5000"])]
    sizes: Vec<String>,
}

#[derive(Args)]
pub struct EnginesOptions {
    /// How often to repeat each measurement
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Measure only this side of each comparison
    #[arg(long, value_name = "SIDE", value_parser = ["ballast", "reference"])]
    only: Option<String>,
    /// Run the operator and the agent without optimisations
    #[arg(long)]
    debug: bool,
    /// [default: all]
    #[arg(value_name = "SCENARIO", value_parser = ["resharding", "sentinel", "mysql", "etcd", "zookeeper"])]
    scenarios: Vec<String>,
}

#[derive(Args)]
pub struct FailoverOptions {
    /// How often to repeat each fault, and the start of a cluster
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Measure only this system
    #[arg(long, value_name = "SYSTEM", value_parser = ["ballast", "patroni"])]
    only: Option<String>,
    /// How long to keep every core busy
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    saturate_for: u64,
    /// Run the operator and the agent without optimisations
    #[arg(long)]
    debug: bool,
    /// memory, switchover, crash, power-cut, operator-power-cut, api-outage, saturation, startup or pgbench
    /// [default: all]
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<String>,
}

pub async fn run(benchmark: Benchmark) -> Result<()> {
    match benchmark {
        Benchmark::Failover(options) => failover(options).await,
        Benchmark::Engines(options) => engines(options).await,
        Benchmark::Backup(options) => backup(options).await,
        Benchmark::Upgrade(options) => upgrade(options).await,
        Benchmark::Fleet(options) => fleet(options).await,
    }
}

async fn fleet(options: FleetOptions) -> Result<()> {
    let (lab, binaries) = lab::up(&UpOptions::for_benchmark(!options.debug), lab::Purpose::Suite).await?;
    let (clusters, rest_for) = (options.clusters.to_string(), options.rest_for.to_string());
    let mut arguments = vec![
        "bench-fleet",
        "--clusters",
        &clusters,
        "--rest-for",
        &rest_for,
        "--build",
        build(options.debug),
    ];
    arguments.extend(options.stand_ins_only.then_some("--stand-ins-only"));
    // Deleting the fleet would take longer than a new lab.
    suite::on_client_host(&lab, &binaries, &arguments).and(ballast_lab::down())
}

fn build(is_debug: bool) -> &'static str {
    if is_debug { "debug" } else { "release" }
}

async fn backup(options: BackupOptions) -> Result<()> {
    let (lab, binaries) = lab::up(&UpOptions::for_benchmark(!options.debug), lab::Purpose::Suite).await?;
    pgbackrest::publish()?;
    let (runs, build) = (options.runs.to_string(), build(options.debug));
    let mut arguments = vec!["bench-backup", "--runs", &runs, "--build", build];
    arguments.extend(options.only.iter().flat_map(|system| ["--only", system]));
    arguments.extend(options.sizes.iter().map(String::as_str));
    suite::on_client_host(&lab, &binaries, &arguments)
}

async fn upgrade(options: UpgradeOptions) -> Result<()> {
    let (lab, binaries) = lab::up(&UpOptions::for_benchmark(!options.debug), lab::Purpose::Suite).await?;
    two_majors::publish()?;
    let runs = options.runs.to_string();
    let mut arguments = vec!["bench-upgrade", "--runs", &runs, "--build", build(options.debug)];
    arguments.extend(options.sizes.iter().map(String::as_str));
    suite::on_client_host(&lab, &binaries, &arguments)
}

async fn engines(options: EnginesOptions) -> Result<()> {
    let (lab, binaries) = lab::up(&UpOptions::for_benchmark(!options.debug), lab::Purpose::Suite).await?;
    let (runs, build) = (options.runs.to_string(), build(options.debug));
    let mut arguments = vec!["bench-engines", "--runs", &runs, "--build", build];
    arguments.extend(options.only.iter().flat_map(|side| ["--only", side]));
    arguments.extend(options.scenarios.iter().map(String::as_str));
    suite::on_client_host(&lab, &binaries, &arguments)
}

async fn failover(options: FailoverOptions) -> Result<()> {
    let (lab, binaries) = lab::up(&UpOptions::for_benchmark(!options.debug), lab::Purpose::Suite).await?;
    if options.only.as_deref() != Some("ballast") {
        patroni::publish()?;
    }
    let (runs, saturate_for) = (options.runs.to_string(), options.saturate_for.to_string());
    let build = build(options.debug);
    let mut arguments = vec!["bench", "--runs", &runs, "--saturate-for", &saturate_for, "--build", build];
    arguments.extend(options.only.iter().flat_map(|system| ["--only", system]));
    arguments.extend(options.scenarios.iter().map(String::as_str));
    suite::on_client_host(&lab, &binaries, &arguments)
}
