//! A request of KubeBlocks 0.9, whose group Ballast does not serve, in the form that it does.

use serde_json::{Map, Value, json};

/// Returns the new manifest, and what a person must still do to it. Fields that did not change pass through.
pub fn from_old_group(old: &Value) -> (Value, Vec<String>) {
    let mut spec = old["spec"].as_object().cloned().unwrap_or_default();
    let mut notes = Vec::new();
    for (old, new) in [
        ("clusterRef", "clusterName"),
        ("backupSpec", "backup"),
        ("restoreSpec", "restore"),
        ("ttlSecondsBeforeAbort", "preConditionDeadlineSeconds"),
    ] {
        rename(&mut spec, old, new);
    }
    if let Some(single) = spec.remove("reconfigure") {
        spec.insert("reconfigures".into(), json!([single]));
    }
    notes.extend(entries(&mut spec, "reconfigures").flat_map(flatten_parameters));
    for entry in entries(&mut spec, "switchover") {
        // The same field named the pod to promote.
        let promoted = entry.insert("instanceName".into(), "<the primary's pod>".into());
        entry.extend(promoted.filter(|name| name != "*").map(|name| ("candidateName".to_owned(), name)));
        notes.push("instanceName now names the pod that gives up its role: fill it in".to_owned());
    }
    for entry in entries(&mut spec, "horizontalScaling") {
        if let Some(count) = entry.remove("replicas") {
            entry.insert(
                "scaleOut".into(),
                json!({"replicaChanges": format!("<{count} less the current count>")}),
            );
            notes.push(format!(
                "replicaChanges is a difference: fill it in, using scaleIn if there are more than {count} now"
            ));
        }
    }
    if entries(&mut spec, "volumeExpansion").filter_map(|entry| entry.remove("instances")).count() > 0 {
        notes.push(
            "to grow only one template's volumes, edit its volumeClaimTemplates in the Cluster".to_owned(),
        );
    }
    if let Some(name) = spec.get("upgrade").and_then(|upgrade| upgrade["clusterVersionRef"].as_str()) {
        let (engine, version) = name.rsplit_once('-').unwrap_or(("", name));
        let components =
            json!([{"componentName": engine, "serviceVersion": version.trim_start_matches('v')}]);
        notes.push(format!("check that the component is called {engine:?}"));
        spec.insert("upgrade".into(), json!({"components": components}));
    }
    if spec.contains_key("scriptSpec") {
        notes.push("there is no DataScript any more; run the script from a Job".to_owned());
    }
    let metadata = ["name", "generateName", "namespace", "labels", "annotations"]
        .map(|key| (key.to_owned(), old["metadata"][key].clone()));
    let mut new = json!({
        "apiVersion": "operations.kubeblocks.io/v1alpha1", "kind": "OpsRequest", "metadata": Map::from_iter(metadata), "spec": spec,
    });
    if let Some(annotations) = new["metadata"]["annotations"].as_object_mut() {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    (crate::without_nulls(&new), notes)
}

fn rename(fields: &mut Map<String, Value>, old: &str, new: &str) {
    if let Some(value) = fields.remove(old) {
        fields.entry(new).or_insert(value);
    }
}

fn entries<'a>(
    spec: &'a mut Map<String, Value>,
    list: &str,
) -> impl Iterator<Item = &'a mut Map<String, Value>> {
    spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
}

/// Returns a note for each file.
fn flatten_parameters(entry: &mut Map<String, Value>) -> Vec<String> {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let Some(configurations) = entry.remove("configurations") else { return Vec::new() };
    let files: Vec<Value> = items(&configurations).iter().flat_map(|it| items(&it["keys"])).collect();
    entry.insert("parameters".into(), files.iter().flat_map(|file| items(&file["parameters"])).collect());
    let note = |file: &Value| match file["fileContent"] {
        Value::Null => format!("the parameters of {} now go to the engine itself", file["key"]),
        _ => format!("the fileContent of {} is left out, as no file can be replaced", file["key"]),
    };
    files.iter().map(note).collect()
}
