//! Settings and users that an engine keeps on one server, apart from its data.

use anyhow::Result;
use serde_json::json;

use super::ROWS;
use crate::harness::{Database, Engine, Manifest, Site};

pub async fn what_is_persisted_outlives_a_switchover_and_a_restore<E: Engine>(site: Site) -> Result<()> {
    site.store().await?;
    let db: Database<E> = site.create_of(&Manifest::lean::<E>(2).backed_up(&site, json!({}))).await?;
    db.running().await?;
    db.connect().await?.persist().await?;
    ROWS.pour_into(&db).await?;
    db.on_every_member(E::has_persisted).await?;
    db.switch_over_to(&db.replicas().await?[0]).await?;
    db.on_every_member(E::has_persisted).await?;
    db.back_up("first").await?;
    db.delete().await?;

    let copy = site.database::<E>("copy");
    site.ballast("cluster restore copy --backup=first --wait").await?;
    copy.running().await?;
    copy.on_every_member(E::has_persisted).await?;
    ROWS.verify(&copy).await
}
