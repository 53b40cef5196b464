#![cfg(test)]

use ballast_sim::{Options, Sabotage, Schedule, Tally, Violation, run};

#[test]
fn schedules_keep_the_invariants_and_recover() {
    let mut tally = Tally::default();
    for seed in 0..1500 {
        tally += run(seed, Options::default())
            .unwrap_or_else(|violation| panic!("`cargo xtask sim --seed {seed}`: {violation}"));
    }
    assert!(
        tally.promotions > 1500 && tally.rewinds > 100 && tally.forced > 0,
        "the schedules are too tame: {tally:?}"
    );
}

#[test]
fn operations_are_applied_once_and_always_end() {
    let mut tally = Tally::default();
    for seed in 0..25 {
        tally += run(seed, Options { schedule: Schedule::Operations, ..Options::default() })
            .unwrap_or_else(|violation| panic!("`cargo xtask sim --operations --seed {seed}`: {violation}"));
    }
    assert!(tally.operations > 50, "the schedules are too tame: {tally:?}");
}

#[test]
fn a_first_bootstrap_waits_for_days_and_says_why() {
    let mut tally = Tally::default();
    for seed in 0..12 {
        tally += run(seed, Options { schedule: Schedule::Waiting, ..Options::default() })
            .unwrap_or_else(|violation| panic!("`cargo xtask sim --waiting --seed {seed}`: {violation}"));
    }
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
fn without_the_witness_rule_a_write_is_lost() {
    assert!(finds_a_loss_without(Sabotage::WitnessRule));
}

#[test]
fn without_the_epoch_check_a_write_is_lost() {
    assert!(finds_a_loss_without(Sabotage::EpochCheck));
}
