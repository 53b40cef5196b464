//! The four kinds that an add-on is written in.

mod actions;
mod component;
mod others;
mod variables;

pub use actions::*;
pub use component::*;
pub use others::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use variables::*;

use crate::{Outline, dataprotection::Availability};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DefinitionStatus {
    #[serde(flatten)]
    pub outline: Outline<Availability>,
    /// Those that clusters can choose from.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub service_versions: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub topologies: String,
}
