//! What the first release stored and sent. Only tests use this crate; `format-1/README.md` says what the files are.

use std::{
    error::Error,
    fs,
    path::{Path, PathBuf},
};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

pub const COMMIT: &str = "40b9ef678f0e78766881685bb2e087bb6a406f08";
/// Where `cargo xtask test` puts that commit's programs and its chart, from the root of the checkout.
pub const PRODUCT: &str = "target/released/product";

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("format-1").join(name)
}

/// Reads each JSON value in a golden file, and panics unless writing it back keeps all of it. Fields may have been added.
#[track_caller]
pub fn opens_whole<T: Serialize + DeserializeOwned>(name: &str) -> Vec<T> {
    let text = fs::read_to_string(path(name)).unwrap_or_else(|error| panic!("{name}: {error}"));
    assert!(!text.is_empty(), "{name} is empty");
    let open =
        |(number, stored)| reopen(stored).unwrap_or_else(|why| panic!("{name}, value {number}: {why}"));
    (1..).zip(serde_json::Deserializer::from_str(&text).into_iter()).map(open).collect()
}

fn reopen<T: Serialize + DeserializeOwned>(stored: serde_json::Result<Value>) -> Result<T, Box<dyn Error>> {
    let stored = stored?;
    let opened = T::deserialize(&stored)?;
    match first_loss(&stored, &serde_json::to_value(&opened)?) {
        Some(place) => Err(format!("{place} is lost or changed").into()),
        None => Ok(opened),
    }
}

/// The path to a value of `old` that `new` does not have.
fn first_loss(old: &Value, new: &Value) -> Option<String> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old.iter().find_map(|(key, value)| {
            Some(format!(".{key}{}", first_loss(value, new.get(key).unwrap_or(&Value::Null))?))
        }),
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => (0..old.len())
            .find_map(|index| Some(format!("[{index}]{}", first_loss(&old[index], &new[index])?))),
        _ => (old != new).then(String::new),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_may_be_added_but_not_dropped_or_changed() {
        let old = json!({"members": [{"name": "a", "votes": true}]});
        let loss = |member| first_loss(&old, &json!({"members": [member]}));
        assert_eq!(loss(json!({"name": "a", "votes": true, "zone": 1})), None);
        assert_eq!(loss(json!({"name": "a"})).as_deref(), Some(".members[0].votes"));
        assert_eq!(loss(json!({"name": "b", "votes": true})).as_deref(), Some(".members[0].name"));
    }
}
