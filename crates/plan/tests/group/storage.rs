//! Claims that grow by themselves, and claims that move to another class or a smaller size.

use std::sync::Arc;

use ballast_model::Fullness;
use ballast_plan::Change;

use super::{world::*, *};

const MIB: u64 = 1 << 20;

fn with_volumes(replicas: usize, size: &str) -> World {
    let mut world = World::running(replicas);
    world.fixture.component.spec.data_claim.size = size.into();
    (0..replicas).for_each(|ordinal| world.resize(ordinal, size, size));
    world.pass();
    world
}

/// The sizes that claims are told to ask for, once the cause has been noted on them.
fn growth(world: &mut World) -> Vec<String> {
    world.pass();
    let size = |action: &Action| match action {
        Action::Patch(_, Change::Storage(size)) => Some(size.to_string()),
        _ => None,
    };
    world.pass().actions.iter().filter_map(size).collect()
}

fn fill(world: &mut World, total_mebibytes: u64) {
    world.report(0).disk = Some(Fullness { percent: 80, total_bytes: total_mebibytes * MIB, is_full: false });
}

#[test]
fn all_claims_grow_by_half_once_for_each_warning_and_stop_at_the_limit() {
    let mut world = with_volumes(2, "2Gi");
    fill(&mut world, 1984);
    assert_eq!(growth(&mut world), [""; 0]);
    world.fixture.component.spec.data_claim.limit = Some("4Gi".into());
    assert_eq!(growth(&mut world), ["3Gi"; 2]);
    for has in ["2Gi", "3Gi"] {
        (0..2).for_each(|ordinal| world.resize(ordinal, "3Gi", has));
        assert_eq!(growth(&mut world), [""; 0], "the report is from before the growth");
    }
    assert!(world.shows(Code::VolumeGrown).evidence.starts_with("it has grown to 3Gi, of at most 4Gi"));
    fill(&mut world, 3008);
    assert_eq!(growth(&mut world), ["4Gi"; 2]);
    (0..2).for_each(|ordinal| world.resize(ordinal, "4Gi", "4Gi"));
    fill(&mut world, 4032);
    assert_eq!(growth(&mut world), [""; 0]);
    assert!(world.after(0).blockers.iter().all(|it| it.code != Code::ClaimMismatch));
}

fn created_claims(world: &mut World) -> Vec<String> {
    let described = |action: &Action| match action {
        Action::Create(Object::Claim(claim)) => {
            let size = &claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?["storage"].0;
            Some(format!("{} {size}", claim.name_any()))
        }
        _ => None,
    };
    world.pass().actions.iter().filter_map(described).collect()
}

#[test]
fn a_new_member_starts_at_the_grown_size() {
    let mut world = with_volumes(1, "2Gi");
    world.resize(0, "3Gi", "3Gi");
    let spec = &mut world.fixture.component.spec;
    (spec.data_claim.limit, spec.replicas) = (Some("8Gi".into()), 2);
    assert_eq!(created_claims(&mut world), ["data-pg-postgresql-1 3Gi"]);
}

/// The members that are leaving the quorum, or whose volume is being deleted.
fn going(world: &mut World) -> Vec<String> {
    let blockers = world.after(0).blockers.into_iter();
    blockers
        .filter(|it| it.code == Code::Rebuilding && it.evidence.starts_with("its volume is"))
        .map(|it| it.object)
        .collect()
}

#[test]
fn a_new_class_takes_one_replica_at_a_time_and_none_while_another_is_behind() {
    let mut world = World::running(3);
    world.fixture.component.spec.data_claim.storage_class_name = Some("fast".into());
    assert_eq!(going(&mut world), ["Pod/pg-postgresql-1"]);
    let other = world.report(2).incarnation.clone();
    world.primary().followers.remove(&other);
    assert_eq!(going(&mut world), [""; 0]);
}

#[test]
fn a_smaller_size_needs_the_data_to_fit_and_a_small_group_gets_a_member_more_first() {
    let mut world = with_volumes(1, "8Gi");
    world.fixture.component.spec.data_claim.size = "2Gi".into();
    world.report(0).used_bytes = Some(1700 * MIB);
    assert!(
        world.shows(Code::MigrationRefused).evidence.ends_with("about 1700 MiB, which is over 75% of 2Gi")
    );
    assert_eq!(created_claims(&mut world), [""; 0]);
    world.report(0).used_bytes = Some(1400 * MIB);
    assert_eq!(created_claims(&mut world), ["data-pg-postgresql--t-0 2Gi"]);
    assert_eq!(going(&mut world), [""; 0]);
}

#[test]
fn a_claim_from_elsewhere_stays_although_the_manifest_names_another_class() {
    let mut world = World::running(3);
    world.claims.iter_mut().for_each(|it| Arc::make_mut(it).metadata.annotations = None);
    world.fixture.component.spec.data_claim.storage_class_name = Some("fast".into());
    assert_eq!(going(&mut world), [""; 0]);
    world.shows(Code::ClaimMismatch);
}

#[test]
fn a_claim_that_is_to_go_is_not_grown() {
    let mut world = with_volumes(3, "2Gi");
    let template = &mut world.fixture.component.spec.data_claim;
    (template.storage_class_name, template.size) = (Some("fast".into()), "4Gi".into());
    assert_eq!(growth(&mut world), [""; 0]);
}
