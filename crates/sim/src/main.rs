//! `cargo xtask sim`.

use std::{process::ExitCode, time::Instant};

use ballast_sim::{Batch, Options, Sabotage, Schedule};
use clap::Parser;

/// Progress is printed after this many schedules.
const STRIDE: u64 = 100_000;

#[derive(Parser)]
#[command(bin_name = "cargo xtask sim")]
struct Arguments {
    /// How many schedules to run.
    #[arg(long, default_value_t = 1_000_000)]
    schedules: u64,
    /// The seed of the first.
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Replay one schedule, and print all that happens in it.
    #[arg(long, conflicts_with_all = ["schedules", "from"])]
    seed: Option<u64>,
    /// Switch a safeguard off.
    #[arg(long)]
    without: Option<Sabotage>,
    /// Run sequences of OpsRequests, with a crash of the operator after each write. These are far slower.
    #[arg(long, group = "kind", conflicts_with = "without")]
    operations: bool,
    /// Run groups whose engine picks the primary, and groups that have none.
    #[arg(long, group = "kind")]
    elected: bool,
    /// Change the number of shards while slots move. These are far slower.
    #[arg(long, group = "kind")]
    shards: bool,
    /// Change the member list of an engine that commits by majority.
    #[arg(long, group = "kind")]
    ensemble: bool,
    /// Hold a first bootstrap up for days, by a missing StorageClass or a node without power.
    #[arg(long, group = "kind", conflicts_with = "without")]
    waiting: bool,
    /// Run standby clusters, and promote them.
    #[arg(long, group = "kind")]
    standby: bool,
    /// Run groups whose engine an add-on declares.
    #[arg(long, group = "kind")]
    addon: bool,
    /// Raise the major of appointed groups, and set it back.
    #[arg(long, group = "kind")]
    upgrade: bool,
    /// The same, online.
    #[arg(long, group = "kind")]
    online_upgrade: bool,
}

fn main() -> ExitCode {
    let Arguments {
        schedules,
        from,
        seed,
        without,
        operations,
        elected,
        shards,
        ensemble,
        waiting,
        standby,
        addon,
        upgrade,
        online_upgrade,
    } = Arguments::parse();
    let schedule = match () {
        () if operations => Schedule::Operations,
        () if waiting => Schedule::Waiting,
        () if elected => Schedule::Elected,
        () if shards => Schedule::Shards,
        () if ensemble => Schedule::Ensemble,
        () if standby => Schedule::Standby,
        () if upgrade => Schedule::Upgrade,
        () if online_upgrade => Schedule::OnlineUpgrade,
        () if addon => Schedule::AddOn,
        () => Schedule::Appointed,
    };
    let (first, count) = seed.map_or((from, schedules), |seed| (seed, 1));
    let options = Options { sabotage: without, trace: seed.is_some(), schedule };
    let (mut batch, mut left, started) =
        (Batch::default(), first..first.saturating_add(count), Instant::now());
    while !left.is_empty() && !batch.has_given_up() {
        let end = left.end.min(left.start.saturating_add(STRIDE));
        batch.extend(left.start..end, options);
        left.start = end;
        println!("{} schedules have passed in {} s", batch.passed, started.elapsed().as_secs());
    }
    let Batch { passed, tally, violations } = batch;
    for (seed, violation) in &violations {
        println!("seed {seed}: {violation}");
    }
    println!("{tally:?}\n{passed} passed, {} failed", violations.len());
    if violations.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
