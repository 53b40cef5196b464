use ballast_api::{
    Catalogue,
    addons::{Library, Validations},
};

use super::*;

const MONGODB: [&str; 2] = [
    include_str!("../../../../addons/mongodb/definition.yaml"),
    include_str!("../../../../addons/mongodb/templates.yaml"),
];
const VALKEY: [&str; 2] = [
    include_str!("../../../../addons/valkey/definition.yaml"),
    include_str!("../../../../addons/valkey/templates.yaml"),
];
const REPLICA_SET: &str = include_str!("../../../../examples/mongodb.yaml");
const SHARDS: &str = include_str!("../../../../examples/valkey.yaml");

/// With one piece of its text replaced.
fn installed(files: [&str; 2], old: &str, new: &str) -> (Catalogue, Validations) {
    let (text, mut library) = (files.join("---\n"), Library::default());
    assert!(text.contains(old), "{old}");
    for object in serde_saphyr::from_multiple::<Value>(&text.replacen(old, new, 1)).unwrap() {
        match object["kind"].clone().as_str().unwrap() {
            "ComponentDefinition" => library.definitions.push(serde_json::from_value(object).unwrap()),
            "ComponentVersion" => library.versions.push(serde_json::from_value(object).unwrap()),
            "ShardingDefinition" => library.shardings.push(serde_json::from_value(object).unwrap()),
            "ClusterDefinition" => library.topologies.push(serde_json::from_value(object).unwrap()),
            _ => {
                let name = ("ballast-system".into(), object["metadata"]["name"].as_str().unwrap().into());
                library.templates.insert(name, Ok(serde_json::from_value(object["data"].clone()).unwrap()));
            }
        }
    }
    library.assemble(ballast_api::catalogue())
}

fn cluster(catalogue: &Catalogue, example: &str, edits: &[(&str, Value)]) -> Lowered {
    lower(&edited(example, edits), catalogue, &BTreeMap::new())
}

#[test]
fn a_definition_that_cannot_work_names_its_field_and_so_do_its_clusters() {
    let cases = [
        ("  volumes:", "  policyRules: [{verbs: [get]}]\n  volumes:", "spec.policyRules: this release"),
        ("        command: [/scripts/start.sh]\n", "", "containers[0].command: it is required"),
        ("runAsUser: 999", "runAsUser: 0", "runAsUser: no pod of Ballast's runs as root"),
        (
            "template: mongodb-config",
            "template: gone",
            "configs[0].template: the ConfigMap ballast-system/gone",
        ),
        ("quote .SET_NAME", "quote .NO_NAME", "mongod.conf: the variable NO_NAME is not defined"),
        ("quote .SET_NAME", "quote .ROOT_PASSWORD", "ROOT_PASSWORD is only in the environment"),
        ("quote .SET_NAME", "lookup .SET_NAME", "there is no function \"lookup\""),
        (
            "{name: root, password",
            "{name: admin, password",
            "credentialVarRef: there is no account \"admin\"",
        ),
        (
            "matchingKey: primary",
            "matchingKey: leader",
            "memberJoin.matchingKey: there is no role \"leader\"",
        ),
        ("roleSelector: secondary", "roleSelector: spare", "services[1].roleSelector: there is no role"),
        ("exec: {command: [/scripts/role.sh]}", "http: {port: '80'}", "roleProbe.http: this release"),
        ("images: {mongodb:", "images: {other:", "has an image for version 8.0.23"),
    ];
    for (old, new, expected) in cases {
        let (catalogue, validations) = installed(MONGODB, old, new);
        let refusal =
            validations[&("ComponentDefinition".into(), "mongodb".into())].refusal().unwrap().to_string();
        assert!(refusal.contains(expected), "{refusal}");
        assert_refused(&cluster(&catalogue, REPLICA_SET, &[]), expected);
    }
}

