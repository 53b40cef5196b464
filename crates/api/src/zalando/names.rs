//! The names and labels that applications written against Zalando's operator depend on.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::{Naming, labels::Labels};

pub const CONTROLLER: &str = "acid.zalan.do/controller";
/// How many instances a request is to start again.
pub const STOPPED_INSTANCES: &str = "ballast.dev/stopped-instances";
pub const ROLE_LABEL: &str = "spilo-role";
pub const DEFINITION: &str = "postgresql-zalando";
pub const SUPERUSER: &str = "postgres";
pub const REPLICATION_USER: &str = "standby";

/// Which clusters are Ballast's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selection {
    /// All that name no other controller.
    Unassigned,
    /// Zalando's operator is there too.
    OnlyAssigned,
}

impl Selection {
    pub fn covers(self, cluster: &ObjectMeta) -> bool {
        match cluster.annotations.as_ref().and_then(|it| it.get(CONTROLLER)).map_or("", |it| it.trim()) {
            "" => self == Self::Unassigned,
            controller => controller == "ballast",
        }
    }
}

pub fn secret(user: &str, cluster: &str) -> String {
    format!("{user}.{cluster}.credentials.postgresql.acid.zalan.do")
}

pub fn pooler(cluster: &str, is_for_replicas: bool) -> String {
    format!("{cluster}-pooler{}", if is_for_replicas { "-repl" } else { "" })
}

pub fn role(is_replica: bool) -> &'static str {
    if is_replica { "replica" } else { "master" }
}

pub fn pairs<const N: usize>(entries: [(&str, &str); N]) -> Labels {
    entries.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

/// `component` is the cluster's name, or a pooler's.
pub fn naming(component: &str, labels: Labels, pod_annotations: Labels) -> Naming {
    Naming {
        labels,
        annotations: Labels::new(),
        pod_labels: Labels::new(),
        pod_annotations,
        pod_name_label: "statefulset.kubernetes.io/pod-name".into(),
        role_label: ROLE_LABEL.into(),
        primary_role: role(false).into(),
        secondary_role: role(true).into(),
        // No longer than `-repl`, so that every name that worked before still does.
        headless_service: format!("{component}-pods"),
        has_bare_secrets: true,
    }
}
