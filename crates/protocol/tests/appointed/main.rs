#![cfg(test)]
//! The rules of an election, one at a time. The simulation checks them together.

#[path = "../common/mod.rs"]
mod common;
mod imports;
mod logical_slots;
mod outside;
mod upkeep;

use std::time::Duration;

use ballast_model::*;
use ballast_protocol::{
    GroupKind, GroupPhase, GroupState, LastReport, MemberState,
    appointed::{AppointedPhase, AppointedState, PrimaryStatus, ReplicaStatus, *},
    planner::decide,
    *,
};
use common::id;
use jiff::Timestamp;

/// `a` is the last primary, and `b` and `c` are its synchronous replicas.
fn record(phase: AppointedPhase) -> Record {
    let quorum = Quorum { members: [id("b"), id("c")].into(), copies: 1 };
    let state = AppointedState { phase, quorum, ..AppointedState::serving(id("a")) };
    let election = Election {
        cause: Cause::Unreachable,
        since: Timestamp::UNIX_EPOCH,
        preferred_candidate: None,
        silence: None,
    };
    Record {
        election: (phase == AppointedPhase::Electing).then_some(election),
        ..Record::new(common::assignment(GroupState::Appointed(state)))
    }
}

fn state(record: &mut Record) -> &mut AppointedState {
    let GroupState::Appointed(state) = &mut record.assignment.state else { panic!("it is not appointed") };
    state
}

fn view(record: &Record, states: &[(&str, MemberState)]) -> View {
    common::view(GroupKind::Appointed { pooler_pauses: Vec::new(), upgrade: None }, record, states)
}

fn last_report<'a>(view: &'a mut View, name: &str) -> &'a mut LastReport {
    view.reports.get_mut(&name.into()).unwrap()
}

fn fenced(epoch: u32, offset: u64) -> MemberState {
    MemberState::Fenced(Position { epoch: Epoch(epoch), offset })
}

fn outcome_of(decision: &Decision) -> (GroupPhase, &str) {
    let assignment = &decision.record.as_ref().unwrap().assignment;
    (assignment.phase(), assignment.primary_name().unwrap().as_str())
}

const STANDBY: MemberState = MemberState::Standby { streaming: false, open: true };

#[test]
fn a_later_epoch_beats_a_longer_log() {
    let record = record(AppointedPhase::Electing);
    let decision = decide(Some(&record), &view(&record, &[("b", fenced(1, 900)), ("c", fenced(2, 100))]));
    assert_eq!(outcome_of(&decision), (GroupPhase::Serving, "c"));
    assert!(
        !decision.record.unwrap().assignment.appointed().unwrap().is_in_quorum(&id("b")),
        "its log may have to be rewound"
    );
}

#[test]
fn of_servers_that_forgot_their_offsets_the_one_that_had_got_furthest_wins() {
    let record = record(AppointedPhase::Electing);
    let mut view = view(&record, &[("b", fenced(2, 0)), ("c", fenced(2, 0))]);
    for (name, offset) in [("b", 100), ("c", 900)] {
        last_report(&mut view, name).report.replicated =
            Some(Replicated { id: "x".into(), offset, at: Timestamp::UNIX_EPOCH });
    }
    assert_eq!(outcome_of(&decide(Some(&record), &view)), (GroupPhase::Serving, "c"));
}

#[test]
fn one_of_two_synchronous_replicas_is_not_enough_and_the_other_is_named() {
    let record = record(AppointedPhase::Electing);
    let mut view = view(&record, &[("b", fenced(2, 900))]);
    let decision = decide(Some(&record), &view);
    assert_eq!(outcome_of(&decision).0, GroupPhase::Electing);
    assert_eq!(decision.blockers[0].evidence, "acknowledged writes may exist only on a and c");
    assert!(decision.blockers[0].remedy.contains("force-promotion=b@3"));

    view.requests.force_promotion = "b@2".parse().ok();
    assert_eq!(
        outcome_of(&decide(Some(&record), &view)).0,
        GroupPhase::Electing,
        "that request was about another epoch"
    );
    view.requests.force_promotion = "b@3".parse().ok();
    assert_eq!(outcome_of(&decide(Some(&record), &view)), (GroupPhase::Serving, "b"));
}

#[test]
fn an_epoch_is_skipped_if_a_promotion_is_forced_in_it_before_it_begins() {
    let record = record(AppointedPhase::SwitchingOver);
    let mut view = view(&record, &[("a", MemberState::Stopped)]);
    view.requests.force_promotion = "b@4".parse().ok();
    let decision = decide(Some(&record), &view);
    assert_eq!(decision.record.unwrap().assignment.epoch(), Epoch(5));
    let notice = decision.blockers.iter().find(|it| it.code == Code::FieldIgnored).unwrap();
    assert_eq!(notice.evidence, "b@4 names an epoch that has not begun; this is epoch 3");
}

