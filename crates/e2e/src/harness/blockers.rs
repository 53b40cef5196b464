//! Holding Ballast to its promise that whatever is unfinished says why.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use anyhow::{Result, anyhow};
use ballast_api::{
    Phase, Summary,
    dataprotection::{Backup, BackupPhase, BackupStatus},
    kubeblocks::Cluster,
    operations::{OpsRequest, OpsStatus},
    zalando::Postgresql,
};
use ballast_model::{Blocker, Code};
use futures::{StreamExt, stream};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject},
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use serde::Deserialize;
use serde_json::Value;

use super::Site;

const QUOTED_PODS: usize = 2;
const QUOTED_LINES: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Cluster,
    Postgresql,
    OpsRequest,
    Backup,
}

struct Unfinished {
    phase: String,
    blockers: Vec<Blocker>,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Cluster, Self::Postgresql, Self::OpsRequest, Self::Backup];

    fn resource(self) -> ApiResource {
        match self {
            Self::Cluster => ApiResource::erase::<Cluster>(&()),
            Self::Postgresql => ApiResource::erase::<Postgresql>(&()),
            Self::OpsRequest => ApiResource::erase::<OpsRequest>(&()),
            Self::Backup => ApiResource::erase::<Backup>(&()),
        }
    }

    /// Nothing, for a status that says that the work is over, or that Ballast has not written.
    fn unfinished(self, status: &Value) -> Option<Unfinished> {
        let phase = status.get("phase")?.as_str()?.to_owned();
        let (is_finished, blockers) = match self {
            Self::Cluster | Self::Postgresql => {
                let Summary { phase, blockers, .. } = Summary::deserialize(status).ok()?;
                (matches!(phase, Phase::Running | Phase::Stopped), blockers)
            }
            Self::OpsRequest => {
                let OpsStatus { phase, blockers, .. } = OpsStatus::deserialize(status).ok()?;
                (phase.is_final(), blockers)
            }
            Self::Backup => {
                let BackupStatus { outline, time_range, .. } = BackupStatus::deserialize(status).ok()?;
                let is_finished = match outline.phase {
                    BackupPhase::Completed | BackupPhase::Failed => true,
                    // An archive stays in this phase, and is all that it should be once it can be restored.
                    BackupPhase::Running => time_range.is_some(),
                    BackupPhase::New | BackupPhase::Deleting => false,
                };
                (is_finished, outline.blockers)
            }
        };
        (!is_finished).then_some(Unfinished { phase, blockers })
    }
}

impl Unfinished {
    fn has_cause(&self) -> bool {
        self.blockers.iter().any(|it| it.code != Code::FieldIgnored && !it.evidence.is_empty())
    }
}

/// What the statuses of one namespace have said.
#[derive(Default)]
struct Findings {
    unfinished: BTreeMap<(Kind, String), Unfinished>,
    /// The phase in which each was first seen with no cause.
    silent: BTreeMap<(Kind, String), String>,
}

impl Findings {
    fn note(&mut self, kind: Kind, event: Event<DynamicObject>) {
        match event {
            Event::Init => self.unfinished.retain(|key, _| key.0 != kind),
            Event::InitDone => {}
            Event::Delete(object) => drop(self.unfinished.remove(&(kind, object.name_any()))),
            Event::Apply(object) | Event::InitApply(object) => {
                let key = (kind, object.name_any());
                let Some(unfinished) = kind.unfinished(&object.data["status"]) else {
                    return drop(self.unfinished.remove(&key));
                };
                if !unfinished.has_cause() {
                    self.silent.entry(key.clone()).or_insert_with(|| unfinished.phase.clone());
                }
                self.unfinished.insert(key, unfinished);
            }
        }
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for ((kind, name), phase) in &self.silent {
            write!(out, "\n  {kind:?}/{name} was {phase} with no blocker that gave a cause")?;
        }
        for ((kind, name), Unfinished { phase, blockers }) in &self.unfinished {
            write!(out, "\n  {kind:?}/{name} is {phase}")?;
            blockers.iter().try_for_each(|blocker| write!(out, "\n    {}: {blocker}", blocker.code))?;
        }
        Ok(())
    }
}

impl Site {
    /// Does `work`, and fails if any status in the namespace was meanwhile unfinished with no cause. Every error
    /// lists the blockers of that moment.
    ///
    /// It watches instead of looking from each wait, so it sees every status, also while a command does the waiting.
    /// `work` is never cut short, since it may have faults to undo.
    pub async fn checking_blockers<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let watch = |kind: Kind| {
            let api = Api::namespaced_with(self.client.clone(), &self.namespace, &kind.resource());
            let events = watcher::watcher(api, watcher::Config::default()).default_backoff();
            events.map(move |event| (kind, event)).boxed()
        };
        let mut events = stream::select_all(Kind::ALL.map(watch));
        let (mut work, mut findings) = (Box::pin(work), Findings::default());
        let outcome = loop {
            tokio::select! {
                outcome = &mut work => break outcome,
                // Some tests take the API server or a kind away, and the watch then begins again by itself.
                Some((kind, event)) = events.next() => if let Ok(event) = event {
                    findings.note(kind, event);
                    if self.is_silence_excused.get() {
                        findings.silent.clear();
                    }
                },
            }
        };
        match outcome {
            Ok(value) if findings.silent.is_empty() => Ok(value),
            Ok(_) => Err(anyhow!("something was unfinished and did not say why{findings}")),
            Err(error) => Err(anyhow!("{error:#}{findings}{}", self.last_logs(&findings).await)),
        }
    }

    /// Of the pods that blockers name. Where a run's files are not kept, this is all that shows the cause.
    async fn last_logs(&self, findings: &Findings) -> String {
        let blockers = findings.unfinished.values().flat_map(|it| &it.blockers);
        let pods = BTreeSet::from_iter(blockers.filter_map(|it| it.object.strip_prefix("Pod/")));
        let mut text = String::new();
        for pod in pods.into_iter().take(QUOTED_PODS) {
            let log = self.kubectl(&["logs", pod, &format!("--tail={QUOTED_LINES}")]).await;
            text += &format!("\nThe log of {pod} ends with:\n{}", log.unwrap_or_else(|it| format!("{it:#}")));
        }
        text
    }

    /// For work under an earlier release, which made no such promise.
    pub async fn excusing_silence<T>(&self, work: impl Future<Output = T>) -> T {
        self.is_silence_excused.set(true);
        let outcome = work.await;
        self.is_silence_excused.set(false);
        outcome
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn after(kind: Kind, statuses: &[Value]) -> String {
        let mut findings = Findings::default();
        for status in statuses {
            let object = DynamicObject::new("it", &kind.resource()).data(json!({"status": status}));
            findings.note(kind, Event::Apply(object));
        }
        findings.to_string()
    }

    #[test]
    fn a_silence_is_remembered_after_the_work_has_ended() {
        let report = after(Kind::OpsRequest, &[json!({"phase": "Running"}), json!({"phase": "Succeed"})]);
        assert_eq!(report, "\n  OpsRequest/it was Running with no blocker that gave a cause");
    }

    #[test]
    fn an_ignored_field_is_no_cause() {
        let status = |code| json!({"phase": "Creating", "blockers": [Blocker::on_pod(code, "db-0", "why")]});
        assert!(after(Kind::Cluster, &[status(Code::FieldIgnored)]).contains("no blocker"));
        let report = after(Kind::Cluster, &[status(Code::Unschedulable)]);
        assert_eq!(report, "\n  Cluster/it is Creating\n    Unschedulable: Pod/db-0: why");
    }
}
