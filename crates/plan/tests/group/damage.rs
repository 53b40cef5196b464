//! A member whose files will not open.

use ballast_protocol::{
    Failure, GroupState, Trouble,
    appointed::{ReplicaStatus, StandbyPhase, StandbyState},
};

use super::{world::*, *};

fn crash_loop(world: &mut World, ordinal: usize, words: &str) {
    let report = world.report(ordinal);
    let failure = Failure {
        action: "keep the server running".into(),
        evidence: words.into(),
        trouble: Trouble::Engine,
        attempts: 3,
    };
    (report.state, report.failure) = (MemberState::Stopped, Some(failure));
    let incarnation = report.incarnation.clone();
    if let MemberState::Primary(primary) = &mut world.report(0).state {
        primary.followers.remove(&incarnation);
        primary.absent.insert(incarnation);
    }
}

fn damaged() -> World {
    let mut world = World::running(3);
    crash_loop(&mut world, 2, "PANIC: could not locate a valid checkpoint record");
    world
}

/// The claims that are deleted once the trouble has lasted for two minutes.
fn given_up(world: &mut World) -> Vec<String> {
    (0..6).for_each(|_| drop(world.after(20)));
    let deleted = |action| match action {
        Action::Delete(target) => Some(target.name),
        _ => None,
    };
    world.pass().actions.into_iter().filter_map(deleted).collect()
}

#[test]
fn its_volume_goes_once_it_has_kept_failing_and_is_not_in_the_quorum() {
    let mut world = damaged();
    assert!(world.shows(Code::EngineError).remedy.contains("copies the member afresh"));
    assert!(world.pass().actions.iter().all(|it| !matches!(it, Action::Delete(_))));
    assert_eq!(given_up(&mut world), ["data-pg-postgresql-2"]);
}

#[test]
fn it_stays_while_commits_may_rest_on_it() {
    let mut world = damaged();
    world.primary().quorum = ballast_protocol::appointed::QuorumChange::Pending;
    assert!(given_up(&mut world).is_empty());
    assert!(world.shows(Code::Rebuilding).evidence.contains("is kept"));
}

#[test]
fn nothing_goes_for_a_cause_that_a_copy_would_not_mend() {
    let causes: [fn(&mut World); 11] = [
        |world| crash_loop(world, 2, "wal: no space left on device"),
        |world| crash_loop(world, 2, "PANIC: could not write to file: No space left on device"),
        |world| world.report(2).disk = ballast_model::Fullness::of(0, 1 << 30, None),
        |world| world.report(2).failure.as_mut().unwrap().trouble = Trouble::Memory,
        |world| world.report(2).primary_silent = true,
        |world| world.agents.get_mut(&name(2)).unwrap().capabilities.clear(),
        |world| world.report(2).failure.as_mut().unwrap().attempts = 1,
        |world| world.report(2).state = MemberState::Starting,
        |world| world.fixture.component.spec.requests.paused = true,
        |world| world.agents.get_mut(&name(0)).unwrap().last_report.link = Link::Closed,
        |world| Arc::make_mut(&mut world.claims[2]).metadata.annotations = None,
    ];
    for (number, cause) in causes.into_iter().enumerate() {
        let mut world = damaged();
        cause(&mut world);
        assert!(given_up(&mut world).is_empty(), "cause {number}");
    }
}

#[test]
fn the_time_to_decide_begins_again_after_a_pause() {
    let mut world = damaged();
    world.after(0);
    world.fixture.component.spec.requests.paused = true;
    world.after(600);
    world.fixture.component.spec.requests.paused = false;
    (0..4).for_each(|_| drop(world.after(1)));
    assert!(world.pass().actions.iter().all(|it| !matches!(it, Action::Delete(_))));
}

#[test]
fn a_new_primary_that_waits_for_a_replica_counts_as_a_copy() {
    let mut world = damaged();
    world.primary().open = false;
    assert_eq!(given_up(&mut world), ["data-pg-postgresql-2"]);
}

#[test]
fn a_new_volume_that_fails_too_is_left_to_a_person() {
    let mut world = damaged();
    given_up(&mut world);
    Arc::make_mut(&mut world.claims[2]).metadata.uid = Some("new".into());
    world.after(7200);
    assert!(given_up(&mut world).is_empty());
    assert!(world.shows(Code::VolumeReplaced).evidence.contains("valid checkpoint record"));
    let blocker = world.shows(Code::EngineError);
    assert!(blocker.remedy.contains("once already"), "{blocker:?}");
    assert_eq!(commands(&blocker), ["kubectl -n shop delete pvc/data-pg-postgresql-2 pod/pg-postgresql-2"]);
}

fn record(world: &mut World) -> &mut ballast_protocol::Record {
    world.fixture.component.status.as_mut().unwrap().record.as_mut().unwrap()
}

#[track_caller]
fn is_left_to_a_person(world: &mut World, ordinal: usize) {
    assert!(given_up(world).is_empty());
    let (blocker, name) = (world.shows(Code::EngineError), name(ordinal));
    assert!(blocker.remedy.contains("writes that no other member has"), "{blocker:?}");
    assert_eq!(commands(&blocker), [format!("kubectl -n shop delete pvc/data-{name} pod/{name}")]);
}

#[test]
fn an_asynchronous_primary_that_failed_is_kept_until_it_has_followed_its_successor() {
    let mut world = World::running(3);
    world.fixture.component.spec.durability = ballast_model::Durability::Async;
    let (primary, standby) = (world.report(0).state.clone(), world.report(1).state.clone());
    crash_loop(&mut world, 0, "Bad file format reading the append only file");
    world.pass();
    (1..3).for_each(|it| world.report(it).state = MemberState::Fenced(Default::default()));
    world.after(1);
    assert_eq!(record(&mut world).assignment.primary_name().unwrap().to_string(), name(1));
    (world.report(1).state, world.report(2).state) = (primary, standby.clone());
    is_left_to_a_person(&mut world, 0);

    let returned = world.report(0).incarnation.clone();
    (world.report(0).state, world.report(0).failure) = (standby, None);
    let MemberState::Primary(successor) = &mut world.report(1).state else { unreachable!() };
    successor.followers.insert(returned, ReplicaStatus::Current);
    world.after(1);
    assert!(record(&mut world).deposed.is_empty());
}

#[test]
fn a_member_of_a_standby_cluster_is_kept_while_the_source_is_away() {
    let mut world = damaged();
    let source = json!({"kind": "standby", "host": "far", "port": 5432, "user": "standby"});
    world.fixture.component.spec.bootstrap.origin = serde_json::from_value(source).unwrap();
    let assignment = &mut record(&mut world).assignment;
    let leader = assignment.primary().unwrap().clone();
    assignment.state = GroupState::Standby(StandbyState { leader, phase: StandbyPhase::Following });
    (0..2).for_each(|it| world.report(it).state = MemberState::Standby { streaming: false, open: true });
    is_left_to_a_person(&mut world, 2);
}

#[test]
fn the_only_synchronous_replica_of_a_primary_that_waits_for_it_can_be_given_up() {
    let mut world = World::running(2);
    world.fixture.component.spec.durability = ballast_model::Durability::Required;
    crash_loop(&mut world, 1, "PANIC: could not locate a valid checkpoint record");
    world.primary().open = false;
    is_left_to_a_person(&mut world, 1);
}
