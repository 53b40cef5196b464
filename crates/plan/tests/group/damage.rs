//! A member whose files will not open.

use ballast_model::{Failure, Trouble};

use super::{world::*, *};

fn crash_loop(world: &mut World, ordinal: usize, words: &str) {
    let report = world.report(ordinal);
    let failure = Failure {
        action: "keep the server running".into(),
        evidence: words.into(),
        trouble: Trouble::Engine,
        attempts: 3,
    };
    (report.state, report.failure) = (State::Stopped, Some(failure));
    let incarnation = report.incarnation.clone();
    world.primary().followers.remove(&incarnation);
    world.primary().absent.insert(incarnation);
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
fn its_volume_goes_once_it_has_kept_failing_and_is_no_witness() {
    let mut world = damaged();
    assert!(world.shows(Code::EngineError).remedy.contains("copies the member afresh"));
    assert!(world.pass().actions.iter().all(|it| !matches!(it, Action::Delete(_))));
    assert_eq!(given_up(&mut world), ["data-pg-postgresql-2"]);
}

#[test]
fn it_stays_while_commits_may_rest_on_it() {
    let mut world = damaged();
    world.primary().witnesses = ballast_model::WitnessChange::Pending;
    assert!(given_up(&mut world).is_empty());
    assert!(world.shows(Code::Rebuilding).evidence.contains("is kept"));
}

#[test]
fn nothing_goes_for_a_cause_that_a_copy_would_not_mend() {
    let causes: [fn(&mut World); 9] = [
        |world| crash_loop(world, 2, "No space left on device"),
        |world| world.report(2).failure.as_mut().unwrap().trouble = Trouble::Memory,
        |world| world.report(2).primary_silent = true,
        |world| world.agents.get_mut(&name(2)).unwrap().capabilities.clear(),
        // It has a long log to replay, which some engines do while they count as stopped.
        |world| world.report(2).failure.as_mut().unwrap().attempts = 1,
        |world| world.report(2).state = State::Starting,
        |world| world.fixture.component.spec.requests.paused = true,
        |world| world.agents.get_mut(&name(0)).unwrap().heard.link = Link::Closed,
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
