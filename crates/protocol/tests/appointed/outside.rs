//! Poolers in front of a group, and a server outside that it follows.

use super::*;

#[test]
fn a_switchover_waits_for_every_pooler_but_not_for_ever() {
    let record = record(AppointedPhase::Serving);
    let streaming = MemberState::Standby { streaming: true, open: true };
    let mut view =
        view(&record, &[("a", serving(&["b", "c"], &[])), ("b", streaming.clone()), ("c", streaming)]);
    let poolers = |pauses: [_; 2]| GroupKind::Appointed { pooler_pauses: pauses.into() };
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
    let record = Record::new(common::assignment(GroupState::Standby(StandbyState {
        leader: id("a"),
        phase: StandbyPhase::Promoting,
    })));
    let decided =
        |c| decide(Some(&record), &view(&record, &[("a", fenced(7, 10)), ("b", fenced(7, 20)), ("c", c)]));
    assert_eq!(outcome_of(&decided(STANDBY)).0, GroupPhase::Promoting);
    let decision = decided(fenced(6, 90));
    assert_eq!(outcome_of(&decision), (GroupPhase::Serving, "b"));
    assert_eq!(decision.record.unwrap().assignment.epoch(), Epoch(8));
}
