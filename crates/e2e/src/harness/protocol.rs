//! Looking at, and interfering with, the failover protocol of one cluster.

use anyhow::{Context, Result, ensure};
use ballast_link::Identity;
use ballast_model::{Password, Tls};
use ballast_protocol::{Assignment, appointed::AppointedPhase};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use rustix::process::Signal;

use super::{Database, Engine, Process, eventually};

impl<E: Engine> Database<E> {
    pub async fn pod(&self, member: &str) -> Result<Pod> {
        Ok(self.site.api::<Pod>().get(member).await?)
    }

    /// What its agents prove themselves with.
    pub async fn identity(&self) -> Result<Identity> {
        let secret = format!("{}-ballast", self.component_name());
        let file = async |key| self.site.secret(&secret, key).await;
        Ok(Identity(Tls {
            authorities: file("ca.crt").await?,
            certificate: file("tls.crt").await?,
            key: Password::new(file("tls.key").await?),
        }))
    }

    pub async fn replicas(&self) -> Result<Vec<String>> {
        let primary = self.primary().await?;
        Ok(self.pods().await?.iter().map(ResourceExt::name_any).filter(|name| *name != primary).collect())
    }

    pub async fn assignment(&self) -> Result<Assignment> {
        Ok(self.component().await?.record.context("no record")?.assignment)
    }

    /// Waits for the record to show that the primary of `before` was replaced. Status may show that only for a
    /// moment, because a shard's primary moves back if its successor shares a node with another shard's.
    pub async fn has_replaced_primary(&self, before: &Assignment) -> Result<()> {
        eventually("a change of primary", async || {
            let primary_changes = self.component().await?.record.context("no record")?.primary_changes;
            let mut later = primary_changes.iter().filter(|it| it.epoch > before.epoch());
            ensure!(later.any(|it| Some(&it.to) != before.primary_name()), "{primary_changes:?}");
            Ok(())
        })
        .await
    }

    /// How many replicas are synchronous, or 0 while the quorum or the primary is changing.
    pub async fn synchronous_count(&self) -> Result<usize> {
        let assignment = self.assignment().await?;
        let Some(state) =
            assignment.appointed().filter(|it| it.phase == AppointedPhase::Serving && it.outgoing.is_empty())
        else {
            return Ok(0);
        };
        Ok(state.quorum.members.iter().filter(|it| **it != state.primary).count())
    }

    /// Waits until both the record and the primary count this many synchronous replicas.
    pub async fn has_synchronous_replicas(&self, count: usize) -> Result<()> {
        eventually(&format!("{count} synchronous replicas"), async || {
            ensure!(
                self.synchronous_count().await? == count,
                "{:?}",
                self.component().await?.summary.message
            );
            let counted = self.try_connect().await?.synchronous_replicas().await?;
            ensure!(counted == count, "the primary counts {counted}");
            Ok(())
        })
        .await
    }

    /// Waits until the cluster is whole and, where Ballast picks the synchronous replicas, until every replica is one.
    pub async fn can_lose_a_member(&self) -> Result<()> {
        self.running().await?;
        if E::IS_SYNCHRONOUS && !E::ANY_MEMBER_WRITES && E::ADDON.is_none() {
            self.has_synchronous_replicas(self.replicas().await?.len()).await?;
        }
        Ok(())
    }

    /// `request` is an annotation as kubectl takes it, without its prefix.
    pub async fn request(&self, request: &str) -> Result<()> {
        self.site
            .kubectl(&[
                "annotate",
                "--overwrite",
                E::DIALECT.kind(),
                &self.name,
                &format!("ballast.dev/{request}"),
            ])
            .await
            .map(drop)
    }

    pub async fn switch_over_to(&self, member: &str) -> Result<()> {
        eventually("the switchover", async || {
            if self.primary().await? != member {
                self.request(&format!("switchover={member}@{}", self.assignment().await?.epoch())).await?;
            }
            ensure!(self.primary().await? == member, "another is primary");
            Ok(())
        })
        .await
    }

    pub async fn exec(&self, member: &str, command: &[&str]) -> Result<String> {
        self.site.kubectl(&[&["exec", member, "-c", E::CONTAINER, "--"], command].concat()).await
    }

    /// Waits for words in the log of a member's running container.
    pub async fn logs(&self, member: &str, words: &str) -> Result<()> {
        eventually(&format!("{words:?} in the log of {member}"), async || {
            ensure!(
                self.site.kubectl(&["logs", member, "-c", E::CONTAINER]).await?.contains(words),
                "not so far"
            );
            Ok(())
        })
        .await
    }

    /// Kills a member's server, and waits until another answers in its place.
    pub async fn crash(&self, member: &str) -> Result<()> {
        let server = async || Process::server::<E>(&self.pod(member).await?);
        let killed = server().await?;
        killed.signal(Signal::KILL)?;
        eventually(&format!("a new server on {member}"), async || {
            ensure!(server().await? != killed, "the old one still runs");
            self.connect_member(member).await?.outlook().await.map(drop)
        })
        .await
    }

    /// Stops a member dead, empties its volume and lets its container start again.
    pub async fn wipe(&self, pod: &Pod) -> Result<()> {
        self.wipe_folder(pod, E::DATA_PATH).await
    }

    pub async fn wipe_folder(&self, pod: &Pod, folder: &str) -> Result<()> {
        tamper(pod, |watchdog| watchdog.empty_folder(folder)).await
    }

    /// Like [`Database::wipe`], but it leaves files that the server cannot open.
    pub async fn damage(&self, pod: &Pod) -> Result<()> {
        tamper(pod, |watchdog| watchdog.damage_files(E::DATA_PATH, E::VITAL_FILES)).await
    }
}

async fn tamper(pod: &Pod, change: impl Fn(&Process) -> Result<()>) -> Result<()> {
    let watchdog = Process::watchdog(pod)?;
    for process in Process::all_in(pod)?.iter().filter(|process| !process.has_name(0, "pause")) {
        // A backend may have ended by itself.
        let _ = process.signal(Signal::STOP);
    }
    eventually("the change to the files", async || change(&watchdog)).await?;
    watchdog.signal(Signal::KILL)
}
