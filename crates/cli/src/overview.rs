//! What the command line says of a cluster, whichever its dialect.

use ballast_api::{AnyCluster, Dialect, labels};

pub trait Overview {
    /// Such as `Cluster/orders`.
    fn title(&self) -> String;

    fn engine(&self) -> Option<&str>;

    /// What deleting it does, in its dialect's word.
    fn policy(&self) -> String;

    /// Zalando's operator may run some clusters of the same kind.
    fn is_ballasts(&self) -> bool;
}

impl Overview for AnyCluster {
    fn title(&self) -> String {
        format!("{}/{}", self.kind().kind, self.name())
    }

    fn engine(&self) -> Option<&str> {
        match self {
            Self::KubeBlocks(it) => {
                it.spec.cluster_def.as_deref().or(it.spec.legacy.cluster_definition_ref.as_deref())
            }
            Self::Zalando(_) => Some("postgresql"),
        }
    }

    fn policy(&self) -> String {
        match self {
            Self::KubeBlocks(it) => format!("{:?}", it.spec.termination_policy),
            Self::Zalando(_) => {
                self.annotations().get(labels::WHEN_DELETED).map_or("Delete", String::as_str).to_owned()
            }
        }
    }

    fn is_ballasts(&self) -> bool {
        match self {
            Self::KubeBlocks(_) => true,
            Self::Zalando(it) => it.has_finalizer(),
        }
    }
}
