//! Why a repository's gateway does not work.

use ballast_api::{dataprotection::BackupRepo, labels};
use ballast_model::{Blocker, Code};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube::ResourceExt;

use super::catalogue::object;
use crate::{backup::verification::words, pod};

/// A gateway that is younger may not be behind its Service yet.
const STARTING: SignedDuration = SignedDuration::from_secs(20);

/// What was found out about a repository's gateway.
pub struct Check<'a> {
    pub wanted: &'a Deployment,
    pub pods: &'a [Pod],
    /// Why its claim is not bound.
    pub claim_note: Option<String>,
    /// Of writing an object, reading it and deleting it.
    pub outcome: Result<(), String>,
}

impl Check<'_> {
    pub fn blocker(&self, repo: &BackupRepo, now: Timestamp) -> Option<Blocker> {
        let template = self.wanted.spec.as_ref().and_then(|it| it.template.metadata.as_ref());
        let inputs = template.and_then(|it| it.annotations.as_ref()?.get(labels::INPUTS));
        let staying = self.pods.iter().filter(|it| it.metadata.deletion_timestamp.is_none());
        let (current, outdated): (Vec<_>, Vec<_>) =
            staying.partition(|it| it.annotations().get(labels::INPUTS) == inputs);
        if self.outcome.is_ok() && outdated.is_empty() {
            return None;
        }
        let newest = current.into_iter().max_by_key(|it| it.creation_timestamp());
        let born = newest.and_then(|it| it.creation_timestamp()).or(repo.creation_timestamp());
        let is_young = born.is_some_and(|it| now.duration_since(it.0) < STARTING);
        let is_idle = newest.and_then(|it| it.status.as_ref()?.phase.as_deref()) != Some("Running");
        let unready_on = newest
            .filter(|it| !is_young && pod::readiness(it) == Some(false))
            .and_then(|it| it.spec.as_ref()?.node_name.as_ref());
        let is_down = unready_on.is_some() || is_idle;
        let why = match (newest.and_then(words), &self.outcome) {
            (Some(why), _) => {
                format!("its gateway: {}", self.claim_note.as_ref().filter(|_| is_idle).unwrap_or(&why))
            }
            _ if newest.is_none() => format!("the Deployment {} has made no pod", self.wanted.name_any()),
            _ if let Some(node) = unready_on => format!("its gateway, on {node}, is not ready"),
            (_, Err(why)) if !is_idle && outdated.is_empty() => why.clone(),
            _ => "its gateway is starting".into(),
        };
        let blocker = Blocker::new(
            if is_young { Code::PodStarting } else { Code::RepositoryFailed },
            object(repo),
            why,
        );
        let mut volumes = self
            .wanted
            .spec
            .iter()
            .flat_map(|it| &it.template.spec)
            .flat_map(|it| it.volumes.iter().flatten());
        let has_claim = volumes.any(|it| it.persistent_volume_claim.is_some());
        Some(match has_claim && is_down && !is_young {
            true => blocker.with_remedy(
                "Have the gateway run: bring back the node of its claim, or correct the BackupRepo. If the claim is \
                lost, so are its backups: make another repository, and name it in each cluster's backup.repoName.",
            ),
            false => blocker,
        })
    }
}
