//! What `cargo xtask demo` shows.

use anyhow::{Result, ensure};
use ballast_lab::{NodeAction, shell::progress};

use crate::harness::{Site, Writer};

const MANIFEST: &str = include_str!("../../../examples/postgresql.yaml");

pub async fn run() -> Result<()> {
    let site = Site::named("demo").await?;
    progress("Applying examples/postgresql.yaml in the namespace demo");
    let db = site.apply_cluster(MANIFEST).await?;
    db.running_with(|reason| println!("    {reason}")).await?;
    print!("{}", site.kubectl(&["get", "cluster,component"]).await?);

    progress(format_args!("Writing through the Service {}", db.write_service()));
    let writer = Writer::start(&db).await?;
    writer.more(200).await?;
    let (old, node) = (db.primary().await?, db.primary_node().await?);
    progress(format_args!("Cutting the power of {node}, which runs the primary {old}"));
    site.lab.node(node, NodeAction::Off).await?;
    let new = db.primary_other_than(&old).await?;
    writer.more(200).await?;
    let ledger = writer.stop().await?;
    let found = ledger.found_in(&db.connect().await?).await?;

    progress(format_args!("Powering {node} on, and waiting for {old} to rejoin"));
    site.lab.heal().await?;
    db.running_with(|reason| println!("    {reason}")).await?;
    println!("\nNew primary:             {new}");
    println!("Longest pause in writes: {:.2} s", ledger.longest_gap().as_secs_f64());
    println!("Rows acknowledged:       {}", ledger.len());
    println!("Of those, found after:   {found}");
    ensure!(found == ledger.len(), "acknowledged rows are missing");
    println!("\nThe cluster is still running. To connect:\n");
    println!("  eval \"$(cargo xtask lab env)\"");
    println!(
        "  uri=$(kubectl -n demo get secret {} -o jsonpath='{{.data.uri}}' | base64 -d)",
        db.secret_name("postgres")
    );
    println!("  cargo xtask lab run -- psql \"$uri\"");
    println!("\nTo add the images of the other engines and versions: cargo xtask lab up");
    println!("To remove the lab: cargo xtask lab down");
    Ok(())
}
