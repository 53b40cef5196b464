//! `cargo xtask bench failover`: Ballast and Patroni under the same faults, with the same client.

pub mod backup;
mod ballast;
mod endurance;
pub mod engines;
mod faults;
pub mod fleet;
mod footprint;
mod patroni;
mod pgbench;
mod report;
mod stand;
mod system;
pub mod upgrade;

use std::time::{Duration, Instant};

use anyhow::Result;
use ballast_lab::shell::progress;
use clap::{Args, ValueEnum};

use self::{
    ballast::Ballast,
    faults::Fault,
    patroni::Patroni,
    report::{Figures, Report},
    stand::Stand,
    system::System,
};
use crate::harness::Engine;

#[derive(Args)]
pub struct Options {
    #[arg(long)]
    runs: usize,
    #[arg(long)]
    only: Option<Contender>,
    /// In seconds.
    #[arg(long)]
    saturate_for: u64,
    /// How the installed Ballast was built, for the report.
    #[arg(long)]
    build: String,
    scenarios: Vec<Scenario>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Contender {
    Ballast,
    Patroni,
}

/// In the order that they run: memory needs an unused cluster, and startup needs pulled images.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Scenario {
    Memory,
    Switchover,
    Crash,
    PowerCut,
    OperatorPowerCut,
    ApiOutage,
    Saturation,
    Startup,
    Pgbench,
}

impl Options {
    fn includes(&self, scenario: Scenario) -> bool {
        self.scenarios.is_empty() || self.scenarios.contains(&scenario)
    }
}

/// Returns whether everything could be measured. A missed target is a result, not a failure.
pub async fn run(options: &Options) -> Result<bool> {
    let mut report = Report::default();
    let mut complete = true;
    let all = || Scenario::value_variants().iter().copied();
    if options.only != Some(Contender::Patroni) {
        let scenarios = all().filter(|it| options.includes(*it));
        complete &=
            each(scenarios, async |stand, it| measure_ballast(stand, it, options, &mut report).await).await?;
    }
    if options.only != Some(Contender::Ballast) {
        // Patroni has no operator, so one power cut stands against both of Ballast's.
        let scenarios = all().filter(|it| match it {
            Scenario::PowerCut => options.includes(*it) || options.includes(Scenario::OperatorPowerCut),
            Scenario::Memory | Scenario::Switchover | Scenario::Crash | Scenario::Startup => {
                options.includes(*it)
            }
            _ => false,
        });
        let figures = &mut report.patroni;
        complete &=
            each::<Patroni>(scenarios, async |stand, it| measure(stand, it, options.runs, figures).await)
                .await?;
    }
    let programs = format!("Patroni {}", ballast_lab::image::patroni::VERSION);
    println!("\n{report}\n{}", report::setting(&programs, &options.build)?);
    Ok(complete)
}

/// Goes on after a scenario fails, so that the other figures are not lost.
async fn each<S: System>(
    scenarios: impl Iterator<Item = Scenario>,
    mut measure: impl AsyncFnMut(&mut Stand<S>, Scenario) -> Result<()>,
) -> Result<bool> {
    let mut stand = Stand::new().await?;
    let mut complete = true;
    for scenario in scenarios {
        progress(format_args!("{}, {}: {scenario:?}", S::NAME, S::Engine::TITLE));
        let started = Instant::now();
        if let Err(error) = measure(&mut stand, scenario).await {
            complete = false;
            println!("  FAILED: {error:#}");
            let folder = stand
                .site
                .save_evidence(&format!("bench::{}::{}::{scenario:?}", S::NAME, S::Engine::TITLE))
                .await?;
            println!("  objects, events and logs are in {}", folder.display());
            stand.site.heal().await?;
            stand.empty().await?;
        }
        println!("  took {} s", started.elapsed().as_secs());
    }
    stand.empty().await?;
    stand.site.clear().await?;
    Ok(complete)
}

async fn measure<S: System>(
    stand: &mut Stand<S>,
    scenario: Scenario,
    runs: usize,
    figures: &mut Figures,
) -> Result<()> {
    let (fault, pauses) = match scenario {
        Scenario::Memory => return footprint::memory(stand, &mut figures.memory).await,
        Scenario::Startup => return footprint::startup(stand, runs, &mut figures.startup).await,
        Scenario::Switchover => (Fault::Switchover, &mut figures.switchover),
        Scenario::Crash => (Fault::Crash, &mut figures.crash),
        Scenario::PowerCut => (Fault::PowerCut { with_operator: false }, &mut figures.power_cut),
        Scenario::OperatorPowerCut => {
            (Fault::PowerCut { with_operator: true }, &mut figures.operator_power_cut)
        }
        Scenario::ApiOutage | Scenario::Saturation | Scenario::Pgbench => {
            anyhow::bail!("{scenario:?} is not a comparison")
        }
    };
    faults::repeat(stand, fault, runs, pauses).await
}

async fn measure_ballast(
    stand: &mut Stand<Ballast>,
    scenario: Scenario,
    options: &Options,
    report: &mut Report,
) -> Result<()> {
    match scenario {
        Scenario::ApiOutage => report.api_outage = Some(endurance::api_outage(stand).await?),
        Scenario::Saturation => {
            let length = Duration::from_secs(options.saturate_for);
            report.saturation = Some(endurance::saturation(stand, length).await?);
        }
        Scenario::Pgbench => report.pgbench = pgbench::compare(stand, options.runs).await?,
        _ => measure(stand, scenario, options.runs, &mut report.ballast).await?,
    }
    Ok(())
}
