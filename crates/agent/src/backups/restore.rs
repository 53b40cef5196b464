//! Making a member's data from a backup.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    time::{Duration, Instant},
};

use ballast_backup::{Download, Gateway};
use ballast_drivers::{Context, Driver};
use ballast_member::Outcome;
use ballast_model::{
    Password,
    backup::{Passphrase, Restore},
};
use tokio::time::sleep;

/// A failed restore is tried again for ever, and must not keep the store busy.
const REST: Duration = Duration::from_secs(3);

pub struct Restoration {
    pub restore: Restore,
    pub gateway: Gateway,
    /// By their labels.
    pub passphrases: BTreeMap<String, Password>,
}

impl Restoration {
    pub async fn run(self, driver: &mut impl Driver, context: &Context) -> Outcome {
        let started = Instant::now();
        match self.attempt(driver, context).await {
            Ok(()) => Outcome::Done,
            Err(error) => {
                sleep(REST.saturating_sub(started.elapsed())).await;
                Outcome::Failed(format!("the backup {}: {error}", self.restore.backup))
            }
        }
    }

    pub async fn attempt(&self, driver: &mut impl Driver, context: &Context) -> io::Result<()> {
        let find = |at: &Passphrase| self.passphrases.get(&at.label()).cloned();
        if self.restore.passphrases().any(|at| find(at).is_none()) {
            let places: BTreeSet<_> = self
                .restore
                .passphrases()
                .map(|it| format!("the key {:?} of the Secret {}", it.key, it.name))
                .collect();
            return Err(io::Error::other(format!(
                "it is encrypted, and needs {}",
                Vec::from_iter(places).join(" and ")
            )));
        }
        let passphrases: Vec<_> =
            self.restore.passphrases().chain(&self.restore.former_passphrases).filter_map(find).collect();
        let (started, download) =
            (Instant::now(), Download::open(self.gateway.clone(), &self.restore, &passphrases).await?);
        let (needed, room) = (download.manifest.raw_bytes, context.configuration.sizes.volume_bytes);
        if needed > room {
            return Err(io::Error::other(format!(
                "it needs {} MiB, and the volume has {}",
                needed >> 20,
                room >> 20
            )));
        }
        driver.restore(&download, context).await?;
        tracing::info!(
            backup = self.restore.backup,
            milliseconds = started.elapsed().as_millis(),
            "restored"
        );
        Ok(())
    }
}
