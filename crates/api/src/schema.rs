//! Schemas that deriving cannot express.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// An object that only Ballast writes. The API server prunes nothing from it, even while the
/// installed CRD is older than the operator.
pub fn whole_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "nullable": true, "x-kubernetes-preserve-unknown-fields": true})
}

/// A field that a dialect has and Ballast does not act on. It is stored as written, so that
/// lowering can refuse it, or warn about it, by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Opaque(Value);

impl Opaque {
    pub fn as_text(&self) -> Option<&str> {
        self.0.as_str()
    }
    pub fn is_unset(&self) -> bool {
        is_blank(&self.0)
    }

    /// Whether its own `enabled` says that the rest of it does nothing.
    pub fn is_disabled(&self) -> bool {
        is_blank(&self.0["enabled"]) && is_blank(&self.0["pitrEnabled"])
    }

    /// Whether nothing is set in it but `field`, to `value`.
    pub fn is_only(&self, field: &str, value: &str) -> bool {
        self.0
            .as_object()
            .is_some_and(|all| all.iter().all(|(name, it)| is_blank(it) || (name == field && it == value)))
    }
}

/// Templates and exported objects spell "not set" in all these ways.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_blank),
        Value::Bool(true) | Value::Number(_) => false,
    }
}

impl JsonSchema for Opaque {
    fn schema_name() -> Cow<'static, str> {
        "Opaque".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"nullable": true, "x-kubernetes-preserve-unknown-fields": true})
    }
}
