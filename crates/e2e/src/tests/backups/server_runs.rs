//! An archive that several runs of MySQL have written. Each run numbers its transactions' XIDs from the start.

use anyhow::{Result, ensure};
use ballast_api::Phase;
use ballast_model::Code;
use jiff::Timestamp;

use super::archiving;
use crate::harness::{Database, Engine, Manifest, MySql, Request, Site, eventually};

/// The agent's own statements take XIDs too, so a run needs this many for some to be those of another.
const ROWS_IN_A_RUN: u64 = 1500;

/// Returns a time at which the run's rows are committed, and no later ones.
async fn write_run(db: &Database<MySql>, run: u64) -> Result<Timestamp> {
    let session = db.connect().await?;
    session.create_ledger().await?;
    for row in run * ROWS_IN_A_RUN..(run + 1) * ROWS_IN_A_RUN {
        session.append(row).await?;
    }
    Ok(Timestamp::now())
}

async fn restores(site: &Site, archive: &str, time: Timestamp, runs: u64) -> Result<()> {
    let manifest = Manifest::of::<MySql>(1).named(&format!("copy-{runs}"));
    let copy: Database<MySql> = site.create_of(&manifest.restoring::<MySql>(archive, Some(time))).await?;
    let refusal = eventually("the restore to end", async || {
        let summary = copy.summary().await?;
        let refusal = summary.blockers.into_iter().find(|it| it.code == Code::RestoreFailed);
        ensure!(refusal.is_some() || summary.phase == Phase::Running, "{:?}", summary.message);
        Ok(refusal)
    })
    .await?;
    ensure!(refusal.is_none(), "{refusal:?}");
    let mut rows = copy.connect().await?.ledger().await?;
    rows.sort_unstable();
    ensure!(rows.iter().copied().eq(0..runs * ROWS_IN_A_RUN), "it has {} rows after {runs} runs", rows.len());
    Ok(())
}

pub async fn a_mysql_archive_spans_restarts_and_a_failover(site: Site) -> Result<()> {
    site.store().await?;
    let db: Database<MySql> = site.create_of(&Manifest::of::<MySql>(2).backed_up(&site, archiving())).await?;
    db.running().await?;
    let archive = site.archive_of(&db.name).await?;
    write_run(&db, 0).await?;
    db.operate(Request::restart()).await?;
    let after_restart = write_run(&db, 1).await?;
    db.has_synchronous_replicas(1).await?;
    db.crash(&db.primary().await?).await?;
    db.running().await?;
    let after_failover = write_run(&db, 2).await?;
    archive.reaches(after_failover).await?;
    db.delete().await?;
    tokio::try_join!(
        restores(&site, &archive.name, after_restart, 2),
        restores(&site, &archive.name, after_failover, 3)
    )
    .map(drop)
}
