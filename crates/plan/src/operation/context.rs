//! What every stage of the request planner reads, and what it returns.

use std::{collections::BTreeMap, time::Duration};

use ballast_api::{
    AnyCluster, Catalogue, Component, Disposal, Existing, Lowered,
    operations::{OpsRequest, OpsStatus},
};
use ballast_model::{Blocker, Code};
use jiff::Timestamp;
use kube::ResourceExt;

/// A cluster that was applied together with its request may not have been seen yet.
pub(super) const CLUSTER_PATIENCE: Duration = Duration::from_secs(10);

pub struct Observed<'a> {
    pub request: &'a OpsRequest,
    /// The other requests for the same cluster.
    pub siblings: Vec<&'a OpsRequest>,
    pub cluster: Option<&'a AnyCluster>,
    pub components: Vec<&'a Component>,
    pub existing: BTreeMap<String, Existing>,
    /// Absent if this installation has no backups.
    pub index: Option<crate::backup::BackupIndex<'a>>,
    pub catalogue: &'a Catalogue,
    pub now: Timestamp,
}

impl Observed<'_> {
    pub(super) fn lower(&self, cluster: &AnyCluster) -> Lowered {
        cluster.lower(self.catalogue, &self.existing)
    }

    pub(super) fn component(&self, name: &str) -> Option<&Component> {
        self.components.iter().copied().find(|it| it.metadata.name.as_deref() == Some(name))
    }

    pub(super) fn sibling(&self, name: &str) -> Option<&OpsRequest> {
        self.siblings.iter().copied().find(|it| it.metadata.name.as_deref() == Some(name))
    }

    pub(super) fn cause(&self, code: Code, evidence: impl AsRef<str>) -> Blocker {
        Blocker::new(code, object(self.request), evidence)
    }

    pub(super) fn is_going(&self, cluster: &AnyCluster) -> bool {
        cluster.meta().deletion_timestamp.is_some() && self.lower(cluster).disposal != Disposal::Protected
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.request.spec.cancel == Some(true)
    }

    /// How much of `length` is left, counted from `start`.
    pub(super) fn left(&self, start: Timestamp, length: Duration) -> Option<Duration> {
        let passed = Duration::try_from(self.now.duration_since(start)).unwrap_or_default();
        length.checked_sub(passed).filter(|left| !left.is_zero())
    }
}

pub enum Write {
    Status(Box<OpsStatus>),
    /// Label the request, and make the cluster its owner.
    Adopt,
    /// It must fail if the cluster has changed since it was observed.
    Cluster(Box<AnyCluster>),
    Backup(Box<ballast_api::dataprotection::Backup>),
    /// A new cluster, exactly as its backup has the manifest.
    Restored(Box<kube::core::DynamicObject>),
    Delete,
}

#[derive(Default)]
pub struct Plan {
    pub write: Option<Write>,
    /// A deadline passes after this long.
    pub recheck: Option<Duration>,
}

/// Zero means the same as nothing.
pub(super) fn seconds(count: Option<u32>) -> Option<Duration> {
    count.filter(|count| *count > 0).map(|count| Duration::from_secs(count.into()))
}

/// What a request's own blockers are about.
pub fn object(request: &OpsRequest) -> String {
    format!("OpsRequest/{}", request.name_any())
}
