#![cfg(test)]

mod addons;
mod configuration;
mod engines;
mod ensembles;
mod extensions;
mod imports;
mod limits;
mod parsers;
mod real_world;
mod released;
mod shards;
mod status;
mod tls;
mod upgrades;
mod versions;
mod watchers;
mod zalando;

use std::collections::BTreeMap;

use ballast_api::{
    ComponentSpec, Disposal, Existing, Lowered, Retention,
    kubeblocks::{Cluster, lower},
};
use ballast_model::Code;
use serde_json::{Value, json};

const EXAMPLE: &str = include_str!("../../../../examples/postgresql.yaml");
const WATCHED: &str = include_str!("../../../../examples/redis.yaml");
const SHARDED: &str = include_str!("../../../../examples/redis-cluster.yaml");

/// An example, with each field set. A path that does not start with `/` is within the first component or template.
fn edited(example: &str, edits: &[(&str, Value)]) -> Cluster {
    let mut manifest: Value = serde_saphyr::from_str(example).unwrap();
    let mut firsts = ["/spec/componentSpecs/0", "/spec/shardings/0/template"].into_iter();
    let first = firsts.find(|path| manifest.pointer(path).is_some()).unwrap_or_default();
    for (path, value) in edits {
        let path = if path.starts_with('/') { (*path).to_owned() } else { format!("{first}/{path}") };
        let (parent, field) = path.rsplit_once('/').unwrap();
        manifest.pointer_mut(parent).unwrap()[field] = value.clone();
    }
    serde_json::from_value(manifest).unwrap()
}

fn lowered_beside(edits: &[(&str, Value)], existing: Existing) -> Lowered {
    let existing = BTreeMap::from([("pg-postgresql".to_owned(), existing)]);
    lower(&edited(EXAMPLE, edits), &ballast_api::catalogue(), &existing)
}

fn created(example: &str, edits: &[(&str, Value)]) -> Lowered {
    changed(&BTreeMap::new(), example, edits)
}

fn changed(running: &BTreeMap<String, ComponentSpec>, example: &str, edits: &[(&str, Value)]) -> Lowered {
    let existing = running.iter().map(|(name, spec)| (name.clone(), Existing::of(spec))).collect();
    lower(&edited(example, edits), &ballast_api::catalogue(), &existing)
}

fn components(lowered: Lowered) -> BTreeMap<String, ComponentSpec> {
    lowered.blueprint.unwrap_or_else(|| panic!("{:?}", lowered.findings)).components
}

#[track_caller]
fn assert_refused(lowered: &Lowered, expected: &str) {
    let found = refusals(lowered);
    assert!(found.contains(expected), "expected {expected:?} in {found}");
}

fn own_template() -> Value {
    json!([{"name": "a", "configMap": {"name": "own"}}])
}

fn lowered(edits: &[(&str, Value)]) -> Lowered {
    lowered_beside(edits, Existing::default())
}

fn existing(asked_for: &str, data: &str) -> Existing {
    Existing { asked_for: asked_for.parse().ok(), data: data.parse().ok(), ..Existing::default() }
}

fn only_component(lowered: Lowered) -> ComponentSpec {
    components(lowered).into_values().next().unwrap()
}

fn refusals(lowered: &Lowered) -> String {
    assert!(lowered.blueprint.is_none(), "it was accepted");
    lowered.findings.iter().filter(|it| it.code == Code::InvalidSpec).map(|it| format!("{it}\n")).collect()
}

#[test]
fn names_are_those_that_applications_know() {
    let spec = only_component(lowered(&[]));
    let services: Vec<&str> = spec.services.iter().map(|service| service.name.as_str()).collect();
    assert_eq!(services, ["pg-postgresql-postgresql", "pg-postgresql-ro"]);
    assert_eq!(spec.naming.headless_service, "pg-postgresql-headless");
    assert_eq!(spec.accounts[0].secret, "pg-postgresql-account-postgres");
    assert_eq!(spec.naming.labels["apps.kubeblocks.io/component-name"], "postgresql");
}

