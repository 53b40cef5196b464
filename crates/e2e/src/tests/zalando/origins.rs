//! Clones, standby clusters, and slots for consumers outside.

use anyhow::{Result, ensure};
use ballast_model::Code;
use serde_json::json;

use crate::harness::{Acid, Site, eventually};

/// One that has changed its primary, so that its timeline is not the first.
async fn source(site: &Site) -> Result<Acid> {
    let source = Acid::create(site, "source", json!({})).await?;
    source.running().await?;
    source.operate("promote", &[]).await.map(|()| source)
}

pub async fn a_clone_has_the_data_and_its_own_passwords(site: Site) -> Result<()> {
    let source = source(&site).await?;
    let writer = source.writer().await?;
    let (before, clone) = (
        writer.so_far(),
        Acid::create(&site, "clone", json!({"spec": {"clone": {"cluster": "source"}}})).await?,
    );
    clone.running().await?;
    clone.holds(&before).await?;
    source.verify(writer).await?;
    source.operate("delete", &[]).await?;
    let writer = clone.writer().await?;
    clone.operate("promote", &[]).await?;
    clone.verify(writer).await.map(drop)
}

pub async fn a_standby_follows_and_is_promoted(site: Site) -> Result<()> {
    let source = source(&site).await?;
    let standby = Acid::create(
        &site,
        "standby",
        json!({"spec": {"standby": {"standby_host": format!("source.{}", site.namespace)}}}),
    )
    .await?;
    standby.lists(Code::EngineError, "password authentication failed").await?;
    for user in ["postgres", "standby"] {
        let password = site.secret(&source.secret_name(user), "password").await?;
        site.patch("secret", &standby.secret_name(user), &json!({"stringData": {"password": password}}))
            .await?;
    }
    standby.running().await?;
    let writer = source.writer().await?;
    source.operate("promote", &[]).await?;
    site.kubectl(&["delete", "pod", &standby.primary().await?]).await?;
    let ledger = source.verify(writer).await?;
    standby.holds(&ledger).await?;
    standby.connect().await?.expect("SELECT pg_is_in_recovery()", "t").await?;

    source.operate("stop", &[]).await?;
    standby.lists(Code::ReplicationBroken, "source.").await?;
    standby.edit(json!({"standby": null})).await?;
    standby.running().await?;
    let writer = standby.writer().await?;
    standby.operate("promote", &[]).await?;
    standby.verify(writer).await?;
    standby.holds(&ledger).await?;
    standby.edit(json!({"standby": {"standby_host": "source"}})).await?;
    standby.lists(Code::InvalidSpec, "cannot begin to follow").await.map(drop)
}

pub async fn permanent_slots_outlive_switchovers(site: Site) -> Result<()> {
    let slots = json!({"archive": {"type": "physical"}, "changes": {"type": "logical", "database": "postgres", "plugin": "test_decoding"}});
    let db = Acid::create(&site, "acid", json!({"spec": {"patroni": {"slots": slots}}})).await?;
    db.running().await?;
    db.connect().await?.run("CREATE TABLE events (id int)").await?;
    for id in 1..=2 {
        eventually("both slots on every member", async || {
            let kept = "SELECT count(*) FROM pg_replication_slots WHERE slot_name IN ('archive', 'changes')";
            db.connect_as("-repl", "postgres", "postgres").await?.expect(kept, "2").await
        })
        .await?;
        db.connect().await?.run(&format!("INSERT INTO events VALUES ({id})")).await?;
        db.operate("promote", &[]).await?;
        let changes = db
            .connect()
            .await?
            .column("SELECT data FROM pg_logical_slot_peek_changes('changes', NULL, NULL)")
            .await?;
        ensure!(changes.iter().any(|it| it.ends_with(&format!("id[integer]:{id}"))), "{changes:?}");
    }
    Ok(())
}
