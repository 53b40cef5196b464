//! One description of a cluster, whichever dialect it was written in.

use std::collections::BTreeMap;

use ballast_model::{Blocker, Requests, Version};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ComponentSpec;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Retention {
    #[default]
    Delete,
    Retain,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Blueprint {
    /// By the name of the Component.
    pub components: BTreeMap<String, ComponentSpec>,
}

/// What deleting the cluster does. It is read apart from the rest, so that a cluster whose spec
/// is refused can still be deleted.
#[derive(Clone, Debug, PartialEq)]
pub enum Disposal {
    Protected,
    /// The fate of each Component's claims. Claims of any other are kept.
    Allowed(BTreeMap<String, Retention>),
}

/// What is already there under a Component's name. Some edits are wrong only because of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Existing {
    /// The version in the Component's spec.
    pub asked_for: Option<Version>,
    /// The version that its volumes last ran under, kept ones included.
    pub data: Option<Version>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lowered {
    /// No refusal kept a field from being judged.
    pub is_read_whole: bool,
    /// Absent if anything was refused.
    pub blueprint: Option<Blueprint>,
    pub disposal: Disposal,
    /// These apply even while the spec is refused: they are what a person needs in an emergency.
    pub requests: Requests,
    /// Every field that is refused or ignored.
    pub findings: Vec<Blocker>,
}
