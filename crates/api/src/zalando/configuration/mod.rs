//! The configuration of Zalando's operator, which holds for every `postgresql`.
//!
//! `reader` takes its settings in either of their two spellings, and `defaults` writes them into a manifest.

mod defaults;
mod reader;

use std::collections::BTreeMap;

use ballast_model::Blocker;
use k8s_openapi::api::core::v1::{Container, Toleration};
use serde_json::Value;

use self::reader::Reader;
use super::{
    ConnectionPooler,
    names::{self, SecretTemplate},
};
use crate::{
    Pooler,
    addons::Files,
    kubeblocks::{ResourceRequirements, label_objection},
    labels::{self, Labels},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Configuration {
    pub(super) labels: Labelling,
    pub(super) secret_template: SecretTemplate,
    /// A user named `<namespace>.<name>` gets a Secret in that namespace.
    pub(super) has_cross_namespace_secrets: bool,
    pub(super) forbids_major_upgrades: bool,
    pub(super) anti_affinity: Option<AntiAffinity>,
    pub(super) resources: ResourceRequirements,
    pub(super) external_traffic_policy: Option<String>,
    pub(super) rotation: RotationSettings,
    environment: PodEnvironment,
    defaults: Defaults,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Labelling {
    pub common: Labels,
    pub name_label: String,
    pub role_label: String,
    pub inherited_labels: Vec<String>,
    pub inherited_annotations: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct AntiAffinity {
    pub topology_key: String,
    pub is_required: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct RotationSettings {
    /// Users that no manifest lists have their passwords rotated too.
    pub is_for_all: bool,
    pub interval_days: u16,
    retention_days: u16,
}

/// Where the variables of every database pod come from.
#[derive(Clone, Debug, PartialEq)]
struct PodEnvironment {
    config_map: Option<EnvironmentMap>,
    /// In each cluster's namespace.
    secret: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
enum EnvironmentMap {
    /// In each cluster's namespace.
    Local(String),
    Shared {
        namespace: String,
        name: String,
        variables: Files,
    },
}

/// What stands in for the fields that a manifest leaves out.
#[derive(Clone, Debug, PartialEq)]
struct Defaults {
    docker_image: Option<String>,
    pod_annotations: Labels,
    service_annotations: Labels,
    /// For the primary, the replicas, and the pooler of each.
    load_balancers: [Option<bool>; 4],
    toleration: Option<Toleration>,
    priority_class: Option<String>,
    /// The user, the group, and the volume's group.
    ids: [Option<i64>; 3],
    sidecars: Vec<Container>,
    maintenance_windows: Vec<String>,
    logical_backup_schedule: Option<String>,
    pooler: ConnectionPooler,
    /// The variables that tell Spilo where to keep its backups.
    archives: Labels,
}

impl Default for Configuration {
    fn default() -> Self {
        Self::read("", &Value::Null).0
    }
}

impl Configuration {
    /// `written` is an OperatorConfiguration's `configuration`, or the `data` of the operator's ConfigMap, and stands at
    /// `path`. There is a finding for each setting that is refused or has no effect.
    pub fn read(path: &str, written: &Value) -> (Self, Vec<Blocker>) {
        let mut reader = Reader::new(path, written);
        let topology_key = reader.text("pod_antiaffinity_topology_key");
        let is_required = reader.switch("pod_antiaffinity_preferred_during_scheduling") != Some(true);
        for (key, usual) in
            [("super_username", names::SUPERUSER), ("replication_username", names::REPLICATION_USER)]
        {
            reader.checked(key, |name| match name == usual {
                true => Ok(()),
                false => Err(format!("Ballast knows this account only as {usual:?}")),
            });
        }
        let configuration = Self {
            labels: Labelling::read(&mut reader),
            secret_template: reader.checked("secret_name_template", str::parse).unwrap_or_default(),
            has_cross_namespace_secrets: reader.switch("enable_cross_namespace_secret") == Some(true),
            forbids_major_upgrades: reader
                .text("major_version_upgrade_mode")
                .is_some_and(|it| ["off", "false"].contains(&it.as_str())),
            anti_affinity: (reader.switch("enable_pod_antiaffinity") == Some(true)).then(|| AntiAffinity {
                topology_key: topology_key.unwrap_or_else(|| "kubernetes.io/hostname".into()),
                is_required,
            }),
            resources: resources(&mut reader, "default"),
            external_traffic_policy: reader.checked("external_traffic_policy", |policy| match policy {
                "Cluster" | "Local" => Ok(policy.to_owned()),
                _ => Err(format!("{policy:?} is no policy; choose from: Cluster, Local")),
            }),
            rotation: RotationSettings::read(&mut reader),
            environment: PodEnvironment::read(&mut reader),
            defaults: Defaults::read(&mut reader),
        };
        (configuration, reader.finish())
    }

    /// The namespace and the name of the ConfigMap that every cluster takes variables from.
    pub fn shared_environment(&self) -> Option<(String, String)> {
        match &self.environment.config_map {
            Some(EnvironmentMap::Shared { namespace, name, .. }) => Some((namespace.clone(), name.clone())),
            _ => None,
        }
    }

    /// `read` gives the entries of [`Self::shared_environment`].
    pub fn load_environment(&mut self, read: impl FnOnce(&(String, String)) -> Files) {
        if let Some(EnvironmentMap::Shared { namespace, name, variables }) = &mut self.environment.config_map
        {
            *variables = read(&(namespace.clone(), name.clone()));
        }
    }
}

impl Labelling {
    fn read(reader: &mut Reader) -> Self {
        let mut key = |setting: &str, usual: &str| {
            let own = reader.checked(setting, |key| match key.starts_with(labels::PREFIX) {
                true => Err("Ballast sets this itself".to_owned()),
                false => Ok(key.to_owned()),
            });
            own.unwrap_or_else(|| usual.to_owned())
        };
        let (name_label, role_label) =
            (key("cluster_name_label", "cluster-name"), key("pod_role_label", "spilo-role"));
        let mut common = reader.pairs("cluster_labels");
        for why in common.values().filter_map(|value| label_objection(value)) {
            reader.refuse("cluster_labels", why);
        }
        if common.is_empty() {
            common = names::pairs([("application", "spilo")]);
        }
        Self {
            common,
            name_label,
            role_label,
            inherited_labels: reader.list("inherited_labels"),
            inherited_annotations: reader.list("inherited_annotations"),
        }
    }
}

impl RotationSettings {
    fn read(reader: &mut Reader) -> Self {
        let mut days = |key| reader.number(key).filter(|days| *days > 0);
        Self {
            interval_days: days("password_rotation_interval").unwrap_or(90),
            retention_days: days("password_rotation_user_retention").unwrap_or(180),
            is_for_all: reader.switch("enable_password_rotation") == Some(true),
        }
    }

    /// A rotation user is kept for two intervals at least, and is the current one for the first of them.
    pub fn overlap_days(&self) -> u16 {
        self.retention_days.saturating_sub(self.interval_days).max(self.interval_days)
    }
}

impl PodEnvironment {
    fn read(reader: &mut Reader) -> Self {
        let config_map = reader.text("pod_environment_configmap").map(|it| match it.split_once('/') {
            Some((namespace, name)) => EnvironmentMap::Shared {
                namespace: namespace.into(),
                name: name.into(),
                variables: Err("it has not been read".into()),
            },
            None => EnvironmentMap::Local(it),
        });
        Self { config_map, secret: reader.text("pod_environment_secret") }
    }
}

impl Defaults {
    fn read(reader: &mut Reader) -> Self {
        let mut toleration = reader.pairs("toleration");
        let toleration = (!toleration.is_empty()).then(|| Toleration {
            key: toleration.remove("key"),
            operator: toleration.remove("operator"),
            value: toleration.remove("value"),
            effect: toleration.remove("effect"),
            toleration_seconds: None,
        });
        let archives = [
            ("wal_s3_bucket", "WAL_S3_BUCKET"),
            ("wal_gs_bucket", "WAL_GS_BUCKET"),
            ("wal_az_storage_account", "AZURE_STORAGE_ACCOUNT"),
        ];
        let resources = resources(reader, "connection_pooler_default");
        let pooler = Pooler {
            number_of_instances: reader.number("connection_pooler_number_of_instances"),
            mode: reader.text("connection_pooler_mode"),
            max_db_connections: reader.number("connection_pooler_max_db_connections"),
            resources: Some(resources).filter(|it| *it != ResourceRequirements::default()),
            ..Pooler::default()
        };
        Self {
            docker_image: reader.text("docker_image"),
            pod_annotations: reader.pairs("custom_pod_annotations"),
            service_annotations: reader.pairs("custom_service_annotations"),
            load_balancers: ["master", "replica", "master_pooler", "replica_pooler"]
                .map(|it| reader.switch(&format!("enable_{it}_load_balancer"))),
            toleration,
            priority_class: reader.text("pod_priority_class_name"),
            ids: ["spilo_runasuser", "spilo_runasgroup", "spilo_fsgroup"].map(|it| reader.number(it)),
            sidecars: reader.objects("sidecars"),
            maintenance_windows: reader.list("maintenance_windows"),
            logical_backup_schedule: reader.text("logical_backup_schedule"),
            pooler: ConnectionPooler {
                pooler,
                schema: reader.text("connection_pooler_schema"),
                user: reader.text("connection_pooler_user"),
                ..ConnectionPooler::default()
            },
            archives: archives
                .into_iter()
                .filter_map(|(key, variable)| Some((variable.to_owned(), reader.text(key)?)))
                .collect(),
        }
    }
}

fn resources(reader: &mut Reader, prefix: &str) -> ResourceRequirements {
    let mut amounts = |kind: &str| {
        let named = ["cpu", "memory"].into_iter().filter_map(|name| {
            let amount = reader.checked(&format!("{prefix}_{name}_{kind}"), |typed| {
                let amount = crate::Quantity::from(typed);
                amount.amount().map(|_| amount).ok_or_else(|| format!("{typed:?} is no quantity"))
            });
            Some((name.to_owned(), amount?))
        });
        Some(BTreeMap::from_iter(named)).filter(|it| !it.is_empty())
    };
    ResourceRequirements { requests: amounts("request"), limits: amounts("limit"), ..Default::default() }
}
