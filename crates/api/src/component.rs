//! A Component is one replica group. Its spec holds no dialect: names and labels are data.

use ballast_model::{Durability, MemberName, Privilege, Record, Requests, Role, Version};
use k8s_openapi::api::core::v1::{Affinity, EnvVar, Toleration, TopologySpreadConstraint};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Quantity, Resources, Retention, Summary, labels::Labels, schema::whole_object};

/// One replica group of a cluster. Ballast writes it; edit the cluster instead.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "ballast.dev",
    version = "v1",
    kind = "Component",
    namespaced,
    shortname = "cmp",
    category = "all",
    status = "ComponentStatus",
    derive = "PartialEq",
    doc = "One replica group of a cluster. Ballast writes it; edit the cluster instead.",
    printcolumn = r#"{"name": "DEFINITION", "type": "string", "jsonPath": ".spec.definition"}"#,
    printcolumn = r#"{"name": "SERVICE-VERSION", "type": "string", "jsonPath": ".spec.version"}"#,
    printcolumn = r#"{"name": "STATUS", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "AGE", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "RUNNING-VERSION", "type": "string", "jsonPath": ".status.runningVersion"}"#,
    printcolumn = r#"{"name": "PRIMARY", "type": "string", "jsonPath": ".status.primary"}"#,
    printcolumn = r#"{"name": "EPOCH", "type": "integer", "jsonPath": ".status.record.assignment.stamp.epoch"}"#,
    printcolumn = r#"{"name": "REASON", "type": "string", "jsonPath": ".status.reason"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ComponentSpec {
    /// Its name within the cluster.
    pub short_name: String,
    pub definition: String,
    #[schemars(with = "String")]
    pub version: Version,
    pub replicas: u32,
    /// Remove the pods and keep everything else.
    pub stopped: bool,
    pub durability: Durability,
    pub suspect_after_ms: u32,
    #[schemars(schema_with = "whole_object")]
    pub requests: Requests,
    pub naming: Naming,
    pub services: Vec<ServiceSpec>,
    pub accounts: Vec<AccountSpec>,
    #[schemars(schema_with = "whole_object")]
    pub pod: PodInputs,
    pub data_claim: ClaimTemplate,
    pub when_scaled: Retention,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Naming {
    /// On everything of the component.
    pub labels: Labels,
    pub annotations: Labels,
    /// On pods as well.
    pub pod_labels: Labels,
    /// The label that holds a pod's own name.
    pub pod_name_label: String,
    pub role_label: String,
    pub primary_role: String,
    pub secondary_role: String,
    pub headless_service: String,
}

impl Naming {
    pub fn role_value(&self, role: Role) -> &str {
        match role {
            Role::Primary => &self.primary_role,
            Role::Secondary => &self.secondary_role,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceSpec {
    pub name: String,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AccountSpec {
    pub name: String,
    pub privilege: Privilege,
    pub secret: String,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage_class_name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume_attributes_class_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ComponentStatus {
    #[serde(flatten)]
    pub summary: Summary,
    /// The member that takes writes now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primary: Option<MemberName>,
    /// As the primary's server states it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_version: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<MemberStatus>,
    /// Who is primary, and who holds each commit. Failover rests on it: do not edit it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "whole_object")]
    pub record: Option<Record>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberStatus {
    pub name: MemberName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// Commits may wait for it.
    #[serde(default)]
    pub witness: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub running_version: Option<String>,
}

impl Component {
    pub fn record(&self) -> Option<&Record> {
        self.status.as_ref()?.record.as_ref()
    }

    /// Its summary, if that is about the current spec.
    pub fn current_summary(&self) -> Option<&Summary> {
        let summary = &self.status.as_ref()?.summary;
        (summary.observed_generation == self.metadata.generation).then_some(summary)
    }
}
