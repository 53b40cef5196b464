//! Backups outlive their cluster, and bring back exactly what that held.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use ballast_api::{dataprotection::Backup, labels};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::ResourceExt;

use super::{Lifecycle, lifecycle::FIRST_ROWS};
use crate::harness::{Engine, Feature, Kept, Ledger, Site, eventually};

/// Between the ids of the first rows and those of any writer.
const LATE_ROW: u64 = 1 << 20;

/// A full backup, and what is known of its contents.
pub struct CompletedBackup {
    backup: Kept,
    /// It is in the name of each of its objects.
    id: String,
    /// Acknowledged before it began.
    must_have: Ledger,
    /// The source's rows after it had ended.
    may_have: BTreeSet<u64>,
    password: Option<String>,
}

pub async fn schedule<E: Engine>(life: &mut Lifecycle<E>) -> Result<()> {
    eventually("a scheduled backup", async || {
        let all: Vec<Backup> = life.db.site.list("").await?;
        let is_scheduled = |it: &Backup| it.annotations().contains_key(labels::SCHEDULE);
        ensure!(all.iter().any(|it| is_scheduled(it) && it.is_whole()), "none has completed");
        Ok(())
    })
    .await
}

pub async fn backup<E: Engine>(life: &mut Lifecycle<E>) -> Result<()> {
    let (db, writers) = (&life.db.clone(), life.writers().await?);
    let mut must_have = life.ledger.clone();
    must_have.extend(writers.direct.so_far());
    must_have.verify(db).await?;
    let backup = db.begin_backup("first").await?;
    let id = backup.completes().await?.record.context("no record")?.id;
    life.verify(writers).await?;

    let session = db.connect().await?;
    let may_have = session.ledger().await?.into_iter().collect();
    session.append(LATE_ROW).await?;
    holds_no_password(&db.site, &id).await?;
    let password = db.secret(E::ADMINISTRATOR, "password").await.ok();
    life.backup = Some(CompletedBackup { backup, id, must_have, may_have, password });
    Ok(())
}

/// Reads that backup's data, and everything else in the store but for data.
async fn holds_no_password(site: &Site, backup: &str) -> Result<()> {
    let contents = site.own_store()?.contents(|key| key.contains(backup) || !key.ends_with(".zst")).await?;
    for secret in site.list::<Secret>("").await? {
        for (key, value) in
            secret.data.iter().flatten().filter(|it| it.0.contains("password") && !it.1.0.is_empty())
        {
            ensure!(
                memchr::memmem::find(&contents, &value.0).is_none(),
                "the store holds {key} of {}",
                secret.name_any()
            );
        }
    }
    Ok(())
}

pub async fn restore<E: Engine>(life: &mut Lifecycle<E>) -> Result<()> {
    let CompletedBackup { backup, id, must_have, may_have, password } =
        life.backup.take().context("no backup")?;
    let site = &backup.site;
    if E::has(Feature::Archive) {
        life.archive = Some((life.db.archived().await?, life.ledger.clone()));
    }
    life.db.delete().await?;

    (life.db, life.ledger) = (site.database("copy").demanding_tls(), must_have);
    tokio::try_join!(backup.verify(), site.ballast("cluster restore copy --backup=first --wait"))?;
    life.db.running().await?;
    FIRST_ROWS.verify(&life.db).await?;
    let restored = BTreeSet::from_iter(life.db.connect().await?.ledger().await?);
    ensure!(restored.is_subset(&may_have), "it has rows that the backup cannot have had");
    ensure!(life.db.secret(E::ADMINISTRATOR, "password").await.ok() == password, "the password has changed");
    life.db.on_every_member(E::has_persisted).await?;
    life.consumer = life.db.customize().await?;
    let writers = life.writers().await?;
    life.verify(writers).await?;

    site.kubectl(&["delete", "backup", "first"]).await?;
    files_and_scratch_pods_go(site, &id).await
}

pub async fn restore_archive<E: Engine>(life: &mut Lifecycle<E>) -> Result<()> {
    let (archived, ledger) = life.archive.take().context("no archive")?;
    life.db.delete().await?;
    (life.db, life.ledger) = (archived.restore("replay").await?, ledger);
    life.consumer = life.db.customize().await?;
    let writers = life.writers().await?;
    life.verify(writers).await
}

pub async fn deletion<E: Engine>(life: &mut Lifecycle<E>) -> Result<()> {
    let (db, site) = (&life.db, &life.db.site);
    FIRST_ROWS.verify(db).await?;
    db.delete().await?;
    db.nothing_is_left().await?;
    if E::has(Feature::Backups) {
        site.kubectl(&["delete", "backups", "--all"]).await?;
        files_and_scratch_pods_go(site, &site.namespace).await?;
    }
    Ok(())
}

/// The files are those with these words in their names.
async fn files_and_scratch_pods_go(site: &Site, words: &str) -> Result<()> {
    eventually("the files and the scratch pods to go", async || {
        let mut left = site.own_store()?.keys_with(words).await?;
        let pods = site.list::<Pod>("").await?;
        left.extend(pods.iter().map(ResourceExt::name_any).filter(|it| it.starts_with("verify-")));
        ensure!(left.is_empty(), "{left:?}");
        Ok(())
    })
    .await
}
