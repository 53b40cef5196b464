#![cfg(test)]

use std::time::Duration;

use ballast_model::{MemberId, *};
use ballast_protocol::{
    AssignmentVersion, GroupState, MemberState, RecordEpoch,
    appointed::{AppointedState, AppointedStep, *},
    member::{Shutdown, *},
    messages::*,
    *,
};

fn id(name: &str) -> MemberId {
    MemberId { name: name.into(), incarnation: name.into() }
}

fn assignment() -> Assignment {
    Assignment {
        lineage: "lineage".into(),
        version: AssignmentVersion { record_epoch: RecordEpoch { created: 1, epoch: Epoch(2) }, revision: 9 },
        members: ["new", "old"].map(|name| (name.into(), name.into())).into(),
        settings: Settings::default(),
        origin: Default::default(),
        upgrade: None,
        import: None,
        as_source: None,
        paused: false,
        suspect_after_ms: 2000,
        state: GroupState::Appointed(AppointedState::serving(id("new"))),
    }
}

#[test]
fn a_former_primary_admits_no_reader_while_the_write_service_may_still_lead_to_it() {
    let (assignment, record_epoch) = (assignment(), assignment().record_epoch());
    let (start, later) = (Duration::from_secs(100), Duration::from_secs(105));
    let mut old = Member::new(id("old"), Some(assignment), Data::Usable, start);
    let lease_request =
        LeaseRequest { lineage: "lineage".into(), record_epoch, primary: id("new"), sent: Sent(start) };
    old.heard_heartbeat(
        &Heartbeat { lease_request, promoted: true, has_tls: false },
        [127, 0, 0, 1].into(),
        start,
    )
    .unwrap();
    for outcome in
        [Outcome::Located(Position::default()), Outcome::Compared(History::Continues), Outcome::Done]
    {
        old.begin(start).unwrap();
        old.finish(outcome, Data::Usable, start);
    }
    old.probed(Probe::from(Health::Standby { streaming: true, received: 1 }), start);
    assert_eq!(old.report(start).state, MemberState::Standby { streaming: true, open: false });
    assert_eq!((old.begin(start), old.is_ready(start)), (None, false));

    assert_eq!(old.begin(later), Some(AppointedStep::Open.into()));
    old.finish(Outcome::Done, Data::Usable, later);
    assert!(old.is_ready(later));
}

const NOW: Duration = Duration::from_secs(100);

fn look(member: &mut Member, health: Health) {
    member.probed(Probe::from(health), NOW);
}

/// It has started, and is about to put its quorum in force.
fn primary() -> Member {
    let mut primary = Member::new(id("new"), Some(assignment()), Data::Usable, NOW);
    primary.begin(NOW).unwrap();
    primary.finish(Outcome::Started { as_primary: true }, Data::Usable, NOW);
    look(&mut primary, Health::Primary { followers: Default::default(), tampered: false });
    primary
}

#[test]
fn a_failed_step_is_not_tried_again_before_the_server_has_been_looked_at() {
    let (mut primary, later) = (primary(), NOW * 2);
    primary.begin(NOW).unwrap();
    primary.finish(Outcome::Failed("no answer".into()), Data::Usable, NOW);
    assert!(!primary.has_work(later));
    look(&mut primary, Health::Unresponsive("no answer".into()));
    assert_eq!(primary.report(later).state, MemberState::Unresponsive);
}

#[test]
fn a_busy_primary_that_misses_a_new_password_is_not_reported_as_failing() {
    let (mut primary, later) = (primary(), NOW * 2);
    primary.credentials_changed();
    loop {
        match primary.begin(later).unwrap() {
            Step::ApplyAccounts => break,
            Step::Appointed(AppointedStep::Await(_)) => {
                primary.finish(Outcome::InForceFrom(0), Data::Usable, later)
            }
            _ => primary.finish(Outcome::Done, Data::Usable, later),
        }
    }
    primary.finish(Outcome::Failed("BUSY".into()), Data::Usable, later);
    assert!(primary.report(later).failure.is_some());
    look(&mut primary, Health::Starting);
    assert_eq!(primary.report(later).failure, None);
}

#[test]
fn a_primary_that_cannot_store_a_later_epoch_stops_and_stays_stopped() {
    let (mut primary, mut later) = (primary(), assignment());
    later.version.record_epoch.epoch = Epoch(3);
    primary.could_not_persist(&later);
    assert_eq!(primary.begin(NOW), Some(Step::Stop(Shutdown::Immediate)));
    primary.finish(Outcome::Done, Data::Usable, NOW);
    assert_eq!(primary.begin(NOW), None);
}

/// Its first attempt to find the end of its log has ended so.
fn replica_after(outcome: Outcome) -> Member {
    let mut replica = Member::new(id("old"), Some(assignment()), Data::Usable, NOW);
    assert_eq!(replica.begin(NOW), Some(AppointedStep::Locate.into()));
    replica.finish(outcome, Data::Usable, NOW);
    replica
}

#[test]
fn a_step_that_the_kernel_ended_is_put_down_to_memory() {
    let failure = replica_after(Outcome::OutOfMemory("signal 9".into())).report(NOW).failure.unwrap();
    assert_eq!((failure.trouble, failure.evidence.as_str()), (Trouble::Memory, "signal 9"));
}

#[test]
fn a_recovery_that_is_under_way_does_not_pass_for_the_last_failure() {
    let (mut replica, later) = (replica_after(Outcome::Failed("exit 1".into())), NOW * 2);
    assert_eq!(replica.report(later).state, MemberState::Stopped);
    assert_eq!(replica.begin(later), Some(AppointedStep::Locate.into()));
    assert_eq!(replica.report(later).state, MemberState::Starting);
}

#[test]
fn unlogged_writes_are_reported_until_no_replica_in_the_quorum_lacks_them() {
    let (mut primary, mut later) = (primary(), assignment());
    let mut reports_them = |replica: &str, is_writing_unlogged| {
        let quorum = Quorum { members: [id(replica)].into(), copies: 1 };
        later.version.revision += 1;
        later.state = GroupState::Appointed(AppointedState { quorum, ..AppointedState::serving(id("new")) });
        primary.assign(later.clone(), NOW);
        primary.set_volume_facts(VolumeFacts { is_writing_unlogged, ..VolumeFacts::default() });
        primary.report(NOW).has_unlogged_writes
    };
    assert_eq!(
        [reports_them("old", true), reports_them("old", false), reports_them("new", false)],
        [true, true, false]
    );
}
