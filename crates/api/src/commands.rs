//! The commands that remedies offer. They hold only names that Kubernetes has validated, so none needs quoting.

use std::fmt::Display;

use ballast_model::{Blocker, Code};

use crate::{Door, labels};

/// How commands address one cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Commands {
    namespace: String,
    name: String,
    /// With its API group, since other operators have a kind `Cluster` too.
    resource: String,
    /// What `ballast` calls it.
    title: String,
}

impl Commands {
    pub fn of<D: Door>(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
            resource: format!("{}.{}/{name}", D::plural(&()), D::group(&())),
            title: format!("{}{name}", D::NAME_PREFIX),
        }
    }

    pub fn kubectl(&self, arguments: impl Display) -> String {
        format!("kubectl -n {} {arguments}", self.namespace)
    }

    /// `annotation` is `key=value`, or `key-` to remove it.
    pub fn annotate(&self, annotation: impl Display) -> String {
        self.kubectl(format_args!("annotate --overwrite {} {annotation}", self.resource))
    }

    pub fn operate(&self, verb: &str, flags: impl Display) -> String {
        format!("ballast -n {} cluster {verb} {} {flags}", self.namespace, self.title)
    }

    pub fn restore(&self, backup: &str) -> String {
        format!("ballast -n {} cluster restore {}-restored --backup={backup}", self.namespace, self.name)
    }

    /// Gives a blocker its command, where that follows from no more than its code and its object.
    pub(crate) fn complete(&self, blocker: Blocker) -> Blocker {
        let command = match blocker.code {
            _ if !blocker.has_usual_remedy() => return blocker,
            Code::Paused => self.annotate(format_args!("{}-", labels::PAUSED)),
            Code::MoveInChecked => self.annotate(format_args!("{}=true", labels::MOVE_IN)),
            Code::DeletionProtected => self.kubectl(format_args!(
                r#"patch {} --type=merge -p '{{"spec":{{"terminationPolicy":"Delete"}}}}'"#,
                self.resource
            )),
            Code::ForeignObject if blocker.object.starts_with("Pod/") => {
                return blocker
                    .with_remedy("Stop whatever runs this pod, and delete it. A pod cannot be handed over.");
            }
            Code::ForeignObject => {
                let label = format!("{}={}", labels::OWNER, labels::RELEASED);
                self.kubectl(format_args!("label {} {label}", blocker.object.to_lowercase()))
            }
            _ => return blocker,
        };
        blocker.with_command(command)
    }
}
