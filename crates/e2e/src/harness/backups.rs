//! Taking a backup, and following it.

use anyhow::{Context, Result, ensure};
use ballast_api::{
    Component,
    dataprotection::{Backup, BackupPhase, BackupStatus},
    labels,
};
use jiff::Timestamp;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;

use super::{Database, Engine, Site, eventually};

pub const VERSION: &str = "dataprotection.kubeblocks.io/v1alpha1";

/// A Backup.
pub struct Kept {
    pub site: Site,
    pub name: String,
}

impl Kept {
    pub async fn until(&self, what: &str, holds: impl Fn(&BackupStatus) -> bool) -> Result<BackupStatus> {
        eventually(&format!("{what} of {}", self.name), async || {
            let status = self.site.api::<Backup>().get(&self.name).await?.status.context("no status")?;
            ensure!(
                holds(&status),
                "{:?} {:?}: {:?}",
                status.outline.phase,
                status.time_range,
                status.outline.message
            );
            Ok(status)
        })
        .await
    }

    pub async fn completes(&self) -> Result<BackupStatus> {
        let status = self
            .until("the end", |it| matches!(it.outline.phase, BackupPhase::Completed | BackupPhase::Failed))
            .await?;
        ensure!(status.failure_reason.is_none(), "{} failed: {:?}", self.name, status.failure_reason);
        Ok(status)
    }

    /// Returns the member that is taking it.
    pub async fn is_underway(&self) -> Result<String> {
        let member = |status: &BackupStatus| {
            let attempt = status.record.as_ref()?.group_backups.first()?.attempt.as_ref()?;
            attempt.run_id.as_ref().map(|_| attempt.member.to_string())
        };
        member(&self.until("the start", |it| member(it).is_some()).await?).context("no attempt")
    }

    /// Of an archive. Fails if it has a gap.
    pub async fn reaches(&self, time: Timestamp) -> Result<()> {
        let status = self.until("the range", |it| it.time_range.is_some_and(|it| it.end >= time)).await?;
        ensure!(status.earlier_ranges.is_empty(), "there is a gap after {:?}", status.earlier_ranges);
        Ok(())
    }

    /// Returns what the engine found.
    pub async fn verify(&self) -> Result<String> {
        self.site.ballast(&format!("cluster verify-backup {} --wait", self.name)).await
    }
}

impl Site {
    /// Waits until a cluster's archive can be restored.
    pub async fn archive_of(&self, cluster: &str) -> Result<Kept> {
        let name = eventually("an archive", async || {
            let all: Vec<Backup> = self.list(&format!("app.kubernetes.io/instance={cluster}")).await?;
            // A major upgrade begins another.
            let components: Vec<Component> = self.list(&format!("{}={cluster}", labels::CLUSTER)).await?;
            let current = components.iter().find_map(Component::archive);
            let is_current = |it: &Backup| {
                let location = it.record().and_then(|it| it.location());
                current.as_ref().is_none_or(|current| location.is_some_and(|it| it.is_at(current)))
            };
            Ok(all.iter().find(|it| it.is_archive() && is_current(it)).context("none")?.name_any())
        });
        let archive = Kept { site: self.clone(), name: name.await? };
        archive.until("a range", |it| it.time_range.is_some()).await.map(|_| archive)
    }
}

impl<E: Engine> Database<E> {
    pub async fn begin_backup(&self, name: &str) -> Result<Kept> {
        self.site.ballast(&format!("cluster backup {} --name={name}", self.name)).await?;
        Ok(Kept { site: self.site.clone(), name: name.into() })
    }

    pub async fn back_up(&self, name: &str) -> Result<Kept> {
        let backup = self.begin_backup(name).await?;
        backup.completes().await.map(|_| backup)
    }

    /// No Service leads to it, but for the headless one, and it does not claim to be ready.
    pub async fn is_closed(&self) -> Result<()> {
        let slices: Vec<EndpointSlice> =
            self.site.list(&format!("{},!service.kubernetes.io/headless", self.selector())).await?;
        let mut endpoints = slices.iter().flat_map(|it| &it.endpoints);
        ensure!(
            endpoints.all(|it| it.conditions.as_ref().is_some_and(|it| it.ready == Some(false))),
            "it has an endpoint"
        );
        let conditions = self.summary().await.map(|it| it.conditions).unwrap_or_default();
        ensure!(
            conditions.iter().all(|it| it.type_ != "Ready" || it.status != "True"),
            "it claims to be ready"
        );
        Ok(())
    }
}
