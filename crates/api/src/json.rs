//! Objects as a person would write them.

use serde::Serialize;
use serde_json::Value;

/// As JSON, without the nulls that stand for fields that are not set.
pub fn without_nulls(object: &impl Serialize) -> Value {
    fn prune(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.values_mut().for_each(prune);
            }
            Value::Array(items) => items.iter_mut().for_each(prune),
            _ => {}
        }
    }
    let mut value = serde_json::to_value(object).unwrap_or_default();
    prune(&mut value);
    value
}
