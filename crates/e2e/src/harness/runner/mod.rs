//! Chooses tests, and runs them a few at a time on `libtest-mimic`.

mod shard;
mod test;
mod turns;

use std::{
    fs,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Result, ensure};
use libtest_mimic::{Arguments, Trial};
use serde::Serialize;
use tokio::{runtime::Handle, task::block_in_place};

use self::{shard::Shard, turns::Turns};
pub use self::{
    test::{Test, Tier},
    turns::{Outage, Turn},
};

/// `cargo xtask test --help` explains these.
#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    all: bool,
    #[arg(long)]
    pub ipv6: bool,
    #[arg(long)]
    list: bool,
    #[arg(long)]
    shard: Option<Shard>,
    #[arg(long)]
    resume: bool,
    #[arg(long)]
    jobs: NonZeroUsize,
    /// A folder with a file for each test that has passed on this tree.
    #[arg(long)]
    passes: PathBuf,
    /// Where to write the counts, as JSON.
    #[arg(long)]
    tally: PathBuf,
    filters: Vec<String>,
}

#[derive(Serialize)]
struct Tally {
    passed: u64,
    failed: u64,
    skipped: u64,
}

impl Options {
    /// A test that another covers counts neither as run nor as skipped, unless it is asked for by name.
    fn counts(&self, test: &Test) -> bool {
        let is_named =
            self.filters.iter().any(|it| test.name().ends_with(&format!("::{it}")) || test.name() == it);
        match test.tier {
            Tier::Default | Tier::Extra => true,
            Tier::Short => is_named || !self.all,
            Tier::Step => is_named,
        }
    }

    fn selects(&self, test: &Test) -> bool {
        let matches = self.filters.is_empty() || self.filters.iter().any(|it| test.name().contains(it));
        matches && (self.all || test.tier != Tier::Extra)
    }

    /// Shards are cut before passes are left out, so that resuming moves no test to another shard.
    fn choose(&self, mut tests: Vec<Test>) -> Result<Vec<Test>> {
        tests.retain(|test| self.selects(test));
        ensure!(!tests.is_empty(), "no test matches{}", if self.all { "" } else { " without --all" });
        if let Some(shard) = self.shard {
            tests = shard.of(tests);
        }
        tests.retain(|test| !(self.resume && self.passes.join(test.name()).exists()));
        // Tests that share an outage wait for each other, so those of like length start together.
        tests.sort_by_key(|test| (test.company, test.weight));
        Ok(tests)
    }
}

/// Failed tests are no error: they are counted in the tally.
pub fn run(mut tests: Vec<Test>, options: &Options) -> Result<()> {
    tests.retain(|test| options.counts(test));
    let (known, turns) = (tests.len() as u64, Turns::default());
    let trials = options.choose(tests)?.into_iter().map(|test| trial(test, turns.clone(), &options.passes));
    let arguments =
        Arguments { list: options.list, test_threads: Some(options.jobs.get()), ..Arguments::default() };
    let conclusion = block_in_place(|| libtest_mimic::run(&arguments, trials.collect()));
    let (passed, failed) = (conclusion.num_passed, conclusion.num_failed);
    let tally = Tally { passed, failed, skipped: known - passed - failed };
    Ok(fs::write(&options.tally, serde_json::to_vec(&tally)?)?)
}

fn trial(test: Test, turns: Turns, passes: &Path) -> Trial {
    let (name, pass, runtime) = (test.name().to_owned(), passes.join(test.name()), Handle::current());
    let attempt = async move || {
        let turn = turns.wait(test.company).await;
        if pass.exists() {
            fs::remove_file(&pass)?;
        }
        let started = Instant::now();
        let outcome = test.run(turn).await;
        println!("{} took {} s", test.name(), started.elapsed().as_secs());
        outcome.and_then(|()| Ok(fs::write(&pass, "")?))
    };
    Trial::test(name, move || runtime.block_on(attempt()).map_err(|error| format!("{error:#}").into()))
}
