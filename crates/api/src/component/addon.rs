//! What a Component holds of its add-on. It is whole, so a group goes on when its definition is broken or gone.

use std::collections::{BTreeMap, BTreeSet};

use ballast_model::{
    Definition, Format, Privilege,
    addon::{Hook, Program},
};
use ballast_protocol::addon::ShardTransition;
use k8s_openapi::api::core::v1::{Container, EnvVar, Volume};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AddOn {
    pub format: Format<1>,
    /// With only the release that is used.
    pub definition: Definition,
    pub program: Program,
    /// The variables that the group planner fills in.
    pub live: BTreeMap<String, Live>,
    /// By account. An `initAccount` has only an update, and no entry if nothing can set its password.
    pub statements: BTreeMap<String, Statements>,
    /// Kept by the cluster planner.
    #[serde(rename = "passage", default, skip_serializing_if = "Option::is_none")]
    pub transition: Option<ShardTransition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Live {
    /// Of this account.
    Password(String),
    /// Of the members that have this role.
    Names(String),
    Hosts(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Statements {
    pub create: String,
    /// For a new password. It defaults to create.
    pub update: String,
    /// For an account that a cluster disables.
    pub delete: String,
}

impl super::ComponentSpec {
    /// The accounts that an add-on's engine makes when it first starts.
    pub fn init_accounts(&self) -> impl Iterator<Item = &super::AccountSpec> {
        self.accounts
            .iter()
            .filter(|it| self.addon.is_some() && it.privilege == Privilege::Administer && !it.disabled)
    }

    /// The actions that come before its deletion. The first shard has its sharding's too.
    pub fn pre_terminate(&self) -> impl Iterator<Item = Hook> {
        let is_first_shard = self.shard.as_ref().is_some_and(|it| it.ordinal == 0);
        let hooks =
            is_first_shard.then_some(Hook::ShardingPreTerminate).into_iter().chain([Hook::PreTerminate]);
        hooks.filter(|hook| self.addon.as_ref().is_some_and(|it| it.program.actions.contains_key(hook)))
    }
}

/// The part of an add-on that takes a new pod to change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Runtime {
    pub server: Container,
    /// For every container. One with neither a value nor a source is among the program's, and changes without a new pod.
    pub variables: Vec<EnvVar>,
    pub volumes: Vec<Volume>,
    pub file_volumes: BTreeSet<String>,
    /// Each runs the actions that name its image.
    pub helpers: Vec<Container>,
}

/// The components and shardings that go before this one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Precedence {
    pub provision: Vec<String>,
    pub update: Vec<String>,
    pub terminate: Vec<String>,
}

impl Precedence {
    pub fn of(name: &str, stages: &ballast_model::Stages) -> Self {
        let before = |stages: &[Vec<String>]| {
            let own = stages.iter().position(|stage| stage.iter().any(|it| it == name));
            stages[..own.unwrap_or_default()].concat()
        };
        Self {
            provision: before(&stages.provision),
            update: before(&stages.update),
            terminate: before(&stages.terminate),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
