//! Running many schedules on every core.

use std::{iter, ops::Range, sync::Mutex, thread};

use crate::{Options, Tally, Violation, run};

/// Enough to see whether violations are of one kind.
const MOST_VIOLATIONS: usize = 10;

#[derive(Default)]
pub struct Batch {
    pub passed: u64,
    pub tally: Tally,
    /// With their seeds.
    pub violations: Vec<(u64, Violation)>,
}

impl Batch {
    pub fn has_given_up(&self) -> bool {
        self.violations.len() >= MOST_VIOLATIONS
    }

    /// Runs these seeds too, unless it gives up first.
    pub fn extend(&mut self, seeds: Range<u64>, options: Options) {
        let shared = Mutex::new((self, seeds));
        let take = || {
            let (batch, seeds) = &mut *shared.lock().ok()?;
            seeds.next().filter(|_| !batch.has_given_up())
        };
        let work = || {
            for seed in iter::from_fn(take) {
                let outcome = run(seed, options);
                if let Ok(mut shared) = shared.lock() {
                    shared.0.count(seed, outcome);
                }
            }
        };
        thread::scope(|scope| {
            for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
                scope.spawn(work);
            }
        });
    }

    fn count(&mut self, seed: u64, outcome: Result<Tally, Violation>) {
        match outcome {
            Ok(tally) => {
                self.passed += 1;
                self.tally += tally;
            }
            Err(violation) => self.violations.push((seed, violation)),
        }
    }
}
