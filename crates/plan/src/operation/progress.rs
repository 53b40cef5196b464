//! How far a request is. It is read from the status of the cluster and its Components, so they cannot disagree.

use std::collections::BTreeMap;

use ballast_api::{
    AnyCluster, Blueprint, ClaimTemplate, Component, ComponentSpec, Phase, Quantity, Summary,
    kubeblocks::text,
    operations::{
        ComponentProgress, Goal, OpsRequestSpec, OpsStatus, OpsType, ProgressDetail, Script, StepStatus, each,
    },
};
use ballast_model::{Code, Decider, MemberName, Severity};
use ballast_protocol::Requests;
use kube::ResourceExt;

use super::{
    Observed,
    preparation::{needs_servers, needs_spec},
    resharding,
};

/// In the order that they outweigh each other.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    Done,
    /// What it asked of the Components has happened, and need no longer be asked.
    Fulfilled,
    /// With what it waits for.
    Underway(String),
    Pointless(String),
    Failed(String),
}

/// `blueprint` is the cluster's, unless its spec is refused.
pub fn measure(
    observed: &Observed,
    cluster: &AnyCluster,
    blueprint: Option<&Blueprint>,
    status: &OpsStatus,
    script: &Script,
) -> (OpsStatus, Progress) {
    let (mut measured, mut progress) = (BTreeMap::<String, ComponentProgress>::new(), Progress::Done);
    let request = &observed.request.spec;
    for (name, goal) in &script.goals {
        let wanted = blueprint.and_then(|it| it.components.get(name));
        let (entry_name, phase, details) = match (observed.component(name), blueprint, &goal.sharding) {
            (Some(component), ..) => {
                let has_edit =
                    component.cluster_generation() >= status.cluster_generation || !needs_spec(request);
                let is_current = has_edit && component.current_summary().is_some();
                let group = GroupProgress { request, cluster, component, goal, is_current };
                let details = group.details();
                progress = progress.max(group.progress(&details, script));
                (component.spec.entry_name(), component.status.as_ref().map(|it| it.summary.phase), details)
            }
            (None, Some(blueprint), Some(sharding)) if blueprint.shards(sharding).next().is_some() => {
                // Nothing is left to do for a shard that has left.
                let has_left = wanted.is_none_or(ComponentSpec::is_leaving);
                progress = progress.max(if has_left { Progress::Done } else { uncreated(name) });
                let details = goal.members.iter().map(|member| detail(format!("Pod/{member}"), has_left));
                (sharding.as_str(), None, details.collect())
            }
            (None, Some(_), _) if wanted.is_none() => {
                progress = progress.max(Progress::Pointless(format!("{name} has left the spec")));
                continue;
            }
            (None, ..) => {
                progress = progress.max(uncreated(name));
                continue;
            }
        };

        let entry = measured.entry(entry_name.to_owned()).or_default();
        entry.phase = cluster.sharding_phase(entry_name).or(phase).unwrap_or_default();
        entry.progress_details.extend(details);
    }
    let mut status = status.clone();
    status.components.extend(measured);
    let reshardings: Vec<_> = script
        .reshardings
        .iter()
        .map(|(name, it)| resharding::ShardProgress::new(observed, name, *it))
        .collect();
    if let Some(unfinished) = reshardings.iter().find(|it| !it.is_done(cluster, blueprint)) {
        progress = progress.max(Progress::Underway(unfinished.awaited()));
    }
    let details = || status.components.values().flat_map(|it| &it.progress_details);
    let (done, all) = match reshardings.iter().map(resharding::ShardProgress::to_move).sum() {
        0 => (Some(details().filter(|it| it.status == StepStatus::Succeed).count()), details().count()),
        all if progress == Progress::Done => (Some(all), all),
        all => (reshardings.iter().map(resharding::ShardProgress::moved).sum(), all),
    };
    // While a shard does not say what it owns, the last count stands.
    if let Some(done) = done.or((status.progress == OpsStatus::UNCOUNTED).then_some(0)).filter(|_| all > 0) {
        status.progress = format!("{done}/{all}");
    }
    (status, progress)
}

fn uncreated(component: &str) -> Progress {
    Progress::Underway(format!("{component} has not been created"))
}

fn detail(object_key: String, is_done: bool) -> ProgressDetail {
    ProgressDetail { object_key, status: if is_done { StepStatus::Succeed } else { StepStatus::Processing } }
}

struct GroupProgress<'a> {
    request: &'a OpsRequestSpec,
    cluster: &'a AnyCluster,
    component: &'a Component,
    goal: &'a Goal,
    /// The Component's spec is from the generation that the request caused or a later one, and its status is about that.
    is_current: bool,
}

