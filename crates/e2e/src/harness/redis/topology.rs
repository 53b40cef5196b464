//! The four ways to run Redis, and the manifest of each.

use anyhow::Result;
use serde_json::json;

use super::Redis;
use crate::harness::{Database, Layout, Manifest};

pub trait Topology: Sized + Send + Sync + 'static {
    const TITLE: &str;
    const LAYOUT: Layout;

    fn shape(manifest: Manifest) -> Manifest {
        manifest.spec("topology", "standalone")
    }

    /// Waits for `Running`, and for the members to know each other and nobody else.
    async fn is_whole(db: &Database<Redis<Self>>) -> Result<()> {
        db.running().await
    }
}

pub struct Standalone;
/// With no Sentinel, so Ballast appoints the primary.
pub struct Replicas;
pub struct Sentinel;
pub struct Cluster;

pub(super) fn small(manifest: Manifest) -> Manifest {
    let resources = json!({"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}});
    manifest.component("resources", resources).component("serviceVersion", "7.2.11")
}

impl Topology for Standalone {
    const TITLE: &str = "redis_standalone";
    const LAYOUT: Layout = Layout::Lone;
}

impl Topology for Replicas {
    const TITLE: &str = "redis_replicas";
    const LAYOUT: Layout = Layout::Group;
}

impl Topology for Sentinel {
    const TITLE: &str = "redis_sentinel";
    const LAYOUT: Layout = Layout::Watched;

    fn shape(manifest: Manifest) -> Manifest {
        manifest.spec("topology", "replication").beside(&json!({"name": Self::COMPONENT, "replicas": 3}))
    }

    async fn is_whole(db: &Database<Redis<Self>>) -> Result<()> {
        db.running().await?;
        db.sentinels_agree().await
    }
}

impl Sentinel {
    pub const COMPONENT: &str = "redis-sentinel";
}

impl Topology for Cluster {
    const TITLE: &str = "redis_cluster";
    const LAYOUT: Layout = Layout::Sharded;

    fn shape(manifest: Manifest) -> Manifest {
        manifest.spec("topology", "cluster").component("componentDef", "redis-cluster").sharded("shard", 3)
    }

    async fn is_whole(db: &Database<Redis<Self>>) -> Result<()> {
        db.is_formed(3).await
    }
}
