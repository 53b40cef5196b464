//! From a request to its script. Only what an operation really needs is checked: most are the cure
//! for something, and so must work on a cluster that is not well.

use std::collections::{BTreeMap, BTreeSet};

use ballast_api::{
    AnyCluster, Blueprint, Component, ComponentSpec,
    kubeblocks::text,
    operations::{
        self, Goal, OpsRequestSpec, OpsType, RebuildFrom, RequestEffect, RequestTarget, Script, Subject,
        Switchover, each,
    },
};
use ballast_model::{Blocker, Epoch, Format, MemberName, Role, backup::Restore};
use ballast_protocol::{PromotionRequest, Rebuild};
use jiff::Timestamp;
use kube::ResourceExt;

use super::{Observed, resharding};
use crate::backup::lookup::{Lookup, Miss};

pub enum Obstacle {
    Invalid(String),
    /// It could apply to the cluster in another state.
    NotNow(String),
    /// The cluster is expected to get over this by itself, as over a failed readiness probe.
    Transient(String),
    /// The cluster is so new that nothing is known of it yet.
    Unseen(String),
}

pub fn script(observed: &Observed, cluster: &AnyCluster) -> Result<Script, Obstacle> {
    let request = &observed.request.spec;
    let last_valid = || Blueprint {
        components: observed.components.iter().map(|it| (it.name_any(), it.spec.clone())).collect(),
    };
    let lowered = &observed.lower(cluster);
    let before = &lowered.blueprint.clone().unwrap_or_else(last_valid);
    if let Some(refusal) = lowered.refusals().next().filter(|_| before.components.is_empty()) {
        return Err(Obstacle::NotNow(format!("the cluster has never had a valid spec: {refusal}")));
    }
    let (catalogue, existing) = (observed.catalogue, &observed.existing);
    let target = RequestTarget { cluster, lowered, blueprint: before, catalogue, existing };
    let RequestEffect { subjects, edited, lowered } = target.effect(request).map_err(|it| invalid(&it))?;
    if let Some(refusal) = lowered.refusals().next().filter(|_| needs_spec(request)) {
        return Err(Obstacle::NotNow(format!("no edit takes effect while the spec is refused: {refusal}")));
    }
    let after = lowered.blueprint.as_ref().unwrap_or(before);
    let (mut goals, mut reshardings) = (BTreeMap::<String, Goal>::new(), BTreeMap::new());
    for subject in &subjects {
        // Of a leaving shard only its claims may be left.
        let is_there =
            |(name, spec): &(&str, &ComponentSpec)| !spec.is_leaving() || observed.component(name).is_some();
        for (name, spec) in subject.components.iter().copied().filter(is_there) {
            let change = Change { name, before: spec, after: after.components.get(name).unwrap_or(spec) };
            aim(observed, subject, &change, goals.entry(name.to_owned()).or_default())?;
        }
        if subject.entry(&request.horizontal_scaling).is_some_and(|entry| entry.shards.is_some()) {
            let sharding = subject.spec.entry_name();
            reshardings.insert(sharding.to_owned(), resharding::aim(sharding, before, after, &mut goals));
        }
    }
    // Applications reach the database through its poolers, which a stop or a start changes too.
    for (name, spec) in after.components.iter().filter(|(_, spec)| spec.pooler.is_some()) {
        if lowered.blueprint.is_some() && before.components.get(name) != Some(spec) {
            goals.entry(name.clone()).or_default();
        }
    }
    Ok(Script {
        format: Format,
        cluster_uid: cluster.meta().uid.clone().unwrap_or_default(),
        written: observed.now,
        generation: observed.request.metadata.generation,
        edits: operations::diff(cluster, &edited),
        goals,
        reshardings,
        withdrawn: false,
        failure: None,
    })
}

fn invalid(refusals: &[Blocker]) -> Obstacle {
    Obstacle::Invalid(refusals.iter().map(Blocker::to_string).collect::<Vec<_>>().join("\n"))
}

/// Whether it works through the cluster's spec.
pub fn needs_spec(request: &OpsRequestSpec) -> bool {
    match request.type_ {
        OpsType::Restart | OpsType::Switchover => false,
        OpsType::RebuildInstance => each(&request.rebuild_from).iter().any(|it| it.in_place != Some(true)),
        _ => true,
    }
}

pub fn needs_servers(request: &OpsRequestSpec) -> bool {
    match request.type_ {
        OpsType::Restart | OpsType::Reconfiguring | OpsType::Switchover | OpsType::RebuildInstance => true,
        _ => each(&request.horizontal_scaling).iter().any(|entry| entry.shards.is_some()),
    }
}

/// What a request does to one Component's spec.
#[derive(Clone, Copy)]
struct Change<'a> {
    name: &'a str,
    before: &'a ComponentSpec,
    after: &'a ComponentSpec,
}

