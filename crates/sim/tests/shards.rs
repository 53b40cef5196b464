#![cfg(test)]

use ballast_sim::{Options, Sabotage, Schedule, Tally, Violation, run};

fn options(sabotage: Option<Sabotage>) -> Options {
    Options { schedule: Schedule::Shards, sabotage, trace: false }
}

#[test]
fn resharding_loses_no_key_and_ends_even() {
    let mut tally = Tally::default();
    for seed in 0..20 {
        tally += run(seed, options(None))
            .unwrap_or_else(|violation| panic!("`cargo xtask sim --shards --seed {seed}`: {violation}"));
    }
    assert!(tally.slots_moved > 100_000 && tally.shards_removed > 10, "too tame: {tally:?}");
}

#[test]
fn a_move_that_is_forgotten_strands_keys() {
    let options = options(Some(Sabotage::FinishingMoves));
    assert!((0..400).any(|seed| matches!(run(seed, options), Err(Violation::LostWrite(_)))));
}