impl GroupProgress<'_> {
    fn details(&self) -> Vec<ProgressDetail> {
        let grown =
            each(&self.request.volume_expansion).iter().flat_map(|it| &it.volume_claim_templates).next();
        let volume = grown.map_or(&self.component.spec.data_claim.name, |it| &it.name);
        let key = |member| match self.request.type_ {
            OpsType::VolumeExpansion => format!("PVC/{volume}-{member}"),
            _ => format!("Pod/{member}"),
        };
        let members =
            self.goal.members.iter().map(|it| detail(key(it), self.is_current && self.is_member_done(it)));
        let services = self
            .goal
            .services
            .iter()
            .map(|it| detail(format!("Service/{it}"), self.is_current && self.is_service_done(it)));
        members.chain(services).collect()
    }

    fn is_member_done(&self, name: &MemberName) -> bool {
        let (spec, asked, own_name) = (&self.component.spec, &self.goal.requests, self.component.name_any());
        let Some(member) = self.component.member(name) else {
            return !spec.members(&own_name).contains(name);
        };
        match self.request.type_ {
            OpsType::VolumeExpansion => {
                let has_grown = |claim: &ClaimTemplate| {
                    let size = if claim.name == spec.data_claim.name {
                        member.storage.as_ref()
                    } else {
                        member.extra_storage.get(&claim.name)
                    };
                    size.and_then(Quantity::bytes) >= claim.size.bytes()
                };
                spec.shape(&own_name, name).claims().all(has_grown)
                    || (spec.stopped && member.claim_uid.is_none())
            }
            _ if spec.stopped => member.pod_uid.is_none(),
            _ if !spec.members(&own_name).contains(name) => false,
            OpsType::Switchover => self.successor().is_some(),
            OpsType::Restart => {
                member.ready && member.pod_uid.as_ref().is_some_and(|uid| !asked.restart.contains(uid))
            }
            OpsType::RebuildInstance => {
                member.ready && asked.rebuild.get(name).is_none_or(|it| it.claim != member.claim_uid)
            }
            OpsType::Start => member.ready,
            OpsType::HorizontalScaling => member.ready && !spec.is_leaving(),
            OpsType::Upgrade if spec.held_version().is_some() => false,
            _ => member.ready && member.up_to_date,
        }
    }

    fn is_service_done(&self, name: &str) -> bool {
        let is_wanted = self.component.spec.services.iter().any(|service| service.name == name);
        let found =
            self.component.status.iter().flat_map(|status| &status.services).find(|it| it.name == name);
        found.map_or(!is_wanted, |found| is_wanted && found.ready)
    }

    /// Who serves after the epoch that the switchover was to end.
    fn successor(&self) -> Option<&MemberName> {
        let (ended, record) = (self.goal.requests.switchover.as_ref()?.epoch, self.component.record()?);
        let serving = self.component.status.as_ref()?.primary.as_ref();
        serving.filter(|it| {
            record.assignment.epoch() > ended
                && record.election.is_none()
                && Some(*it) == record.assignment.primary_name()
        })
    }

    fn failure(&self) -> Option<String> {
        if let Some(successor) = self.successor() {
            let entry = each(&self.request.switchover)
                .iter()
                .find(|it| self.goal.members.contains(&it.instance_name.trim().into()))?;
            let is_right = text(&entry.candidate_name)
                .map_or(!self.goal.members.contains(successor), |it| it == successor.as_str());
            let why = match self.component.spec.decider {
                Decider::Ballast => {
                    "at the election it had the longest log, or a logical slot that was too new to have been copied"
                }
                Decider::Engine => "the engine elected it",
            };
            return (!is_right).then(|| format!("{successor} is primary instead: {why}"));
        }
        let blockers = &self.component.current_summary().filter(|_| self.is_current)?.blockers;
        let refusal = blockers
            .iter()
            .find(|it| it.code == Code::ParametersRefused && self.request.type_ == OpsType::Reconfiguring)?;
        Some(format!("the engine refused it, and the spec is as it was before: {}", refusal.evidence))
    }

    fn progress(&self, details: &[ProgressDetail], script: &Script) -> Progress {
        let (asked, asks) = (&self.goal.requests, &self.component.spec.requests);
        let is_still_asked = (asked.switchover.is_some() && asked.switchover == asks.switchover)
            || !asked.restart.is_disjoint(&asks.restart)
            || asked.rebuild.keys().any(|member| asks.rebuild.contains_key(member));
        if self.is_current && self.component.spec.stopped && needs_servers(self.request) {
            return Progress::Pointless(format!("{} was stopped", self.component.name_any()));
        }
        let (name, unfinished) =
            (self.component.name_any(), details.iter().find(|it| it.status != StepStatus::Succeed));
        match (self.failure().filter(|_| !script.withdrawn), unfinished) {
            (Some(why), _) => Progress::Failed(why),
            _ if !self.is_current => Progress::Underway(format!("{name} has not taken on its latest spec")),
            (_, Some(it)) => Progress::Underway(format!("{} is not yet as the request asks", it.object_key)),
            _ if *asked != Requests::default() && !script.withdrawn => Progress::Fulfilled,
            _ if is_still_asked || !self.is_settled() => {
                Progress::Underway(format!("{name} has not come to rest"))
            }
            _ => Progress::Done,
        }
    }

    /// Growing a volume, exposing a Service and moving the primary are done however the rest stands.
    /// The others wait for work under way, but not for a fault that is none of theirs.
    fn is_settled(&self) -> bool {
        // A fault keeps a Component in Creating or Starting, too, though it serves.
        let is_at_rest = |own: &Summary| {
            matches!(own.phase, Phase::Running | Phase::Stopped)
                || (own.worst() == Some(Severity::Fault) && own.is_true("Available"))
        };

        matches!(self.request.type_, OpsType::VolumeExpansion | OpsType::Expose | OpsType::Switchover)
            || self.component.current_summary().is_some_and(|own| {
                is_at_rest(own) && self.cluster.shows_at_rest(&self.component.spec, own.phase)
            })
    }
}
