//! The schema of a `Cluster`. Every field that manifests use is here, acted on or not.

mod entries;
mod parts;

use std::collections::BTreeMap;

use ballast_model::{Durability, UpgradeStrategy};
pub use entries::{Entry, Sharding};
use k8s_openapi::api::core::v1::{EnvVar, Volume};
use kube::CustomResource;
pub use parts::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ClusterStatus,
    legacy::{LegacyCluster, LegacyComponent},
};
use crate::{
    Pooler, Scheduling,
    labels::Labels,
    lowering::{
        import::WrittenImport, prepared::PreparedDatabases, slots::WrittenSlots, users::WrittenUsers,
    },
    schema::Opaque,
};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "apps.kubeblocks.io",
    version = "v1",
    kind = "Cluster",
    namespaced,
    category = "kubeblocks",
    category = "all",
    status = "ClusterStatus",
    doc = "A database cluster, run by Ballast.",
    printcolumn = r#"{"name": "CLUSTER-DEFINITION", "type": "string", "jsonPath": ".spec.clusterDef"}"#,
    printcolumn = r#"{"name": "TERMINATION-POLICY", "type": "string", "jsonPath": ".spec.terminationPolicy"}"#,
    printcolumn = r#"{"name": "STATUS", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "AGE", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "REASON", "type": "string", "jsonPath": ".status.reason"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSpec {
    /// DoNotTerminate and Halt hold a deletion up. Delete deletes the data, and WipeOut its backups too.
    pub termination_policy: TerminationPolicy,
    /// The engine, such as postgresql.
    #[schemars(length(max = 63))]
    pub cluster_def: Option<String>,
    /// A named set of the engine's components. It defaults to the engine's first.
    #[schemars(length(max = 32))]
    pub topology: Option<String>,
    #[schemars(length(max = 128))]
    pub component_specs: Option<Vec<ClusterComponent>>,
    /// Groups of alike components that each hold a part of the data.
    #[schemars(length(max = 128))]
    pub shardings: Option<Vec<Sharding>>,
    /// For the components that set none.
    pub scheduling_policy: Option<Scheduling>,
    pub runtime_class_name: Option<String>,
    /// Services besides the engine's own.
    pub services: Option<Vec<ClusterService>>,
    #[serde(flatten)]
    pub legacy: LegacyCluster,
    /// The schedule: enabled, method, cronExpression, retentionPeriod, repoName, pitrEnabled, verifyCronExpression.
    #[serde(default)]
    pub backup: Opaque,
    /// The first data: source names a Backup, and pitr a time.
    #[serde(default)]
    pub restore: Opaque,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TerminationPolicy {
    #[default]
    DoNotTerminate,
    Halt,
    Delete,
    WipeOut,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterComponent {
    /// With a topology, one of its component names.
    #[schemars(length(max = 22))]
    pub name: Option<String>,
    /// The engine by name, prefix or regular expression, such as postgresql-16.
    #[schemars(length(max = 64))]
    pub component_def: Option<String>,
    /// Such as "16.4.0", or "16" for the highest of that series. It defaults to the highest there is, and then stays.
    #[schemars(length(max = 32))]
    pub service_version: Option<String>,
    /// It defaults to 1.
    #[schemars(range(min = 0))]
    pub replicas: Option<i32>,
    pub resources: Option<ResourceRequirements>,
    pub volume_claim_templates: Option<Vec<VolumeClaimTemplate>>,
    pub persistent_volume_claim_retention_policy: Option<RetentionPolicy>,
    pub scheduling_policy: Option<Scheduling>,
    pub service_account_name: Option<String>,
    pub env: Option<Vec<EnvVar>>,
    /// Copied to pods, claims, Services and Secrets.
    pub labels: Option<Labels>,
    /// Copied to pods, claims, Services and Secrets.
    pub annotations: Option<Labels>,
    /// Removes the pods and keeps the data.
    pub stop: Option<bool>,
    pub disable_exporter: Option<bool>,
    /// Preferred (the default) waits for a replica while there is one, Required always waits, and Async never does. An engine that cannot wait has only Async.
    pub durability: Option<Durability>,
    /// Replaces the engine's image with one of the same version.
    pub image: Option<String>,
    /// The engine's settings, such as max_connections. They are tried on one member first.
    pub parameters: Option<BTreeMap<String, Opaque>>,
    /// One called tmp or dshm replaces the pod's own. Any other is mounted at /mnt/<name>.
    pub volumes: Option<Vec<Volume>>,
    pub services: Option<Vec<ComponentService>>,
    pub system_accounts: Option<Vec<SystemAccount>>,
    /// Some of the replicas, with other settings.
    pub instances: Option<Vec<Instance>>,
    /// Names of pods to skip.
    pub offline_instances: Option<Vec<String>>,
    pub ordinals: Option<Ordinals>,
    /// PreferInPlace (the default) resizes pods where it can, StrictInPlace never replaces one, and Recreate always does.
    pub pod_update_policy: Option<String>,
    pub pod_upgrade_policy: Option<String>,
    pub instance_update_strategy: Option<UpdateStrategy>,
    /// Encrypts clients' and members' connections.
    pub tls: Option<bool>,
    pub issuer: Option<Issuer>,
    /// Names, each with flags such as createdb. None is ever dropped.
    pub users: Option<WrittenUsers>,
    /// Names, each with its owner. None is ever dropped.
    pub databases: Option<BTreeMap<String, String>>,
    /// Databases with an owner, a reader and a writer.
    pub prepared_databases: Option<PreparedDatabases>,
    /// Users, each with a namespace that gets its Secret.
    pub secret_namespaces: Option<BTreeMap<String, String>>,
    /// Such as vector or postgis. Owners may create them.
    pub extensions: Option<Vec<String>>,
    /// Replication slots, each physical or with a database and a plugin. None is ever dropped.
    pub slots: Option<WrittenSlots>,
    /// PgBouncer, on port 6432 of the write Service.
    pub pooler: Option<Pooler>,
    pub upgrade_strategy: Option<UpgradeStrategy>,
    pub import: Option<WrittenImport>,
    #[serde(flatten)]
    pub legacy: LegacyComponent,
    pub configs: Opaque,
    pub service_refs: Opaque,

    pub parallel_pod_management_concurrency: Opaque,
    pub network: Opaque,

    pub flat_instance_ordinal: Opaque,
    #[serde(rename = "enableInstanceAPI")]
    pub enable_instance_api: Opaque,
}

/// Templates leave an empty string where a value is unset.
pub fn text(field: &Option<String>) -> Option<&str> {
    field.as_deref().map(str::trim).filter(|text| !text.is_empty())
}
