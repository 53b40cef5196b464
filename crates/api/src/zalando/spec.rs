//! The schema of a `postgresql`. Every field that manifests use is here, acted on or not.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Container, EnvFromSource, EnvVar, NodeAffinity, Toleration, TopologySpreadConstraint,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PostgresqlStatus;
use crate::{
    Opaque, Pooler, Quantity,
    kubeblocks::ResourceRequirements,
    labels::Labels,
    lowering::{import::WrittenImport, prepared::PreparedDatabases, users::WrittenUsers},
};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "acid.zalan.do",
    version = "v1",
    kind = "postgresql",
    root = "Postgresql",
    plural = "postgresqls",
    shortname = "pg",
    category = "all",
    namespaced,
    status = "PostgresqlStatus",
    doc = "A PostgreSQL cluster, run by Ballast.",
    printcolumn = r#"{"name": "Team", "type": "string", "jsonPath": ".spec.teamId"}"#,
    printcolumn = r#"{"name": "Version", "type": "string", "jsonPath": ".spec.postgresql.version"}"#,
    printcolumn = r#"{"name": "Pods", "type": "integer", "jsonPath": ".spec.numberOfInstances"}"#,
    printcolumn = r#"{"name": "Volume", "type": "string", "jsonPath": ".spec.volume.size"}"#,
    printcolumn = r#"{"name": "CPU-Request", "type": "string", "jsonPath": ".spec.resources.requests.cpu"}"#,
    printcolumn = r#"{"name": "Memory-Request", "type": "string", "jsonPath": ".spec.resources.requests.memory"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.PostgresClusterStatus"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.reason"}"#
)]
#[serde(rename_all = "camelCase", default)]
pub struct PostgresqlSpec {
    pub team_id: Option<String>,
    pub number_of_instances: Option<u32>,
    pub postgresql: Option<Server>,
    pub volume: Option<DataVolume>,
    pub users: Option<WrittenUsers>,
    pub databases: Option<BTreeMap<String, String>>,
    pub prepared_databases: Option<PreparedDatabases>,
    pub resources: Option<ResourceRequirements>,
    pub patroni: Option<Patroni>,
    pub enable_connection_pooler: Option<bool>,
    pub enable_replica_connection_pooler: Option<bool>,
    pub connection_pooler: Option<ConnectionPooler>,
    pub enable_master_load_balancer: Option<bool>,
    pub enable_replica_load_balancer: Option<bool>,
    pub enable_master_pooler_load_balancer: Option<bool>,
    pub enable_replica_pooler_load_balancer: Option<bool>,
    pub allowed_source_ranges: Option<Vec<String>>,
    pub enable_master_node_port: Option<bool>,
    pub enable_replica_node_port: Option<bool>,
    pub enable_master_pooler_node_port: Option<bool>,
    pub enable_replica_pooler_node_port: Option<bool>,
    pub master_node_port: Option<i32>,
    pub replica_node_port: Option<i32>,
    pub master_pooler_node_port: Option<i32>,
    pub replica_pooler_node_port: Option<i32>,
    pub service_annotations: Option<Labels>,
    pub master_service_annotations: Option<Labels>,
    pub replica_service_annotations: Option<Labels>,
    pub pod_annotations: Option<Labels>,
    pub image: Option<String>,
    pub upgrade_strategy: Option<ballast_model::UpgradeStrategy>,
    pub import: Option<WrittenImport>,
    pub env: Option<Vec<EnvVar>>,
    pub env_from: Option<Vec<EnvFromSource>>,
    pub sidecars: Option<Vec<Container>>,
    pub init_containers: Option<Vec<Container>>,
    pub additional_volumes: Option<Vec<AdditionalVolume>>,
    pub tolerations: Option<Vec<Toleration>>,
    pub node_affinity: Option<NodeAffinity>,
    pub topology_spread_constraints: Option<Vec<TopologySpreadConstraint>>,
    pub pod_priority_class_name: Option<String>,
    pub scheduler_name: Option<String>,
    pub spilo_run_as_user: Option<i64>,
    pub spilo_run_as_group: Option<i64>,
    #[serde(rename = "spiloFSGroup")]
    pub spilo_fs_group: Option<i64>,
    pub enable_shm_volume: Option<bool>,
    pub tls: Option<TlsFiles>,
    pub maintenance_windows: Option<Vec<String>>,
    pub clone: Option<CloneFrom>,
    pub standby: Option<StandbyOf>,
    #[serde(rename = "init_containers")]
    pub old_init_containers: Opaque,
    #[serde(rename = "pod_priority_class_name")]
    pub old_pod_priority_class_name: Option<String>,
    pub use_load_balancer: Option<bool>,
    pub replica_load_balancer: Option<bool>,
    pub docker_image: Opaque,
    pub liveness_probe: Opaque,
    pub enable_logical_backup: Option<bool>,
    pub logical_backup_schedule: Option<String>,
    pub logical_backup_retention: Option<String>,
    pub users_with_secret_rotation: Option<Vec<String>>,
    pub users_with_in_place_secret_rotation: Option<Vec<String>>,
    pub users_ignoring_secret_rotation: Option<Vec<String>>,
    pub streams: Opaque,
}

