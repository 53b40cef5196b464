//! A running server whose data a group copies by logical replication, and follows until a cut-over.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Parameters, Source};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Import {
    pub source: Source,
    pub purpose: ImportPurpose,
    /// The group's empty data is made with these.
    #[serde(default, skip_serializing_if = "Parameters::is_empty")]
    pub options: Parameters,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all_fields = "camelCase")]
pub enum ImportPurpose {
    /// The source is somebody else's. The group turns the source's writers away itself.
    Migration {
        /// Empty means all.
        databases: BTreeSet<String>,
        ssl_mode: SslMode,
    },
    /// The source is the primary of the members that the group is to replace in an online upgrade.
    Upgrade,
}

/// Whether connections to a source are encrypted. Its certificate is not checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SslMode {
    Disable,
    #[default]
    Prefer,
    Require,
}

impl Import {
    pub fn is_for_upgrade(&self) -> bool {
        self.purpose == ImportPurpose::Upgrade
    }
}