#[test]
fn a_rebuild_skips_an_epoch_in_which_a_promotion_is_forced() {
    let lost = record(AppointedPhase::Serving);
    let mut view = view(&lost, &[("a", fenced(2, 900)), ("b", fenced(2, 900)), ("c", fenced(2, 900))]);
    view.requests.force_promotion = "b@4".parse().ok();
    assert_eq!(decide(None, &view).record.unwrap().assignment.epoch(), Epoch(5));
}

#[test]
fn a_new_group_serves_nobody_in_an_epoch_that_its_manifest_forces() {
    let bootstrap = Bootstrap { first_member: id("a"), decider: Decider::Ballast };
    let record = Record::new(common::assignment(GroupState::Bootstrapping(bootstrap)));
    let mut view = view(&record, &[("a", fenced(1, 900))]);
    view.requests.force_promotion = "b@1".parse().ok();
    let begun = decide(Some(&record), &view).record.unwrap().assignment;
    assert_eq!((begun.phase(), begun.epoch()), (GroupPhase::Electing, Epoch(2)));
}

#[test]
fn a_wiped_replica_does_not_count_in_an_election() {
    let record = record(AppointedPhase::Electing);
    let mut view = view(&record, &[("b", fenced(2, 900)), ("c", fenced(2, 0))]);
    last_report(&mut view, "c").report.incarnation = "c-2".into();
    assert_eq!(outcome_of(&decide(Some(&record), &view)).0, GroupPhase::Electing);
}

#[test]
fn the_last_primary_may_always_be_reappointed() {
    let record = record(AppointedPhase::Electing);
    assert_eq!(
        outcome_of(&decide(Some(&record), &view(&record, &[("a", fenced(2, 5))]))),
        (GroupPhase::Serving, "a")
    );
}

#[test]
fn a_primary_is_suspected_only_when_the_operator_and_every_replica_have_lost_it() {
    let record = record(AppointedPhase::Serving);
    // In the second case, a routine ping happened to go out just as the primary fell silent.
    for (silence, probed_for, doubters, expected) in [
        (5000, 4000, 1, GroupPhase::Serving),
        (1100, 100, 2, GroupPhase::Serving),
        (1000, 1000, 2, GroupPhase::Electing),
    ] {
        let mut view = view(&record, &[("a", MemberState::Starting), ("b", STANDBY), ("c", STANDBY)]);
        last_report(&mut view, "a").link = Link::Open(Duration::from_millis(silence));
        last_report(&mut view, "a").probed_for = Duration::from_millis(probed_for);
        for name in &["b", "c"][..doubters] {
            last_report(&mut view, name).report.primary_silent = true;
        }
        assert_eq!(
            outcome_of(&decide(Some(&record), &view)).0,
            expected,
            "{silence} ms, {doubters} replicas"
        );
    }
}

#[test]
fn an_asynchronous_primary_is_not_replaced_by_replicas_that_have_only_just_started() {
    let mut record = record(AppointedPhase::Serving);
    state(&mut record).quorum.copies = 0;
    let mut view = view(&record, &[("b", MemberState::Stopped), ("c", MemberState::Stopped)]);
    for name in ["b", "c"] {
        let report = &mut last_report(&mut view, name).report;
        (report.primary_silent, report.is_stale) = (true, true);
    }
    let decision = decide(Some(&record), &view);
    assert_eq!(
        (outcome_of(&decision).0, decision.blockers[0].code),
        (GroupPhase::Serving, Code::WitnessMissing)
    );

    last_report(&mut view, "c").report.is_stale = false;
    assert_eq!(outcome_of(&decide(Some(&record), &view)).0, GroupPhase::Electing);
}

#[test]
fn after_a_restart_without_the_primarys_volume_every_asynchronous_replica_is_awaited() {
    let mut record = record(AppointedPhase::Serving);
    state(&mut record).quorum.copies = 0;
    let decided = |replicas: &[&str]| {
        let replicas = replicas.iter().map(|name| (*name, MemberState::Stopped));
        let mut view = view(&record, &Vec::from_iter(replicas.chain([("a", MemberState::Empty)])));
        view.reports.values_mut().for_each(|it| it.report.is_stale = true);
        decide(Some(&record), &view)
    };
    let waiting = decided(&["b"]);
    assert_eq!(outcome_of(&waiting).0, GroupPhase::Serving);
    assert_eq!(waiting.blockers[0].evidence, "c may have stopped with writes that no replica has");
    let electing = decided(&["b", "c"]).record.unwrap();

    let mut view = view(&electing, &[("b", fenced(3, 100)), ("c", MemberState::Stopped)]);
    view.reports.values_mut().for_each(|it| it.report.is_stale = true);
    view.now += std::time::Duration::from_secs(5);
    assert_eq!(outcome_of(&decide(Some(&electing), &view)).0, GroupPhase::Electing);
    last_report(&mut view, "c").report.state = fenced(3, 900);
    assert_eq!(outcome_of(&decide(Some(&electing), &view)), (GroupPhase::Serving, "c"));
}