macro_rules! parts {
    ($($(#[$attribute:meta])* struct $name:ident { $($fields:tt)* })*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(default)]
        $(#[$attribute])*
        pub struct $name { $($fields)* }
    )*};
}

parts! {
    struct Server {
        pub version: Opaque,
        pub parameters: Option<BTreeMap<String, Opaque>>,
    }

    #[serde(rename_all = "camelCase")]
    struct DataVolume {
        pub size: Option<Quantity>,
        /// Ballast's own: the volumes grow by themselves up to this size.
        pub size_limit: Option<Quantity>,
        pub storage_class: Option<String>,
        pub selector: Opaque,
        pub sub_path: Option<String>,
 pub is_sub_path_expr: Option<bool>,
        pub iops: Opaque,
        pub throughput: Opaque,
        #[serde(rename = "type")]
        pub type_: Opaque,
    }

    struct Patroni {
        pub pg_hba: Option<Vec<String>>,
        pub initdb: Option<BTreeMap<String, Opaque>>,
        pub synchronous_mode: Option<bool>,
        pub synchronous_mode_strict: Option<bool>,
        pub synchronous_node_count: Option<u32>,
        pub slots: Option<crate::lowering::slots::WrittenSlots>,
        pub ttl: Opaque,
        pub loop_wait: Opaque,
        pub retry_timeout: Opaque,
        pub maximum_lag_on_failover: Opaque,
        pub failsafe_mode: Opaque,
    }

    #[serde(rename_all = "camelCase")]
    struct ConnectionPooler {
        #[serde(flatten)]
        pub pooler: Pooler,
        pub schema: Option<String>,
        pub user: Option<String>,
        pub docker_image: Opaque,
    }

    #[serde(rename_all = "camelCase")]
    struct AdditionalVolume {
        pub name: String,
        pub mount_path: String,
        pub volume_source: Opaque,
        pub sub_path: Option<String>,
        pub is_sub_path_expr: Option<bool>,
        pub target_containers: Option<Vec<String>>,
    }

    #[serde(rename_all = "camelCase")]
    struct TlsFiles {
        pub secret_name: Option<String>,
        pub certificate_file: Option<String>,
        pub private_key_file: Option<String>,
        pub ca_file: Option<String>,
        pub ca_secret_name: Option<String>,
    }

    struct CloneFrom {
        pub cluster: Option<String>,
        pub uid: Option<String>,
        pub timestamp: Option<String>,
        pub s3_wal_path: Opaque,
        pub s3_endpoint: Opaque,
        pub s3_access_key_id: Opaque,
        pub s3_secret_access_key: Opaque,
        pub s3_force_path_style: Opaque,
    }

    struct StandbyOf {
        pub standby_host: Option<String>,
        pub standby_port: Opaque,
        pub standby_primary_slot_name: Option<String>,
        pub s3_wal_path: Opaque,
        pub gs_wal_path: Opaque,
    }
}
