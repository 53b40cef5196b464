//! The copy of a cluster's manifest that a Backup carries, and the new cluster that is made from it.

use kube::{ResourceExt, core::DynamicObject};
use serde_json::{Map, Value, json};

use super::{Backup, RESTORE_ANNOTATION, corrections};
use crate::{Dialect, Opaque, kubeblocks::text, labels, without_nulls};

pub const ANNOTATION: &str = "kubeblocks.io/cluster-snapshot";
const CONTROLLER: &str = "acid.zalan.do/controller";
/// Fields in which people write passwords.
const SENSITIVE: [&str; 8] = [
    "env",
    "sidecars",
    "initContainers",
    "init_containers",
    "annotations",
    "podAnnotations",
    "parameters",
    "pg_hba",
];
/// Fields that name the source's own pods, or hold a port or an address that the source may still have.
const OF_THE_SOURCE: [&str; 10] = [
    "offlineInstances",
    "nodePort",
    "healthCheckNodePort",
    "masterNodePort",
    "replicaNodePort",
    "masterPoolerNodePort",
    "replicaPoolerNodePort",
    "clusterIP",
    "clusterIPs",
    "loadBalancerIP",
];
/// Labels whose value is the name of a pod's cluster.
const CLUSTER_LABELS: [&str; 3] = [labels::INSTANCE, "cluster-name", labels::CLUSTER];

pub fn of<D: Dialect>(cluster: &D) -> String {
    let mut spec = without_nulls(cluster)["spec"].take();
    // They say where the first data came from, which is now the backup.
    let is_origin = |name: &str| ["restore", "clone", "standby", "import"].contains(&name);
    spec.as_object_mut().into_iter().for_each(|it| it.retain(|name, _| !is_origin(name)));
    let components = spec.get_mut("componentSpecs").and_then(Value::as_array_mut).into_iter().flatten();
    components.filter_map(Value::as_object_mut).for_each(|it| it.retain(|name, _| !is_origin(name)));
    let metadata = json!({"name": cluster.name_any(), "annotations": {CONTROLLER: cluster.annotations().get(CONTROLLER)}});
    without_nulls(
        &json!({"apiVersion": D::api_version(&()), "kind": D::kind(&()), "metadata": metadata, "spec": spec}),
    )
    .to_string()
}

fn carried(backup: &Backup) -> Option<Value> {
    serde_json::from_str(backup.annotations().get(ANNOTATION)?).ok().filter(Value::is_object)
}

/// For the repository, which never holds a password in clear.
pub fn for_catalogue(backup: &Backup) -> Opaque {
    let mut manifest = carried(backup).unwrap_or_default();
    if let Some(spec) = manifest.get_mut("spec") {
        each_object(spec, &mut |fields| fields.retain(|name, _| !SENSITIVE.contains(&name.as_str())));
    }
    Opaque(manifest)
}

/// The cluster that was backed up, under another name and asking for the backup.
pub fn restored(backup: &Backup, name: &str, time: &Option<String>) -> Result<DynamicObject, String> {
    let missing = || format!("the backup {} has no copy of its cluster's manifest yet", backup.name_any());
    let (manifest, record) = carried(backup).zip(backup.record()).ok_or_else(missing)?;
    let mut cluster: DynamicObject = serde_json::from_value(manifest).map_err(|_| missing())?;
    let restore =
        without_nulls(&json!({&record.entry: {"name": backup.name_any(), "restoreTime": text(time)}}));
    let source = cluster.name_any();
    cluster.data.get_mut("spec").into_iter().for_each(|spec| detach(spec, &source, name));
    (cluster.metadata.name, cluster.metadata.namespace) = (Some(name.into()), backup.namespace());
    cluster.annotations_mut().insert(RESTORE_ANNOTATION.into(), restore.to_string());
    cluster.data.get_mut("spec").into_iter().for_each(|spec| corrections::apply(spec, record));
    // The default may have moved on, to a version that cannot open the data.
    let names_version = cluster.data.pointer("/spec/clusterVersionRef").is_some();
    for (list, template) in [("/spec/componentSpecs", ""), ("/spec/shardings", "/template")] {
        let entries = cluster.data.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        let own = entries.filter(|it| it["name"] == *record.entry && !names_version);
        for fields in own.filter_map(|it| it.pointer_mut(template)?.as_object_mut()) {
            fields.insert("serviceVersion".into(), record.version.to_string().into());
        }
    }

    Ok(cluster)
}

/// Drops what only the source can have, and has the copy's pods keep apart from each other as the source's do.
fn detach(value: &mut Value, source: &str, copy: &str) {
    each_object(value, &mut |fields| {
        // A clusterIP of None is no address: it makes a Service headless.
        fields.retain(|name, field| !OF_THE_SOURCE.contains(&name.as_str()) || field == "None");
        // An affinity is left alone, since it may mean an application that is named like its database.
        for rule in ["podAntiAffinity", "topologySpreadConstraints"] {
            if let Some(rule) = fields.get_mut(rule) {
                each_object(rule, &mut |selector| rename_cluster(selector, source, copy));
            }
        }
    });
}

/// `selector` is a label selector, or one of its expressions.
fn rename_cluster(selector: &mut Map<String, Value>, source: &str, copy: &str) {
    let is_of_cluster =
        selector.get("key").and_then(Value::as_str).is_some_and(|it| CLUSTER_LABELS.contains(&it));
    let names: Vec<&mut Value> = if is_of_cluster {
        selector.get_mut("values").and_then(Value::as_array_mut).into_iter().flatten().collect()
    } else {
        let labels = selector.get_mut("matchLabels").and_then(Value::as_object_mut).into_iter().flatten();
        labels.filter(|(key, _)| CLUSTER_LABELS.contains(&key.as_str())).map(|(_, name)| name).collect()
    };
    names.into_iter().filter(|name| *name == source).for_each(|name| *name = copy.into());
}

/// Outer objects come first.
fn each_object(value: &mut Value, edit: &mut dyn FnMut(&mut Map<String, Value>)) {
    match value {
        Value::Object(fields) => {
            edit(fields);
            fields.values_mut().for_each(|field| each_object(field, edit));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| each_object(item, edit)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_has_none_of_its_sources_pods_ports_or_addresses() {
        let selector = |own: &str| {
            json!({
                "matchLabels": {"app.kubernetes.io/instance": own, "team": "shop"},
                "matchExpressions": [{"key": "cluster-name", "operator": "In", "values": [own, "another"]}],
            })
        };
        let affinity = |own| json!({"podAntiAffinity": [selector(own)], "podAffinity": [selector("shop")]});
        let mut spec = json!({
            "masterNodePort": 30432,
            "componentSpecs": [{"offlineInstances": ["shop-postgresql-1"], "affinity": affinity("shop")}],
            "shardings": [{"template": {"offlineInstances": ["shop-shard-2m2-0"]}}],
            "services": [
                {"spec": {"loadBalancerIP": "192.0.2.1", "ports": [{"port": 5432, "nodePort": 30432}]}},
                {"spec": {"clusterIP": "None"}},
            ],
        });
        detach(&mut spec, "shop", "copy");
        let expected = json!({
            "componentSpecs": [{"affinity": affinity("copy")}],
            "shardings": [{"template": {}}],
            "services": [{"spec": {"ports": [{"port": 5432}]}}, {"spec": {"clusterIP": "None"}}],
        });
        assert_eq!(spec, expected);
    }
}
