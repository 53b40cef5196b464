//! How a group gets from one release of its engine to another.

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
