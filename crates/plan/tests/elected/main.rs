#![cfg(test)]
//! Whom the record of a self-electing group believes, and whom it nominates.

#[path = "../common/mod.rs"]
mod common;
mod errands;

use std::time::Duration;

use ballast_model::*;
use ballast_plan::protocol::{Decision, Heard, Link, View, decide};
use jiff::Timestamp;

fn id(name: &str) -> MemberId {
    MemberId { name: name.into(), incarnation: format!("{name}-1").as_str().into() }
}

/// `a` was last heard to lead, in the engine's term 5. The engine has long since had its turn.
fn record() -> Record {
    let assignment = Assignment {
        agenda: None,
        decider: Decider::Engine,
        heir: None,
        ensemble: None,
        lineage: "lineage".into(),
        stamp: Stamp { term: Term { made: 1, epoch: Epoch(3) }, revision: 9 },
        primary: id("a"),
        office: Office::Held,
        witnesses: Quorum { members: Default::default(), copies: 0 },
        outgoing: vec![],
        members: ["a", "b", "c"].map(|name| (id(name).name, id(name).incarnation)).into(),
        leaseholders: Default::default(),
        suspect_after_ms: 2000,
        paused: false,
        settings: Settings::default(),
        origin: Default::default(),
    };
    let election =
        Some(Election { cause: Cause::EngineElected, since: Timestamp::UNIX_EPOCH, favourite: None });
    Record {
        format: Format,
        assignment,
        election,
        successions: vec![],
        refusal: None,
        engine_term: Some(5),
        hush: None,
        damaged: Default::default(),
        deposed: Default::default(),
    }
}

type Said = (State, Option<Reign>);

/// What `a`, `b` and `c` say, in that order. The rest are silent.
fn view(record: &Record, said: &[Said]) -> View {
    let heard = ["a", "b", "c"].into_iter().zip(said).map(|(name, (state, reign))| {
        let plain = common::report(id(name).incarnation, Some(&record.assignment), state.clone());
        let report = Report { reign: *reign, ..plain };
        let link = Link::Open(Duration::ZERO);
        (id(name).name, Heard { report, link, probed_for: Duration::ZERO, vouched: true })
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
        durability: Durability::Async,
        suspect_after_ms: 2000,
        requests: Requests::default(),
        settings: Default::default(),
        heard: heard.collect(),
    }
}

fn decided(record: &Record, said: &[Said]) -> Decision {
    decide(Some(record), &view(record, said))
}

fn stopped(is_whole: bool) -> Said {
    (State::Stopped, Some(Reign { term: 5, is_whole }))
}

fn replica(is_electable: bool) -> Said {
    (State::Peer(Peer { role: Some(Role::Secondary), is_electable, ..Peer::default() }), None)
}

fn primary(term: u64, waits_for: Option<&str>) -> Said {
    let (role, waits_for) = (Some(Role::Primary), waits_for.map(String::from));
    (State::Peer(Peer { role, term, is_working: true, waits_for, ..Peer::default() }), None)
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
        let heir = decided(&record(), &said).record.unwrap().assignment.heir;
        assert_eq!(heir.map(|it| it.member), expected.map(id), "{case}");
    }
}

#[test]
fn the_nominee_is_the_member_that_has_the_most() {
    let (wiped, idle) = (|| (State::Empty, None), || (State::Stopped, None));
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
        for (heard, (history, offset, second)) in view.heard.values_mut().zip(offsets) {
            let at = Timestamp::from_second(second).unwrap();
            heard.report.replicated = Some(Replicated { id: history.into(), offset, at });
        }
        if said[0].0 == State::Empty {
            record.assignment.members.insert("a".into(), "a-2".into());
            view.heard.get_mut(&"a".into()).unwrap().report.incarnation = "a-2".into();
        }
        let heir = decide(Some(&record), &view).record.unwrap().assignment.heir;
        assert_eq!(heir.map(|it| it.member), Some(id(expected)), "{case}");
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
        assert_eq!(record.assignment.primary, id(expected));
    }
}

#[test]
fn an_heir_wins_a_tie_but_does_not_outrank_a_later_term() {
    let mut record = record();
    (record.assignment.office, record.assignment.heir) =
        (Office::Vacant, Some(Heir { member: id("b"), forced: true }));
    for (term, expected) in [(6, "b"), (7, "c")] {
        let said = [stopped(false), primary(6, None), primary(term, None)];
        assert_eq!(decided(&record, &said).record.unwrap().assignment.primary, id(expected));
    }
}

#[test]
fn an_heir_that_wakes_with_an_old_term_stays_the_heir() {
    let mut record = record();
    (record.assignment.office, record.assignment.heir) =
        (Office::Vacant, Some(Heir { member: id("b"), forced: true }));
    let waking = Peer { role: Some(Role::Primary), term: 4, ..Peer::default() };
    let decision = decided(&record, &[stopped(false), (State::Peer(waking), None)]);
    assert_eq!(decision.record.unwrap().assignment, record.assignment);
}

#[test]
fn a_report_from_before_its_election_does_not_depose_a_primary() {
    let earlier = record();
    let mut later = earlier.clone();
    later.assignment.stamp.term.epoch = Epoch(4);
    let view = view(&earlier, &[replica(true), primary(4, None)]);
    assert_eq!(decide(Some(&later), &view).record.unwrap().assignment.primary, id("a"));
}

#[test]
fn a_member_that_can_get_no_pod_is_not_waited_for() {
    let mut view = view(&record(), &[stopped(false), replica(true)]);
    view.wanted.remove(&id("c").name);
    view.requests.rebuild_record = Some(view.now);
    let rebuilt = |record: &Record| decide(Some(record), &view).record.unwrap().assignment.term().made > 1;
    let mut dismissed = record();
    dismissed.assignment.members.remove(&id("c").name);
    dismissed.assignment.stamp.revision += 1;
    assert!(rebuilt(&dismissed) && !rebuilt(&record()));

    view.requests.rebuild_record = None;
    view.with_volumes.remove(&id("c").name);
    assert!(decide(Some(&record()), &view).record.unwrap().assignment.is_heir(&id("b").incarnation));
}
