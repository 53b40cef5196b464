//! The repository that is kept among the golden files.

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::{Result, ensure};
use ballast_api::dataprotection::Backup;
use kube::ResourceExt;

use crate::harness::{
    Database, Engine, Etcd, MySql, Site, Sql, Store, Writer, ZooKeeper, eventually,
    redis::{Cluster, Redis, Sentinel},
};

pub async fn its_backups_and_archives_restore(site: Site) -> Result<()> {
    let (store, repository) = (site.store().await?, ballast_released::path("repository"));
    // The catalogue goes last, since it announces the rest.
    for folder in [site.namespace.as_str(), "_catalogue"] {
        upload(&store, &repository, Path::new(folder)).await?;
    }
    site.kubectl(&["create", "secret", "generic", "phrase", "--from-literal=words=format 1"]).await?;
    site.grant_backups().await?;

    restores_its_archive::<Sql>(&site, "postgresql", "2026-12-31T13:25:30.422893Z").await?;
    restores_its_archive::<MySql>(&site, "mysql", "2026-12-31T13:27:27.388512Z").await?;
    restores_its_backup::<Redis<Sentinel>>(&site, "redis").await?;
    restores_its_backup::<Redis<Cluster>>(&site, "redis-cluster").await?;
    restores_its_backup::<Etcd>(&site, "etcd").await?;
    restores_its_backup::<ZooKeeper>(&site, "zookeeper").await
}

async fn upload(store: &Store, root: &Path, folder: &Path) -> Result<()> {
    for entry in fs::read_dir(root.join(folder))? {
        let entry = entry?;
        let key = folder.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            Box::pin(upload(store, root, &key)).await?;
        } else {
            store.put(&key.to_string_lossy(), fs::read(entry.path())?).await?;
        }
    }
    Ok(())
}

/// The source had 320 rows at that time. It then switched over, and got 20 more.
async fn restores_its_archive<E: Engine>(site: &Site, cluster: &str, time: &str) -> Result<()> {
    let archive = site.archive_of(cluster).await?.name;
    restores::<E>(
        site,
        &format!("{cluster}-early"),
        &format!("--backup={archive} --restore-to-time={time}"),
        320,
    )
    .await?;
    restores::<E>(site, &format!("{cluster}-late"), &format!("--backup={archive}"), 340).await
}

async fn restores_its_backup<E: Engine>(site: &Site, cluster: &str) -> Result<()> {
    let backup = eventually("the backup", async || {
        let backup = site.api::<Backup>().get(&format!("{cluster}-full")).await?;
        ensure!(backup.is_whole(), "{:?}", backup.phase());
        Ok(backup.name_any())
    })
    .await?;
    restores::<E>(site, cluster, &format!("--backup={backup}"), 300).await
}

async fn restores<E: Engine>(site: &Site, name: &str, flags: &str, rows: u64) -> Result<()> {
    let copy: Database<E> = site.database(name);
    site.ballast(&format!("cluster restore {name} {flags} --wait")).await?;
    copy.running().await?;
    let found = BTreeSet::from_iter(copy.connect().await?.ledger().await?);
    ensure!(found.iter().copied().eq(0..rows), "{name} has {} rows, and not the first {rows}", found.len());
    Writer::start(&copy).await?.verify(&copy).await?;
    copy.delete().await
}
