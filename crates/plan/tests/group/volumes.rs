//! Volumes that are out of reach, lost, or in the wrong place, and the commands for them.

use ballast_api::{dataprotection::Backup, labels};
use ballast_model::{Incarnation, limits::MOST_JOBS};

use k8s_openapi::{api::core::v1::PersistentVolumeClaim, apimachinery::pkg::apis::meta::v1::Time};
use serde_json::Value;

use super::{world::*, *};

const CONFLICT: &str = "0/3 nodes are available: 2 node(s) didn't match PersistentVolume's node affinity.";

/// As after the taint: the pod is made anew, and its volume leaves it no node.
fn unschedule(world: &mut World, ordinal: usize) {
    let status = json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": CONFLICT}]});
    world.pod(ordinal).status = serde_json::from_value(status).unwrap();
    world.pod(ordinal).spec.as_mut().unwrap().node_name = None;
    world.agents.remove(&name(ordinal));
}

fn backup(world: &World, name: &str, hour: i64, is_taken: bool) -> Backup {
    let (component, at) = (&world.fixture.component, Timestamp::from_second(hour * 3600).unwrap());
    let position = json!({"epoch": 1, "offset": 1});
    let taken = json!({
        "manifest": {"key": name, "sha256": ""}, "extent": {"from": position, "to": position, "words": ""},
        "finished": at, "rawBytes": 1, "storedBytes": 1,
    });
    let group_backup = json!({
        "component": "pg-postgresql", "vault": {"repo": "r", "folder": ballast_plan::backup::folder(component)},
        "attempt": {"name": name, "member": "pg-postgresql-0", "since": at}, "taken": is_taken.then_some(taken),
    });
    let record = json!({
        "format": 1, "id": name, "cluster": "pg", "clusterUid": "uid-1", "entry": "postgresql",
        "definition": "postgresql", "version": "18.6", "method": "m", "started": at,
        "scratch": {"resources": {}, "scheduling": {}, "claim": component.spec.data_claim},
        "completed": is_taken.then_some(at), "pieces": [group_backup], "failures": [], "isTidy": true, "isImported": false,
    });
    let status = json!({"phase": if is_taken { "Completed" } else { "Running" }, "record": record});
    let spec = json!({"backupPolicyName": "p", "backupMethod": "m"});
    serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec, "status": status})).unwrap()
}

#[test]
fn a_volume_on_a_lost_node_is_given_up_and_one_on_a_full_node_is_not() {
    let mut world = World::running(3);
    unschedule(&mut world, 2);
    assert!(commands(&world.shows(Code::Unschedulable)).is_empty());
    world.nodes.get_mut("node2").unwrap().trouble = Some("its kubelet is silent".into());
    let give_up = ["kubectl -n shop delete pvc/data-pg-postgresql-2"];
    assert_eq!(commands(&world.shows(Code::VolumeUnreachable)), give_up);
    world.nodes.remove("node2");
    assert_eq!(commands(&world.shows(Code::VolumeUnreachable)), give_up);
}

#[test]
fn no_volume_is_given_up_while_no_other_member_is_primary() {
    let mut world = World::running(2);
    unschedule(&mut world, 0);
    world.nodes.remove("node0");
    assert!(commands(&world.shows(Code::VolumeUnreachable)).is_empty());
}

#[test]
fn a_sole_member_that_is_lost_names_its_backups() {
    let mut world = World::running(1);
    let all =
        [backup(&world, "old", 1, true), backup(&world, "new", 2, true), backup(&world, "torn", 3, false)];
    world.backups = group::restore_points(all.iter(), &world.fixture.component);
    let restore = ["ballast -n shop cluster restore pg-restored --backup=new"];
    let pod = world.pods[0].clone();
    unschedule(&mut world, 0);
    world.nodes.remove("node0");
    assert_eq!(commands(&world.shows(Code::VolumeUnreachable)), restore);

    world.pods[0] = pod;
    world.agents.insert(name(0), empty_agent(0));
    world.report(0).incarnation = Incarnation::from_random(99);
    let lost = world.shows(Code::DataLost);
    assert_eq!(commands(&lost), restore);
    assert!(lost.remedy.contains("and old (up to 1970-01-01T01:00:00Z)"), "{lost:?}");
}

