//! From a request to its script. Only what an operation really needs is checked: most are the cure
//! for something, and so must work on a cluster that is not well.

use std::collections::{BTreeMap, BTreeSet};

use ballast_api::{
    Blueprint, Component, ComponentSpec,
    kubeblocks::{Cluster, text},
    operations::{self, Goal, OpsRequestSpec, OpsType, RebuildFrom, Script, Subject, Switchover, each},
};
use ballast_model::{Blocker, Code, Format, MemberName, Rebuild, Role, Takeover};
use kube::ResourceExt;

use super::Observed;

pub enum Obstacle {
    Invalid(String),
    /// It could apply to the cluster in another state.
    NotNow(String),
    /// The cluster is so new that nothing is known of it yet.
    Unseen(String),
}

pub fn script(observed: &Observed, cluster: &Cluster) -> Result<Script, Obstacle> {
    let request = &observed.request.spec;
    let last_valid = || Blueprint {
        components: observed.components.iter().map(|it| (it.name_any(), it.spec.clone())).collect(),
    };
    let lowered = observed.lower(cluster);
    let before = lowered.blueprint.unwrap_or_else(last_valid);
    if let Some(refusal) =
        lowered.findings.iter().find(|it| it.code == Code::InvalidSpec && before.components.is_empty())
    {
        return Err(Obstacle::NotNow(format!("the cluster has never had a valid spec: {refusal}")));
    }
    let subjects = Subject::all(request, &before).map_err(|it| invalid(&[it]))?;
    let edited =
        operations::edited(request, cluster, &subjects, observed.catalogue).map_err(|it| invalid(&it))?;
    if let Some(refusal) = new_refusal(observed, cluster, &edited) {
        return Err(invalid(&[refusal]));
    }
    let lowered = observed.lower(&edited);
    if let Some(refusal) =
        lowered.findings.iter().find(|it| it.code == Code::InvalidSpec && needs_spec(request))
    {
        return Err(Obstacle::NotNow(format!("no edit takes effect while the spec is refused: {refusal}")));
    }
    let after = lowered.blueprint.unwrap_or_else(|| before.clone());
    let mut goals = BTreeMap::<String, Goal>::new();
    for subject in &subjects {
        let after = after.components.get(&subject.name).unwrap_or(subject.spec);
        aim(observed, subject, after, goals.entry(subject.name.clone()).or_default())?;
    }
    Ok(Script {
        format: Format,
        cluster_uid: cluster.uid().unwrap_or_default(),
        written: observed.now,
        generation: observed.request.metadata.generation,
        edits: operations::diff(cluster, &edited),
        goals,
        withdrawn: false,
        failure: None,
    })
}

fn invalid(refusals: &[Blocker]) -> Obstacle {
    Obstacle::Invalid(refusals.iter().map(Blocker::to_string).collect::<Vec<_>>().join("\n"))
}

/// What an edit would make wrong with a cluster that was not wrong before.
pub fn new_refusal(observed: &Observed, before: &Cluster, after: &Cluster) -> Option<Blocker> {
    let known = observed.lower(before).findings;
    observed.lower(after).findings.into_iter().find(|it| it.code == Code::InvalidSpec && !known.contains(it))
}

/// Whether it works through the cluster's spec.
pub fn needs_spec(request: &OpsRequestSpec) -> bool {
    match request.type_ {
        OpsType::Restart | OpsType::Switchover => false,
        OpsType::RebuildInstance => each(&request.rebuild_from).iter().any(|it| it.in_place != Some(true)),
        _ => true,
    }
}

pub fn needs_servers(kind: OpsType) -> bool {
    matches!(kind, OpsType::Restart | OpsType::Reconfiguring | OpsType::Switchover | OpsType::RebuildInstance)
}

fn aim(
    observed: &Observed,
    subject: &Subject,
    after: &ComponentSpec,
    goal: &mut Goal,
) -> Result<(), Obstacle> {
    let (request, name) = (&observed.request.spec, &subject.name);
    if subject.spec.stopped && needs_servers(request.type_) {
        return Err(Obstacle::NotNow(format!("{name} is stopped")));
    }
    let component = || {
        let found = observed.components.iter().find(|it| it.name_any() == *name && it.status.is_some());
        found.copied().ok_or_else(|| Obstacle::Unseen(format!("{name} has not been created")))
    };
    let [old, new] = [subject.spec, after].map(|spec| BTreeSet::from_iter(spec.members(name)));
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
            entry.services.iter().map(|it| format!("{}-{}", request.cluster_name, entry.service_name(it))),
        );
    }
    if let Some(entry) = subject.entry(&request.switchover) {
        goal.requests.switchover = Some(takeover(entry, component()?)?);
        goal.members = [entry.instance_name.trim().into()].into();
    }
    if let Some(entry) = subject.entry(&request.rebuild_from) {
        goal.requests.rebuild = rebuilds(entry, component()?, &new - &old, request.force == Some(true))?;
        goal.members.extend(goal.requests.rebuild.keys().cloned());
    }
    Ok(())
}

fn takeover(entry: &Switchover, component: &Component) -> Result<Takeover, Obstacle> {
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
        return Err(Obstacle::NotNow("no primary serves".into()));
    };
    if primary.as_str() != old {
        return Err(Obstacle::NotNow(format!(
            "instanceName names the pod that gives up its role, and the primary is {primary}, not {old}"
        )));
    }
    let any = status
        .members
        .iter()
        .find(|it| it.role == Some(Role::Secondary) && it.ready)
        .map(|it| it.name.clone());
    let member = text(&entry.candidate_name).map(MemberName::from).or(any);
    Ok(Takeover {
        member: member.ok_or(Obstacle::NotNow("no replica has caught up".into()))?,
        epoch: record.assignment.epoch(),
    })
}

/// `successors` are the names that take the place of those that go offline.
fn rebuilds(
    entry: &RebuildFrom,
    component: &Component,
    successors: BTreeSet<MemberName>,
    is_forced: bool,
) -> Result<BTreeMap<MemberName, Rebuild>, Obstacle> {
    if component.spec.replicas as usize <= entry.instances.len() {
        return Err(Obstacle::Invalid("a member is rebuilt from another, and none would be left".into()));
    }
    let (mut rebuilds, mut successors) = (BTreeMap::new(), successors.into_iter());
    for instance in &entry.instances {
        let (name, node) =
            (instance.name.as_str().into(), text(&instance.target_node_name).map(str::to_owned));
        let member = component
            .member(&name)
            .ok_or_else(|| Obstacle::Invalid(format!("{name} is no member of {}", component.name_any())))?;
        if member.ready && member.role.is_some() && !is_forced {
            return Err(Obstacle::NotNow(format!(
                "{name} is healthy; set force to erase its volume all the same"
            )));
        }
        rebuilds.extend(match entry.in_place {
            Some(true) => Some((name, Rebuild { claim: member.claim_uid.clone(), node })),
            _ => successors.next().map(|successor| (successor, Rebuild { claim: None, node })),
        });
    }
    Ok(rebuilds)
}
