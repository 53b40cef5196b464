//! Operating a `postgresql`. That dialect has no requests, so each command is an edit of the manifest.

use anyhow::{Context, Result, bail, ensure};
use ballast_api::{
    Component, Dialect, Existing, labels,
    zalando::{Postgresql, STOPPED_INSTANCES},
};
use ballast_protocol::Takeover;
use jiff::{SignedDuration, Timestamp};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Map, Value, json};

use super::{DryRun, create::gibibytes, flags::Operation, payloads, wait};
use crate::{
    any::AnyCluster,
    output::{self, Data},
    session::{Session, call},
};

pub async fn run(
    session: &Session,
    operation: &Operation,
    found: &AnyCluster,
    components: &[Component],
) -> Result<()> {
    let (common, title) = (operation.common(), found.title());
    let cluster = found
        .postgresql
        .as_deref()
        .filter(|_| found.is_ballasts())
        .with_context(|| format!("Ballast does not run {title}"))?;
    let database = components
        .iter()
        .find(|it| it.spec.pooler.is_none())
        .context("it has no instances yet; `ballast explain` says why")?;
    let mut patch = patch(operation, cluster, database)?;
    check(cluster, &patch, database)?;
    if common.submission.dry_run != DryRun::None {
        return output::print(Data::Yaml.text(&patch)?);
    }
    if let Some(consequence) = operation.consequence() {
        output::confirm(consequence, &cluster.name_any(), common.auto_approve)?;
    }
    patch["metadata"]["uid"] = json!(cluster.uid());
    call(found.api(session).patch(&cluster.name_any(), &PatchParams::default(), &Patch::Merge(patch)))
        .await?;
    output::print(format_args!("{title} changed\n"))?;
    if !common.submission.wait {
        return Ok(());
    }
    // An annotation changes no generation, so only its effect shows that it was seen.
    let before = database.status.clone().unwrap_or_default();
    let old_primary = database.record().and_then(|it| it.assignment.primary_name());
    let has_had_effect = |now: &[Component]| {
        let mut now = now.iter().filter(|it| it.spec.pooler.is_none()).flat_map(|it| &it.status);
        now.all(|now| match operation {
            Operation::Promote { .. } => now.primary.is_some() && now.primary.as_ref() != old_primary,
            Operation::Restart(_) => {
                now.members.iter().all(|new| before.members.iter().all(|old| old.pod_uid != new.pod_uid))
            }
            _ => true,
        })
    };
    wait::for_cluster_and(
        session,
        &format!("pg/{}", cluster.name_any()),
        common.submission.timeout,
        has_had_effect,
    )
    .await
}

