//! A planned change of primary loses no logical slot, and no log that the archive lacks.

use super::*;

fn hold(view: &mut View, member: &str, slots: &[&str]) {
    let held = slots.iter().map(|it| (*it).to_owned()).collect();
    last_report(view, member).report.logical_slots = Some(LogicalSlots { held, ..LogicalSlots::default() });
}

#[test]
fn a_switchover_waits_for_its_candidates_copies_and_says_so() {
    let record = record(AppointedPhase::Serving);
    let mut view = view(&record, &[("a", serving(&["b", "c"], &[])), ("b", STANDBY), ("c", STANDBY)]);
    view.requests.switchover = Some(PromotionRequest { member: "b".into(), epoch: Epoch(3) });
    hold(&mut view, "a", &["orders"]);
    hold(&mut view, "b", &[]);
    let decision = decide(Some(&record), &view);
    let waiting = decision.blockers.iter().find(|it| it.code == Code::SwitchoverWaiting).unwrap();
    assert_eq!(waiting.evidence, "b has no copy yet of the logical slot orders");
    assert_eq!(outcome_of(&decision).0, GroupPhase::Serving);

    hold(&mut view, "b", &["orders"]);
    assert_eq!(outcome_of(&decide(Some(&record), &view)).0, GroupPhase::SwitchingOver);
}

#[test]
fn a_switchover_waits_for_a_fresh_copy_to_fetch_the_unarchived_log() {
    let record = record(AppointedPhase::Serving);
    let mut view = view(&record, &[("a", serving(&["b", "c"], &[])), ("b", STANDBY), ("c", STANDBY)]);
    view.requests.switchover = Some(PromotionRequest { member: "b".into(), epoch: Epoch(3) });
    let mut outcome = |lacks_log| {
        last_report(&mut view, "b").report.backups.lacks_log = lacks_log;
        outcome_of(&decide(Some(&record), &view)).0
    };
    assert_eq!([outcome(true), outcome(false)], [GroupPhase::Serving, GroupPhase::SwitchingOver]);
}

#[test]
fn a_primary_that_has_stepped_down_takes_the_role_back_if_only_it_has_a_new_slot() {
    let mut record = record(AppointedPhase::Electing);
    record.election = Some(Election {
        silence: None,
        cause: Cause::Requested,
        since: Timestamp::UNIX_EPOCH,
        preferred_candidate: Some("b".into()),
    });

    let mut view = view(&record, &[("a", fenced(2, 7)), ("b", fenced(2, 7)), ("c", fenced(2, 7))]);
    let mut winner = |slots_of_b: &[&str]| {
        for (member, slots) in [("a", &["orders"][..]), ("b", slots_of_b), ("c", &[])] {
            hold(&mut view, member, slots);
        }
        decide(Some(&record), &view).record.unwrap().assignment.primary().cloned().unwrap()
    };
    assert_eq!([winner(&[]), winner(&["orders"])], [id("a"), id("b")]);
}

#[test]
fn a_replica_restarts_for_its_copies_while_a_rollout_waits_for_it_to_take_over() {
    let record = record(AppointedPhase::Serving);
    let standby = || MemberState::Standby { streaming: true, open: true };
    let mut view = view(&record, &[("a", serving(&["b", "c"], &[])), ("b", standby()), ("c", standby())]);
    view.reports.values_mut().for_each(|it| it.report.config_status = ConfigStatus::InForce);
    last_report(&mut view, "b").report.config_status =
        ConfigStatus::NeedsRestart(Outstanding { names: vec!["slots".into()], in_place: false });
    view.settings.outdated = ["a".into()].into();
    hold(&mut view, "a", &["orders"]);
    let mut restarted = |slots_of_b: &[&str]| {
        hold(&mut view, "b", slots_of_b);
        decide(Some(&record), &view).record.unwrap().assignment.settings.restart.map(|it| it.member)
    };
    assert_eq!([restarted(&[]), restarted(&["orders"])], [Some("b".into()), None]);
}
