//! Poolers in front of a group, and a server outside that it follows.

use super::*;

#[test]
fn a_switchover_waits_for_every_pooler_but_not_for_ever() {
    let record = record(AppointedPhase::Serving);
    let streaming = MemberState::Standby { streaming: true, open: true };
    let mut view =
        view(&record, &[("a", serving(&["b", "c"], &[])), ("b", streaming.clone()), ("c", streaming)]);
    let poolers = |pauses: [_; 2]| GroupKind::Appointed { pooler_pauses: pauses.into(), upgrade: None };
    (view.requests.switchover, view.kind) = ("b@3".parse().ok(), poolers([None, None]));
    let pausing = decide(Some(&record), &view).record.unwrap();
    assert_eq!((pausing.assignment.phase(), pausing.pooler_pause), (GroupPhase::Serving, Some(view.now)));
    let next = |view: &View| decide(Some(&pausing), view).record.unwrap();

    view.kind = poolers([pausing.pooler_pause, None]);
    assert_eq!(next(&view).assignment.phase(), GroupPhase::Serving);
    assert_eq!(
        next(&View { now: view.now + Duration::from_secs(11), ..view.clone() }).assignment.phase(),
        GroupPhase::SwitchingOver
    );
    view.kind = poolers([pausing.pooler_pause; 2]);
    assert_eq!(next(&view).assignment.phase(), GroupPhase::SwitchingOver);
    view.requests.switchover = None;
    assert_eq!(next(&view).pooler_pause, None, "a request that is taken back lets the clients go on");
}

#[test]
fn a_standby_cluster_promotes_its_longest_log_once_all_have_stopped_following() {
    let record = standby("a", StandbyPhase::Promoting);
    let decided =
        |c| decide(Some(&record), &view(&record, &[("a", fenced(7, 10)), ("b", fenced(7, 20)), ("c", c)]));
    assert_eq!(outcome_of(&decided(STANDBY)).0, GroupPhase::Promoting);
    let decision = decided(fenced(6, 90));
    assert_eq!(outcome_of(&decision), (GroupPhase::Serving, "b"));
    assert_eq!(decision.record.unwrap().assignment.epoch(), Epoch(8));
}

fn standby(leader: &str, phase: StandbyPhase) -> Record {
    Record::new(common::assignment(GroupState::Standby(StandbyState { leader: id(leader), phase })))
}

#[test]
fn a_standby_cluster_is_not_rebuilt_while_a_member_that_may_have_been_promoted_is_silent() {
    let record = standby("a", StandbyPhase::Following);
    let decision = decide(None, &view(&record, &[("b", STANDBY), ("c", STANDBY)]));
    assert_eq!(decision.record, None);
    assert!(decision.blockers[0].evidence.contains("a may know of a later epoch"), "{:?}", decision.blockers);
    assert!(decide(None, &view(&record, &[("a", STANDBY), ("b", STANDBY), ("c", STANDBY)])).record.is_some());
}

#[test]
fn a_forced_promotion_rebuilds_no_record_while_its_own_member_is_silent() {
    for record in [standby("a", StandbyPhase::Following), record(AppointedPhase::Serving)] {
        let mut view = view(&record, &[("c", STANDBY)]);
        let forcing = |name| format!("{name}@{}", record.assignment.epoch()).parse().ok();
        view.requests.force_promotion = forcing("b");
        assert_eq!(decide(None, &view).record, None);
        view.requests.force_promotion = forcing("c");
        assert!(decide(None, &view).record.is_some());
    }
}

#[test]
fn a_silent_member_that_was_forced_may_have_gone_on_alone() {
    let record = record(AppointedPhase::Serving);
    let mut view = view(&record, &[("a", MemberState::Stopped), ("c", STANDBY)]);
    assert!(decide(None, &view).record.is_some());
    view.requests.force_promotion = format!("b@{}", record.assignment.epoch()).parse().ok();
    let decision = decide(None, &view);
    assert_eq!(decision.record, None);
    assert!(decision.blockers[0].evidence.contains("b may know of a later epoch"), "{:?}", decision.blockers);
}

#[test]
fn a_promotion_without_data_says_so_and_can_be_taken_back() {
    let record = standby("a", StandbyPhase::Promoting);
    let mut view = view(&record, &["a", "b", "c"].map(|name| (name, MemberState::Empty)));
    assert_eq!(decide(Some(&record), &view).blockers[0].code, Code::DataLost);
    let source =
        ballast_model::Source { host: "source".into(), port: 5432, user: "standby".into(), slot: None };
    view.origin = ballast_model::Origin::Standby(source);
    assert_eq!(outcome_of(&decide(Some(&record), &view)).0, GroupPhase::Standby);
}
