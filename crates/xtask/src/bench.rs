//! `cargo xtask bench`.

use anyhow::Result;
use ballast_lab::image::patroni;
use clap::{Args, Subcommand};

use crate::lab::{self, UpOptions};
use crate::suite;

#[derive(Subcommand)]
pub enum Benchmark {
    /// Measure Ballast and Patroni on the lab, with Kubernetes' own timings
    Failover(FailoverOptions),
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

pub async fn run(Benchmark::Failover(options): Benchmark) -> Result<()> {
    let (lab, binaries) = lab::up(&UpOptions::for_benchmark(!options.debug)).await?;
    if options.only.as_deref() != Some("ballast") {
        patroni::publish()?;
    }
    let (runs, saturate_for) = (options.runs.to_string(), options.saturate_for.to_string());
    let build = if options.debug { "debug" } else { "release" };
    let mut arguments = vec!["bench", "--runs", &runs, "--saturate-for", &saturate_for, "--build", build];
    arguments.extend(options.only.iter().flat_map(|system| ["--only", system]));
    arguments.extend(options.scenarios.iter().map(String::as_str));
    suite::on_client_host(&lab, &binaries, &arguments)
}
