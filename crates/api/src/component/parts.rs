//! The smaller objects within a Component's spec.

use ballast_model::{Extensions, MemberName, Privilege, Role, ShardingRecord, TlsScope, UpgradeTarget};
use k8s_openapi::api::core::v1::{
    self, Affinity, Container, EnvFromSource, EnvVar, Toleration, TopologySpreadConstraint, Volume,
    VolumeMount,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Quantity, Resources, Window, labels::Labels};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Naming {
    /// On everything of the component.
    pub labels: Labels,
    pub annotations: Labels,
    /// On pods as well.
    pub pod_labels: Labels,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub pod_annotations: Labels,
    /// The label that holds a pod's own name.
    pub pod_name_label: String,
    pub role_label: String,
    pub primary_role: String,
    pub secondary_role: String,
    pub headless_service: String,
    /// An account's Secret has only its name and its password.
    #[serde(default)]
    pub has_bare_secrets: bool,
}

impl Naming {
    pub fn role_value(&self, role: Role) -> &str {
        match role {
            Role::Primary => &self.primary_role,
            Role::Secondary => &self.secondary_role,
        }
    }
}

/// A Component's place among the shards of a sharding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shard {
    pub sharding: String,
    /// From 0. The last shards leave first, so the first never does.
    pub ordinal: u32,
    /// The spec no longer asks for it. It is deleted once it owns nothing.
    pub leaving: bool,
    /// Kept on the first shard, by the cluster planner. Do not edit it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record: Option<ShardingRecord>,
}

/// With neither a role nor a member, it leads to every member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceSpec {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<MemberName>,
    /// Its member gives this Service as its own address.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub announced: bool,
    /// Somebody else's Service of this name is no obstacle, and is left alone.
    #[serde(rename = "mayExist", skip_serializing_if = "std::ops::Not::not")]
    pub may_exist: bool,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub annotations: Labels,
    /// Ballast adds to its selector, and supplies the ports if it has none.
    pub spec: v1::ServiceSpec,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccountSpec {
    pub name: String,
    pub privilege: Privilege,
    pub secret: String,
    /// The Secret that all shards take the password from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_secret: Option<String>,
    /// One more Secret, which follows the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub second_secret: Option<String>,
    #[serde(default)]
    pub disabled: bool,
    /// The user's own Secret, which the password is copied from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<SecretKey>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recipe: Option<PasswordRecipe>,
    /// A Secret of that name that is not Ballast's is no obstacle: its password is used, and it is left alone.
    #[serde(default)]
    pub may_exist: bool,
    /// Another namespace that gets a copy of the Secret, if it has agreed to that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy_to: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<PasswordRotation>,
}

impl AccountSpec {
    pub fn new(name: &str, privilege: Privilege, secret: String) -> Self {
        Self {
            name: name.into(),
            privilege,
            secret,
            shared_secret: None,
            second_secret: None,
            disabled: false,
            source: None,
            recipe: None,
            may_exist: false,
            copy_to: None,
            rotation: None,
        }
    }
}

/// Ballast draws a new password for the account at intervals.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PasswordRotation {
    pub interval_days: u16,
    pub method: RotationMethod,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RotationMethod {
    /// The old password stops working at once.
    InPlace,
    /// Each password is that of a new rotation user, so the old one can go on working.
    NewUser,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    pub name: String,
    pub key: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PasswordRecipe {
    pub length: u32,
    pub digits: u32,
    pub symbols: u32,
    pub symbol_characters: String,
    pub letter_case: LetterCase,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LetterCase {
    #[default]
    MixedCases,
    UpperCases,
    LowerCases,
}

/// How far a change to the pods may go by itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Rollout {
    /// It pauses when this many members are up to date.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub most_updated: Option<u32>,
    pub never_resize: bool,
    /// Except for another version.
    pub never_replace: bool,
    /// Outside these, the primary is left as it is. Empty means always.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub windows: Vec<Window>,
}

impl Rollout {
    pub fn may_disturb_primary(&self, now: k8s_openapi::jiff::Timestamp) -> bool {
        self.windows.is_empty() || self.windows.iter().any(|window| window.contains(now))
    }
}

/// The user's inputs to a pod. A pod is replaced when their serialised form changes, so a new
/// field must be left out of it while it is unset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodInputs {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    pub resources: Resources,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<EnvVar>,
    pub scheduling: Scheduling,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime_class_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account_name: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<Volume>,
    /// A volume that has none is mounted in the database's container, under its own name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<Mount>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub env_from: Vec<EnvFromSource>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sidecars: Vec<Container>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub init_containers: Vec<Container>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_as: Option<RunAs>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_tls: bool,
    #[serde(skip_serializing_if = "TlsScope::is_all")]
    pub tls_scope: TlsScope,
    /// The usual exporter's port is left to a container of the user's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub leaves_exporter_port: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<Box<super::Runtime>>,
    #[serde(skip_serializing_if = "Extensions::is_empty")]
    pub extensions: Extensions,
    /// Its engine could have a claim, and its files go with the pod instead.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub forgoes_claim: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<UpgradeTarget>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub container: String,
    pub mount: VolumeMount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunAs {
    pub user: i64,
    pub group: i64,
    pub fs_group: i64,
}

impl std::str::FromStr for RunAs {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let id = |text: &str| text.parse().ok().filter(|id: &i64| *id > 0);
        let ids = text.split_once(':').and_then(|(user, group)| id(user).zip(id(group)));
        ids.map(|(user, group)| Self { user, group, fs_group: group })
            .ok_or("write a user and a group other than root, such as 101:103")
    }
}

/// Where pods may run. Unless topologySpreadConstraints is set, they spread over zones and nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Scheduling {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduler_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<Labels>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Affinity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerations: Option<Vec<Toleration>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology_spread_constraints: Option<Vec<TopologySpreadConstraint>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimTemplate {
    /// Claims are named `<name>-<pod>`.
    pub name: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub access_modes: Vec<String>,
    pub size: Quantity,
    /// The size that the claims may grow to by themselves. It is above `size`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Quantity>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage_class_name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume_attributes_class_name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::schema::whole_object")]
    pub selector: Option<LabelSelector>,
    /// The folder of the volume that is mounted in place of the whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sub_path: Option<String>,
}

impl ClaimTemplate {
    /// With nothing that is optional.
    pub fn new(name: &str, size: Quantity) -> Self {
        Self {
            name: name.into(),
            labels: Labels::new(),
            annotations: Labels::new(),
            access_modes: vec!["ReadWriteOnce".into()],
            size,
            limit: None,
            storage_class_name: None,
            volume_attributes_class_name: None,
            selector: None,
            sub_path: None,
        }
    }

    pub fn name_for(&self, member: &MemberName) -> String {
        format!("{}-{member}", self.name)
    }
}
