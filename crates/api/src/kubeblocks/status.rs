//! A cluster's state in KubeBlocks' words.

use std::{collections::BTreeMap, sync::LazyLock};

use ballast_model::{Blocker, Code, MemberName, Severity, backup::Replay};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Condition, jiff::Timestamp};
use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Cluster;
use crate::{
    Catalogue, Component, Conditions, Dialect, Existing, Lowered, Phase, Summary,
    commands::{commands, complete},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterStatus {
    #[serde(flatten)]
    pub summary: Summary,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub components: BTreeMap<String, ComponentSummary>,
    /// Each stands for all of its shards.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub shardings: BTreeMap<String, ComponentSummary>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ComponentSummary {
    #[schemars(with = "String")]
    pub phase: Phase,
    /// Evidence, by the object that it is about.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub message: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    pub up_to_date: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primary: Option<MemberName>,
    /// As the primary's server states it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_version: Option<String>,
}

impl Dialect for Cluster {
    type Status = ClusterStatus;
    const FINALIZER: &str = super::FINALIZER;

    fn lower(&self, catalogue: &Catalogue, existing: &BTreeMap<String, Existing>) -> Lowered {
        super::lower(self, catalogue, existing)
    }

    fn stored_status(&self) -> Option<&ClusterStatus> {
        self.status.as_ref()
    }

    fn summary(&self) -> Option<Summary> {
        Some(self.status.as_ref()?.summary.clone())
    }

    fn next_status(
        &self,
        components: &[&Component],
        blockers: Vec<Blocker>,
        now: Timestamp,
    ) -> (ClusterStatus, Summary) {
        let status = status(self, components, blockers, now);
        (status.clone(), status.summary)
    }

    fn status_from(summary: Summary) -> ClusterStatus {
        ClusterStatus { summary, ..ClusterStatus::default() }
    }
}

/// `blockers` are the cluster's own; its Components' are added here.
pub fn status(
    cluster: &Cluster,
    components: &[&Component],
    blockers: Vec<Blocker>,
    now: Timestamp,
) -> ClusterStatus {
    status_of(cluster, components, blockers, now)
}

pub(crate) fn status_of<D: Dialect>(
    cluster: &D,
    components: &[&Component],
    mut blockers: Vec<Blocker>,
    now: Timestamp,
) -> ClusterStatus {
    let (generation, previous) = (cluster.meta().generation, cluster.summary().unwrap_or_default());
    let own = blockers.iter().map(Blocker::severity).min();
    let (mut summaries, mut shards) = (BTreeMap::new(), BTreeMap::<String, Vec<ComponentSummary>>::new());
    for component in components {
        let (name, summary) = (component.spec.entry_name().to_owned(), summarize(component, generation, own));
        match component.spec.shard {
            Some(_) => shards.entry(name).or_default().push(summary),
            None => drop(summaries.insert(name, summary)),
        }
    }
    let shardings: BTreeMap<_, _> =
        shards.into_iter().map(|(name, all)| (name, together(&all, own))).collect();
    let phases: Vec<Phase> =
        summaries.values().chain(shardings.values()).map(|summary| summary.phase).collect();
    let phase = match (own, combine(&phases)) {
        _ if cluster.meta().deletion_timestamp.is_some() && !has(&blockers, Code::DeletionProtected) => {
            Phase::Deleting
        }
        _ if phases.is_empty()
            && (has(&blockers, Code::InvalidSpec) || has(&blockers, Code::RestoreFailed)) =>
        {
            Phase::Failed
        }
        _ if takes_no_writes(components) => Phase::Failed,
        (Some(Severity::Fault), Phase::Running) if !has(&blockers, Code::DeletionProtected) => {
            Phase::Abnormal
        }
        (Some(Severity::Progress), Phase::Running | Phase::Stopped) => Phase::Updating,
        (_, phase) => phase,
    };
    let statuses = || components.iter().filter_map(|component| component.status.as_ref());
    blockers.extend(statuses().flat_map(|status| status.summary.blockers.iter().cloned()));
    blockers.extend(components.iter().filter_map(|component| unexplained(component)));
    if !matches!(phase, Phase::Running | Phase::Stopped) && !holds_up(&blockers) {
        let (object, evidence) =
            (format!("{}/{}", D::kind(&()), cluster.name_any()), "its Components are being made or removed");
        blockers.push(Blocker::new(Code::Reconciling, object, evidence));
    }
    let commands = commands::<D>(&cluster.namespace().unwrap_or_default(), &cluster.name_any());
    let blockers = blockers.into_iter().map(|blocker| complete(&commands, blocker)).collect();
    let available = !components.is_empty()
        && statuses().filter(|it| it.summary.is_true("Available")).count() == components.len();
    let mut summary = Summary::new(generation, phase, blockers, &previous, now);
    let build = Conditions { previous: &previous, generation, now };
    summary.conditions = conditions(&build, &summary, available);
    summary.conditions.extend(components.iter().find_map(|it| restored(&build, it)));
    ClusterStatus { summary, components: summaries, shardings }
}

/// Poolers and watchers serve nobody by themselves, so that they run makes no outage a partial one.
fn takes_no_writes(components: &[&Component]) -> bool {
    static BUILT_IN: LazyLock<Catalogue> = LazyLock::new(crate::catalogue);
    let databases = components.iter().filter(|it| {
        it.spec.pooler.is_none()
            && BUILT_IN.definition(&it.spec.definition).is_none_or(|it| it.replication.watches().is_none())
    });
    let phases: Vec<Phase> =
        databases.map(|it| it.status.as_ref().map(|it| it.summary.phase).unwrap_or_default()).collect();
    phases.contains(&Phase::Failed)
        && phases.iter().all(|phase| matches!(phase, Phase::Failed | Phase::Stopped))
}

/// For a Component that is not done, and whose own status does not say why.
fn unexplained(component: &Component) -> Option<Blocker> {
    let evidence = match component.current_summary() {
        Some(summary)
            if matches!(summary.phase, Phase::Running | Phase::Stopped) || holds_up(&summary.blockers) =>
        {
            return None;
        }
        Some(summary) => format!("it is {:?}", summary.phase),
        None => "the operator has yet to act on its latest spec".to_owned(),
    };
    Some(Blocker::new(Code::Reconciling, format!("Component/{}", component.name_any()), evidence))
}

fn holds_up(blockers: &[Blocker]) -> bool {
    blockers.iter().any(|blocker| blocker.severity() != Severity::Notice)
}

fn has(blockers: &[Blocker], code: Code) -> bool {
    blockers.iter().any(|blocker| blocker.code == code)
}

fn summarize(
    component: &Component,
    generation: Option<i64>,
    cluster_blocked: Option<Severity>,
) -> ComponentSummary {
    let status = component.status.clone().unwrap_or_default();
    let is_current = component.current_summary().is_some();
    let is_settled = matches!(status.summary.phase, Phase::Running | Phase::Stopped);
    ComponentSummary {
        phase: if is_settled && !is_current { Phase::Updating } else { status.summary.phase },
        message: status.summary.blockers.into_iter().rev().map(|it| (it.object, it.evidence)).collect(),
        observed_generation: generation,
        up_to_date: is_current && is_settled && cluster_blocked.is_none_or(|it| it == Severity::Notice),
        primary: status.primary,
        running_version: status.running_version,
    }
}

fn together(shards: &[ComponentSummary], cluster_blocked: Option<Severity>) -> ComponentSummary {
    let first = shards.first().cloned().unwrap_or_default();
    ComponentSummary {
        phase: match combine(&shards.iter().map(|shard| shard.phase).collect::<Vec<_>>()) {
            // Shards that run may still be moving data between them.
            Phase::Running if cluster_blocked == Some(Severity::Progress) => Phase::Updating,
            phase => phase,
        },
        message: shards.iter().flat_map(|shard| shard.message.clone()).collect(),
        observed_generation: first.observed_generation,
        up_to_date: shards.iter().all(|shard| shard.up_to_date),
        primary: None,
        running_version: first
            .running_version
            .filter(|version| shards.iter().all(|shard| shard.running_version.as_ref() == Some(version))),
    }
}

/// KubeBlocks' rule: the first match wins.
fn combine(phases: &[Phase]) -> Phase {
    use Phase::*;
    let all_among = |allowed: &[Phase]| phases.iter().all(|phase| allowed.contains(phase));
    match () {
        () if all_among(&[Creating]) => Creating,
        () if all_among(&[Stopped]) => Stopped,
        () if all_among(&[Running, Stopped]) => Running,
        () if all_among(&[Creating, Running, Stopped, Updating, Deleting]) || phases.contains(&Starting) => {
            Updating
        }
        () if phases.contains(&Stopping) => Stopping,
        () if all_among(&[Failed]) => Failed,
        () => Abnormal,
    }
}

/// Of a cluster that was restored from an archive.
fn restored(build: &Conditions, component: &Component) -> Option<Condition> {
    let restore = component.spec.bootstrap.origin.restore().filter(|_| component.is_independent())?;
    let message = match restore.replay {
        Replay::Until(time) => format!("it has the commits up to {time}"),
        Replay::Available => format!("it has every commit from before {:.0}", restore.through?),
        Replay::Nothing => return None,
    };
    Some(Condition { message, ..build.met("Restored", "ArchiveReplayed") })
}

fn conditions(build: &Conditions, summary: &Summary, available: bool) -> Vec<Condition> {
    let unless = |kind: &str, codes: &[Code], succeeded: &str, failed: &str| {
        let causes = summary.blockers.iter().filter(|it| codes.contains(&it.code)).map(Blocker::to_string);
        match causes.collect::<Vec<_>>().join("\n") {
            message if message.is_empty() => build.met(kind, succeeded),
            message => build.unmet(kind, failed, &message),
        }
    };
    let why_not = summary.message.as_deref().unwrap_or_default();
    vec![
        unless("ProvisioningStarted", &[Code::InvalidSpec], "PreCheckSucceed", "PreCheckFailed"),
        unless(
            "ApplyResources",
            &[Code::QuotaExceeded, Code::RequestRefused, Code::ForeignObject],
            "ApplyResourcesSucceed",
            "ApplyResourcesFailed",
        ),
        match summary.phase {
            Phase::Running => build.met("Ready", "ClusterReady"),
            _ => build.unmet("Ready", "ComponentsNotReady", why_not),
        },
        build.explained("Available", available, summary),
        // Ready's reason is KubeBlocks'. This one's is the blocker's code, even while clients are served.
        build.explained("Settled", matches!(summary.phase, Phase::Running | Phase::Stopped), summary),
    ]
}
