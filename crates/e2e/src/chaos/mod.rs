//! Random faults under writers that record every acknowledgement, and a check of that history.

mod clients;
mod fault;
mod history;

use std::{collections::BTreeMap, time::Instant};

use anyhow::Result;
use clap::ValueEnum;
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use self::{clients::Clients, fault::Fault};
use crate::harness::{Manifest, Site};

/// A cluster that has failed over often is damped, and would sit later faults out in place.
const FAULTS_PER_CLUSTER: usize = 25;

#[derive(clap::Args)]
pub struct Options {
    /// How many faults to cause.
    #[arg(long, default_value_t = 200)]
    faults: usize,
    /// Fixes the choice of faults, though not their timing [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// The version of PostgreSQL [default: each new cluster takes the next of 14 to 18]
    #[arg(long)]
    version: Option<u32>,
}

#[derive(Default)]
struct Totals {
    faults: BTreeMap<Fault, usize>,
    acknowledged: usize,
    changes_of_primary: usize,
}

pub async fn run(options: &Options) -> Result<bool> {
    let seed = options.seed.unwrap_or_else(rand::random);
    println!("seed {seed}");
    let mut rng = StdRng::seed_from_u64(seed);
    let mut faults: Vec<Fault> =
        (0..options.faults).step_by(FAULTS_PER_CLUSTER).flat_map(|_| draw(&mut rng)).collect();
    faults.truncate(options.faults);
    let mut totals = Totals::default();
    for (batch, major) in faults.chunks(FAULTS_PER_CLUSTER).zip((14..=18).rev().cycle()) {
        let site = Site::fresh().await?;
        let outcome = endure(&site, options.version.unwrap_or(major), batch, &mut rng, &mut totals).await;
        if let Err(error) = outcome {
            println!(
                "FAILED: {error:#}\nObjects, events and logs are in {}",
                site.save_evidence("chaos").await?.display()
            );
            return site.heal().await.map(|()| false);
        }
        site.clear().await?;
    }
    println!("\n{:?}", totals.faults);
    println!(
        "{} faults, {} changes of primary, {} writes acknowledged",
        faults.len(),
        totals.changes_of_primary,
        totals.acknowledged
    );
    println!("None of those writes is missing from any member, and no two members acknowledged at once.");
    Ok(true)
}

/// One cluster's faults. Only one is an outage of the API server: with each that follows soon
/// after another, the kubelets and kube-proxy back off for longer, up to a minute.
fn draw(rng: &mut StdRng) -> Vec<Fault> {
    let any = std::iter::repeat_with(|| Fault::value_variants().choose(rng).copied()).flatten();
    let mut faults: Vec<Fault> =
        any.filter(|fault| *fault != Fault::ApiOutage).take(FAULTS_PER_CLUSTER - 1).collect();
    faults.insert(rng.random_range(0..FAULTS_PER_CLUSTER), Fault::ApiOutage);
    faults
}

/// For the test suite.
pub async fn one_of_each(site: Site) -> Result<()> {
    endure(&site, 18, Fault::value_variants(), &mut StdRng::from_os_rng(), &mut Totals::default()).await
}

async fn endure(
    site: &Site,
    major: u32,
    faults: &[Fault],
    rng: &mut StdRng,
    totals: &mut Totals,
) -> Result<()> {
    let db = site.create(&Manifest::postgresql(3).component("serviceVersion", major.to_string())).await?;
    db.running().await?;
    let clients = Clients::start(&db, 3).await?;
    for &fault in faults {
        let started = Instant::now();
        // A wipe is survivable only while the other copies are sound.
        if fault == Fault::WipeVolume || rng.random_ratio(3, 4) {
            db.has_witnesses(2).await?;
        }
        let victim = fault.strike(&db, &clients, rng).await?;
        clients.more().await?;
        *totals.faults.entry(fault).or_default() += 1;
        let (count, took) = (totals.faults.values().sum::<usize>(), started.elapsed().as_secs());
        println!(
            "    fault {count}: {fault:?} on {victim}; PostgreSQL {major}, epoch {}, {took} s",
            clients.history().last_epoch()
        );
    }
    db.running().await?;
    let history = clients.stop();
    history.check(&db).await?;
    totals.acknowledged += history.len();
    totals.changes_of_primary += history.changes_of_primary();
    Ok(())
}
