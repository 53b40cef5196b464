#![cfg(test)]

use ballast_sim::{Options, Sabotage, Schedule, Tally, Violation, run};

fn options(sabotage: Option<Sabotage>) -> Options {
    Options { schedule: Schedule::Elected, sabotage, trace: false }
}

#[test]
fn self_electing_groups_keep_the_invariants_and_recover() {
    let mut tally = Tally::default();
    let once_failed = [
        1875, 2115, 2134, 3038, 3180, 4177, 4531, 4661, 4739, 4838, 5270, 7043, 7837, 7907, 8061, 9963,
        10162, 13857, 14637, 16898,
    ];
    for seed in (0..1000).chain(once_failed) {
        tally += run(seed, options(None))
            .unwrap_or_else(|violation| panic!("`cargo xtask sim --elected --seed {seed}`: {violation}"));
    }
    assert!(tally.switchovers > 300 && tally.nominations > 100 && tally.forced > 0, "too tame: {tally:?}");
    assert_eq!(run(7, options(None)), run(7, options(None)));
}

#[test]
fn without_a_safeguard_a_write_is_lost() {
    for sabotage in [Sabotage::CrashMemory, Sabotage::CatchingUp, Sabotage::AskingWhoLeads] {
        let loses = |seed| matches!(run(seed, options(Some(sabotage))), Err(Violation::LostWrite(_)));
        assert!((0..3000).any(loses), "{sabotage:?}");
    }
}
