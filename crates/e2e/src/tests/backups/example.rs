//! The manual's own example, as a new user would try it.

use anyhow::Result;
use serde_json::json;

use crate::harness::{Database, Site, Writer};

pub async fn the_example_takes_every_request(site: Site) -> Result<()> {
    site.kubectl(&["apply", "-f", "examples/backups.yaml"]).await?;
    let db: Database = site.database("orders");
    let outcome = operate(&db).await;
    // Its repository is the default one, which no later test may find.
    let removal = async {
        db.set_policy("WipeOut").await?;
        db.delete().await?;
        site.kubectl(&["delete", "backups", "--all"]).await?;
        site.patch("backuprepo", "local", &json!({"spec": {"pvReclaimPolicy": "Delete"}})).await?;
        site.kubectl(&["delete", "backuprepo", "local"]).await.map(drop)
    };
    outcome.and(removal.await)
}

async fn operate(db: &Database) -> Result<()> {
    db.running().await?;
    let (archive, writer) = (db.site.archive_of(&db.name).await?, Writer::start(db).await?);
    for operation in [
        "configure --set=work_mem=9MB",
        "upgrade --service-version=18",
        "volume-expand --storage=6Gi",
        "stop",
        "start",
        "promote",
    ] {
        db.site.ballast(&format!("cluster {operation} orders --auto-approve --wait --timeout=4m")).await?;
    }
    db.has_setting("work_mem", "9MB").await?;
    writer.verify(db).await?;
    archive.reaches(jiff::Timestamp::now()).await?;

    // The restart moves the primary while the switchover is queued.
    db.site.ballast("cluster restart orders --auto-approve").await?;
    db.site.ballast("cluster promote orders --auto-approve --wait --timeout=4m").await?;
    restores_after_a_rebuild(db).await
}

/// The rebuild leaves a pod's name in the spec, which the backup carries.
async fn restores_after_a_rebuild(db: &Database) -> Result<()> {
    db.running().await?;
    db.seed().await?;
    let replica = db.replicas().await?.remove(0);
    for command in [
        &format!("rebuild-instance orders --instances={replica} --force --auto-approve"),
        "backup orders --name=rebuilt",
        "restore copy --backup=rebuilt",
    ] {
        db.site.ballast(&format!("cluster {command} --wait --timeout=4m")).await?;
    }
    let copy: Database = db.site.database("copy");
    copy.check_seed().await?;
    copy.delete().await
}
