use std::collections::BTreeSet;

use ballast_api::{
    Component, ComponentStatus, Phase,
    kubeblocks::{self, Names},
    labels,
};
use ballast_model::Blocker;

use super::*;

const NAMES: Names = Names { cluster: "rc", component: "shard" };
const COUNT: &str = "/spec/shardings/0/shards";

/// Claims are found again by these names. Never edit this.
#[test]
fn the_names_of_shards_never_change() {
    assert_eq!(
        [0, 1, 2, 63].map(|ordinal| NAMES.full_shard(ordinal)),
        ["rc-shard-q68", "rc-shard-62j", "rc-shard-kvs", "rc-shard-5jv"]
    );
    for cluster in ["rc", "a", "redis-sharding"] {
        let names: BTreeSet<_> = (0..64).map(|it| Names { cluster, ..NAMES }.shard(it)).collect();
        assert_eq!(names.len(), 64);
    }
}

#[test]
fn each_shard_is_a_component_that_knows_the_others() {
    let all = components(created(SHARDED, &[]));
    let first = &all[&NAMES.full_shard(0)];
    assert_eq!((all.len(), &first.links), (3, &vec![NAMES.full_shard(1), NAMES.full_shard(2)]));
    assert_eq!(first.naming.labels["apps.kubeblocks.io/sharding-name"], "shard");
    assert_eq!(first.naming.labels["apps.kubeblocks.io/component-name"], NAMES.shard(0));
    assert_eq!(first.accounts[0].secret, format!("{}-account-default", NAMES.full_shard(0)));
    assert_eq!(first.accounts[0].shared_secret.as_deref(), Some("rc-shard-default"));
    assert_eq!(all, components(created(&SHARDED.replace("shardings", "shardingSpecs"), &[])));
    let by_sharding_def = [
        ("/spec/clusterDef", Value::Null),
        ("/spec/topology", Value::Null),
        ("/spec/shardings/0/shardingDef", json!("redis-cluster")),
    ];
    assert_eq!(all, components(created(SHARDED, &by_sharding_def)));
}

#[test]
fn shards_share_one_secret_for_each_declared_user() {
    for spec in components(created(SHARDED, &[("users", json!({"my_app": [], "App": []}))])).values() {
        let shared = Vec::from_iter(spec.accounts.iter().filter_map(|it| it.shared_secret.as_deref()));
        assert!(shared[1].starts_with("rc-shard-app-") && shared[2] == "rc-shard-my-app", "{shared:?}");
    }
}

#[test]
fn a_shard_that_is_no_longer_asked_for_leaves_while_it_exists() {
    let mut running = components(created(SHARDED, &[(COUNT, json!(5))]));
    running.remove(&NAMES.full_shard(3));
    let all = components(changed(&running, SHARDED, &[]));
    assert_eq!(Vec::from_iter(all.keys()), Vec::from_iter(running.keys()));
    let leaving: Vec<_> = all.iter().filter(|(_, it)| it.is_leaving()).map(|(name, _)| name).collect();
    assert_eq!(leaving, [&NAMES.full_shard(4)]);
    assert!(all[&NAMES.full_shard(0)].links.contains(leaving[0]));
}

#[test]
fn a_new_shard_takes_the_version_of_the_others() {
    let running = components(created(SHARDED, &[]));
    let grown = components(changed(&running, SHARDED, &[(COUNT, json!(4)), ("serviceVersion", Value::Null)]));
    assert_eq!(Vec::from_iter(grown.values().map(|it| it.version.to_string())), ["7.2.7"; 4]);
}

#[test]
fn every_ordinal_has_a_fate_even_in_a_refused_spec() {
    let policy = ("persistentVolumeClaimRetentionPolicy", json!({"whenDeleted": "Retain"}));
    let fates = (0..64).map(|ordinal| (NAMES.full_shard(ordinal), Retention::Retain)).collect();
    assert_eq!(created(SHARDED, &[policy, (COUNT, json!(0))]).disposal, Disposal::Allowed(fates));
}

#[test]
fn what_names_a_pod_reaches_only_its_shard() {
    let (own, other) = (NAMES.full_shard(1), NAMES.full_shard(2));
    let all = components(created(
        SHARDED,
        &[
            ("offlineInstances", json!([format!("{own}-0")])),
            ("/metadata/annotations", json!({"ballast.dev/force-promotion": format!("{own}-1@1")})),
            ("/spec/affinity", json!({"podAntiAffinity": "Required"})),
        ],
    ));
    assert_eq!([&own, &other].map(|it| all[it].offline.len()), [1, 0]);
    assert_eq!([&own, &other].map(|it| all[it].requests.force_promotion.is_some()), [true, false]);
    assert_eq!(all[&own].pod.scheduling.affinity, kubeblocks::anti_affinity(&own, &[], true));
}

