//! What an engine's driver has to provide.
//!
//! Every future here may be dropped at any point, and must then leave no helper process running.

use std::{error::Error, io};

use async_trait::async_trait;
use ballast_backup::{Download, Reader};
use ballast_model::{Inspection, Source};
use ballast_protocol::{
    ConfigStatus,
    appointed::{AppointedStep, Upgrade},
    elected::Launch,
    member::{Configuration, Data, Outcome, Probe, Shutdown, VolumeFacts},
};

use crate::{BackupSource, Context};

/// The error is shown in a blocker, so it should be in the engine's own words.
pub type StepResult<T = ()> = Result<T, Box<dyn Error>>;

#[async_trait(?Send)]
pub trait Server {
    fn data(&self) -> Data;

    fn volume_facts(&self) -> VolumeFacts {
        VolumeFacts::default()
    }

    /// Durably marks the data as not worth keeping.
    fn discard(&mut self) -> io::Result<()>;

    /// Creates the group's first data. It is called only while [`Server::data`] says that there is none.
    async fn initialize(&mut self, context: &Context) -> StepResult;

    async fn stop(&mut self, shutdown: Shutdown, context: &Context) -> StepResult;

    async fn configure(&mut self, wanted: &Configuration, context: &Context) -> StepResult<ConfigStatus>;

    /// It is called on an appointed primary, and wherever a probe finds that the accounts have drifted.
    async fn apply_accounts(&mut self, _context: &Context) -> StepResult {
        Ok(())
    }

    async fn probe(&mut self, context: &Context) -> Probe;

    /// Returns when the server's process ends, and never if there is none.
    async fn exited(&mut self);

    fn as_appointed(&mut self) -> Option<&mut dyn Appointed> {
        None
    }

    fn as_self_electing(&mut self) -> Option<&mut dyn SelfElecting> {
        None
    }

    fn as_standby(&mut self) -> Option<&mut dyn Standby> {
        None
    }

    fn as_restorable(&mut self) -> Option<&mut dyn Restorable> {
        None
    }

    fn as_upgradable(&mut self) -> Option<&mut dyn Upgradable> {
        None
    }

    fn as_inheritable(&mut self) -> Option<&mut dyn Inheritable> {
        None
    }
}

/// An engine whose primary Ballast picks.
#[async_trait(?Send)]
pub trait Appointed: Server {
    async fn perform(&mut self, step: &AppointedStep, context: &Context) -> StepResult<Outcome>;
}

/// An engine that elects its primary, or has none.
#[async_trait(?Send)]
pub trait SelfElecting: Server {
    async fn launch(&mut self, context: &Context) -> StepResult<Launch>;

    /// Corrects what the last probe found.
    async fn reconcile(&mut self, context: &Context) -> StepResult;
}

/// An engine that can follow a server outside its group.
#[async_trait(?Send)]
pub trait Standby: Appointed {
    async fn follow_source(&mut self, source: &Source, context: &Context) -> StepResult;
}

/// An engine that has major upgrades. There is a method for each [`ballast_protocol::appointed::UpgradeStep`].
#[async_trait(?Send)]
pub trait Upgradable: Appointed {
    async fn quiesce(&mut self) -> StepResult;

    async fn convert(&mut self, upgrade: &Upgrade) -> StepResult;

    async fn receive(&mut self, upgrade: &Upgrade, from: Reader<'_>) -> StepResult;

    async fn switch(&mut self) -> StepResult;

    async fn revert(&mut self) -> StepResult;

    async fn close(&mut self) -> StepResult;
}

/// An engine that has backups.
#[async_trait(?Send)]
pub trait Restorable: Server {
    /// A way to the data that can be used while steps go on.
    fn backup_source(&self, context: &Context) -> Option<BackupSource>;

    /// Replaces the data with a backup's. The data counts as whole only if all of it has checked out.
    async fn restore(&mut self, from: &Download, context: &Context) -> StepResult;

    /// Has the engine read all of the data that was just restored, and says what it found. It serves nobody.
    async fn verify(&mut self, context: &Context) -> StepResult<String>;
}

/// An engine whose volumes can be taken over from another operator.
#[async_trait(?Send)]
pub trait Inheritable: Server {
    /// Reads the volume, and writes nothing to it.
    async fn inspect(&self) -> Inspection;

    /// Readies a volume that has passed that inspection. It can be repeated.
    fn inherit(&mut self, component: &str) -> io::Result<()>;
}
