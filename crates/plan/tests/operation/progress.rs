//! When a request is done, and what it says until then.

use std::time::Duration;

use ballast_api::{
    Archive, Component,
    operations::{OpsPhase, OpsStatus},
};
use ballast_model::{Blocker, Code};
use serde_json::json;

use crate::world::World;

const EXAMPLE: &str = include_str!("../../../../examples/postgresql.yaml");
const POOLED: &str = include_str!("../../../../examples/postgresql-pooled.yaml");

fn database(world: &mut World) -> &mut Component {
    world.components.values_mut().find(|it| it.spec.pooler.is_none()).unwrap()
}

fn state(status: OpsStatus) -> String {
    format!("{:?} {}", status.phase, status.reason.unwrap_or_default())
}

#[test]
fn it_is_done_when_its_generation_is_in_force_whatever_the_cluster_planner_has_added() {
    let mut world = World::new(EXAMPLE);
    assert_eq!(
        state(world.ask(json!({"type": "Stop"}))),
        "Running InProgress: pg-postgresql has not taken on its latest spec"
    );
    world.converge();
    database(&mut world).spec.archive = Some(Archive { repo: "bucket".into(), passphrase: None });
    assert_eq!(world.run().phase, OpsPhase::Succeed);
}

#[test]
fn a_stop_waits_for_the_pooler_too() {
    let mut world = World::new(POOLED);
    let (name, running) = world.components.iter().find(|it| it.1.spec.pooler.is_some()).unwrap();
    let (name, running) = (name.clone(), running.clone());
    world.ask(json!({"type": "Stop"}));
    world.converge();
    world.components.insert(name.clone(), running);
    assert_eq!(state(world.run()), format!("Running InProgress: {name} has not taken on its latest spec"));
    world.converge();
    assert_eq!(world.run().phase, OpsPhase::Succeed);
}

#[test]
fn a_notice_is_given_as_the_cause_only_if_it_holds_the_request_up() {
    let mut world = World::new(EXAMPLE);
    world.blockers.push(Blocker::new(Code::DiskFilling, "Pod/pg-postgresql-0", "81% is used"));
    let entry = json!({"componentName": "postgresql", "limits": {"memory": "2Gi"}});
    let status = world.ask(json!({"type": "VerticalScaling", "verticalScaling": [entry]}));
    assert!(state(status).starts_with("Running InProgress: "));
    world.blockers.push(Blocker::new(Code::RolloutHeld, "Pod/pg-postgresql-0", "the strategy leaves it"));
    assert_eq!(state(world.run()), "Running RolloutHeld: the strategy leaves it");
}

fn switchover_while_no_replica_is_ready() -> World {
    let mut world = World::new(EXAMPLE);
    let assignment = json!({
        "lineage": "ff", "stamp": {"made": 0, "epoch": 4, "revision": 1}, "office": "Held",
        "primary": {"name": "pg-postgresql-0", "incarnation": "a1"},
        "witnesses": {"members": [], "copies": 0}, "members": {}, "suspectAfterMs": 2000,
    });
    let status = database(&mut world).status.as_mut().unwrap();
    status.record = Some(serde_json::from_value(json!({"format": 1, "assignment": assignment})).unwrap());
    status.members[1..].iter_mut().for_each(|it| it.ready = false);
    let status =
        world.ask(json!({"type": "Switchover", "switchover": [{"instanceName": "pg-postgresql-0"}]}));
    assert_eq!(state(status), "Pending PreconditionUnmet: no replica has caught up");
    world
}

#[test]
fn a_switchover_outlasts_a_failed_readiness_probe_but_does_not_wait_for_ever() {
    let mut world = switchover_while_no_replica_is_ready();
    world.now += Duration::from_secs(20);
    database(&mut world).status.as_mut().unwrap().members[2].ready = true;
    let asked = world.run().script.unwrap().goals["pg-postgresql"].requests.switchover.clone();
    assert_eq!(asked.unwrap().to_string(), "pg-postgresql-2@4");

    let mut world = switchover_while_no_replica_is_ready();
    world.now += Duration::from_secs(61);
    assert_eq!(state(world.run()), "Failed no replica has caught up");
}
