//! Restoring a whole archive, and comparing it with its source.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use ballast_api::dataprotection::Backup;
use jiff::Timestamp;
use kube::ResourceExt;

use super::{Database, Engine, Kept};

/// Between the ids of a filling and those of any writer.
const LATER_ROW: u64 = 1 << 21;

/// An archive, and the rows that its cluster had at one time.
pub struct Archived {
    archive: Kept,
    cluster: String,
    time: Timestamp,
    rows: BTreeSet<u64>,
}

impl<E: Engine> Database<E> {
    /// Waits until the archive has all that was ever written, with no gap. Nobody may be writing.
    pub async fn archived(&self) -> Result<Archived> {
        let (archive, session) = (self.site.archive_of(&self.name).await?, self.connect().await?);
        let (rows, time) = (session.ledger().await?.into_iter().collect(), Timestamp::now());
        session.append(LATER_ROW).await?;
        archive.reaches(Timestamp::now()).await?;
        Ok(Archived { archive, cluster: self.name.clone(), time, rows })
    }
}

impl Archived {
    /// Makes a cluster from the first full backup and all of the log. The source must have been deleted.
    pub async fn restore<E: Engine>(&self, name: &str) -> Result<Database<E>> {
        let Self { archive: Kept { site, name: archive }, cluster, time, rows } = self;
        // A restore starts from the newest full backup, and would skip the log before that.
        let mut full: Vec<Backup> = site.list(&format!("app.kubernetes.io/instance={cluster}")).await?;
        let folder = |it: &Backup| Some(it.record()?.location()?.folder.clone());
        let own = full.iter().find(|it| it.name_any() == *archive).and_then(folder);
        full.retain(|it| it.is_whole() && folder(it) == own);
        full.sort_by_key(|it| it.record().map(|it| it.completed));
        for later in full.iter().skip(1) {
            site.kubectl(&["delete", "backup", &later.name_any()]).await?;
        }

        let copy = site.database::<E>(name).demanding_tls();
        site.ballast(&format!("cluster restore {name} --backup={archive} --restore-to-time={time} --wait"))
            .await?;
        copy.running().await?;
        let restored = BTreeSet::from_iter(copy.connect().await?.ledger().await?);
        let (missing, surplus) = (rows.difference(&restored).count(), restored.difference(rows).count());
        ensure!(
            restored == *rows,
            "it lacks {missing} of the {} rows of {time}, and has {surplus} others",
            rows.len()
        );
        Ok(copy)
    }
}
