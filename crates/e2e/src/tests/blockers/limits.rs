//! Input that would not fit into a message between the operator and an agent.

use anyhow::Result;
use ballast_model::Code;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::commands::is_rid_of;
use crate::{
    harness::{Manifest, Process, Site},
    tests::failover::started,
};

/// It is too long for an argument.
async fn patch(site: &Site, object: &str, kind: &str, patch: Value) -> Result<()> {
    let arguments = ["patch", object, "--type", kind, "--patch-file=/dev/stdin"];
    site.command("kubectl", &arguments, &patch.to_string()).await.map(drop)
}

pub async fn nothing_too_large_stops_a_failover(site: Site) -> Result<()> {
    let good = json!({"work_mem": "9MB"});
    let (db, writer) = started(&site, Manifest::postgresql(2).component("parameters", good.clone())).await?;
    let (huge, secret) = ("x".repeat(300 << 10), format!("secret/{}", db.secret_name("postgres")));
    let (old, password) = (db.primary().await?, db.secret("postgres", "password").await?);

    patch(&site, &secret, "merge", json!({"stringData": {"password": huge}})).await?;
    db.blocked(Code::TooLarge, &db.secret_name("postgres")).await?;
    let edit =
        json!([{"op": "add", "path": "/spec/componentSpecs/0/parameters", "value": {"search_path": huge}}]);
    patch(&site, "cluster/pg", "json", edit).await?;
    db.blocked(Code::InvalidSpec, "parameters: the parameters have 301 KiB").await?;

    Process::postmaster(&db.pod(&old).await?)?.signal(Signal::KILL)?;
    db.primary_other_than(&old).await?;
    writer.more(50).await?;

    patch(&site, &secret, "merge", json!({"stringData": {"password": password}})).await?;
    db.has_setting("work_mem", "9MB").await?;
    db.edit("parameters", good).await?;
    is_rid_of(&db, Code::TooLarge).await?;
    writer.verify(&db).await
}
