#![cfg(test)]
//! The first seeds of each kind of schedule pass, and a bug that is planted in each kind of group is found.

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
fn appointed_groups_keep_the_invariants_and_recover() {
    let tally = tally_of(1500, Schedule::Appointed, "");
    assert!(tally.promotions > 1500 && tally.rewinds > 100 && tally.forced > 0, "too tame: {tally:?}");
}

#[test]
fn standby_clusters_follow_their_source_and_are_promoted() {
    let tally = tally_of(500, Schedule::Standby, "--standby");
    assert!(tally.promotions > 400, "too tame: {tally:?}");
}

#[test]
fn a_major_upgrade_ends_whole_on_one_version() {
    let tally = tally_of(500, Schedule::Upgrade, "--upgrade");
    assert!(tally.upgrades > 1000 && tally.reverts > 30, "too tame: {tally:?}");
}

#[test]
fn an_online_upgrade_ends_whole_on_one_version() {
    let tally = tally_of(300, Schedule::OnlineUpgrade, "--online-upgrade");
    assert!(tally.upgrades > 600, "too tame: {tally:?}");
}

#[test]
fn self_electing_groups_keep_the_invariants_and_recover() {
    let tally = tally_of(1000, Schedule::Elected, "--elected");
    assert!(tally.switchovers > 300 && tally.nominations > 100 && tally.forced > 0, "too tame: {tally:?}");
}

#[test]
fn no_change_of_an_ensemble_makes_two_quorums_or_loses_a_write() {
    let tally = tally_of(300, Schedule::Ensemble, "--ensemble");
    assert!(tally.list_changes > 1000 && tally.forced > 10, "too tame: {tally:?}");
}

#[test]
fn an_add_on_is_told_of_every_member_and_account() {
    let tally = tally_of(300, Schedule::AddOn, "--addon");
    assert!(tally.actions > 1000 && tally.switchovers > 10 && tally.forced > 10, "too tame: {tally:?}");
}

#[test]
fn resharding_loses_no_key_and_ends_even() {
    let tally = tally_of(20, Schedule::Shards, "--shards");
    assert!(tally.slots_moved > 100_000 && tally.shards_removed > 10, "too tame: {tally:?}");
}

#[test]
fn operations_are_applied_once_and_always_end() {
    let tally = tally_of(25, Schedule::Operations, "--operations");
    assert!(tally.operations > 50, "too tame: {tally:?}");
}

#[test]
fn a_first_bootstrap_waits_for_days_and_says_why() {
    let tally = tally_of(12, Schedule::Waiting, "--waiting");
    assert!(tally.days_waited >= 24 && (1..12).contains(&tally.faults), "too tame: {tally:?}");
}

#[test]
fn rare_schedules_that_found_bugs_pass() {
    for (schedule, seed, bug) in [
        (Schedule::Appointed, 158_782, "a trial of parameters never ended after a rewind"),
        (Schedule::Appointed, 90_496, "a rebuilt record waited for a first member that had been replaced"),
        (
            Schedule::Ensemble,
            19_798,
            "a forced promotion that was carried out let a record be rebuilt from before it",
        ),
        (Schedule::Shards, 2245, "an old record had the claim of a new shard deleted, as a retired one's"),
        (Schedule::AddOn, 8681, "a primary kept trying to hand over to a member that had left"),
        (Schedule::AddOn, 16_808, "a record rebuilt from before the first action forgot a disabled account"),
        (Schedule::Elected, 6940, "a forced promotion was spent on a nominee that did not work yet"),
        (
            Schedule::Elected,
            7600,
            "a crashed primary came back before a replica had said that it had caught up",
        ),
        (Schedule::Elected, 12_252, "a nominee crashed, and came back as primary with less than a replica"),
        (Schedule::Elected, 15_504, "a crashed primary was nominated on reports from before its election"),
        (Schedule::Elected, 18_371, "clients were routed back to a primary that had just switched over"),
    ] {
        assert_eq!(run(seed, Options { schedule, ..Options::default() }).err(), None, "{bug}");
    }
}

#[test]
fn a_seed_always_gives_the_same_schedule() {
    use Schedule::*;
    for schedule in [Appointed, Standby, Elected, Ensemble, AddOn] {
        let options = Options { schedule, ..Options::default() };
        (0..5).for_each(|seed| assert_eq!(run(seed, options), run(seed, options)));
    }
}

/// What the schedules find, one after the other, while a safeguard is off.
fn found_without(sabotage: Sabotage, schedule: Schedule) -> impl Iterator<Item = Violation> {
    let options = Options { sabotage: Some(sabotage), schedule, trace: false };
    (0..20_000).filter_map(move |seed| run(seed, options).err())
}

#[test]
fn without_any_one_safeguard_a_write_is_lost() {
    for (sabotage, schedule) in [
        (Sabotage::Fencing, Schedule::Appointed),
        (Sabotage::QuorumRule, Schedule::Appointed),
        (Sabotage::EpochCheck, Schedule::Appointed),
        (Sabotage::LeavingSource, Schedule::Standby),
        (Sabotage::SameCheckpoint, Schedule::Upgrade),
        (Sabotage::Closing, Schedule::OnlineUpgrade),
        (Sabotage::CrashMemory, Schedule::Elected),
        (Sabotage::CatchingUp, Schedule::Elected),
        (Sabotage::AskingWhoLeads, Schedule::Elected),
        (Sabotage::JoinRecord, Schedule::Ensemble),
        (Sabotage::FinishingMoves, Schedule::Shards),
    ] {
        let is_found = found_without(sabotage, schedule).any(|it| matches!(it, Violation::LostWrite(_)));
        assert!(is_found, "{sabotage:?}");
    }
}

#[test]
fn a_member_that_misreports_or_takes_old_orders_makes_a_change_go_wrong() {
    for (sabotage, schedule) in [
        (Sabotage::ActionOutcome, Schedule::AddOn),
        (Sabotage::Readiness, Schedule::Elected),
        (Sabotage::OrderVersion, Schedule::Shards),
    ] {
        let is_found = found_without(sabotage, schedule).any(|it| matches!(it, Violation::Misapplied(_)));
        assert!(is_found, "{sabotage:?}");
    }
}

#[test]
fn without_its_guard_an_add_on_loses_its_last_copy() {
    let mut found = found_without(Sabotage::LastCopy, Schedule::AddOn);
    assert!(found.any(|it| matches!(it, Violation::Misapplied(text) if text.contains("last copy"))));
}