#[test]
fn blanks_and_other_spellings_read_the_same_as_a_clean_manifest() {
    let untidy = lowered(&[
        ("/spec/topology", json!("")),
        ("/spec/services", json!([])),
        ("/spec/backup", json!({"enabled": false, "method": "pg-basebackup"})),
        ("network", json!({"hostNetwork": false})),
        ("instanceUpdateStrategy", json!({"type": "RollingUpdate"})),
        ("/spec/schedulingPolicy", json!({"tolerations": [], "nodeSelector": {}, "affinity": {}})),
        ("serviceVersion", json!(" 18.4 ")),
        ("serviceAccountName", Value::Null),
        ("services", Value::Null),
        ("tls", Value::Null),
        ("env", json!([])),
        ("resources", json!({"requests": {"cpu": 0.25}, "limits": {"memory": "0.5Gi", "cpu": "0"}})),
        ("volumeClaimTemplates/0/spec/storageClassName", json!("")),
        ("volumeClaimTemplates/0/spec/volumeMode", json!("Filesystem")),
        ("volumeClaimTemplates/0/spec/resources/requests/storage", json!("5120Mi")),
    ]);
    // Only in that it keeps the schedule off.
    assert_eq!(Lowered { backups: Default::default(), ..untidy }, lowered(&[]));
}

#[test]
fn a_component_def_may_be_a_prefix_a_full_name_or_an_expression() {
    for (pattern, version) in [
        ("postgresql", "18.4.0"),
        ("postgresql-16", "16.14.0"),
        ("postgresql-15-1.0.2", "15.18.0"),
        ("^postgresql-1[45]-", "15.18.0"),
    ] {
        let edits = [
            ("/spec/clusterDef", Value::Null),
            ("/spec/topology", Value::Null),
            ("serviceVersion", Value::Null),
            ("componentDef", json!(pattern)),
        ];
        assert_eq!(only_component(lowered(&edits)).version.to_string(), version, "{pattern}");
    }
}

#[test]
fn an_unstated_version_stays_what_it_was() {
    let running = only_component(lowered(&[("serviceVersion", json!("16.4.0"))]));
    for written in [Value::Null, json!("16")] {
        for existing in [existing("16.4.0", ""), existing("", "16.4.0"), existing("16.14.0", "16.4.0")] {
            assert_eq!(
                only_component(lowered_beside(&[("serviceVersion", written.clone())], existing)),
                running
            );
        }
    }
}

#[test]
fn a_version_that_could_not_open_the_data_is_refused() {
    let change =
        |version| lowered_beside(&[("serviceVersion", json!(version))], existing("15.18.0", "15.13.0"));
    assert!(refusals(&change("15.7.0")).contains("downgrade"));
    assert!(refusals(&change("14.18.0")).contains("belongs to PostgreSQL 15 on Debian bookworm"));
    let other_library = lowered_beside(&[("serviceVersion", json!("14.18.0"))], existing("14.8.0", "14.8.0"));
    assert!(refusals(&other_library).contains("bullseye"));
    assert!(change("15.13.0").blueprint.is_some(), "an upgrade that has not finished can be reverted");
}

#[test]
fn a_version_that_never_ran_can_become_any_other() {
    assert!(lowered_beside(&[("serviceVersion", json!("14"))], existing("18.4.0", "")).blueprint.is_some());
}

