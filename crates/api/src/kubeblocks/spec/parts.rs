//! The smaller objects within a `Cluster`.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{self, EnvVar},
    apimachinery::pkg::util::intstr::IntOrString,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{LetterCase, Quantity, Retention, Scheduling, labels::Labels, schema::Opaque};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ResourceRequirements {
    pub limits: Option<BTreeMap<String, Quantity>>,
    pub requests: Option<BTreeMap<String, Quantity>>,
    pub claims: Opaque,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RetentionPolicy {
    pub when_deleted: Option<Retention>,
    pub when_scaled: Option<Retention>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeClaimTemplate {
    pub name: String,
    pub labels: Option<Labels>,
    pub annotations: Option<Labels>,
    pub spec: Option<ClaimSpec>,
    #[serde(default)]
    pub persistent_volume_claim_name: Opaque,
}

impl VolumeClaimTemplate {
    pub fn size(&self) -> Option<&Quantity> {
        self.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")
    }

    pub fn set_size(&mut self, size: Quantity) {
        let resources = self.spec.get_or_insert_default().resources.get_or_insert_default();
        resources.requests.get_or_insert_default().insert("storage".into(), size);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClaimSpec {
    pub access_modes: Option<Vec<String>>,
    pub resources: Option<ResourceRequirements>,
    /// Empty means the default class.
    pub storage_class_name: Option<String>,
    pub volume_mode: Option<String>,
    pub volume_attributes_class_name: Option<String>,
    pub selector: Opaque,
    pub volume_name: Opaque,
    pub data_source: Opaque,
    pub data_source_ref: Opaque,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterService {
    pub name: String,
    /// The Service is called <cluster>-<serviceName>, or without it just <cluster>.
    pub service_name: Option<String>,
    /// Its ports default to the engine's.
    pub spec: Option<v1::ServiceSpec>,
    pub annotations: Option<Labels>,
    /// A component or a sharding. It may be left out if there is only one.
    pub component_selector: Option<String>,
    /// Such as primary. Without it, the Service leads to every member.
    pub role_selector: Option<String>,
    /// The old spelling of a componentSelector that names a sharding.
    pub sharding_selector: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ComponentService {
    /// One of the engine's Services. One that members announce is turned on by this, for each pod.
    pub name: String,
    pub service_type: Option<String>,
    pub annotations: Option<Labels>,
    /// Adds a Service like this for each pod, and leaves the shared one as it is.
    pub pod_service: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SystemAccount {
    pub name: String,
    pub disabled: Option<bool>,
    /// How a new password is drawn.
    pub password_config: Option<PasswordConfig>,
    /// A Secret of yours to take the password from.
    pub secret_ref: Option<SecretRef>,
    #[serde(default)]
    pub secret_ref_revision: Opaque,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PasswordConfig {
    pub length: Option<u32>,
    pub num_digits: Option<u32>,
    pub num_symbols: Option<u32>,
    pub symbol_characters: Option<String>,
    pub letter_case: Option<LetterCase>,
    pub seed: Opaque,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    pub name: Option<String>,
    pub namespace: Option<String>,
    /// The key that holds the password.
    pub password: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub name: String,
    /// How many of the component's replicas are of this template. It defaults to 1.
    pub replicas: Option<u32>,
    pub ordinals: Option<Ordinals>,
    pub labels: Option<Labels>,
    pub annotations: Option<Labels>,
    pub env: Option<Vec<EnvVar>>,
    pub resources: Option<ResourceRequirements>,
    pub scheduling_policy: Option<Scheduling>,
    pub volume_claim_templates: Option<Vec<VolumeClaimTemplate>>,
    #[serde(default)]
    pub comp_def: Opaque,
    #[serde(default)]
    pub service_version: Opaque,
    #[serde(default)]
    pub canary: Opaque,
    #[serde(default)]
    pub image: Opaque,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ordinals {
    pub ranges: Option<Vec<OrdinalRange>>,
    pub discrete: Option<Vec<u32>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OrdinalRange {
    pub start: u32,
    /// The last ordinal in the range.
    pub end: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpdateStrategy {
    /// RollingUpdate (the default) or OnDelete.
    #[serde(rename = "type")]
    pub type_: Option<String>,
    pub rolling_update: Option<RollingUpdate>,
    /// The old spelling of rollingUpdate.replicas.
    pub partition: Option<IntOrString>,
    pub max_unavailable: Option<IntOrString>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RollingUpdate {
    /// The rollout pauses when this many members are up to date.
    pub replicas: Option<IntOrString>,
    pub max_unavailable: Option<IntOrString>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Issuer {
    /// KubeBlocks (the default) or UserProvided.
    pub name: Option<String>,
    pub secret_ref: Option<TlsSecretRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TlsSecretRef {
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub ca: Option<String>,
    pub cert: Option<String>,
    pub key: Option<String>,
}
