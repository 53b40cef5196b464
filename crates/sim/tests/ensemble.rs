#![cfg(test)]
//! The planner of member lists, against a model of an engine that commits by majority.

use ballast_sim::{Options, Sabotage, Schedule, Tally, Violation, run};

const OPTIONS: Options = Options { schedule: Schedule::Ensemble, sabotage: None, trace: false };

#[test]
fn no_step_makes_two_quorums_or_loses_a_write() {
    let mut tally = Tally::default();
    for seed in 0..300 {
        tally += run(seed, OPTIONS).unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
    }
    assert!(tally.list_changes > 1000 && tally.forced > 10, "{tally:?}");
}

#[test]
fn a_member_that_forgets_its_join_token_loses_a_write() {
    let options = Options { sabotage: Some(Sabotage::JoinRecord), ..OPTIONS };
    assert!((0..300).any(|seed| matches!(run(seed, options), Err(Violation::LostWrite(_)))));
}
