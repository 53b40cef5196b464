//! Losing the primary under a writer.

use anyhow::Result;
use ballast_lab::NodeAction;
use ballast_model::Code;

use crate::harness::{Manifest, Site, Writer};

pub async fn node_power_cut(site: Site, major: &str) -> Result<()> {
    let db = site.create(&Manifest::postgresql(3).component("serviceVersion", major)).await?;
    db.running().await?;
    let writer = Writer::start(&db).await?;
    writer.more(100).await?;
    let (old, node) = (db.primary().await?, db.primary_node().await?);
    site.lab.node(node, NodeAction::Off).await?;
    db.primary_other_than(&old).await?;
    writer.more(100).await?;
    db.blocked(Code::NodeUnreachable, &node.to_string()).await?;
    site.lab.heal().await?;
    writer.verify(&db).await
}
