//! One pass of the request planner: the next write for the request's phase.

use std::{cell::LazyCell, collections::BTreeMap, time::Duration};

use super::{
    context::{CLUSTER_PATIENCE, Observed, Plan, Write, seconds},
    creation,
    preparation::{self, Obstacle},
    progress::{self, Progress},
    queue, report,
};
use ballast_api::{
    AnyCluster, Lowered, labels,
    operations::{self, Edit, OpsPhase, OpsRequest, OpsStatus, OpsType, Script},
};
use ballast_model::Code;
use ballast_protocol::Requests;
use kube::ResourceExt;

/// Longer than a readiness probe, a restart of a server or a change of primary takes.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(60);
const EXPANSION_PATIENCE: Duration = Duration::from_secs(30 * 60);

/// What a cluster's running requests ask of each of its Components.
pub fn asked_of_components<'a>(
    requests: impl Iterator<Item = &'a OpsRequest>,
    cluster_uid: &str,
) -> BTreeMap<String, Requests> {
    let running = requests.filter(|it| it.phase() == OpsPhase::Running).filter_map(|it| it.script());
    let mut asked = BTreeMap::<String, Requests>::new();
    for (component, goal) in
        running.filter(|it| it.cluster_uid == cluster_uid && !it.withdrawn).flat_map(|it| &it.goals)
    {
        asked.entry(component.clone()).or_default().include(&goal.requests);
    }
    asked
}

pub fn plan(observed: &Observed) -> Plan {
    let request = observed.request;
    let Some(status) = &request.status else {
        let first = OpsStatus {
            progress: OpsStatus::UNCOUNTED.into(),
            queue_position: request.resource_version(),
            ..OpsStatus::default()
        };
        return observed.wait_apart(first, observed.cause(Code::Queued, "it has just been received"));
    };
    match (observed.cluster, &status.script) {
        (Some(cluster), _)
            if request.owner_references().is_empty() && cluster.meta().deletion_timestamp.is_none() =>
        {
            Plan { write: Some(Write::Adopt), recheck: None }
        }
        _ if status.phase.is_final() => observed.expire(status),
        (_, None) if status.phase == OpsPhase::Running => creation::carry_out(observed, status),
        (_, None) => observed.begin(status),
        (Some(cluster), Some(script))
            if cluster.meta().uid.as_ref() == Some(&script.cluster_uid) && !observed.is_going(cluster) =>
        {
            match status.phase {
                OpsPhase::Running if script.failure.is_none() => observed.follow(cluster, status, script),
                OpsPhase::Running | OpsPhase::Cancelling => observed.take_back(cluster, status, script),
                _ => observed.apply(cluster, status, script),
            }
        }
        (_, Some(_)) => observed.end(status, OpsPhase::Aborted, "its cluster was deleted"),
    }
}

