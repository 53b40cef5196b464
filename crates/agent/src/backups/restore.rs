//! Making a member's data from a backup.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use ballast_backup::Download;
use ballast_drivers::{Context, Restorable, Server, StepResult};
use ballast_model::{
    Password,
    backup::{Passphrase, Restore, Transfer},
};
use tokio::{sync::watch, time::sleep};

use super::destination::gateway;
use crate::options::Options;

/// A failed restore is tried again for ever, and must not keep the store busy.
const REST: Duration = Duration::from_secs(3);

pub struct Restorer {
    pub options: Arc<Options>,
    /// By their labels.
    pub passphrases: BTreeMap<String, Password>,
    pub transfer: watch::Sender<Transfer>,
}

pub fn restorable(driver: &mut dyn Server) -> StepResult<&mut dyn Restorable> {
    Ok(driver.as_restorable().ok_or("this engine has no backups")?)
}

impl Restorer {
    pub async fn run(&self, restore: &Restore, driver: &mut dyn Server, context: &Context) -> StepResult {
        let started = Instant::now();
        // It waits for the gateway for ever, because giving up would lose what has been read so far.
        let Err(error) = self.attempt(restore, Duration::MAX, restorable(driver)?, context).await else {
            return Ok(());
        };
        sleep(REST.saturating_sub(started.elapsed())).await;
        Err(format!("the backup {}: {error}", restore.backup).into())
    }

    /// `patience` is how long to wait for a gateway that does not answer.
    pub async fn attempt(
        &self,
        restore: &Restore,
        patience: Duration,
        driver: &mut dyn Restorable,
        context: &Context,
    ) -> StepResult {
        let find = |at: &Passphrase| self.passphrases.get(&at.label()).cloned();
        if restore.passphrases().any(|at| find(at).is_none()) {
            let places: BTreeSet<_> = restore
                .passphrases()
                .map(|it| format!("the key {:?} of the Secret {}", it.key, it.name))
                .collect();
            return Err(format!("it is encrypted, and needs {}", Vec::from_iter(places).join(" and ")).into());
        }
        let passphrases: Vec<_> =
            restore.passphrases().chain(&restore.former_passphrases).filter_map(find).collect();
        let (started, gateway) =
            (Instant::now(), gateway(&self.options, &restore.location, patience, self.transfer.clone()));
        let download = Download::open(gateway, restore, &passphrases).await?;
        let (needed, room) = (download.manifest.raw_bytes, context.configuration.sizes.volume_bytes);
        if needed > room {
            return Err(format!("it needs {} MiB, and the volume has {}", needed >> 20, room >> 20).into());
        }
        driver.restore(&download, context).await?;
        tracing::info!(backup = restore.backup, milliseconds = started.elapsed().as_millis(), "restored");
        Ok(())
    }
}
