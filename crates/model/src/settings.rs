//! The user's parameters, on their way from the spec into every server.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::MemberName;

/// Names and values in the engine's own terms.
pub type Parameters = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// A server has run with these, so every member may boot with them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub accepted: Parameters,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
    /// The server that is to stop and start again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart: Option<Restart>,
}

impl Settings {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn trial_on(&self, member: &MemberName) -> Option<&Parameters> {
        self.trial.as_ref().filter(|trial| trial.member == *member).map(|trial| &trial.parameters)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    pub member: MemberName,
    pub parameters: Parameters,
    /// What else the verdict rests on, such as the image.
    pub setting: String,
    /// A replica could not tell.
    pub needs_primary: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restart {
    pub member: MemberName,
    pub run: Run,
}

/// Tells one life of a server from the next, so that an order to end it works once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Run(pub u64);

/// A trial that failed. It is not made again until the parameters or their setting change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub trial: Trial,
    pub evidence: String,
}

/// How far a member's server is with the settings in its assignment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Uptake {
    #[default]
    Pending,
    InForce,
    NeedsRestart(Outstanding),
    /// A replica can follow only once the primary runs with them.
    AwaitsPrimary,
    /// In the engine's own words. The server goes on with the accepted settings.
    Refused(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outstanding {
    pub names: Vec<String>,
    /// A switchover would not do: only a server that starts as primary takes them on.
    pub in_place: bool,
}

/// What an engine sizes itself by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sizes {
    pub memory_bytes: Option<u64>,
    pub volume_bytes: u64,
}
