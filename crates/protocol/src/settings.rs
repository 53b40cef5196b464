//! The user's parameters, on their way from the spec into every server.

use std::collections::BTreeMap;

use ballast_model::{MemberName, Parameters};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// A server has run with these, so every member may start with them.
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

    pub(crate) fn is_restarting(&self, member: &MemberName) -> bool {
        self.restart.as_ref().is_some_and(|restart| restart.member == *member)
    }
}

/// New parameters, which one member tries before the others get them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    pub member: MemberName,
    pub parameters: Parameters,
    /// A digest of what else the result depends on, such as the image.
    #[serde(rename = "setting")]
    pub environment: String,
    /// A replica could not tell whether the parameters work.
    pub needs_primary: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restart {
    pub member: MemberName,
    pub run: RunId,
}

/// Changes each time that a server stops, so that an order to restart it works once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RunId(pub u64);

/// A trial that failed. It is not repeated until the parameters or their environment change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub trial: Trial,
    pub evidence: String,
}

/// How far a member's server is with the settings in its assignment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConfigStatus {
    #[default]
    Pending,
    InForce,
    NeedsRestart(Outstanding),
    /// A replica can apply the settings only once the primary runs with them.
    AwaitsPrimary,
    /// In the engine's own words. The server goes on with the accepted settings.
    Refused(String),
}

/// The settings that take effect only at a restart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outstanding {
    pub names: Vec<String>,
    /// A switchover would not do: only a server that starts as primary applies them.
    pub in_place: bool,
}
