//! The commands that remedies offer. They hold only names that Kubernetes has validated, so none needs quoting.

use std::fmt::Display;

/// The annotations with which a person moves a group's primary.
pub const SWITCHOVER: &str = "ballast.dev/switchover";
pub const FORCE_PROMOTION: &str = "ballast.dev/force-promotion";

/// The annotations with which a person ends an import.
pub const CUT_OVER: &str = "ballast.dev/cut-over";
pub const FORCE_CUT_OVER: &str = "ballast.dev/force-cut-over";

/// How commands address one cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Commands {
    pub namespace: String,
    pub name: String,
    /// With its API group, since other operators have a kind `Cluster` too.
    pub resource: String,
    /// What `ballast` calls it.
    pub title: String,
}

impl Commands {
    pub fn kubectl(&self, arguments: impl Display) -> String {
        format!("kubectl -n {} {arguments}", self.namespace)
    }

    /// `annotation` is `key=value`, or `key-` to remove it.
    pub fn annotate(&self, annotation: impl Display) -> String {
        self.kubectl(format_args!("annotate --overwrite {} {annotation}", self.resource))
    }

    pub fn operate(&self, verb: &str, flags: impl Display) -> String {
        format!("ballast -n {} cluster {verb} {} {flags}", self.namespace, self.title).trim_end().into()
    }

    pub fn restore(&self, backup: &str) -> String {
        format!("ballast -n {} cluster restore {}-restored --backup={backup}", self.namespace, self.name)
    }
}
