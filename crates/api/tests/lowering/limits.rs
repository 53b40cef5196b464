//! What would not fit into a message is refused by name.

use ballast_api::zalando;
use serde_json::Map;

use super::*;

fn many(count: usize, value: &Value) -> Value {
    Map::from_iter((0..count).map(|number| (format!("name_{number}"), value.clone()))).into()
}

#[test]
fn each_field_that_can_swell_is_refused_by_name() {
    let variable = json!([{"name": "WORDS", "value": "x".repeat(600 << 10)}]);
    for (field, value, words) in [
        (
            "parameters",
            json!({"search_path": "x".repeat(110 << 10)}),
            "[0].parameters: the parameters have 111 KiB",
        ),
        // Each takes six bytes in a message.
        ("parameters", json!({"search_path": "\u{1}".repeat(20 << 10)}), "the longest is search_path"),
        ("users", many(2000, &json!([])), "[0].users: a message"),
        ("databases", many(6000, &json!("postgres")), "[0].databases: a message"),
        ("env", variable, "[0]: its Component would have"),
    ] {
        assert_refused(&created(EXAMPLE, &[(field, value)]), words);
    }
}

#[test]
fn large_clusters_of_an_ordinary_kind_are_not() {
    let parameters = json!({"search_path": "x".repeat(70 << 10)});
    components(created(EXAMPLE, &[("users", many(300, &json!([]))), ("parameters", parameters)]));
    components(created(SHARDED, &[("/spec/shardings/0/shards", json!(64)), ("replicas", json!(8))]));
}

#[test]
fn a_postgresql_has_its_own_fields_named() {
    for (field, value, named) in [
        ("patroni", json!({"pg_hba": vec!["host all all 10.0.0.0/8 md5"; 5000]}), "spec.patroni.pg_hba"),
        ("users", many(2000, &json!([])), "spec.users"),
        ("preparedDatabases", many(800, &json!({})), "spec.preparedDatabases"),
    ] {
        let spec = json!({
            "teamId": "acid", "numberOfInstances": 2, "volume": {"size": "1Gi"}, "postgresql": {"version": "18"},
            field: value,
        });
        let cluster = serde_json::from_value(json!({"metadata": {"name": "acid"}, "spec": spec})).unwrap();
        let lowered = zalando::lower(&cluster, &ballast_api::catalogue(), &BTreeMap::new());
        assert_eq!(lowered.refusals().map(|it| it.object.as_str()).collect::<Vec<_>>(), [named]);
    }
}
