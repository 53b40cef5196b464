//! Operating a `postgresql` where Ballast serves no OpsRequests. The command then makes the request's edit itself.

use anyhow::{Context, Result, anyhow, bail, ensure};
use ballast_api::{
    AnyCluster, Component, Dialect, Existing, labels,
    operations::{OpsRequestSpec, OpsType, RequestTarget, each},
    without_nulls,
    zalando::Postgresql,
};
use ballast_protocol::{PromotionRequest, list};
use jiff::{SignedDuration, Timestamp};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{DryRun, Submission, wait};
use crate::{
    output::{self, Data},
    overview::Overview,
    session::{Session, call},
};

/// An OpsRequest CRD proves nothing: it may be KubeBlocks' own, or left from an earlier installation.
pub fn is_needed(components: &[Component]) -> bool {
    components.iter().flat_map(|it| &it.status).any(|it| it.ignores_ops_requests)
}

pub async fn run(
    session: &Session,
    cluster: &AnyCluster,
    components: &[Component],
    request: &OpsRequestSpec,
    submission: &Submission,
) -> Result<()> {
    let refusal =
        "Ballast serves no OpsRequests here; edit the Cluster, or set the chart's opsRequests to true";
    ensure!(matches!(cluster, AnyCluster::Zalando(_)), refusal);
    let database =
        components.iter().find(|it| it.spec.pooler.is_none()).context("it has no instances yet")?;
    let mut patch = patch(cluster, database, request)?;
    if submission.dry_run != DryRun::None {
        return output::print(Data::Yaml.text(&patch)?);
    }
    // A namesake that was created meanwhile must not get the edit.
    let same_cluster = json!({"op": "test", "path": "/metadata/uid", "value": cluster.meta().uid});
    patch.0.insert(0, serde_json::from_value(same_cluster)?);
    call(session.api::<Postgresql>().patch(
        &cluster.name(),
        &PatchParams::default(),
        &Patch::<()>::Json(patch),
    ))
    .await?;
    output::print(format_args!("{} changed\n", cluster.title()))?;
    if !submission.wait {
        return Ok(());
    }
    // An annotation changes no generation, so only its effect shows that it was seen.
    let before = database.status.clone().unwrap_or_default();
    let has_had_effect = |now: &[Component]| {
        let mut now = now.iter().filter(|it| it.spec.pooler.is_none()).flat_map(|it| &it.status);
        now.all(|now| match request.type_ {
            OpsType::Switchover => now.primary.is_some() && now.primary != before.primary,
            OpsType::Restart => {
                now.members.iter().all(|new| before.members.iter().all(|old| old.pod_uid != new.pod_uid))
            }
            _ => true,
        })
    };
    let name = format!("{}{}", Postgresql::NAME_PREFIX, cluster.name());
    wait::for_cluster_and(session, &name, submission.timeout, has_had_effect).await
}

fn patch(cluster: &AnyCluster, database: &Component, request: &OpsRequestSpec) -> Result<json_patch::Patch> {
    let (catalogue, mut existing) = (&ballast_api::catalogue(), Existing::of_component(database));
    existing.data = Some(database.data_version().clone());
    let existing = &[(database.name_any(), existing)].into();
    let lowered = &cluster.lower(catalogue, existing);
    let blueprint =
        lowered.blueprint.as_ref().context("its manifest is refused; `ballast explain` says why")?;
    let target = RequestTarget { cluster, lowered, blueprint, catalogue, existing };
    let mut edited = target.effect(request).map_err(|refusals| anyhow!(list(refusals)))?.edited;
    let mut annotate =
        |key: &str, value| edited.meta_mut().annotations.get_or_insert_default().insert(key.into(), value);
    match request.type_ {
        // Pods' times are in whole seconds.
        OpsType::Restart => {
            annotate(labels::RESTART, format!("{:.0}", Timestamp::now() + SignedDuration::from_secs(1)))
        }
        OpsType::Switchover => annotate(labels::SWITCHOVER, promotion(database, request)?.to_string()),
        OpsType::RebuildInstance => {
            bail!("delete a replica's claim and then its pod, and it is copied afresh")
        }
        _ => None,
    };
    Ok(json_patch::diff(&without_nulls(cluster), &without_nulls(&edited)))
}

fn promotion(database: &Component, request: &OpsRequestSpec) -> Result<PromotionRequest> {
    let candidate = each(&request.switchover).iter().find_map(|it| it.candidate_name.as_deref());
    let (status, record) =
        database.status.as_ref().zip(database.record()).context("it has no primary to move")?;
    let replicas = status.members.iter().filter(|it| Some(&it.name) != record.assignment.primary_name());
    // One that is briefly not ready will do: the operator waits until it has caught up, and says so.
    let member = replicas
        .filter(|it| candidate.is_none_or(|name| name == it.name.as_str()))
        .min_by_key(|it| (!it.ready, it.role.is_none()))
        .with_context(|| format!("{} is no replica", candidate.unwrap_or("there")))?;
    Ok(PromotionRequest { member: member.name.clone(), epoch: record.assignment.epoch() })
}
