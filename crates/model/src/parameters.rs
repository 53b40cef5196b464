//! What a server is configured from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Names and values in the engine's own terms.
pub type Parameters = BTreeMap<String, String>;

/// What an engine sizes its caches and logs by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sizes {
    pub memory_bytes: Option<u64>,
    pub volume_bytes: u64,
}
