//! Requests about shardings and watchers.

use ballast_api::{
    Phase,
    kubeblocks::Sharding,
    operations::{OpsPhase, OpsStatus},
};
use ballast_model::{Blocker, Code, Move, ShardingRecord, Slots};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::world::World;

const SHARDED: &str = include_str!("../../../../examples/redis-cluster.yaml");
const WATCHED: &str = include_str!("../../../../examples/redis.yaml");
const THIRDS: [usize; 3] = [5462, 5461, 5461];
const QUARTERS: [usize; 4] = [4096; 4];

fn reshard(count: u32) -> Value {
    json!({"type": "HorizontalScaling", "horizontalScaling": [{"componentName": "shard", "shards": count}]})
}

fn state(status: OpsStatus) -> String {
    format!("{:?} {}", status.phase, status.progress)
}

fn sharding(world: &mut World) -> Sharding {
    world.kubeblocks().clone().spec.sharding_mut("shard").unwrap().clone()
}

fn goals(status: &OpsStatus) -> Vec<String> {
    status.script.as_ref().unwrap_or_else(|| panic!("{status:?}")).goals.keys().cloned().collect()
}

#[test]
fn more_shards_are_done_when_the_slots_have_moved() {
    let mut world = World::new(SHARDED);
    world.own(&THIRDS);
    assert_eq!(state(world.ask(reshard(4))), "Running 0/4096");
    world.converge();
    assert_eq!(state(world.run()), "Running 0/4096", "a shard that runs and owns nothing");
    world.own(&[5462, 5461, 4461, 1000]);
    let moves = vec![Move { from: None, to: "any".into(), slots: Slots::all() }];
    world.shard(0).spec.shard.as_mut().unwrap().record = Some(ShardingRecord { moves, ..Default::default() });
    assert_eq!(state(world.run()), "Running 1000/4096");
    world.shard(3).status.as_mut().unwrap().slots = None;
    assert_eq!(state(world.run()), "Running 1000/4096", "a failover does not set it back");
    world.own(&QUARTERS);
    world.shard(0).spec.shard.as_mut().unwrap().record = Some(ShardingRecord::default());
    world.blockers.push(Blocker::new(Code::Reconciling, "Cluster/rc", "not yet"));
    assert_eq!(state(world.run()), "Running 4096/4096");
    world.blockers.clear();
    assert_eq!(state(world.run()), "Succeed 4096/4096");
}

#[test]
fn fewer_shards_are_done_when_the_last_is_gone() {
    let mut world = World::new(&SHARDED.replace("shards: 3", "shards: 4"));
    world.own(&QUARTERS);
    assert_eq!(state(world.ask(reshard(3))), "Running 0/4096");
    world.converge();
    world.own(&[5462, 5461, 5461, 0]);
    assert_eq!(state(world.run()), "Running 4096/4096");
    let last = world.shard(3).name_any();
    world.components.remove(&last);
    world.shard(1).status.as_mut().unwrap().summary.phase = Phase::Updating;
    assert_eq!(world.run().phase, OpsPhase::Running);
    world.converge();
    assert_eq!(state(world.run()), "Succeed 4096/4096");
}

#[test]
fn cancelling_puts_the_count_back() {
    let mut world = World::new(SHARDED);
    world.ask(reshard(5));
    assert_eq!(sharding(&mut world).shards, 5);
    world.converge();
    world.request.spec.cancel = Some(true);
    assert_eq!(world.run().phase, OpsPhase::Cancelled);
    assert_eq!(sharding(&mut world).shards, 3);
}

#[test]
fn every_edit_goes_to_the_template_and_waits_for_every_shard() {
    let size = json!([{"name": "data", "storage": "6Gi"}]);
    let parameters = json!([{"key": "maxclients", "value": "99"}]);
    for (kind, field, mut entry, written, value, count) in [
        ("Stop", "stop", json!({}), "/stop", json!(true), 6),
        (
            "HorizontalScaling",
            "horizontalScaling",
            json!({"scaleOut": {"replicaChanges": 1}}),
            "/replicas",
            json!(3),
            3,
        ),
        (
            "VerticalScaling",
            "verticalScaling",
            json!({"limits": {"memory": "1Gi"}}),
            "/resources/limits/memory",
            json!("1Gi"),
            6,
        ),
        (
            "VolumeExpansion",
            "volumeExpansion",
            json!({"volumeClaimTemplates": size}),
            "/volumeClaimTemplates/0/spec/resources/requests/storage",
            json!("6Gi"),
            6,
        ),
        (
            "Reconfiguring",
            "reconfigures",
            json!({"parameters": parameters}),
            "/parameters/maxclients",
            json!("99"),
            6,
        ),
        ("Upgrade", "upgrade", json!({}), "/serviceVersion", json!("7.4.9"), 6),
    ] {
        for manifest in [SHARDED.to_owned(), SHARDED.replace("shardings", "shardingSpecs")] {
            let mut world = World::new(&manifest);
            entry["componentName"] = "shard".into();
            let payload = if kind == "Upgrade" { json!({"components": [entry]}) } else { json!([entry]) };
            assert_eq!(state(world.ask(json!({"type": kind, field: payload}))), format!("Running 0/{count}"));
            assert_eq!(json!(sharding(&mut world).template).pointer(written), Some(&value));
            let behind = world.shard(2).clone();
            world.converge();
            *world.shard(2) = behind;
            assert_eq!(state(world.run()), format!("Running {}/{count}", count / 3 * 2), "{kind}");
            world.converge();
            let status = world.run();
            assert_eq!(Vec::from_iter(status.components.keys()), ["shard"]);
            assert_eq!(state(status), format!("Succeed {count}/{count}"), "{kind}");
        }
    }
}