#[test]
fn a_parameter_stays_text_in_a_config_file() {
    let (catalogue, _) = installed(MONGODB, "", "");
    let with = |value| cluster(&catalogue, REPLICA_SET, &[("parameters", json!({"comment": value}))]);
    let file =
        only_component(with("a: \"b\" {{ .SET_NAME }}")).parameters.remove("config/mongod.conf").unwrap();
    let settings: Value = serde_saphyr::from_str(&file).unwrap();
    assert_eq!(settings["setParameter"]["comment"], "a: \"b\" {{ .SET_NAME }}");
    assert_eq!(settings["replication"]["replSetName"], "documents-mongodb");
    assert_refused(&with("1\nnet: {}"), "parameters[comment]: write it on one line");
}

#[test]
fn more_members_or_shards_or_a_mended_script_replace_no_pod() {
    let shards = |catalogue: &Catalogue, edits| components(cluster(catalogue, SHARDS, edits));
    let (catalogue, _) = installed(VALKEY, "", "");
    let (before, grown) =
        (shards(&catalogue, &[]), [("replicas", json!(3)), ("/spec/shardings/0/shards", json!(4))]);
    let mended = shards(&installed(VALKEY, "SLOTS=16384", "SLOTS=$((1 << 14))").0, &[]);
    assert_eq!(before.len(), 3);
    for after in [shards(&catalogue, &grown), mended] {
        for (name, usual) in &before {
            assert_eq!((&after[name].pod, &after[name].parameters), (&usual.pod, &usual.parameters));
            assert_ne!(after[name].addon, usual.addon);
        }
    }
    assert_refused(&cluster(&catalogue, SHARDS, &[("/spec/shardings/0/shards", json!(2))]), "from 3 to 64");
}

#[test]
fn a_built_in_engine_keeps_its_name() {
    let (catalogue, validations) = installed(MONGODB, "  name: mongodb\n", "  name: postgresql-18-1.0.2\n");
    let validation = &validations[&("ComponentDefinition".into(), "postgresql-18-1.0.2".into())];
    assert_eq!(validation.findings[0].code, Code::BuiltInUsed);
    assert_eq!(cluster(&catalogue, EXAMPLE, &[]), lowered(&[]));
}

#[test]
fn an_edited_add_on_takes_no_cluster_to_another_version_and_no_shard_from_it() {
    let (catalogue, _) = installed(VALKEY, "", "");
    let running = |(name, spec): (String, ComponentSpec)| {
        (name, Existing { data: Some(spec.version.clone()), ..Existing::of(&spec) })
    };
    let four = [("/spec/shardings/0/shards", json!(4))];
    let existing = components(cluster(&catalogue, SHARDS, &four)).into_iter().map(running).collect();
    let after = |old, new, edits| lower(&edited(SHARDS, edits), &installed(VALKEY, old, new).0, &existing);
    assert_refused(&after(", \"9.1.0\"]}", "]}", &four), "it runs 9.1.0, which valkey no longer offers");
    assert_refused(&after("shardRemove:", "preTerminate:", &[]), "no shardRemove action");
    assert!(after("", "", &[]).blueprint.is_some());
}

#[test]
fn variables_and_files_that_multiply_are_refused_by_name() {
    let doubling: String =
        (1..64).map(|n| format!("    - {{name: V{n}, value: $(V{0})$(V{0})}}\n", n - 1)).collect();
    let (catalogue, _) =
        installed(MONGODB, "  vars:\n", &format!("  vars:\n    - {{name: V0, value: $$x}}\n{doubling}"));
    assert_refused(
        &cluster(&catalogue, REPLICA_SET, &[]),
        "the variable V20: it makes a value of over 1 MiB",
    );

    let files: String = (0..999).map(|n| format!("  f{n}: '{{{{ printf \"%60000d\" 1 }}}}'\n")).collect();
    let (catalogue, _) = installed(MONGODB, "  start.sh: |", &format!("{files}  start.sh: |"));
    assert_refused(&cluster(&catalogue, REPLICA_SET, &[]), "templates handle over 32 MiB in all");
}