#[test]
fn each_refusal_names_its_field_and_the_way_out() {
    let cases = [
        (
            "/spec/clusterDef",
            json!("oracle"),
            "spec.clusterDef: unknown engine \"oracle\"; choose from: postgresql",
        ),
        ("/spec/componentSpecs", json!([]), "spec.componentSpecs: list at least one"),
        ("/metadata/name", json!("1.db"), "metadata.name: \"1.db\" cannot be part of a Service's name"),
        (
            "/metadata/annotations",
            json!({"kubeblocks.io/restore-from-backup": "{}"}),
            "restore-from-backup]: write it like",
        ),
        (
            "/metadata/annotations",
            json!({"ballast.dev/switchover": "pg-1"}),
            "switchover]: \"pg-1\": expected a pod's name and",
        ),
        ("/metadata/annotations", json!({"ballast.dev/suspect-after-ms": "10001"}), "suspect-after-ms]"),
        (
            "name",
            json!("db"),
            "[0].name: the topology replication has no component \"db\"; choose from: postgresql",
        ),
        (
            "componentDef",
            json!("postgresql-12"),
            "componentDef: \"postgresql-12\" matches no engine; choose from: postgresql-13,",
        ),
        ("serviceVersion", json!("12.22"), "serviceVersion: \"12.22\" is not offered"),
        ("replicas", json!(0), "replicas: 0 would delete every copy"),
        ("replicas", json!(500), "replicas: it must be from 1 to 16"),
        ("resources/limits/memory", json!("512m"), "limits.memory: 512m is too small"),
        ("resources/limits/memory", json!("1GB"), "limits.memory: \"1GB\" is not an amount"),
        ("resources/limits/cpu", json!("100m"), "requests.cpu: 250m is above the limit of 100m"),
        ("volumeClaimTemplates", Value::Null, "volumeClaimTemplates: add one named \"data\""),
        ("volumeClaimTemplates/0/spec/dataSource", json!({"name": "x"}), "spec.dataSource: this release"),
        (
            "labels",
            json!({"kubeblocks.io/role": "primary"}),
            "labels[kubeblocks.io/role]: Ballast sets this itself",
        ),
        ("env", json!([{"name": "PG_MODE", "value": "standby"}]), "env[0]: PG_MODE: standby clusters"),
        ("configs", own_template(), "[0].configs[0]: a template cannot be replaced"),
        (
            "pooler",
            json!({"parameters": {"auth_type": "trust"}}),
            "pooler.parameters[auth_type]: a pooler cannot be given",
        ),
        (
            "pooler",
            json!({"parameters": {"server_reset_query": "a\nauth_type = trust"}}),
            "it must be one line",
        ),
        ("extensions", json!(["../x"]), "extensions[0]: \"../x\" is no extension's name"),
        (
            "/spec/services",
            json!([{"name": "a", "spec": {"externalIPs": ["10.0.0.1"]}}]),
            "spec.externalIPs: they could",
        ),
        ("users", json!({"app": ["magic"]}), "users[app]: \"magic\" is no flag"),
        ("users", json!({"ballast": []}), "users[ballast]: names like ballast_"),
        ("pooler", json!({"mode": "statement"}), "pooler.mode: \"statement\" is no mode"),
        ("parameters", json!({"FSync": "off"}), "parameters[FSync]: Ballast sets FSync itself"),
        ("parameters", json!({"a = 1\nb": 2}), "is not a parameter's name"),
        ("instances", json!([{"name": "big", "replicas": 4}]), "replicas: it is 3, and counts the 4"),
        ("offlineInstances", json!(["other-0"]), "offlineInstances: other-0 is no pod of pg-postgresql"),
        ("volumes", json!([{"name": "data", "emptyDir": {}}]), "volumes[0].name: \"data\": each member's"),
        (
            "/spec/services",
            json!([{"name": "a", "roleSelector": "leader"}]),
            "choose from: primary, secondary",
        ),
        (
            "systemAccounts",
            json!([{"name": "postgres", "disabled": true}]),
            "the administrator's account cannot be disabled",
        ),
    ];
    for (path, value, expected) in cases {
        let found = refusals(&lowered(&[(path, value)]));
        assert!(found.contains(expected), "{found}");
    }
}

#[test]
fn every_mistake_is_reported_at_once() {
    let found = refusals(&lowered(&[
        ("configs", own_template()),
        ("resources/limits/memory", json!("1Mi")),
        ("replicas", json!(0)),
    ]));
    assert_eq!(found.lines().count(), 3, "{found}");
}

#[test]
fn a_harmless_field_is_ignored_with_a_warning() {
    let lowered =
        lowered(&[("env", json!([{"name": "ETCD3_HOST", "value": "etcd"}, {"name": "TZ", "value": "UTC"}]))]);
    assert_eq!(lowered.findings.iter().map(|it| it.code).collect::<Vec<_>>(), [Code::FieldIgnored]);
    assert_eq!(only_component(lowered).pod.env.iter().map(|it| it.name.as_str()).collect::<Vec<_>>(), ["TZ"]);
}

#[test]
fn retention_is_read_even_from_a_refused_spec() {
    let lowered = lowered(&[
        ("configs", own_template()),
        ("persistentVolumeClaimRetentionPolicy", json!({"whenDeleted": "Retain"})),
    ]);
    assert_eq!(lowered.disposal, Disposal::Allowed([("pg-postgresql".to_owned(), Retention::Retain)].into()));
}
