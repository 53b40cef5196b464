//! An engine that is only declared: what its agents are to run, and what has been run.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Format, Parameters, Password};

/// Where the agent has each volume of files, under its name.
pub const FILES_DIR: &str = "/ballast/files";
/// Where each container that runs actions listens, under its name.
pub const SOCKETS_DIR: &str = "/ballast/sockets";
/// Among an agent's certificates. It holds a [`Seed`].
pub const SEED_FILE: &str = "addon.json";

/// Stands for a secret in what is quoted.
pub const MASK: &str = "<hidden>";

/// When an action runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Hook {
    RoleProbe,
    AvailableProbe,
    PostProvision,
    PreTerminate,
    Switchover,
    MemberJoin,
    MemberLeave,
    AccountProvision,
    Reconfigure,
    ShardingPostProvision,
    ShardingPreTerminate,
    ShardAdd,
    ShardRemove,
}

impl Hook {
    /// As its definition spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::RoleProbe => "roleProbe",
            Self::AvailableProbe => "availableProbe",
            Self::PostProvision => "postProvision",
            Self::PreTerminate => "preTerminate",
            Self::Switchover => "switchover",
            Self::MemberJoin => "memberJoin",
            Self::MemberLeave => "memberLeave",
            Self::AccountProvision => "accountProvision",
            Self::Reconfigure => "reconfigure",
            Self::ShardingPostProvision => "the sharding's postProvision",
            Self::ShardingPreTerminate => "the sharding's preTerminate",
            Self::ShardAdd => "shardAdd",
            Self::ShardRemove => "shardRemove",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Action {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub timeout_seconds: u32,
    /// The container that runs it, if not the database's.
    pub helper: Option<String>,
    pub target: Target,
    pub needs: Readiness,
    /// Only of a probe.
    pub pace: Pace,
}

/// Which members run an action.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    /// The member that it is about, or else the primary, or else any.
    #[default]
    Usual,
    Any,
    All,
    Role(String),
    Ordinal(u32),
}

/// What an action waits for: a server where it runs, a server on every member, every member to work, or the
/// cluster's other components to serve as well.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
pub enum Readiness {
    #[default]
    Immediately,
    RuntimeReady,
    ComponentReady,
    ClusterReady,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Pace {
    pub delay_seconds: u32,
    pub period_seconds: u32,
    /// How many failures in a row end a success, and how many successes end a failure.
    pub failures: u32,
    pub successes: u32,
}

/// All that an agent needs of its definition, but for the settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Program {
    pub actions: BTreeMap<Hook, Action>,
    /// The primary's comes first.
    pub roles: Vec<String>,
    /// Clients' port, if there is one.
    pub port: Option<u16>,
    /// Those that are no secret.
    pub variables: BTreeMap<String, String>,
    /// The variables whose values must never be quoted.
    pub secrets: BTreeSet<String>,
    /// By `<volume>/<file>`. The group's parameters are more such files, which take a trial to change.
    pub scripts: BTreeMap<String, String>,
    /// By name.
    pub volumes: BTreeMap<String, FileVolume>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FileVolume {
    pub mode: u32,
    /// The server reads its files only when it starts.
    pub needs_restart: bool,
}

/// What a pod starts from: its other containers need the files before the agent runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seed {
    pub format: Format<1>,
    pub program: Program,
    pub settings: Parameters,
}

/// What the operator tells an add-on's agents.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AddOnInputs {
    pub program: Program,
    /// Those that change while a pod runs: passwords, and who has which role.
    pub variables: BTreeMap<String, Password>,
    /// The variables of the assignment's pending action.
    #[serde(rename = "errandVariables")]
    pub pending_variables: BTreeMap<String, Password>,
}