impl Observed<'_> {
    fn expire(&self, status: &OpsStatus) -> Plan {
        let spec = &self.request.spec;
        let ttl = match status.phase {
            OpsPhase::Succeed => spec.ttl_seconds_after_succeed,
            _ => spec.ttl_seconds_after_unsuccessful_completion,
        };
        let Some((ttl, ended)) = seconds(ttl).zip(status.completion_timestamp.as_ref()) else {
            return Plan::default();
        };
        let recheck = self.left(ended.0, ttl);
        Plan { write: (recheck.is_none() && !queue::is_awaited(self)).then_some(Write::Delete), recheck }
    }

    fn begin(&self, status: &OpsStatus) -> Plan {
        if self.is_cancelled() {
            return self.end(status, OpsPhase::Cancelled, "it was cancelled before it began");
        }
        if let Some(refusal) =
            operations::validate(&self.request.spec).iter().find(|it| it.code == Code::InvalidSpec)
        {
            return self.end(status, OpsPhase::Failed, &refusal.to_string());
        }
        match queue::turn(self) {
            queue::Turn::Now => {}
            queue::Turn::Soon(cause) => return self.wait(status.clone(), cause),
            queue::Turn::Later(cause) => return self.wait_apart(status.clone(), cause),
            queue::Turn::Never(why) => return self.end(status, OpsPhase::Cancelled, &why),
        }
        let is_dated = status.start_timestamp.is_some();
        let started = status.start_timestamp.clone().unwrap_or(self.moment());
        let status = OpsStatus { start_timestamp: Some(started.clone()), ..status.clone() };
        if self.request.spec.type_.creates() {
            return match is_dated {
                true => creation::carry_out(self, &status),
                false => self.advance(status, "it is beginning"),
            };
        }
        let deadline = seconds(self.request.spec.pre_condition_deadline_seconds);
        let at_least = |patience| deadline.unwrap_or_default().max(patience);
        let (why, patience) = match self.cluster.map(|cluster| preparation::script(self, cluster)) {
            Some(Ok(script)) => {
                let status = OpsStatus { phase: OpsPhase::Creating, script: Some(script), ..status };
                return self.advance(status, "its edit is being written to the cluster");
            }
            Some(Err(Obstacle::Invalid(why))) => return self.end(&status, OpsPhase::Failed, &why),
            Some(Err(Obstacle::NotNow(why))) => (why, deadline.unwrap_or_default()),
            Some(Err(Obstacle::Transient(why))) => (why, deadline.unwrap_or(RECOVERY_PATIENCE)),
            Some(Err(Obstacle::Unseen(why))) => (why, at_least(CLUSTER_PATIENCE)),
            None => (
                format!("there is no cluster {:?}", self.request.spec.cluster_name),
                at_least(CLUSTER_PATIENCE),
            ),
        };
        match self.left(started.0, patience) {
            Some(left) => {
                Plan { recheck: Some(left), ..self.wait(status, self.cause(Code::PreconditionUnmet, why)) }
            }
            None => self.end(&status, OpsPhase::Failed, &why),
        }
    }

    fn apply(&self, cluster: &AnyCluster, status: &OpsStatus, script: &Script) -> Plan {
        let uid = self.request.uid().unwrap_or_default();
        let applied = cluster.annotations().get(labels::APPLIED).map_or("", String::as_str).split(',');
        if script.edits.is_empty() || applied.clone().any(|it| it == uid) {
            let cluster_generation = cluster.meta().generation;
            let status = OpsStatus { phase: OpsPhase::Running, cluster_generation, ..status.clone() };
            return self.advance(status, "it has begun");
        }
        let is_as_prepared = script.edits.iter().all(|edit| edit.found_in(cluster) == edit.before);
        // Replacing the whole cluster can keep the edits and drop the annotation.
        let has_edits = script.edits.iter().all(|edit| edit.found_in(cluster) == edit.after);
        let Some(mut edited) =
            operations::apply(cluster, &script.edits).filter(|_| is_as_prepared || has_edits)
        else {
            let status = OpsStatus { phase: OpsPhase::Pending, script: None, ..status.clone() };
            return self.advance(status, "the cluster has changed, so its edit is worked out again");
        };
        let is_unfinished = |uid: &&str| {
            self.siblings.iter().any(|it| it.uid().as_deref() == Some(uid) && !it.phase().is_final())
        };
        let uids: Vec<&str> = applied.filter(is_unfinished).chain([uid.as_str()]).collect();
        edited.meta_mut().annotations.get_or_insert_default().insert(labels::APPLIED.into(), uids.join(","));
        Plan { write: Some(Write::Cluster(edited.into())), recheck: None }
    }

    fn follow(&self, cluster: &AnyCluster, status: &OpsStatus, script: &Script) -> Plan {
        if let Some(why) = queue::superseded(self, script) {
            return self.end(status, OpsPhase::Aborted, &why);
        }
        if let Some(edit) = script.edits.iter().find(|edit| edit.found_in(cluster) != edit.after) {
            return self.end(status, OpsPhase::Failed, &report::reverted(edit, cluster));
        }
        let lowered = self.lower(cluster);
        let undone = LazyCell::new(|| Self::without_edits(cluster, script).map(|it| self.lower(&it)));
        if self.is_cancelled() && self.can_take_back(&lowered, undone.as_ref()) {
            let cancel_timestamp = Some(self.moment());
            let status = OpsStatus { phase: OpsPhase::Cancelling, cancel_timestamp, ..status.clone() };
            return self.advance(status, "its edit is being taken back");
        }
        let (status, progress) = progress::measure(self, cluster, lowered.blueprint.as_ref(), status, script);
        let rewritten =
            |script| self.advance(OpsStatus { script: Some(script), ..status.clone() }, "it is ending");
        // An edit can come to be refused after it was made, as when a new cluster's data gets its version.
        let refusal =
            lowered.refusals().find(|it| undone.as_ref().is_some_and(|old| !old.findings.contains(it)));
        let awaited = match refusal.map_or(progress, |it| Progress::Failed(it.to_string())) {
            Progress::Done => return self.end(&status, OpsPhase::Succeed, ""),
            Progress::Fulfilled => return rewritten(Script { withdrawn: true, ..script.clone() }),
            Progress::Failed(why) => {
                return rewritten(Script { withdrawn: true, failure: Some(why), ..script.clone() });
            }
            Progress::Pointless(why) => return self.end(&status, OpsPhase::Aborted, &why),
            Progress::Underway(awaited) => awaited,
        };
        let (limit, ending) = match seconds(self.request.spec.timeout_seconds) {
            None if self.request.spec.type_ == OpsType::VolumeExpansion => {
                (Some(EXPANSION_PATIENCE), OpsPhase::Failed)
            }
            limit => (limit, OpsPhase::Aborted),
        };
        match limit.map(|limit| (limit, self.left(script.written, limit))) {
            Some((limit, None)) => self.end(&status, ending, &report::timed_out(limit, script, cluster)),
            deadline => {
                Plan { recheck: deadline.and_then(|(_, left)| left), ..self.advance(status, &awaited) }
            }
        }
    }

    /// The cluster without those of the request's edits that it still has. `None` if it has none.
    fn without_edits(cluster: &AnyCluster, script: &Script) -> Option<AnyCluster> {
        let present = script.edits.iter().filter(|edit| edit.found_in(cluster) == edit.after);
        let reversed: Vec<Edit> = present.map(Edit::reversed).collect();
        operations::apply(cluster, &reversed).filter(|_| !reversed.is_empty())
    }

    fn can_take_back(&self, lowered: &Lowered, undone: Option<&Lowered>) -> bool {
        self.request.spec.type_ != OpsType::VolumeExpansion
            && undone.is_none_or(|undone| undone.refusals_beyond(lowered).next().is_none())
    }

    fn take_back(&self, cluster: &AnyCluster, status: &OpsStatus, script: &Script) -> Plan {
        match (Self::without_edits(cluster, script), &script.failure) {
            (Some(undone), _) => Plan { write: Some(Write::Cluster(undone.into())), recheck: None },
            (None, Some(why)) => self.end(status, OpsPhase::Failed, why),
            (None, None) => {
                self.end(status, OpsPhase::Cancelled, "it was cancelled; the spec is as it was before")
            }
        }
    }
}
