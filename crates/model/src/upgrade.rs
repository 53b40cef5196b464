//! How a group gets from one release of its engine to another.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Extensions, Version};

/// The later major that a pod has besides its image's, while its group is upgraded in place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeTarget {
    pub version: Version,
    /// The image that its programs are copied from.
    pub image: String,
    #[serde(default, skip_serializing_if = "Extensions::is_empty")]
    pub extensions: Extensions,
    /// The image that those are copied from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extensions_image: Option<String>,
}

/// How PostgreSQL gets to a later major. InPlace runs pg_upgrade. Online copies the data to new members by logical replication.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UpgradeStrategy {
    #[default]
    InPlace,
    Online,
}

/// The programs of the new members in an online upgrade.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OnlineTarget {
    pub version: Version,
    /// Absent for the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    #[serde(default, skip_serializing_if = "Extensions::is_empty")]
    pub extensions: Extensions,
}

/// One thing that is looked at before an upgrade or an import.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub subject: String,
    pub objections: Vec<String>,
}

impl Check {
    pub fn new(subject: &str, objections: impl IntoIterator<Item = String>) -> Self {
        Self { subject: subject.into(), objections: objections.into_iter().collect() }
    }
    /// One line for each objection, or nothing if all have passed.
    pub fn refusal(all: impl IntoIterator<Item = Self>) -> Option<String> {
        const MOST_LINES: usize = 12;
        let lines = Vec::from_iter(all.into_iter().flat_map(|it| it.objections).take(MOST_LINES));
        (!lines.is_empty()).then(|| lines.join("\n"))
    }
}

/// What a primary can say about an upgrade before that is asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpgradePreview {
    pub checks: Vec<Check>,
    /// The pause grows with these two.
    pub databases: u64,
    pub relations: u64,
}
