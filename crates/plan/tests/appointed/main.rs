#![cfg(test)]
//! The rules of an election, one at a time. The simulation checks them together.

#[path = "../common/mod.rs"]
mod common;
mod logical_slots;
mod outside;
mod upkeep;

use std::time::Duration;

use ballast_model::*;
use ballast_plan::protocol::{Decision, Heard, Link, View, decide};
use jiff::Timestamp;

fn id(name: &str) -> MemberId {
    MemberId { name: name.into(), incarnation: format!("{name}-1").as_str().into() }
}

/// `a` is the last primary, and `b` and `c` are its witnesses.
fn record(office: Office) -> Record {
    let assignment = Assignment {
        agenda: None,
        decider: Default::default(),
        heir: None,
        ensemble: None,
        lineage: "lineage".into(),
        stamp: Stamp { term: Term { made: 1, epoch: Epoch(3) }, revision: 9 },
        primary: id("a"),
        office,
        witnesses: Quorum { members: [id("b"), id("c")].into(), copies: 1 },
        outgoing: vec![],
        members: ["a", "b", "c"].map(|name| (id(name).name, id(name).incarnation)).into(),
        leaseholders: Default::default(),
        suspect_after_ms: 2000,
        paused: false,
        settings: Settings::default(),
        origin: Default::default(),
    };
    let election = Election { cause: Cause::Unreachable, since: Timestamp::UNIX_EPOCH, favourite: None };
    Record {
        engine_term: None,
        format: Format,
        assignment,
        election: (office == Office::Vacant).then_some(election),
        successions: vec![],
        refusal: None,
        hush: None,
        damaged: Default::default(),
        deposed: Default::default(),
    }
}

fn view(record: &Record, states: &[(&str, State)]) -> View {
    let heard = states.iter().map(|(name, state)| {
        let report = common::report(id(name).incarnation, Some(&record.assignment), state.clone());
        (
            id(name).name,
            Heard { report, link: Link::Open(Duration::ZERO), probed_for: Duration::ZERO, vouched: true },
        )
    });
    View {
        family: Default::default(),
        group: "group".into(),
        commands: Default::default(),
        now: Timestamp::from_second(100).unwrap(),
        listening_for: Duration::from_secs(100),
        fresh_lineage: "fresh".into(),
        wanted: record.assignment.members.keys().cloned().collect(),
        with_volumes: record.assignment.members.keys().cloned().collect(),
        departing: Default::default(),
        durability: Durability::Preferred,
        suspect_after_ms: 2000,
        requests: Requests::default(),
        settings: Default::default(),
        heard: heard.collect(),
    }
}

fn heard<'a>(view: &'a mut View, name: &str) -> &'a mut Heard {
    view.heard.get_mut(&name.into()).unwrap()
}

fn fenced(epoch: u32, offset: u64) -> State {
    State::Fenced(Position { epoch: Epoch(epoch), offset })
}

fn office(decision: &Decision) -> (Office, &str) {
    let assignment = &decision.record.as_ref().unwrap().assignment;
    (assignment.office, assignment.primary.name.as_str())
}

const STANDBY: State = State::Standby { streaming: false, open: true };

#[test]
fn a_later_epoch_beats_a_longer_log() {
    let record = record(Office::Vacant);
    let decision = decide(Some(&record), &view(&record, &[("b", fenced(1, 900)), ("c", fenced(2, 100))]));
    assert_eq!(office(&decision), (Office::Held, "c"));
    assert!(!decision.record.unwrap().assignment.is_witness(&id("b")), "its log may have to be rewound");
}

#[test]
fn of_servers_that_forgot_their_offsets_the_one_that_had_got_furthest_wins() {
    let record = record(Office::Vacant);
    let mut view = view(&record, &[("b", fenced(2, 0)), ("c", fenced(2, 0))]);
    for (name, offset) in [("b", 100), ("c", 900)] {
        heard(&mut view, name).report.replicated =
            Some(Replicated { id: "x".into(), offset, at: Timestamp::UNIX_EPOCH });
    }
    assert_eq!(office(&decide(Some(&record), &view)), (Office::Held, "c"));
}

