//! Requests for a `postgresql`.

use ballast_api::{AnyCluster, kubeblocks::Cluster, operations::OpsPhase};
use serde_json::{Value, json};

use crate::world::World;

const EXAMPLE: &str = include_str!("../../../../examples/zalando.yaml");

fn request(kind: &str, field: &str, mut entry: Value) -> Value {
    entry["componentName"] = "postgresql".into();
    json!({"type": kind, field: [entry]})
}

fn expansion(name: &str, storage: &str) -> Value {
    request(
        "VolumeExpansion",
        "volumeExpansion",
        json!({"volumeClaimTemplates": [{"name": name, "storage": storage}]}),
    )
}

fn scaling(entry: Value) -> Value {
    request("HorizontalScaling", "horizontalScaling", entry)
}

/// Returns the manifest that it has left.
fn carry_out(world: &mut World, request: Value) -> Value {
    let status = world.ask(request.clone());
    assert_eq!(status.phase, OpsPhase::Running, "{request}: {:?}", status.message);
    world.converge();
    let status = world.run();
    assert_eq!(status.phase, OpsPhase::Succeed, "{request}: {:?}", status.reason);
    json!(world.cluster)
}

#[test]
fn each_request_edits_the_field_that_a_person_would() {
    let parameters = json!({"parameters": [{"key": "work_mem", "value": "9MB"}]});
    let memory = json!({"limits": {"memory": "2Gi"}});
    for (request, field, value) in [
        (scaling(json!({"scaleOut": {"replicaChanges": 2}})), "/spec/numberOfInstances", json!(4)),
        (scaling(json!({"scaleIn": {"replicaChanges": 1}})), "/spec/numberOfInstances", json!(1)),
        (expansion("pgdata", "8Gi"), "/spec/volume/size", json!("8Gi")),
        (
            request("VerticalScaling", "verticalScaling", memory),
            "/spec/resources/limits/memory",
            json!("2Gi"),
        ),
        (
            request("Reconfiguring", "reconfigures", parameters),
            "/spec/postgresql/parameters/work_mem",
            json!("9MB"),
        ),
    ] {
        let manifest = carry_out(&mut World::of_zalando(EXAMPLE), request);
        assert_eq!(manifest.pointer(field), Some(&value), "{field}");
    }
}

#[test]
fn a_start_brings_back_as_many_instances_as_the_stop_took() {
    let mut world = World::of_zalando(EXAMPLE);
    assert_eq!(carry_out(&mut world, json!({"type": "Stop"}))["spec"]["numberOfInstances"], 0);
    // Every request in this world has the same UID, so the second must not find the mark of the first.
    world.cluster.meta_mut().annotations.as_mut().unwrap().remove(ballast_api::labels::APPLIED);
    assert_eq!(carry_out(&mut world, json!({"type": "Start"}))["spec"]["numberOfInstances"], 2);
    assert_eq!(Vec::from_iter(world.cluster.annotations().keys()), [ballast_api::labels::APPLIED]);
}

#[test]
fn a_cancelled_request_is_taken_back() {
    let mut world = World::of_zalando(EXAMPLE);
    world.ask(scaling(json!({"scaleOut": {"replicaChanges": 2}})));
    world.request.spec.cancel = Some(true);
    world.run();
    world.converge();
    assert_eq!(world.run().phase, OpsPhase::Cancelled);
    assert_eq!(json!(world.cluster)["spec"]["numberOfInstances"], 2);
}

#[test]
fn what_the_manifest_cannot_say_is_refused_and_changes_nothing() {
    let exposure =
        json!({"switch": "Enable", "services": [{"name": "public", "serviceType": "LoadBalancer"}]});
    let rebuild = json!({"instances": [{"name": "acid-shop-1"}]});
    for (request, words) in [
        (scaling(json!({"scaleIn": {"replicaChanges": 2}})), "to have none, stop it"),
        (scaling(json!({"scaleIn": {"onlineInstancesToOffline": ["acid-shop-1"]}})), "offline instances"),
        (expansion("data", "8Gi"), "choose from: pgdata"),
        (expansion("pgdata", "1Gi"), "cannot shrink"),
        (request("Expose", "expose", exposure), "enableMasterLoadBalancer"),
        (request("RebuildInstance", "rebuildFrom", rebuild), "keeps its name"),
    ] {
        let mut world = World::of_zalando(EXAMPLE);
        let before = json!(world.cluster)["spec"].clone();
        let status = world.ask(request);
        assert_eq!(status.phase, OpsPhase::Failed, "{words}");
        assert!(status.message.as_ref().unwrap().contains(words), "{:?}", status.message);
        assert_eq!(json!(world.cluster)["spec"], before);
    }
}

#[test]
fn a_cluster_of_the_same_name_is_meant_unless_the_request_says_otherwise() {
    let World { cluster, mut request, .. } = World::of_zalando(EXAMPLE);
    let candidates = [cluster, Cluster::new("acid-shop", Default::default()).into()];
    request.spec.cluster_name = "acid-shop".into();
    assert!(matches!(request.choose(&candidates), Some(AnyCluster::KubeBlocks(_))));
    assert!(matches!(request.choose(&candidates[..1]), Some(AnyCluster::Zalando(_))));
    request.spec.cluster_name = "pg/acid-shop".into();
    assert!(matches!(request.choose(&candidates), Some(AnyCluster::Zalando(_))));
    assert!(request.choose(&candidates[1..]).is_none());
    request.spec.cluster_name = "acid-shop".into();
    let owner = json!([{"apiVersion": "v1", "kind": "Cluster", "name": "acid-shop", "uid": "gone"}]);
    request.metadata.owner_references = serde_json::from_value(owner).unwrap();
    assert!(request.choose(&candidates[..1]).is_none(), "a Cluster has adopted it");
}