#[test]
fn a_fourth_crash_in_ten_minutes_waits_for_a_restart_in_place() {
    let mut record = record(AppointedPhase::Serving);
    let mut view = view(&record, &[("a", MemberState::Unresponsive), ("b", STANDBY), ("c", STANDBY)]);
    assert_eq!(outcome_of(&decide(Some(&record), &view)).0, GroupPhase::Electing);
    let earlier = PrimaryChange {
        at: view.now,
        epoch: Epoch(3),
        from: "b".into(),
        to: "a".into(),
        cause: Cause::ServerDown,
    };
    record.primary_changes = vec![earlier; 3];
    assert_eq!(decide(Some(&record), &view).blockers[0].code, Code::FailoverDamped);
    view.now += Duration::from_secs(21);
    assert_eq!(outcome_of(&decide(Some(&record), &view)).0, GroupPhase::Electing);
}

#[test]
fn a_record_is_rebuilt_only_from_fresh_reports() {
    let lost = record(AppointedPhase::Serving);
    let mut view = view(&lost, &[("a", MemberState::Stopped), ("b", STANDBY), ("c", STANDBY)]);
    last_report(&mut view, "a").is_fresh = false;
    let waiting = decide(None, &view);
    assert_eq!((waiting.record, waiting.probe), (None, vec!["a".into()]));
    last_report(&mut view, "a").is_fresh = true;
    let rebuilt = decide(None, &view).record.unwrap().assignment;
    assert!(rebuilt.lineage == lost.assignment.lineage && rebuilt.version > lost.assignment.version);
}

#[test]
fn a_rebuilt_record_still_names_who_may_hold_more() {
    let stored = Record { deposed: ["c".into()].into(), ..record(AppointedPhase::Serving) };
    let mut view = view(&stored, &[("a", MemberState::Stopped), ("b", STANDBY), ("c", STANDBY)]);
    view.requests.rebuild_record = Some(view.now);
    let rebuilt = decide(Some(&stored), &view).record.unwrap();
    assert!(rebuilt.assignment.record_epoch() > stored.assignment.record_epoch());
    assert_eq!(rebuilt.deposed, stored.deposed);
}

#[test]
fn empty_volumes_never_replace_a_group_that_had_data() {
    let record = record(AppointedPhase::Serving);
    let mut view =
        view(&record, &[("a", MemberState::Empty), ("b", MemberState::Empty), ("c", MemberState::Empty)]);
    for last in view.reports.values_mut() {
        (last.report.incarnation, last.report.assignment) = ("new".into(), None);
    }
    let decision = decide(Some(&record), &view);
    assert_eq!((outcome_of(&decision).0, decision.blockers[0].code), (GroupPhase::Serving, Code::DataLost));
}

fn serving(followers: &[&str], absent: &[&str]) -> MemberState {
    MemberState::Primary(PrimaryStatus {
        open: true,
        accounts_applied: true,
        quorum: QuorumChange::Complete,
        followers: followers.iter().map(|name| (id(name).incarnation, ReplicaStatus::Current)).collect(),
        absent: absent.iter().map(|name| id(name).incarnation).collect(),
    })
}

#[test]
fn a_member_that_streams_while_it_is_rewound_is_not_in_the_quorum_yet() {
    let mut record = record(AppointedPhase::Serving);
    state(&mut record).quorum.members.remove(&id("c"));
    for (state, expected) in [(MemberState::Rewinding, false), (STANDBY, true)] {
        let view = view(&record, &[("a", serving(&["b", "c"], &[])), ("b", STANDBY), ("c", state)]);
        assert_eq!(
            decide(Some(&record), &view)
                .record
                .unwrap()
                .assignment
                .appointed()
                .unwrap()
                .is_in_quorum(&id("c")),
            expected
        );
    }
}

#[test]
fn a_primary_that_has_lost_writes_never_goes_alone() {
    let record = record(AppointedPhase::Serving);
    let view = view(&record, &[("a", serving(&[], &["b", "c"])), ("b", MemberState::Ahead)]);
    assert_eq!(decide(Some(&record), &view).record, Some(record));
}

#[test]
fn a_primary_that_has_unlogged_writes_is_not_replaced_until_the_replicas_have_them() {
    let record = record(AppointedPhase::Serving);
    let mut lost = view(&record, &[("a", MemberState::Unresponsive), ("b", STANDBY), ("c", STANDBY)]);
    last_report(&mut lost, "a").report.has_unlogged_writes = true;
    let mut kept = decide(Some(&record), &lost).record.unwrap();
    assert_eq!(state(&mut kept).phase, AppointedPhase::Serving);
    assert_eq!(state(&mut kept).outgoing, [Quorum::alone(&id("a"))]);

    let mut back = view(&kept, &[("a", serving(&["b", "c"], &[])), ("b", STANDBY), ("c", STANDBY)]);
    let mut outgoing = |has_unlogged_writes| {
        last_report(&mut back, "a").report.has_unlogged_writes = has_unlogged_writes;
        state(&mut decide(Some(&kept), &back).record.unwrap()).outgoing.len()
    };
    assert_eq!([outgoing(true), outgoing(false)], [1, 0]);
}