fn patch(operation: &Operation, cluster: &Postgresql, database: &Component) -> Result<Value> {
    let count = cluster.spec.number_of_instances.unwrap_or_default();
    let spec = |spec: Value| json!({"spec": spec});
    let annotation = |key: &str, value: String| json!({"metadata": {"annotations": {key: value}}});
    let instances = |count: u32, stopped: Option<u32>| json!({"metadata": {"annotations": {STOPPED_INSTANCES: stopped.map(|it| it.to_string())}}, "spec": {"numberOfInstances": count}});
    Ok(match operation {
        Operation::Stop(_) if count == 0 => bail!("it is stopped already"),
        Operation::Stop(_) => instances(0, Some(count)),
        Operation::Start(_) if count > 0 => bail!("it is not stopped"),
        Operation::Start(_) => {
            let noted = cluster.annotations().get(STOPPED_INSTANCES).and_then(|it| it.parse().ok());
            let recorded = database.record().and_then(|it| u32::try_from(it.assignment.members.len()).ok());
            instances(noted.or(recorded).unwrap_or(1), None)
        }
        // Pods' times are in whole seconds.
        Operation::Restart(_) => {
            annotation(labels::RESTART, format!("{:.0}", Timestamp::now() + SignedDuration::from_secs(1)))
        }
        Operation::ScaleOut { replicas: Some(more), shards: None, offline_instances: None, .. } => {
            instances(count.saturating_add(*more), None)
        }
        Operation::ScaleIn { replicas: Some(fewer), shards: None, online_instances: None, .. } => instances(
            count
                .checked_sub(*fewer)
                .filter(|left| *left > 0)
                .with_context(|| format!("it has {count} instances, and one must stay"))?,
            None,
        ),
        Operation::Vscale { cpu, memory, instance_tpl, .. } if instance_tpl.is_empty() => {
            let amounts =
                [("cpu", cpu.clone()), ("memory", memory.as_deref().map(|it| gibibytes(it).to_string()))];
            let amounts: Map<_, _> = amounts
                .into_iter()
                .filter_map(|(name, amount)| Some((name.into(), amount?.into())))
                .collect();
            spec(json!({"resources": {"requests": amounts, "limits": amounts}}))
        }
        Operation::VolumeExpand { storage, .. } => {
            ensure!(
                gibibytes(storage).bytes() >= database.spec.data_claim.size.bytes(),
                "a volume cannot shrink"
            );
            spec(json!({"volume": {"size": gibibytes(storage)}}))
        }
        Operation::Upgrade { service_version: Some(version), .. } => {
            spec(json!({"postgresql": {"version": version}}))
        }
        Operation::Upgrade { .. } => bail!("give --service-version"),
        Operation::Configure { set, unset, .. } => {
            let set = payloads::parameters(set)?.into_iter().map(|it| (it.key, it.value.0));
            spec(
                json!({"postgresql": {"parameters": Map::from_iter(set.chain(unset.iter().map(|it| (it.clone(), Value::Null))))}}),
            )
        }
        Operation::Promote { .. } if count == 0 => bail!("it is stopped; start it first"),
        Operation::Promote { candidate, .. } => {
            annotation(labels::SWITCHOVER, takeover(database, candidate.as_deref())?.to_string())
        }
        Operation::Expose { .. } => {
            bail!("set enableMasterLoadBalancer and allowedSourceRanges in the manifest")
        }
        Operation::RebuildInstance { .. } => {
            bail!("delete a replica's claim and then its pod, and it is copied afresh")
        }
        Operation::ScaleOut { .. } | Operation::ScaleIn { .. } | Operation::Vscale { .. } => {
            bail!("a postgresql has no shards, instance templates or offline instances")
        }
    })
}

fn takeover(database: &Component, candidate: Option<&str>) -> Result<Takeover> {
    let (status, record) =
        database.status.as_ref().zip(database.record()).context("it has no primary to move")?;
    let replicas = status.members.iter().filter(|it| Some(&it.name) != record.assignment.primary_name());
    // One that is briefly not ready will do: the operator waits until it has caught up, and says so.
    let member = replicas
        .filter(|it| candidate.is_none_or(|name| name == it.name.as_str()))
        .min_by_key(|it| (!it.ready, it.role.is_none()))
        .with_context(|| format!("{} is no replica", candidate.unwrap_or("there")))?;
    Ok(Takeover { member: member.name.clone(), epoch: record.assignment.epoch() })
}

/// An edit that the operator would refuse is not made.
fn check(cluster: &Postgresql, patch: &Value, database: &Component) -> Result<()> {
    let mut edited = serde_json::to_value(cluster)?;
    json_patch::merge(&mut edited, patch);
    let existing = Existing { data: Some(database.spec.version.clone()), ..Existing::of(&database.spec) };
    let lower = |it: &Postgresql| {
        it.lower(&ballast_api::catalogue(), &[(database.name_any(), existing.clone())].into())
    };
    match lower(&serde_json::from_value(edited)?).refusals_beyond(&lower(cluster)).next() {
        Some(refusal) => bail!("{refusal}"),
        None => Ok(()),
    }
}
