//! A request's status in words.

use std::time::Duration;

use ballast_api::{
    AnyCluster, Conditions, Phase, Summary, one_line,
    operations::{Edit, OpsPhase, OpsRequest, OpsStatus, OpsType, Script},
    whole_seconds,
};
use ballast_model::{Blocker, Code, Severity};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::context::{Observed, Plan, Write, object};

impl Observed<'_> {
    pub(super) fn moment(&self) -> Time {
        Time(whole_seconds(self.now))
    }

    fn store(&self, mut status: OpsStatus) -> Plan {
        status.conditions = conditions(self.request, &status, self.now);
        let is_new = self.request.status.as_ref() != Some(&status);
        Plan { write: is_new.then(|| Write::Status(status.into())), recheck: None }
    }

    /// For a request that is under way, and says what it still waits for.
    pub(super) fn advance(&self, status: OpsStatus, awaited: &str) -> Plan {
        self.wait(status, self.cause(Code::InProgress, awaited))
    }

    /// `cause` is the request's own reason to wait. It also shows its cluster's blockers.
    pub(super) fn wait(&self, status: OpsStatus, cause: Blocker) -> Plan {
        self.wait_with(status, cause, self.cluster.map(blockers_of).unwrap_or_default())
    }

    /// For a request whose wait has nothing to do with the state of its cluster.
    pub(super) fn wait_apart(&self, status: OpsStatus, cause: Blocker) -> Plan {
        self.wait_with(status, cause, Vec::new())
    }

    fn wait_with(&self, status: OpsStatus, cause: Blocker, of_cluster: Vec<Blocker>) -> Plan {
        let (remark, root) = (self.remark(&status), of_cluster.iter().find(|it| can_hold_up(it)));
        // Of work under way, the cluster's blocker says more than the request's own.
        let own = Some(&cause).filter(|it| it.code != Code::InProgress || root.is_none());
        let shown: Vec<&Blocker> = remark.iter().chain(own).chain(root).collect();
        let addon_inputs = Vec::from_iter(shown.iter().map(|it| format!("{}: {}", it.code, it.evidence)));
        let full = Vec::from_iter(shown.iter().map(|it| format!("{it}\nRemedy: {}", it.remedy)));
        let all = of_cluster.into_iter().chain([cause]).chain(remark).collect();
        let earlier = Summary { blockers: status.blockers.clone(), ..Summary::default() };
        self.store(OpsStatus {
            reason: Some(one_line(&addon_inputs.join("; "))),
            message: Some(full.join("\n")),
            blockers: Summary::new(None, Phase::default(), all, &earlier, self.now).blockers,
            ..status
        })
    }

    /// About an edit of a running request that has no effect.
    fn remark(&self, status: &OpsStatus) -> Option<Blocker> {
        let script =
            status.script.as_ref().filter(|it| status.phase == OpsPhase::Running && !it.withdrawn)?;
        if self.is_cancelled() && self.request.phase() == OpsPhase::Running {
            let evidence = format!("this {:?} cannot be taken back, so it goes on", self.request.spec.type_);
            return Some(
                self.cause(Code::FieldIgnored, evidence).with_remedy("Delete the request to stop waiting."),
            );
        }
        (script.generation != self.request.metadata.generation && !self.is_cancelled()).then(|| {
            self.cause(Code::FieldIgnored, "it was edited after it began, and goes on as it was")
                .with_remedy("Make another request. Only timeouts, TTLs and cancel can change.")
        })
    }

    pub(super) fn end(&self, status: &OpsStatus, phase: OpsPhase, why: &str) -> Plan {
        self.store(ended(status, phase, why, self.now))
    }
}

fn ended(status: &OpsStatus, phase: OpsPhase, why: &str, now: Timestamp) -> OpsStatus {
    let (message, moment) = (Some(why.to_owned()).filter(|why| !why.is_empty()), Time(whole_seconds(now)));
    OpsStatus {
        phase,
        reason: message.as_deref().map(one_line),
        message,
        blockers: Vec::new(),
        cancel_timestamp: status
            .cancel_timestamp
            .clone()
            .or((phase == OpsPhase::Cancelled).then(|| moment.clone())),
        completion_timestamp: Some(moment),
        ..status.clone()
    }
}

