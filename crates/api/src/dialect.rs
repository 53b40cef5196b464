//! What the operator and the command line need of a dialect's cluster.

use std::{collections::BTreeMap, fmt::Debug};

use ballast_model::Blocker;
use k8s_openapi::{NamespaceResourceScope, jiff::Timestamp};
use kube::Resource;
use serde::{Serialize, de::DeserializeOwned};

use crate::{Catalogue, Component, Existing, Lowered, Summary};

pub trait Dialect:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    type Status: Serialize + PartialEq + Send + Sync;
    const FINALIZER: &str;
    /// What a request or a command puts before its name, since clusters of two dialects may share one.
    const NAME_PREFIX: &str = "";

    /// Ballast runs it, or has yet to let go of it.
    fn has_finalizer(&self) -> bool {
        self.meta().finalizers.iter().flatten().any(|it| it == Self::FINALIZER)
    }

    /// `existing` is by the name of the Component.
    fn lower(&self, catalogue: &Catalogue, existing: &BTreeMap<String, Existing>) -> Lowered;

    fn stored_status(&self) -> Option<&Self::Status>;

    fn summary(&self) -> Option<Summary>;

    /// `blockers` are the cluster's own; its Components' are added. The summary is the one in the status.
    fn next_status(
        &self,
        components: &[&Component],
        blockers: Vec<Blocker>,
        now: Timestamp,
    ) -> (Self::Status, Summary);

    /// For a cluster of which no more is known.
    fn status_from(summary: Summary) -> Self::Status;
}
