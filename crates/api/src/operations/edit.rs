//! The difference between two manifests, field by field, so that it can be applied once, recognised
//! later and taken back. Items of a list are found by their names, as others may add or move them.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{AnyCluster, without_nulls};

/// The parts of a manifest that a request may edit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Root {
    #[default]
    Spec,
    Annotations,
}

impl Root {
    fn is_spec(&self) -> bool {
        *self == Self::Spec
    }

    fn read(self, cluster: &AnyCluster) -> Value {
        match self {
            Self::Spec => without_nulls(&cluster.spec()),
            Self::Annotations => without_nulls(&cluster.annotations()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    #[serde(default, skip_serializing_if = "Root::is_spec")]
    pub root: Root,
    /// From the root down: the names of fields, and of items in lists.
    pub path: Vec<String>,
    /// Null means not set.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub before: Value,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub after: Value,
}

impl Edit {
    pub fn reversed(&self) -> Self {
        Self { before: self.after.clone(), after: self.before.clone(), ..self.clone() }
    }

    /// What the cluster has there now.
    pub fn found_in(&self, cluster: &AnyCluster) -> Value {
        self.path.iter().fold(&self.root.read(cluster), |parent, name| child(parent, name)).clone()
    }

    pub fn field(&self) -> String {
        match self.root {
            Root::Spec => format!("spec.{}", self.path.join(".")),
            Root::Annotations => format!("metadata.annotations[{}]", self.path.concat()),
        }
    }
}

pub fn diff(before: &AnyCluster, after: &AnyCluster) -> Vec<Edit> {
    let below = |root: Root| differences(root, &[], &root.read(before), &root.read(after));
    [Root::Spec, Root::Annotations].into_iter().flat_map(below).collect()
}

fn differences(root: Root, path: &[String], before: &Value, after: &Value) -> Vec<Edit> {
    let names = match (before, after) {
        _ if before == after => return Vec::new(),
        (Value::Null, Value::Object(_) | Value::Array(_))
        | (Value::Object(_) | Value::Array(_), Value::Null)
            if is_collection(path) =>
        {
            names_in(before).zip(names_in(after))
        }
        (Value::Object(_), Value::Object(_)) | (Value::Array(_), Value::Array(_)) => {
            names_in(before).zip(names_in(after))
        }
        _ => None,
    };
    let Some((mut names, later)) = names else {
        return vec![Edit { root, path: path.to_vec(), before: before.clone(), after: after.clone() }];
    };
    names.extend(later.into_iter().filter(|name| child(before, name).is_null()));
    let below = |name: String| {
        differences(
            root,
            &[path, std::slice::from_ref(&name)].concat(),
            child(before, &name),
            child(after, &name),
        )
    };
    names.into_iter().flat_map(below).collect()
}

/// Several requests may add to these, so each entry is an edit of its own even when it is the first.
fn is_collection(path: &[String]) -> bool {
    matches!(path, [field] if field == "services") || matches!(path, [_, .., field] if field == "parameters")
}

/// `None` for a list whose items have no names.
fn names_in(value: &Value) -> Option<Vec<String>> {
    match value {
        Value::Object(fields) => Some(fields.keys().cloned().collect()),
        Value::Array(items) => items.iter().map(|item| Some(item["name"].as_str()?.to_owned())).collect(),
        _ => Some(Vec::new()),
    }
}

fn child<'a>(parent: &'a Value, name: &str) -> &'a Value {
    match parent {
        Value::Array(items) => items.iter().find(|item| item["name"] == name).unwrap_or(&Value::Null),
        other => &other[name],
    }
}

/// `None` if a path no longer leads anywhere.
pub fn apply(cluster: &AnyCluster, edits: &[Edit]) -> Option<AnyCluster> {
    // Nulls stay, since a key with no value declares a user or a database.
    let (mut spec, mut annotations) = (cluster.spec(), Root::Annotations.read(cluster));
    for edit in edits {
        let root = match edit.root {
            Root::Spec => &mut spec,
            Root::Annotations => &mut annotations,
        };
        let (last, parents) = edit.path.split_last()?;
        let parent = parents.iter().try_fold(root, |parent, name| match parent {
            Value::Array(items) => items.iter_mut().find(|item| item["name"] == *name),
            Value::Object(fields) => Some(fields.entry(name).or_insert(Value::Null)),
            _ => None,
        })?;
        set(parent, last, &edit.after)?;
    }
    let mut edited = cluster.with_spec(spec).ok()?;
    edited.meta_mut().annotations = serde_json::from_value(annotations).ok()?;
    Some(edited)
}

fn set(parent: &mut Value, name: &str, value: &Value) -> Option<()> {
    if parent.is_null() {
        *parent =
            if value["name"] == name { Value::Array(Vec::new()) } else { Value::Object(Default::default()) };
    }
    let is_empty = match parent {
        Value::Array(items) => {
            match items.iter_mut().find(|item| item["name"] == name) {
                Some(item) => item.clone_from(value),
                None => items.push(value.clone()),
            }
            items.retain(|item| !item.is_null());
            items.is_empty()
        }
        Value::Object(fields) => {
            fields.insert(name.to_owned(), value.clone());
            fields.retain(|_, field| !field.is_null());
            fields.is_empty()
        }
        _ => return None,
    };
    if is_empty {
        *parent = Value::Null;
    }
    Some(())
}