#[test]
fn one_of_two_witnesses_is_not_enough_and_the_other_is_named() {
    let record = record(Office::Vacant);
    let mut view = view(&record, &[("b", fenced(2, 900))]);
    let decision = decide(Some(&record), &view);
    assert_eq!(office(&decision).0, Office::Vacant);
    assert_eq!(decision.blockers[0].evidence, "acknowledged writes may exist only on a and c");
    assert!(decision.blockers[0].remedy.contains("force-promotion=b@3"));

    view.requests.force_promotion = "b@2".parse().ok();
    assert_eq!(
        office(&decide(Some(&record), &view)).0,
        Office::Vacant,
        "that request was about another epoch"
    );
    view.requests.force_promotion = "b@3".parse().ok();
    assert_eq!(office(&decide(Some(&record), &view)), (Office::Held, "b"));
}

#[test]
fn a_wiped_witness_is_not_the_witness() {
    let record = record(Office::Vacant);
    let mut view = view(&record, &[("b", fenced(2, 900)), ("c", fenced(2, 0))]);
    heard(&mut view, "c").report.incarnation = "c-2".into();
    assert_eq!(office(&decide(Some(&record), &view)).0, Office::Vacant);
}

#[test]
fn the_last_primary_may_always_be_reappointed() {
    let record = record(Office::Vacant);
    assert_eq!(office(&decide(Some(&record), &view(&record, &[("a", fenced(2, 5))]))), (Office::Held, "a"));
}

#[test]
fn a_primary_is_suspected_only_when_the_operator_and_every_replica_have_lost_it() {
    let record = record(Office::Held);
    // In the second case, a routine ping happened to go out just as the primary fell silent.
    for (silence, probed_for, doubters, expected) in
        [(5000, 4000, 1, Office::Held), (1100, 100, 2, Office::Held), (1000, 1000, 2, Office::Vacant)]
    {
        let mut view = view(&record, &[("a", State::Starting), ("b", STANDBY), ("c", STANDBY)]);
        heard(&mut view, "a").link = Link::Open(Duration::from_millis(silence));
        heard(&mut view, "a").probed_for = Duration::from_millis(probed_for);
        for name in &["b", "c"][..doubters] {
            heard(&mut view, name).report.primary_silent = true;
        }
        assert_eq!(office(&decide(Some(&record), &view)).0, expected, "{silence} ms, {doubters} replicas");
    }
}

#[test]
fn an_asynchronous_primary_is_not_replaced_by_replicas_that_have_only_just_started() {
    let mut record = record(Office::Held);
    record.assignment.witnesses.copies = 0;
    let mut view = view(&record, &[("b", State::Stopped), ("c", State::Stopped)]);
    for name in ["b", "c"] {
        let report = &mut heard(&mut view, name).report;
        (report.primary_silent, report.is_stale) = (true, true);
    }
    let decision = decide(Some(&record), &view);
    assert_eq!((office(&decision).0, decision.blockers[0].code), (Office::Held, Code::WitnessMissing));

    heard(&mut view, "c").report.is_stale = false;
    assert_eq!(office(&decide(Some(&record), &view)).0, Office::Vacant);
}

#[test]
fn a_fourth_crash_in_ten_minutes_waits_for_a_restart_in_place() {
    let mut record = record(Office::Held);
    let mut view = view(&record, &[("a", State::Unresponsive), ("b", STANDBY), ("c", STANDBY)]);
    assert_eq!(office(&decide(Some(&record), &view)).0, Office::Vacant);
    let earlier = Succession {
        at: view.now,
        epoch: Epoch(3),
        from: "b".into(),
        to: "a".into(),
        cause: Cause::ServerDown,
    };
    record.successions = vec![earlier; 3];
    assert_eq!(decide(Some(&record), &view).blockers[0].code, Code::FailoverDamped);
    view.now += Duration::from_secs(21);
    assert_eq!(office(&decide(Some(&record), &view)).0, Office::Vacant);
}

