//! Major upgrades: which programs the pods have at each stage.

use ballast_api::{ComponentSpec, Existing, Lowered};
use serde_json::{Value, json};

use crate::{EXAMPLE, assert_refused, created, edited, lower, lowered_beside, only_component};

const MYSQL: &str = include_str!("../../../../examples/mysql.yaml");
const MYSQL_COMPONENT: &str = "my-mysql";

fn edits(version: &str, image: Value) -> [(&'static str, Value); 2] {
    [("serviceVersion", json!(version)), ("image", image)]
}

fn after(running: &ComponentSpec, data: &str, edits: &[(&str, Value)]) -> Lowered {
    lowered_beside(edits, Existing { data: data.parse().ok(), ..Existing::of(running) })
}

/// The pods' version and image, and those of the major that is copied into them.
fn software(spec: &ComponentSpec) -> String {
    let target = spec.pod.upgrade.as_ref().map(|it| format!(" + {} {}", it.version, it.image));
    format!("{} {}{}", spec.version, spec.pod.image.as_deref().unwrap_or("-"), target.unwrap_or_default())
}

#[test]
fn the_pods_keep_the_old_image_until_the_upgrade_has_finished() {
    let (old, new) = (edits("16.4", json!("own:16")), edits("18", json!("own:18")));
    let running = only_component(created(EXAMPLE, &old));
    let both = only_component(after(&running, "16.4.0", &new));
    assert_eq!(software(&both), "16.4.0 own:16 + 18.4.0 own:18");
    assert_eq!(only_component(after(&both, "16.4.0", &new)), both);
    assert_eq!(only_component(after(&both, "16.4.0", &old)), running);

    let mut finishing = Existing { data: "18.4.0".parse().ok(), ..Existing::of(&both) };
    finishing.software.as_mut().unwrap().is_finishing_upgrade = true;
    assert_refused(&lowered_beside(&old, finishing.clone()), "set it back to 18.4.0");
    assert_eq!(only_component(lowered_beside(&new, finishing)), both);
    assert_eq!(software(&only_component(after(&both, "18.4.0", &new))), "18.4.0 own:18");
}

#[test]
fn kept_volumes_are_opened_by_their_own_major_first() {
    let kept = Existing { data: "13.23.0".parse().ok(), ..Existing::default() };
    let spec = only_component(lowered_beside(&edits("17", Value::Null), kept.clone()));
    assert_eq!(software(&spec), "13.23.0 - + 17.10.0 docker.io/library/postgres:17.10-bookworm");
    let unknown = Existing { has_own_image: true, ..kept };
    assert_refused(&lowered_beside(&edits("17", Value::Null), unknown), "must run on it once more");
}

#[test]
fn another_distribution_is_refused_before_any_pod_is_replaced() {
    let running = only_component(created(EXAMPLE, &edits("14.8", Value::Null)));
    assert_refused(&after(&running, "14.8.0", &edits("17", Value::Null)), "has run on Debian bullseye");
    let spec = only_component(after(&running, "14.8.0", &edits("17", json!("postgres:17-bullseye"))));
    assert_eq!(software(&spec), "14.8.0 - + 17.10.0 postgres:17-bullseye");
}

#[test]
fn an_online_upgrade_leaves_the_pods_alone_and_may_change_the_distribution_or_only_the_image() {
    let target = |from, version, image| {
        let running = only_component(created(EXAMPLE, &edits(from, Value::Null)));
        let edits = [edits(version, image).to_vec(), vec![("upgradeStrategy", json!("Online"))]].concat();
        let spec = only_component(after(&running, from, &edits));
        assert_eq!(
            (&spec.version, &spec.pod) == (&running.version, &running.pod),
            spec.online_upgrade.is_some()
        );
        spec.upgraded_online().as_ref().map(software)
    };
    assert_eq!(target("14.8.0", "17", Value::Null).unwrap(), "17.10.0 -");
    assert_eq!(target("14.8.0", "14.23", Value::Null).unwrap(), "14.23.0 -");
    assert_eq!(target("14.8.0", "14.8", json!("own:14")).unwrap(), "14.8.0 own:14");
    assert_eq!(target("14.18.0", "14.23", json!("own:14")), None, "a patch needs no copy");
}

#[test]
fn mysql_keeps_its_series_until_the_group_is_cleared_for_the_next() {
    let lowered = |version: &str, parameters: Value, existing: Option<Existing>| {
        let edits = [("serviceVersion", json!(version)), ("parameters", parameters)];
        let existing = existing.map(|it| (MYSQL_COMPONENT.to_owned(), it)).into_iter().collect();
        lower(&edited(MYSQL, &edits), &ballast_api::catalogue(), &existing)
    };
    let beside = |spec: &ComponentSpec| Existing { data: "8.0.33".parse().ok(), ..Existing::of(spec) };
    let running = only_component(lowered("8.0.33", json!({}), None));
    let held = only_component(lowered("8.4.2", json!({}), Some(beside(&running))));
    // The labels name the version that the manifest asks for.
    let (next_version, naming) = ("8.4.2".parse().ok(), held.naming.clone());
    assert_eq!(held, ComponentSpec { next_version, naming, ..running.clone() });
    assert_refused(&lowered("9.7.1", json!({}), Some(beside(&running))), "must go to 8.4");
    assert_refused(
        &lowered("8.4.2", json!({"expire_logs_days": 7}), Some(beside(&running))),
        "no parameter expire_logs_days",
    );

    let mut cleared = beside(&held);
    cleared.software.as_mut().unwrap().cleared_version = held.next_version;
    let rolling = only_component(lowered("8.4.2", json!({}), Some(cleared)));
    assert_eq!((software(&rolling), &rolling.next_version), ("8.4.2 -".into(), &None));
    assert_eq!(only_component(lowered("8.4.2", json!({}), Some(beside(&rolling)))), rolling);
    assert_eq!(only_component(lowered("8.0.33", json!({}), Some(beside(&rolling)))), running);
}
