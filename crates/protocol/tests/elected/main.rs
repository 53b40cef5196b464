#![cfg(test)]
//! Whom the record of a self-electing group believes, and whom it nominates.

mod actions;
#[path = "../common/mod.rs"]
mod common;

use ballast_model::{MemberId, *};
use ballast_protocol::{
    GroupKind, GroupState, MemberState,
    elected::{ElectedPhase, ElectedState, *},
    planner::decide,
    *,
};
use common::id;
use jiff::Timestamp;

/// `a` was last heard to lead, in the engine's term 5. The engine has long since had its turn.
fn record_in(phase: ElectedPhase) -> Record {
    let assignment = common::assignment(GroupState::Elected(ElectedState { primary: id("a"), phase }));
    let election = Some(Election {
        cause: Cause::EngineElected,
        since: Timestamp::UNIX_EPOCH,
        preferred_candidate: None,
        silence: None,
    });
    Record { election, engine_term: Some(5), ..Record::new(assignment) }
}

fn record() -> Record {
    record_in(ElectedPhase::Serving)
}

fn nominee(decision: Decision) -> Option<MemberId> {
    decision.record?.assignment.elected()?.nominee().cloned()
}

type Said = (MemberState, Option<LastPrimacy>);

/// What `a`, `b` and `c` say, in that order. The rest are silent.
fn view(record: &Record, said: &[Said]) -> View {
    let states: Vec<_> = ["a", "b", "c"].into_iter().zip(said.iter().map(|it| it.0.clone())).collect();
    let mut view = common::view(GroupKind::Elected, record, &states);
    view.reports.values_mut().zip(said).for_each(|(last, said)| last.report.last_primacy = said.1);
    view
}

fn decided(record: &Record, said: &[Said]) -> Decision {
    decide(Some(record), &view(record, said))
}

fn stopped(stopped_cleanly: bool) -> Said {
    (MemberState::Stopped, Some(LastPrimacy { term: 5, stopped_cleanly }))
}

fn replica(is_electable: bool) -> Said {
    (MemberState::Peer(Peer { role: Some(Role::Secondary), is_electable, ..Peer::default() }), None)
}

fn primary(term: u64, waits_for: Option<&str>) -> Said {
    let (role, waits_for) = (Some(Role::Primary), waits_for.map(String::from));
    (MemberState::Peer(Peer { role, term, is_working: true, waits_for, ..Peer::default() }), None)
}

#[test]
fn a_member_is_nominated_only_where_it_can_outbid_nobody() {
    let cases = [
        ("a replica in sync", vec![stopped(false), replica(false), replica(true)], Some("c")),
        ("no replica in sync", vec![stopped(false), replica(false), replica(false)], Some("a")),
        ("a silent member may lead", vec![stopped(false), replica(true)], None),
        ("resuming outbids nobody", vec![stopped(false), replica(false)], Some("a")),
        ("it gave way to one that is gone", vec![replica(false), replica(false), replica(false)], Some("a")),
        ("or to one that is silent", vec![replica(false), replica(false)], None),
        ("it cannot resume by itself", vec![stopped(true), replica(false), replica(false)], Some("a")),
    ];
    for (case, said, expected) in cases {
        assert_eq!(nominee(decided(&record(), &said)), expected.map(id), "{case}");
    }
}

#[test]
fn a_member_that_was_silent_gets_time_to_say_that_it_was_elected() {
    let record = decided(&record(), &[stopped(false), replica(true)]).record.unwrap();
    let mut view = view(&record, &[stopped(false), replica(true), replica(true)]);
    let record = decide(Some(&record), &view).record.unwrap();
    assert_eq!(nominee(decide(Some(&record), &view)), None);
    view.now += view.suspect_after();
    assert_eq!(nominee(decide(Some(&record), &view)), Some(id("b")));
}