fn conditions(request: &OpsRequest, status: &OpsStatus, now: Timestamp) -> Vec<Condition> {
    let conditions = request.status.iter().flat_map(|it| it.conditions.clone()).collect();
    let build = Conditions { previous: &Summary { conditions, ..Summary::default() }, generation: None, now };
    let (message, phase) = (status.message.clone().unwrap_or_default(), format!("{:?}", status.phase));
    let mut conditions = vec![build.met("WaitForProgressing", "WaitForProgressing")];
    if status.script.is_some() || matches!(status.phase, OpsPhase::Running | OpsPhase::Succeed) {
        conditions.extend([
            build.met("Validated", "Validated"),
            build.met(activity(request.spec.type_), "Started"),
        ]);
    } else if status.phase == OpsPhase::Failed {
        conditions.push(build.unmet("Validated", "ValidateFailed", &message));
    }
    conditions.extend(status.phase.is_final().then(|| Condition { message, ..build.met(&phase, &phase) }));
    conditions
}

/// The status of a request whose edit the API server would not take.
pub fn refused(request: &OpsRequest, why: &str, now: Timestamp) -> OpsStatus {
    let why = format!("the API server refused its write: {why}");
    let status = ended(&request.status.clone().unwrap_or_default(), OpsPhase::Failed, &why, now);
    OpsStatus { conditions: conditions(request, &status, now), ..status }
}

/// The status of a request whose edit failed for now.
pub fn delayed(request: &OpsRequest, why: &str) -> OpsStatus {
    let message = format!("the cluster cannot be edited for now: {why}");
    let status = request.status.clone().unwrap_or_default();
    let blockers = vec![Blocker::new(Code::RequestRefused, object(request), &message)];
    OpsStatus { reason: Some(one_line(&message)), message: Some(message), blockers, ..status }
}

fn blockers_of(cluster: &AnyCluster) -> Vec<Blocker> {
    let all = cluster.summary().into_iter().flat_map(|it| it.blockers);
    all.filter(|it| it.code != Code::FieldIgnored).collect()
}

/// Two notices leave the cluster Running, and still keep a request from its goal.
fn can_hold_up(blocker: &Blocker) -> bool {
    blocker.severity() != Severity::Notice
        || matches!(blocker.code, Code::RolloutHeld | Code::LoadBalancerPending)
}

fn activity(kind: OpsType) -> &'static str {
    match kind {
        OpsType::Start => "Starting",
        OpsType::Stop => "Stopping",
        OpsType::Restart => "Restarting",
        OpsType::HorizontalScaling => "HorizontalScaling",
        OpsType::VerticalScaling => "VerticalScaling",
        OpsType::VolumeExpansion => "VolumeExpanding",
        OpsType::Upgrade => "VersionUpgrading",
        OpsType::Reconfiguring => "Reconfigure",
        OpsType::Switchover => "Switchover",
        OpsType::Expose => "Exposing",
        OpsType::RebuildInstance => "InstancesRebuilding",
        OpsType::Backup => "Backup",
        OpsType::Restore => "Restore",
        OpsType::Custom => "CustomOperation",
    }
}

pub fn reverted(edit: &Edit, cluster: &AnyCluster) -> String {
    let found = edit.found_in(cluster);
    let what = if found == edit.before { "reverted".to_owned() } else { format!("changed to {found}") };
    format!(
        "its edit of {} was {what} before it finished. If a GitOps tool manages the cluster, make the change in Git instead.",
        edit.field()
    )
}

pub fn timed_out(limit: Duration, script: &Script, cluster: &AnyCluster) -> String {
    let root = blockers_of(cluster).into_iter().find(can_hold_up);
    let cause = root.map(|it| format!(", held by {} on {it}", it.code)).unwrap_or_default();
    let sequel = if script.edits.is_empty() {
        ""
    } else {
        "\nIts edit stays in the spec, and Ballast goes on with it."
    };
    format!("it was not done after {} s{cause}{sequel}", limit.as_secs())
}