fn aim(observed: &Observed, subject: &Subject, change: &Change, goal: &mut Goal) -> Result<(), Obstacle> {
    let (request, Change { name, before, after }) = (&observed.request.spec, *change);
    if before.stopped && needs_servers(request) {
        return Err(Obstacle::NotNow(format!("{name} is stopped")));
    }
    let component = || {
        let found = observed.component(name).filter(|it| it.status.is_some());
        found.ok_or_else(|| Obstacle::Unseen(format!("{name} has not been created")))
    };
    goal.sharding = before.shard.as_ref().map(|shard| shard.sharding.clone());
    let [old, new] = [before, after].map(|spec| BTreeSet::from_iter(spec.members(name)));
    goal.members =
        if old == new && request.type_ != OpsType::RebuildInstance { new.clone() } else { &old ^ &new };
    if request.type_ == OpsType::Restart {
        let members = component()?.status.iter().flat_map(|status| &status.members);
        goal.requests.restart = members.filter_map(|member| member.pod_uid.clone()).collect();
    }
    let onlined = subject.entry(&request.horizontal_scaling).and_then(|entry| entry.scale_out.as_ref());
    if let Some(absent) = onlined.and_then(|out| {
        each(&out.offline_instances_to_online).iter().find(|it| !new.contains(&it.as_str().into()))
    }) {
        return Err(Obstacle::Invalid(format!(
            "lower ordinals are free, so {absent} would not get a pod; add more replicas"
        )));
    }
    if let Some(entry) = subject.entry(&request.expose) {
        goal.members.clear();
        goal.services.extend(
            entry.services.iter().map(|it| format!("{}-{}", request.cluster(), entry.service_name(it))),
        );
    }
    if let Some(entry) = subject.entry(&request.switchover) {
        if goal.requests.switchover.replace(promotion(observed, entry, component()?)?).is_some() {
            return Err(Obstacle::Invalid(format!("{name} is listed twice")));
        }
        goal.members = [entry.instance_name.trim().into()].into();
    }
    if let Some(entry) = subject.entry(&request.rebuild_from) {
        let mut own = entry.clone();
        own.instances.retain(|it| before.shard.is_none() || it.name.starts_with(&format!("{name}-")));
        goal.requests.rebuild.extend(rebuilds(observed, &own, component()?, &new - &old)?);
        goal.members.extend(goal.requests.rebuild.keys().cloned());
    }
    Ok(())
}

fn promotion(
    observed: &Observed,
    entry: &Switchover,
    component: &Component,
) -> Result<PromotionRequest, Obstacle> {
    let (status, old) = (component.status.clone().unwrap_or_default(), entry.instance_name.trim());
    let members = component.spec.members(&component.name_any());
    if let Some(stranger) =
        text(&entry.candidate_name).into_iter().chain([old]).find(|it| !members.contains(&(*it).into()))
    {
        return Err(Obstacle::Invalid(format!("{stranger} is no member of {}", component.name_any())));
    }
    if text(&entry.candidate_name) == Some(old) || members.len() == 1 {
        return Err(Obstacle::Invalid(format!("{old} has no other member to hand over to")));
    }
    let Some((primary, record)) = status.primary.as_ref().zip(status.record.as_ref()) else {
        return Err(Obstacle::Transient("no primary serves".into()));
    };
    if primary.as_str() != old {
        // It may have given the role up while the request was queued. The request's time is in whole seconds.
        let asked = observed.request.creation_timestamp();
        let is_later =
            |at: Timestamp| asked.as_ref().is_some_and(|asked| at.as_second() > asked.0.as_second());
        let Some(change) =
            record.primary_changes.iter().rfind(|it| it.from.as_str() == old && is_later(it.at))
        else {
            return Err(Obstacle::NotNow(format!(
                "instanceName names the pod that gives up its role, and the primary is {primary}, not {old}"
            )));
        };
        if text(&entry.candidate_name).is_none_or(|it| it == primary.as_str()) {
            // A promotion from an epoch that has ended asks for nothing, and counts as done.
            return Ok(PromotionRequest {
                member: primary.clone(),
                epoch: Epoch(change.epoch.0.saturating_sub(1)),
            });
        }
    }
    let any = status
        .members
        .iter()
        .find(|it| it.role == Some(Role::Secondary) && it.ready)
        .map(|it| it.name.clone());
    let member = text(&entry.candidate_name).map(MemberName::from).or(any);
    Ok(PromotionRequest {
        member: member.ok_or(Obstacle::Transient("no replica has caught up".into()))?,
        epoch: record.assignment.epoch(),
    })
}

/// `successors` are the names that take the place of those that go offline.
fn rebuilds(
    observed: &Observed,
    entry: &RebuildFrom,
    component: &Component,
    successors: BTreeSet<MemberName>,
) -> Result<BTreeMap<MemberName, Rebuild>, Obstacle> {
    if component.spec.replicas as usize <= entry.instances.len() {
        return Err(Obstacle::Invalid("a member is rebuilt from another, and none would be left".into()));
    }
    let seed = text(&entry.backup_name).map(|name| seed(observed, name, component)).transpose()?.flatten();
    let (mut rebuilds, mut successors) = (BTreeMap::new(), successors.into_iter());
    for instance in &entry.instances {
        let (name, node) =
            (instance.name.as_str().into(), text(&instance.target_node_name).map(str::to_owned));
        let member = component
            .member(&name)
            .ok_or_else(|| Obstacle::Invalid(format!("{name} is no member of {}", component.name_any())))?;
        let is_healthy =
            member.ready && (member.role.is_some() || !component.spec.has_roles(observed.catalogue));
        if is_healthy && observed.request.spec.force != Some(true) {
            return Err(Obstacle::NotNow(format!(
                "{name} is healthy; set force to erase its volume all the same"
            )));
        }
        rebuilds.extend(match entry.in_place {
            Some(true) => Some((name, Rebuild { claim: member.claim_uid.clone(), node, seed: seed.clone() })),
            _ => successors
                .next()
                .map(|successor| (successor, Rebuild { claim: None, node, seed: seed.clone() })),
        });
    }
    Ok(rebuilds)
}

fn seed(observed: &Observed, backup: &str, component: &Component) -> Result<Option<Restore>, Obstacle> {
    let index =
        observed.index.as_ref().ok_or(Obstacle::Invalid("the chart's value backups is off".into()))?;
    Lookup { index, catalogue: observed.catalogue, now: observed.now }.seed(backup, component).map_err(
        |miss| match miss {
            Miss::NotYet(why) => Obstacle::NotNow(why),
            Miss::Never(why) => Obstacle::Invalid(why),
        },
    )
}