#[test]
fn of_two_members_on_one_node_the_replica_is_told_to_move() {
    let mut world = World::running(3);
    assert!(world.after(0).blockers.iter().all(|it| it.code != Code::NodeShared));
    world.pod(0).spec.as_mut().unwrap().node_name = Some("node2".into());
    let notice = world.shows(Code::NodeShared);
    assert_eq!((notice.object.as_str(), world.after(0).phase), ("Pod/pg-postgresql-2", Phase::Running));
}

#[test]
fn a_claim_that_was_grown_by_hand_is_replaced_only_by_hand() {
    let mut world = World::running(2);
    (0..2).for_each(|ordinal| world.resize(ordinal, "9Gi", "9Gi"));
    let all: Vec<_> =
        world.after(0).blockers.into_iter().filter(|it| it.code == Code::ClaimMismatch).collect();
    assert!(all[0].remedy.ends_with("Begin with pg-postgresql-1."), "{all:?}");
    assert_eq!(commands(&all[1]), ["kubectl -n shop delete pvc/data-pg-postgresql-1 pod/pg-postgresql-1"]);
}

#[test]
fn agents_are_told_only_of_the_oldest_backups() {
    let world = World::running(1);
    let all: Vec<_> =
        (0..2000).map(|hour| backup(&world, &format!("b{}", 9999 - hour), hour, false)).collect();
    let jobs = ballast_plan::backup::jobs(all.iter(), &world.fixture.component);
    assert!(jobs.len() == MOST_JOBS && jobs.contains_key("b9999"), "{}", jobs.len());
}

#[test]
fn no_restore_is_offered_before_the_other_members_have_started() {
    let mut world = World::running(2);
    unschedule(&mut world, 1);
    world.nodes.remove("node1");
    world.agents.clear();
    world.pod(0).metadata.creation_timestamp = Some(world.now.into());
    assert!(world.shows(Code::VolumeUnreachable).remedy.ends_with("until the other members have started."));
    world.after(600);
    assert!(world.shows(Code::VolumeUnreachable).remedy.contains("no member that runs has the data"));
}

/// It asks for 2Gi and has 1Gi.
fn grow(world: &mut World, ordinal: usize, conditions: Value) -> &mut PersistentVolumeClaim {
    world.fixture.component.spec.data_claim.size = "2Gi".into();
    let claim = Arc::make_mut(&mut world.claims[ordinal]);
    claim.spec.as_mut().unwrap().resources =
        serde_json::from_value(json!({"requests": {"storage": "2Gi"}})).unwrap();
    claim.status =
        serde_json::from_value(json!({"capacity": {"storage": "1Gi"}, "conditions": conditions})).unwrap();
    claim
}

fn does(world: &mut World, verb: &str) -> bool {
    world.pass().actions.iter().any(|it| it.to_string() == format!("{verb} Pod/{}", name(1)))
}

#[test]
fn a_volume_that_grows_offline_is_left_unmounted_once_and_not_for_ever() {
    let mut world = World::running(2);
    grow(&mut world, 1, json!([])).annotations_mut().insert(labels::UNMOUNT_FOR.into(), "2Gi".into());
    assert!(does(&mut world, "delete"));
    let pod = world.pods.remove(1);
    assert!(!does(&mut world, "create") && !does(&mut world, "create"));
    world.shows(Code::ClaimGrowing);
    world.after(601);
    assert!(does(&mut world, "create"));
    world.pods.push(pod);
    assert!(!does(&mut world, "delete"));
}

#[test]
fn a_member_that_loses_its_pod_out_of_turn_gets_another_at_once() {
    let mut world = World::running(3);
    for (ordinal, mark) in [(1, "2Gi".to_owned()), (2, format!("2Gi@{}", world.now))] {
        grow(&mut world, ordinal, json!([])).annotations_mut().insert(labels::UNMOUNT_FOR.into(), mark);
    }
    world.pods.pop();
    assert!(!does(&mut world, "delete"));
    world.pods.pop();
    assert!(does(&mut world, "create"));
}

#[test]
fn a_file_system_that_does_not_grow_under_its_pod_gets_one_new_pod() {
    let (mut world, time) = (World::running(2), |second| Timestamp::from_second(second).unwrap());
    world.pod(1).metadata.creation_timestamp = Some(Time(time(0)));
    let pending =
        json!({"type": "FileSystemResizePending", "status": "True", "lastTransitionTime": time(1000)});
    grow(&mut world, 1, json!([pending]));
    assert!(!does(&mut world, "delete"));
    world.after(301);
    assert!(does(&mut world, "delete"));
    world.pod(1).metadata.creation_timestamp = Some(Time(time(1301)));
    assert!(!does(&mut world, "delete"));
}