#[test]
fn the_nominee_is_the_member_that_has_the_most() {
    let (wiped, idle) = (|| (MemberState::Empty, None), || (MemberState::Stopped, None));
    // Each member's replication ID and offset, and the second at which it got there.
    let cases = [
        ("stopped replicas", [wiped(), idle(), idle()], [("x", 0, 0), ("x", 10, 2), ("x", 20, 1)], "c"),
        ("a later history", [wiped(), idle(), idle()], [("x", 0, 0), ("x", 90, 1), ("y", 20, 2)], "c"),
        (
            "replicas in sync",
            [stopped(false), replica(true), replica(true)],
            [("x", 30, 1), ("x", 10, 1), ("x", 20, 1)],
            "c",
        ),
        (
            "a clean stop",
            [stopped(true), replica(true), idle()],
            [("x", 30, 1), ("x", 10, 1), ("x", 10, 1)],
            "a",
        ),
        (
            "nothing to gain",
            [stopped(true), replica(true), idle()],
            [("x", 30, 1), ("x", 30, 1), ("x", 10, 1)],
            "b",
        ),
        ("a power cut", [stopped(false), idle(), idle()], [("x", 10, 1), ("x", 20, 2), ("x", 20, 2)], "a"),
        (
            "an unseen successor",
            [stopped(true), idle(), idle()],
            [("x", 30, 1), ("x", 30, 1), ("y", 40, 2)],
            "c",
        ),
    ];
    for (case, said, offsets, expected) in cases {
        let mut record = record();
        let mut view = view(&record, &said);
        for (last, (history, offset, second)) in view.reports.values_mut().zip(offsets) {
            let at = Timestamp::from_second(second).unwrap();
            last.report.replicated = Some(Replicated { id: history.into(), offset, at });
        }
        if said[0].0 == MemberState::Empty {
            record.assignment.members.insert("a".into(), "a-2".into());
            view.reports.get_mut(&"a".into()).unwrap().report.incarnation = "a-2".into();
        }
        assert_eq!(nominee(decide(Some(&record), &view)), Some(id(expected)), "{case}");
    }
}

#[test]
fn a_stalled_election_offers_the_replica_and_not_the_crashed_primary() {
    let blocker = &decided(&record(), &[stopped(false), replica(true)]).blockers[0];
    assert_eq!(blocker.code, Code::ElectionStalled);
    assert!(blocker.evidence.contains("of c,") && blocker.remedy.ends_with("=b@3"), "{blocker:?}");
}

#[test]
fn an_earlier_term_is_believed_only_from_a_member_in_touch_with_the_voters() {
    for (waits_for, expected) in [(Some("the voters do not answer"), "a"), (None, "b")] {
        let record = decided(&record(), &[replica(false), primary(4, waits_for)]).record.unwrap();
        assert_eq!(record.assignment.primary(), Some(&id(expected)));
    }
}

#[test]
fn a_nominee_wins_a_tie_but_does_not_outrank_a_later_term() {
    let record = record_in(ElectedPhase::Electing(id("b"), None));
    for (term, expected) in [(6, "b"), (7, "c")] {
        let said = [stopped(false), primary(6, None), primary(term, None)];
        assert_eq!(decided(&record, &said).record.unwrap().assignment.primary(), Some(&id(expected)));
    }
}

#[test]
fn a_nominee_that_wakes_with_an_old_term_stays_the_nominee() {
    let record = record_in(ElectedPhase::Electing(id("b"), None));
    let waking = Peer { role: Some(Role::Primary), term: 4, ..Peer::default() };
    let decision = decided(&record, &[stopped(false), (MemberState::Peer(waking), None)]);
    assert_eq!(decision.record.unwrap().assignment, record.assignment);
}

#[test]
fn a_report_from_before_its_election_does_not_depose_a_primary() {
    let earlier = record();
    let mut later = earlier.clone();
    later.assignment.version.record_epoch.epoch = Epoch(4);
    let view = view(&earlier, &[replica(true), primary(4, None)]);
    assert_eq!(decide(Some(&later), &view).record.unwrap().assignment.primary(), Some(&id("a")));
}

#[test]
fn a_member_that_can_get_no_pod_is_not_waited_for() {
    let mut view = view(&record(), &[stopped(false), replica(true)]);
    view.wanted.remove(&id("c").name);
    view.requests.rebuild_record = Some(view.now);
    let rebuilt =
        |record: &Record| decide(Some(record), &view).record.unwrap().assignment.record_epoch().created > 1;
    let mut dismissed = record();
    dismissed.assignment.members.remove(&id("c").name);
    dismissed.assignment.version.revision += 1;
    assert!(rebuilt(&dismissed) && !rebuilt(&record()));

    view.requests.rebuild_record = None;
    view.with_volumes.remove(&id("c").name);
    assert_eq!(nominee(decide(Some(&record()), &view)), Some(id("b")));
}
