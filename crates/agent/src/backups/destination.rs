//! Where backups and the log come from, and where they go.

use std::{net::IpAddr, sync::Arc, time::Duration};

use ballast_backup::{Gateway, Patience, Route};
use ballast_drivers::BackupSource;
use ballast_model::{
    Password,
    backup::{BackupLocation, BackupTasks, Transfer, gateway::Caller},
};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{network, options::Options};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    #[serde(rename = "vault")]
    pub location: BackupLocation,
    pub passphrase: Option<Password>,
}

impl Destination {
    pub fn of(location: &BackupLocation, backup_tasks: &BackupTasks) -> Self {
        let passphrase =
            location.passphrase.as_ref().and_then(|it| backup_tasks.passphrases.get(&it.label())).cloned();
        Self { location: location.clone(), passphrase }
    }

    /// Nothing that is meant to be encrypted is ever stored in clear.
    pub fn obstacle(&self) -> Option<String> {
        let awaited = self.location.passphrase.as_ref().filter(|_| self.passphrase.is_none())?;
        Some(format!(
            "it has no passphrase: the Secret {} or its key {:?} is missing",
            awaited.name, awaited.key
        ))
    }
}

/// A server that works, as of the last look.
#[derive(Clone)]
pub struct Source {
    pub backup_source: BackupSource,
    pub is_primary: bool,
    /// Where the primary is, if that is another member.
    pub primary: Option<IpAddr>,
    /// See [`BackupSource::logged`].
    pub logged: u64,
    pub volume_bytes: u64,
}

pub fn gateway(
    options: &Options,
    location: &BackupLocation,
    limit: Duration,
    transfer: watch::Sender<Transfer>,
) -> Gateway {
    let caller = Caller::Agent { namespace: options.namespace.clone(), component: options.component.clone() };
    let route =
        Route { caller, operator_host: options.operator.clone(), identity: Arc::new(network::identity) };
    route.to(&location.repo, &options.namespace, Patience { limit, transfer })
}