#[test]
fn a_service_over_a_sharding_belongs_to_the_first_shard_and_selects_them_all() {
    for field in ["componentSelector", "shardingSelector"] {
        let services = json!([{"name": "all", field: "shard", "roleSelector": "primary"}]);
        let all = components(created(SHARDED, &[("/spec/services", services)]));
        assert_eq!(all.values().flat_map(|it| &it.services).count(), 1);
        let service = &all[&NAMES.full_shard(0)].services[0];
        let selector = json!({labels::SHARDING: "rc-shard", "kubeblocks.io/role": "primary"});
        assert_eq!((service.role, json!(service.spec.selector)), (None, selector));
    }
}

#[test]
fn a_mistake_in_a_sharding_is_named_once() {
    for (path, value, expected) in [
        (COUNT, json!(2), "spec.shardings[0].shards: it must be from 3 to 64"),
        (COUNT, json!(4_000_000_000_u32), "shards: it must be from 3 to 64"),
        ("/spec/shardings/0/name", json!("part"), "[0].name: the topology cluster has no component \"part\""),
        ("/spec/shardings/0/offline", json!(["rc-shard-abc"]), "offline: the newest shards leave first"),
        ("/spec/shardings/0/shardTemplates", json!([{"name": "a"}]), "shardTemplates: this release"),
        ("/spec/shardings/0/shardingDef", json!("mongo"), "[0].shardingDef: \"mongo\" matches no engine"),
        ("/metadata/name", json!("a".repeat(45)), "metadata.name: it may have at most 44"),
        ("offlineInstances", json!(["rc-shard-0"]), "template.offlineInstances: rc-shard-0 is no pod"),
        (
            "users",
            json!({"app": ["createdb"]}),
            "spec.shardings[0].template.users[app]: \"createdb\" is no flag",
        ),
        ("users", json!({"ballast-agent": []}), "users[ballast-agent]: names like ballast-"),
        (
            "databases",
            json!({"shop": "default"}),
            "template.databases[shop]: this engine's databases have no names",
        ),
        ("services", json!([{"name": "redis"}]), "choose from: redis-advertised, redis-lb-advertised"),
    ] {
        let lowered = created(SHARDED, &[(path, value)]);
        assert_refused(&lowered, expected);
        assert_eq!(lowered.findings.len(), 1, "{:?}", lowered.findings);
    }
}

#[test]
fn an_engine_runs_as_shards_or_not_at_all() {
    let free = |engine: &str| {
        [("/spec/clusterDef", Value::Null), ("/spec/topology", Value::Null), ("componentDef", json!(engine))]
    };
    assert_refused(&created(SHARDED, &free("redis")), "spec.shardings[0]: redis has no shards");
    assert_refused(&created(WATCHED, &free("redis-cluster")), "[0]: redis-cluster runs as shards");
}

#[test]
fn status_has_one_entry_for_all_the_shards() {
    let phase_of = |phases: [Phase; 3], blockers| {
        let shard = |((name, spec), phase): ((String, _), _)| {
            let mut status = ComponentStatus::default();
            status.summary.phase = phase;
            Component { status: Some(status), ..Component::new(&name, spec) }
        };
        let all: Vec<_> = components(created(SHARDED, &[])).into_iter().zip(phases).map(shard).collect();
        let status =
            kubeblocks::status(&edited(SHARDED, &[]), &Vec::from_iter(&all), blockers, Default::default());
        assert!(status.components.is_empty() && status.shardings["shard"].phase == status.summary.phase);
        status.summary.phase
    };
    use Phase::*;
    assert_eq!(phase_of([Running; 3], vec![]), Running);
    assert_eq!(phase_of([Running, Failed, Running], vec![]), Abnormal);
    assert_eq!(phase_of([Running; 3], vec![Blocker::new(Code::Reconciling, "Cluster/rc", "")]), Updating);
}

#[test]
fn a_component_neither_takes_a_future_shards_name_nor_stands_in_for_the_shards() {
    let mut plain = edited(WATCHED, &[]).spec.component_specs.unwrap().remove(0);
    (plain.name, plain.component_def) = (Some(NAMES.shard(3)), Some("redis-7".into()));
    let beside = ("/spec/componentSpecs", json!([plain]));
    assert_refused(&created(SHARDED, std::slice::from_ref(&beside)), "a shard may come to have this name");
    assert_refused(
        &created(SHARDED, &[beside, ("/spec/shardings", Value::Null)]),
        "needs an entry in spec.shardings",
    );
}
