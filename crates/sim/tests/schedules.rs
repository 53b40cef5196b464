#![cfg(test)]

use std::thread;

use ballast_sim::{Options, Sabotage, Schedule, Tally, Violation, run};

/// Runs the first seeds on every core. `flag` is how the command line asks for the schedule.
fn tally_of(seeds: u64, schedule: Schedule, flag: &str) -> Tally {
    let cores = thread::available_parallelism().unwrap().get();
    let one = |seed| {
        run(seed, Options { schedule, ..Options::default() })
            .unwrap_or_else(|violation| panic!("`cargo xtask sim {flag} --seed {seed}`: {violation}"))
    };
    let mut tally = Tally::default();
    thread::scope(|scope| {
        let share =
            |first| scope.spawn(move || Vec::from_iter((first as u64..seeds).step_by(cores).map(one)));
        let workers = Vec::from_iter((0..cores).map(share));
        workers.into_iter().flat_map(|it| it.join().unwrap()).for_each(|it| tally += it);
    });
    tally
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
fn without_the_witness_rule_a_write_is_lost() {
    assert!(finds_a_loss_without(Sabotage::WitnessRule));
}

#[test]
fn without_the_epoch_check_a_write_is_lost() {
    assert!(finds_a_loss_without(Sabotage::EpochCheck));
}
