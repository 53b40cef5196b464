//! Major upgrades in place.
//!
//! The pod keeps the old major's image, and `programs` copies the new major's into it. While the primary serves, `check`
//! looks for anything against the upgrade. Then `convert` has `pg_upgrade` link the tables into a new data folder, and
//! `transfer` gives each replica the same folder, with links to its own tables. `staging` keeps that folder beside the
//! old one until the record has decided between them. At last `finish` updates statistics and extensions.

mod check;
mod consumers;
mod convert;
mod finish;
mod pg_upgrade;
mod preview;
pub mod programs;
mod staging;
mod transfer;

use std::{io, time::Duration};

use async_trait::async_trait;
use ballast_backup::{Reader, Writer};
use ballast_model::{Lineage, UpgradeTarget};
use ballast_protocol::{
    appointed::{Upgrade, UpgradeStage, UpgradeStatus},
    member::Health,
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use self::{consumers::Consumers, pg_upgrade::PgUpgrade};
pub use self::{preview::preview, staging::Staging};
use super::{Error, Postgresql, Result, session::DEADLINE, software::Software};
use crate::{Context, StepResult, Upgradable, task::Task};

const AFTER_AN_OBSTACLE: Duration = Duration::from_secs(10);
/// The upgrade may wait for days for its maintenance window.
const AFTER_PASSING: Duration = Duration::from_secs(600);

/// What a driver keeps about upgrades.
pub struct Upgrades {
    /// The later major that the pod has, or why its programs cannot be used.
    target: Option<std::result::Result<Software, String>>,
    pub staging: Staging,
    work: Option<Work>,
    /// Present on a primary that has turned its clients away for the upgrade.
    quiesced: Option<Consumers>,
}

/// A check or a finish, beside the steps.
struct Work {
    /// Of the data that is being finished.
    finishes: Option<Lineage>,
    status: watch::Receiver<Option<UpgradeStatus>>,
    _task: Task,
}

impl Upgrades {
    pub async fn new(staging: Staging, target: Option<&UpgradeTarget>) -> Self {
        let target = match target {
            Some(target) => {
                Some(Software::copied(&staging.volume, target).await.map_err(|it| it.to_string()))
            }
            None => None,
        };
        Self { target, staging, work: None, quiesced: None }
    }

    pub fn software_of(&self, major: Option<u32>) -> Option<&Software> {
        self.target.as_ref()?.as_ref().ok().filter(|it| it.major == major)
    }

    pub fn is_quiesced(&self) -> bool {
        self.quiesced.is_some()
    }

    pub fn server_started(&mut self) {
        self.quiesced = None;
    }

    pub fn server_ended(&mut self) {
        self.work = None;
    }
}

/// The staged files for a replica, once this member has staged that lineage whole.
pub fn staged_files(volume: &std::path::Path, lineage: &Lineage) -> io::Result<Option<Writer<()>>> {
    let staging = Staging::open(volume)?;
    let is_whole = staging.staged().is_some_and(|it| it.lineage == *lineage && it.end.is_some());
    Ok(is_whole
        .then(|| Box::new(move |output: &mut dyn io::Write| transfer::send(&staging, output)) as Writer<()>))
}

impl Postgresql {
    /// On a primary that serves: checks for the upgrade that the pod is made for, or finishes the one that is committed.
    pub(super) fn run_upgrade_work(&mut self, health: &Health, context: &Context) -> Option<UpgradeStatus> {
        let serves = matches!(health, Health::Primary { .. }) && self.settings.open;
        let upgrade = context.assignment.as_ref().and_then(|it| it.upgrade.as_ref());
        let finishes =
            upgrade.filter(|it| it.stage == UpgradeStage::Committed).map(|it| it.to.lineage.clone());
        let is_ahead = self.upgrades.target.is_some() && self.upgrades.software_of(self.major).is_none();
        let is_wanted = serves && (finishes.is_some() || is_ahead);
        self.upgrades.work.take_if(|it| !is_wanted || it.finishes != finishes);
        if is_wanted && self.upgrades.work.is_none() {
            let (sender, status) = watch::channel(None);
            let task = match (finishes.clone(), self.pg_upgrade()) {
                (Some(lineage), _) => Task::spawn(finish::keep_trying(self.layout.clone(), lineage, sender)),
                (None, Ok(pg_upgrade)) => Task::spawn(keep_checking(pg_upgrade, sender)),
                (None, Err(error)) => return Some(UpgradeStatus::Obstructed(error.to_string())),
            };
            self.upgrades.work = Some(Work { finishes, status, _task: task });
        }
        self.upgrades.work.as_ref()?.status.borrow().clone()
    }

    /// The check has used the settings that the server had then.
    pub(super) fn check_upgrade_again(&mut self) {
        self.upgrades.work.take_if(|it| it.finishes.is_none());
    }

    fn pg_upgrade(&self) -> Result<PgUpgrade> {
        match &self.upgrades.target {
            Some(Ok(target)) => Ok(PgUpgrade::new(self, target)),
            Some(Err(why)) => Err(Error::Unexpected(format!("the new image cannot be used: {why}"))),
            None => Err(Error::Unexpected("its pod does not have the new version".into())),
        }
    }

    /// So that its own last checkpoint is the primary's.
    async fn finish_replay(&mut self) -> Result<()> {
        let session = self.session().await?;
        // Readers can hold up replay.
        session.end_clients().await?;
        let has_replayed = "SELECT NOT EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming') \
            AND pg_last_wal_replay_lsn() >= pg_last_wal_receive_lsn()";
        timeout(4 * DEADLINE, session.until(has_replayed, &[])).await?
    }
}

async fn keep_checking(pg_upgrade: PgUpgrade, status: watch::Sender<Option<UpgradeStatus>>) {
    loop {
        let (found, rest) = match check::run(&pg_upgrade).await {
            Ok(()) => (UpgradeStatus::Passed, AFTER_PASSING),
            Err(error) => (UpgradeStatus::Obstructed(error.to_string()), AFTER_AN_OBSTACLE),
        };
        status.send_replace(Some(found));
        sleep(rest).await;
    }
}

#[async_trait(?Send)]
impl Upgradable for Postgresql {
    async fn quiesce(&mut self) -> StepResult {
        self.upgrades.work = None;
        match self.settings.acks {
            Some(_) => self.upgrades.quiesced = Some(self.turn_clients_away().await?),
            None => self.finish_replay().await?,
        }
        Ok(())
    }

    async fn convert(&mut self, upgrade: &Upgrade) -> StepResult {
        Ok(self.convert_data(upgrade).await?)
    }

    async fn receive(&mut self, upgrade: &Upgrade, from: Reader<'_>) -> StepResult {
        self.upgrades.staging.begin(&upgrade.to.lineage)?;
        let staging = self.upgrades.staging.clone();
        from(Box::new(move |stream| transfer::receive(&staging, stream))).await?;
        Ok(self.upgrades.staging.complete().await?)
    }

    async fn close(&mut self) -> StepResult {
        Ok(self.close_to_clients().await?)
    }

    async fn switch(&mut self) -> StepResult {
        self.kill().await?;
        self.upgrades.staging.switch()?;
        Ok(self.use_major(Some(self.layout.data_major()?)).await?)
    }

    async fn revert(&mut self) -> StepResult {
        // `pg_upgrade` starts servers of both majors, and they outlive it.
        self.kill().await?;
        if let Ok(pg_upgrade) = self.pg_upgrade() {
            pg_upgrade.kill_new_server().await?;
        }
        Ok(self.upgrades.staging.revert().await?)
    }
}
