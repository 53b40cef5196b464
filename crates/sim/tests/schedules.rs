#![cfg(test)]

use ballast_sim::{Batch, Options, Sabotage, Schedule, Tally, Violation, run};

/// Runs the first seeds. `flag` is how the command line asks for the schedule.
fn tally_of(seeds: u64, schedule: Schedule, flag: &str) -> Tally {
    let mut batch = Batch::default();
    batch.extend(0..seeds, Options { schedule, ..Options::default() });
    if let Some((seed, violation)) = batch.violations.first() {
        panic!("`cargo xtask sim {flag} --seed {seed}`: {violation}");
    }
    batch.tally
}

#[test]
fn schedules_keep_the_invariants_and_recover() {
    let tally = tally_of(1500, Schedule::Appointed, "");
    assert!(
        tally.promotions > 1500 && tally.rewinds > 100 && tally.forced > 0,
        "the schedules are too tame: {tally:?}"
    );
}

#[test]
fn operations_are_applied_once_and_always_end() {
    let tally = tally_of(25, Schedule::Operations, "--operations");
    assert!(tally.operations > 50, "the schedules are too tame: {tally:?}");
}

#[test]
fn a_first_bootstrap_waits_for_days_and_says_why() {
    let tally = tally_of(12, Schedule::Waiting, "--waiting");
    assert!(
        tally.days_waited >= 24 && (1..12).contains(&tally.faults),
        "the schedules are too tame: {tally:?}"
    );
}

#[test]
fn a_seed_always_gives_the_same_schedule() {
    for seed in 0..20 {
        assert_eq!(run(seed, Options::default()), run(seed, Options::default()));
    }
}

fn finds_a_loss_without(sabotage: Sabotage) -> bool {
    let options = Options { sabotage: Some(sabotage), ..Options::default() };
    (0..20_000).any(|seed| matches!(run(seed, options), Err(Violation::LostWrite(_))))
}

#[test]
fn without_fencing_a_write_is_lost() {
    assert!(finds_a_loss_without(Sabotage::Fencing));
}

#[test]
fn without_the_quorum_rule_a_write_is_lost() {
    assert!(finds_a_loss_without(Sabotage::QuorumRule));
}

#[test]
fn without_the_epoch_check_a_write_is_lost() {
    assert!(finds_a_loss_without(Sabotage::EpochCheck));
}
