//! The steps of a lifecycle, and their order.

use anyhow::Result;
use futures::{FutureExt, future::LocalBoxFuture};

use super::{Lifecycle, Way, backups, changes, interruptions, members};
use crate::harness::{Dialect, Engine, Feature, Layout};

/// Each works on whatever cluster the lifecycle has come to, and leaves it running.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Authentication,
    Settings(Way),
    Sizes(Way),
    StopAndStart(Way),
    Scaling(Way),
    Upgrade(Way),
    OrdinaryUse,
    Switchover,
    Password,
    Restart,
    Exposure,
    BadChangeAndRevert,
    Rebuild,
    RebuildUnderNewName,
    Crash,
    Damage,
    NodeLoss,
    Schedule,
    Backup,
    /// The lifecycle goes on with the restored cluster.
    BackupAndRestore,
    /// Likewise.
    ArchiveRestore,
    /// Nothing can follow it.
    Deletion,
}

use Step::*;
use Way::{Edit, Request};

impl Step {
    /// Each step once, in the order of their first turns. The first cluster is changed by edits and the restored
    /// ones by requests, so one lifecycle has both ways. The backup comes before the upgrade, so that the cluster
    /// which is restored from it can be upgraded too.
    pub const ALL: [Self; 27] = [
        OrdinaryUse,
        Authentication,
        Switchover,
        Password,
        Restart,
        Settings(Edit),
        BadChangeAndRevert,
        Rebuild,
        Crash,
        Damage,
        NodeLoss,
        Scaling(Edit),
        Sizes(Edit),
        StopAndStart(Edit),
        Exposure,
        Schedule,
        Backup,
        Upgrade(Edit),
        BackupAndRestore,
        Upgrade(Request),
        ArchiveRestore,
        Settings(Request),
        Sizes(Request),
        StopAndStart(Request),
        Scaling(Request),
        RebuildUnderNewName,
        Deletion,
    ];

    pub fn short_lifecycle<E: Engine>() -> Vec<Self> {
        let mut steps = vec![OrdinaryUse, Authentication];
        // An add-on's own scripts set it, which no other engine's lifecycle runs.
        steps.extend(E::ADDON.map(|_| Password));
        steps.extend([StopAndStart(Request), NodeLoss]);
        if E::has(Feature::Authentication) {
            steps.extend([Backup, BackupAndRestore]);
        }
        steps.into_iter().chain([Deletion]).filter(|step| step.applies_to::<E>()).collect()
    }

    pub fn whole_lifecycle<E: Engine>() -> Vec<Self> {
        let is_restored = E::has(Feature::Backups);
        let steps = Self::ALL.into_iter().flat_map(|step| match step {
            // The restored cluster also gets the operations that no edit can make.
            Settings(Request) if is_restored => vec![Switchover, Restart, Exposure, step],
            // One cluster can be upgraded only once.
            Upgrade(Edit) if !is_restored => vec![],
            _ => vec![step],
        });
        steps.filter(|step| step.applies_to::<E>()).collect()
    }

    /// With the steps that it cannot do without.
    pub fn alone(self) -> Vec<Self> {
        match self {
            BackupAndRestore => vec![Backup, self],
            ArchiveRestore => vec![Backup, BackupAndRestore, self],
            _ => vec![self],
        }
    }

    pub fn applies_to<E: Engine>(self) -> bool {
        let has_replicas = E::LAYOUT != Layout::Lone;
        match self {
            Settings(_) | Sizes(_) | StopAndStart(_) | Restart | Crash | NodeLoss | Deletion => true,
            Scaling(_) | Switchover | BadChangeAndRevert | Rebuild => has_replicas,
            OrdinaryUse => E::ORDINARY_USE.is_some(),
            Damage => has_replicas && !E::VITAL_FILES.is_empty(),
            Upgrade(_) => E::MINORS[0] != E::MINORS[1],
            Password => !E::ADMINISTRATOR.is_empty(),
            Exposure => E::LAYOUT != Layout::Sharded,
            // Shards have one template, so one of them cannot take a member of another name.
            RebuildUnderNewName => {
                has_replicas && E::LAYOUT != Layout::Sharded && E::DIALECT == Dialect::KubeBlocks
            }
            Schedule | Backup | BackupAndRestore => E::has(Feature::Backups),
            Authentication => E::has(Feature::Authentication),
            ArchiveRestore => E::has(Feature::Archive),
        }
    }

    pub fn name<E: Engine>(self) -> String {
        let by = |name: &str, way: Way| format!("{name}_by_{}", way.name::<E>());
        match self {
            Settings(way) => by("settings", way),
            Sizes(way) => by("sizes", way),
            StopAndStart(way) => by("stop_and_start", way),
            Scaling(way) => by("scaling", way),
            Upgrade(way) => by("upgrade", way),
            OrdinaryUse => "ordinary_use".into(),
            Authentication => "authentication".into(),
            Switchover => "switchover".into(),
            Password => "password".into(),
            Restart => "restart".into(),
            Exposure => "exposure".into(),
            BadChangeAndRevert => "bad_change_and_revert".into(),
            Rebuild => "rebuild".into(),
            RebuildUnderNewName => "rebuild_under_new_name".into(),
            Crash => "crash".into(),
            Damage => "damage".into(),
            NodeLoss => "node_loss".into(),
            Schedule => "schedule".into(),
            Backup => "backup".into(),
            BackupAndRestore => "backup_and_restore".into(),
            ArchiveRestore => "archive_restore".into(),
            Deletion => "deletion".into(),
        }
    }

    pub fn take<E: Engine>(self, life: &mut Lifecycle<E>) -> LocalBoxFuture<'_, Result<()>> {
        match self {
            Settings(way) => changes::settings(life, way).boxed_local(),
            Sizes(way) => changes::sizes(life, way).boxed_local(),
            StopAndStart(way) => interruptions::stop_and_start(life, way).boxed_local(),
            Scaling(way) => members::scaling(life, way).boxed_local(),
            Upgrade(way) => changes::upgrade(life, way).boxed_local(),
            OrdinaryUse => members::ordinary_use(life).boxed_local(),
            Authentication => changes::authentication(life).boxed_local(),
            Switchover => members::switchover(life).boxed_local(),
            Password => changes::password(life).boxed_local(),
            Restart => members::restart(life).boxed_local(),
            Exposure => changes::exposure(life).boxed_local(),
            BadChangeAndRevert => interruptions::bad_change_and_revert(life).boxed_local(),
            Rebuild => members::rebuild(life).boxed_local(),
            RebuildUnderNewName => members::rebuild_under_new_name(life).boxed_local(),
            Crash => interruptions::crash(life).boxed_local(),
            Damage => interruptions::damage(life).boxed_local(),
            NodeLoss => interruptions::node_loss(life).boxed_local(),
            Schedule => backups::schedule(life).boxed_local(),
            Backup => backups::backup(life).boxed_local(),
            BackupAndRestore => backups::restore(life).boxed_local(),
            ArchiveRestore => backups::restore_archive(life).boxed_local(),
            Deletion => backups::deletion(life).boxed_local(),
        }
    }
}