#[test]
fn a_record_is_rebuilt_only_from_reports_that_are_vouched_for() {
    let lost = record(Office::Held);
    let mut view = view(&lost, &[("a", State::Stopped), ("b", STANDBY), ("c", STANDBY)]);
    heard(&mut view, "a").vouched = false;
    let waiting = decide(None, &view);
    assert_eq!((waiting.record, waiting.probe), (None, vec!["a".into()]));
    heard(&mut view, "a").vouched = true;
    let rebuilt = decide(None, &view).record.unwrap().assignment;
    assert!(rebuilt.lineage == lost.assignment.lineage && rebuilt.stamp > lost.assignment.stamp);
}

#[test]
fn a_rebuilt_record_still_names_who_may_hold_more() {
    let stored = Record { deposed: ["c".into()].into(), ..record(Office::Held) };
    let mut view = view(&stored, &[("a", State::Stopped), ("b", STANDBY), ("c", STANDBY)]);
    view.requests.rebuild_record = Some(view.now);
    let rebuilt = decide(Some(&stored), &view).record.unwrap();
    assert!(rebuilt.assignment.term() > stored.assignment.term());
    assert_eq!(rebuilt.deposed, stored.deposed);
}

#[test]
fn empty_volumes_never_replace_a_group_that_had_data() {
    let record = record(Office::Held);
    let mut view = view(&record, &[("a", State::Empty), ("b", State::Empty), ("c", State::Empty)]);
    for heard in view.heard.values_mut() {
        (heard.report.incarnation, heard.report.assignment) = ("new".into(), None);
    }
    let decision = decide(Some(&record), &view);
    assert_eq!((office(&decision).0, decision.blockers[0].code), (Office::Held, Code::DataLost));
}

fn serving(followers: &[&str], absent: &[&str]) -> State {
    State::Primary(Primary {
        open: true,
        accounts_applied: true,
        witnesses: WitnessChange::Complete,
        followers: followers.iter().map(|name| (id(name).incarnation, Follower::Current)).collect(),
        absent: absent.iter().map(|name| id(name).incarnation).collect(),
    })
}

#[test]
fn a_member_that_streams_while_it_is_rewound_is_no_witness_yet() {
    let mut record = record(Office::Held);
    record.assignment.witnesses.members.remove(&id("c"));
    for (state, expected) in [(State::Rewinding, false), (STANDBY, true)] {
        let view = view(&record, &[("a", serving(&["b", "c"], &[])), ("b", STANDBY), ("c", state)]);
        assert_eq!(decide(Some(&record), &view).record.unwrap().assignment.is_witness(&id("c")), expected);
    }
}

#[test]
fn a_primary_that_has_lost_writes_never_goes_alone() {
    let record = record(Office::Held);
    let view = view(&record, &[("a", serving(&[], &["b", "c"])), ("b", State::Ahead)]);
    assert_eq!(decide(Some(&record), &view).record, Some(record));
}

#[test]
fn a_primary_that_has_unlogged_writes_is_not_replaced_until_the_replicas_have_them() {
    let record = record(Office::Held);
    let mut lost = view(&record, &[("a", State::Unresponsive), ("b", STANDBY), ("c", STANDBY)]);
    heard(&mut lost, "a").report.has_unlogged_writes = true;
    let kept = decide(Some(&record), &lost).record.unwrap();
    assert_eq!(
        (kept.assignment.office, &kept.assignment.outgoing[..]),
        (Office::Held, &[Quorum::alone(&id("a"))][..])
    );

    let mut back = view(&kept, &[("a", serving(&["b", "c"], &[])), ("b", STANDBY), ("c", STANDBY)]);
    let mut outgoing = |has_unlogged_writes| {
        heard(&mut back, "a").report.has_unlogged_writes = has_unlogged_writes;
        decide(Some(&kept), &back).record.unwrap().assignment.outgoing.len()
    };
    assert_eq!([outgoing(true), outgoing(false)], [1, 0]);
}
