//! How far a request is. It is read from the status of the cluster and its Components, so they cannot disagree.

use ballast_api::{
    Component, ComponentSpec, Phase, Quantity, Summary,
    kubeblocks::{Cluster, text},
    operations::{
        ComponentProgress, Goal, OpsRequestSpec, OpsStatus, OpsType, ProgressDetail, Script, StepStatus, each,
    },
};
use ballast_model::{Code, MemberName, Requests, Severity};
use kube::ResourceExt;

use super::{
    Observed,
    preparation::{needs_servers, needs_spec},
};

/// In the order that they outweigh each other.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    Done,
    /// What it asked of the Components has happened, and need no longer be asked.
    Fulfilled,
    Underway,
    Pointless(String),
    Failed(String),
}

pub fn measure(
    observed: &Observed,
    cluster: &Cluster,
    status: &OpsStatus,
    script: &Script,
) -> (OpsStatus, Progress) {
    let (mut status, mut progress) = (status.clone(), Progress::Done);
    let blueprint = observed.lower(cluster).blueprint;
    for (name, goal) in &script.goals {
        let wanted = blueprint.as_ref().map(|it| it.components.get(name));
        let Some(component) = observed.components.iter().find(|it| it.name_any() == *name) else {
            let removed = matches!(wanted, Some(None))
                .then(|| Progress::Pointless(format!("{name} has left the spec")));
            progress = progress.max(removed.unwrap_or(Progress::Underway));
            continue;
        };
        let has_spec = |wanted: &ComponentSpec| {
            ComponentSpec { requests: component.spec.requests.clone(), ..wanted.clone() } == component.spec
        };
        let is_current = (wanted.flatten().is_some_and(has_spec) || !needs_spec(&observed.request.spec))
            && component.current_summary().is_some();
        let gauge = Gauge { request: &observed.request.spec, cluster, component, goal, is_current };
        let (phase, progress_details) =
            (component.status.as_ref().map(|it| it.summary.phase).unwrap_or_default(), gauge.details());
        progress = progress.max(gauge.progress(&progress_details, script));
        status
            .components
            .insert(component.spec.short_name.clone(), ComponentProgress { phase, progress_details });
    }
    let details = || status.components.values().flat_map(|it| &it.progress_details);
    let (done, all) = (details().filter(|it| it.status == StepStatus::Succeed).count(), details().count());
    if all > 0 {
        status.progress = format!("{done}/{all}");
    }
    (status, progress)
}

struct Gauge<'a> {
    request: &'a OpsRequestSpec,
    cluster: &'a Cluster,
    component: &'a Component,
    goal: &'a Goal,
    /// The Component has the cluster's spec, and its status is about that.
    is_current: bool,
}

impl Gauge<'_> {
    fn details(&self) -> Vec<ProgressDetail> {
        let detail = |object_key, is_done| ProgressDetail {
            object_key,
            status: if is_done { StepStatus::Succeed } else { StepStatus::Processing },
        };
        let key = |member| match self.request.type_ {
            OpsType::VolumeExpansion => format!("PVC/{}-{member}", self.component.spec.data_claim.name),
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
                member.storage.as_ref().and_then(Quantity::bytes)
                    >= spec.shape(&own_name, name).data_claim.size.bytes()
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
            OpsType::Start | OpsType::HorizontalScaling => member.ready,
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
                && **it == record.assignment.primary.name
        })
    }

    fn failure(&self) -> Option<String> {
        if let Some(successor) = self.successor() {
            let entry = each(&self.request.switchover)
                .iter()
                .find(|it| self.goal.members.contains(&it.instance_name.trim().into()))?;
            let is_right = text(&entry.candidate_name)
                .map_or(!self.goal.members.contains(successor), |it| it == successor.as_str());
            return (!is_right)
                .then(|| format!("{successor} is primary instead: it had the longest log at the election"));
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
        if self.is_current && self.component.spec.stopped && needs_servers(self.request.type_) {
            return Progress::Pointless(format!("{} was stopped", self.component.name_any()));
        }
        match self.failure().filter(|_| !script.withdrawn) {
            Some(why) => Progress::Failed(why),
            None if details.iter().any(|it| it.status != StepStatus::Succeed) => Progress::Underway,
            None if *asked != Requests::default() && !script.withdrawn => Progress::Fulfilled,
            None if is_still_asked || !self.is_current || !self.is_settled() => Progress::Underway,
            None => Progress::Done,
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
        let status = self
            .cluster
            .status
            .as_ref()
            .filter(|it| it.summary.observed_generation == self.cluster.metadata.generation);
        let as_the_cluster_says =
            status.and_then(|status| status.components.get(&self.component.spec.short_name));
        matches!(self.request.type_, OpsType::VolumeExpansion | OpsType::Expose | OpsType::Switchover)
            || self.component.current_summary().zip(as_the_cluster_says).is_some_and(|(own, said)| {
                is_at_rest(own)
                    && said.phase == own.phase
                    && (said.up_to_date
                        || status.is_some_and(|it| it.summary.worst() == Some(Severity::Fault)))
            })
    }
}
