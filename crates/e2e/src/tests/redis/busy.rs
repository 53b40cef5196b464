//! A busy primary stays, and one that is gone or hangs does not.

use std::time::Duration;

use anyhow::Result;
use rustix::process::Signal;

use super::{filled, pair};
use crate::harness::{
    Process, Site, Writer,
    redis::{Redis, Topology},
};

/// It lasts longer than a silence may, and than Ballast leaves the engine to elect somebody.
pub async fn a_long_script_loses_nothing<T: Topology>(site: Site) -> Result<()> {
    let (db, filling) = filled::<T>(&site, &pair::<T>()).await?;
    db.survives_a_script_of(Duration::from_secs(22)).await?;
    filling.verify(&db).await
}

pub async fn a_primary_that_hangs_is_replaced<T: Topology>(site: Site) -> Result<()> {
    let (db, filling) = filled::<T>(&site, &pair::<T>()).await?;
    let group = db.first_group().await?;
    let (primary, assignment) = (group.primary().await?, group.assignment().await?);
    Process::server::<Redis<T>>(&group.pod(&primary).await?)?.signal(Signal::STOP)?;
    group.has_replaced_primary(&assignment).await?;
    T::is_whole(&db).await?;
    filling.verify(&db).await?;
    Writer::start(&db).await?.verify(&db).await
}