#[test]
fn a_restart_is_for_every_shard_or_the_one_named() {
    let mut world = World::new(SHARDED);
    let restart = |name: &str| json!({"type": "Restart", "restart": [{"componentName": name}]});
    assert_eq!(state(world.ask(restart("shard"))), "Running 0/6");
    let one = world.shard(1).clone();
    assert_eq!(goals(&world.ask(restart(&one.spec.short_name))), [one.name_any()]);
}

#[test]
fn a_rebuild_asks_each_shard_only_for_its_own_members() {
    let mut world = World::new(SHARDED);
    let [first, second] = [0, 2].map(|ordinal| world.shard(ordinal).name_any());
    let instances = [&first, &second].map(|it| json!({"name": format!("{it}-1")}));
    let entry = json!({"componentName": "shard", "instances": instances});
    let status = world.ask(json!({"type": "RebuildInstance", "force": true, "rebuildFrom": [entry]}));
    assert_eq!(goals(&status).len(), 2);
    for (name, goal) in status.script.unwrap().goals {
        assert_eq!(
            Vec::from_iter(goal.requests.rebuild.keys().map(ToString::to_string)),
            [format!("{name}-2")]
        );
    }
}

#[test]
fn a_switchover_finds_its_shard_however_that_is_named() {
    let mut world = World::new(SHARDED);
    let shard = world.shard(1).clone();
    let name = shard.name_any();
    let assignment = json!({
        "lineage": "ff", "stamp": {"made": 0, "epoch": 4, "revision": 1}, "office": "Held",
        "primary": {"name": format!("{name}-0"), "incarnation": "a1"},
        "witnesses": {"members": [], "copies": 0}, "members": {}, "suspectAfterMs": 2000,
    });
    let record = json!({"format": 1, "assignment": assignment});
    world.shard(1).status.as_mut().unwrap().record = Some(serde_json::from_value(record).unwrap());
    for mut entry in [
        json!({}),
        json!({"componentName": "shard"}),
        json!({"componentName": shard.spec.short_name}),
        json!({"componentObjectName": name}),
    ] {
        entry["instanceName"] = format!("{name}-0").into();
        let status = world.ask(json!({"type": "Switchover", "switchover": [entry]}));
        assert_eq!(goals(&status), [name.as_str()]);
        let asked = status.script.unwrap().goals[&name].requests.switchover.clone().unwrap();
        assert_eq!(asked.to_string(), format!("{name}-1@4"));
    }
}

#[test]
fn exposing_adds_one_service_for_a_sharding_and_no_role_for_a_watcher() {
    for (manifest, name, role) in [(SHARDED, "shard", Some("primary")), (WATCHED, "redis-sentinel", None)] {
        let mut world = World::new(manifest);
        let entry = json!({"componentName": name, "switch": "Enable", "services": [{"name": "out"}]});
        world.ask(json!({"type": "Expose", "expose": [entry]}));
        assert_eq!(world.kubeblocks().spec.services.as_ref().unwrap()[0].role_selector.as_deref(), role);
        world.converge();
        assert_eq!(state(world.run()), "Succeed 1/1");
    }
}

#[test]
fn what_cannot_be_done_fails_with_its_reason() {
    let shard = World::new(SHARDED).shard(0).spec.short_name.clone();
    let scale = |entry| json!({"type": "HorizontalScaling", "horizontalScaling": [entry]});
    let switch = |name, pod| json!({"type": "Switchover", "switchover": [{"componentName": name, "instanceName": pod}]});
    let offline = json!({"onlineInstancesToOffline": [format!("rc-{shard}-1")]});
    let stopped = SHARDED.replace("replicas: 2", "replicas: 2\n        stop: true");
    for (manifest, request, expected) in [
        (SHARDED, reshard(2), "shards: it must be from 3 to 64"),
        (&stopped, reshard(4), "is stopped"),
        (SHARDED, json!({"type": "Stop", "stop": [{"componentName": shard}]}), "name their sharding"),
        (SHARDED, scale(json!({"componentName": "shard", "scaleIn": offline})), "every shard has as many"),
        (SHARDED, switch("shard", "rc-other-0"), "instanceName: rc-other-0 is no member of rc-shard-"),
        (WATCHED, scale(json!({"componentName": "redis", "shards": 4})), "redis is no sharding"),
        (WATCHED, switch("redis-sentinel", "cache-redis-sentinel-0"), "have no roles"),
    ] {
        let status = World::new(manifest).ask(request);
        assert!(
            status.phase == OpsPhase::Failed && status.message.as_ref().unwrap().contains(expected),
            "{status:?}"
        );
    }
}
