//! What a member of an add-on's group reports about its actions.

use std::collections::BTreeMap;

use ballast_model::addon::Hook;
use serde::{Deserialize, Serialize};

use crate::AssignmentVersion;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AddOnStatus {
    /// As its role probe printed it.
    pub role: Option<String>,
    /// The id of the last pending action that it has run with success.
    pub done: Option<AssignmentVersion>,
    /// For each action that fails: the command, how it ended and its last lines.
    pub failures: BTreeMap<Hook, String>,
}
