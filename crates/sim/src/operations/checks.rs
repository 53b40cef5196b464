//! What must hold of every status that the operator stores.

use ballast_api::{
    AnyCluster, Phase, Summary,
    operations::{OpsRequest, OpsType},
};
use ballast_model::{Blocker, Severity};
use kube::ResourceExt;

use super::Store;
use crate::Violation;

impl Store {
    /// Whatever is unfinished says what it waits for.
    pub fn check_causes(&self) -> Result<(), Violation> {
        fn unsettled(summary: &Summary) -> Option<&Vec<Blocker>> {
            (!matches!(summary.phase, Phase::Running | Phase::Stopped)).then_some(&summary.blockers)
        }
        let summary = self.cluster.summary();
        let cluster = summary.as_ref().and_then(|it| Some((self.cluster.meta(), unsettled(it)?)));
        let components = self
            .api
            .components
            .iter()
            .filter_map(|it| Some((&it.metadata, unsettled(&it.status.as_ref()?.summary)?)));
        let requests = self.api.requests.iter().filter(|it| !it.phase().is_final());
        let requests = requests.filter_map(|it| Some((&it.metadata, &it.status.as_ref()?.blockers)));
        let backups = self.api.backups.iter().filter(|it| it.is_unfinished());
        let backups = backups.filter_map(|it| Some((&it.metadata, &it.status.as_ref()?.outline.blockers)));
        let has_cause = |blockers: &[Blocker]| {
            blockers.iter().any(|it| it.severity() != Severity::Notice && !it.evidence.is_empty())
        };
        match cluster.into_iter().chain(components).chain(requests).chain(backups).find(|it| !has_cause(it.1))
        {
            Some((object, blockers)) => Err(Violation::Silent(format!(
                "{} has {blockers:?}",
                object.name.as_deref().unwrap_or_default()
            ))),
            None => Ok(()),
        }
    }

    /// A pooler is a component of its own, which a request for the database does not wait for.
    fn waits_only_for_pooler(&self) -> bool {
        let AnyCluster::KubeBlocks(cluster) = &self.cluster else { return false };
        let unsettled = cluster
            .status
            .iter()
            .flat_map(|it| &it.components)
            .filter(|(_, it)| !matches!(it.phase, Phase::Running | Phase::Stopped));
        unsettled.map(|(name, _)| name).eq(["postgresql-pooler"])
    }

    pub fn check_success(&self, request: &OpsRequest) -> Result<(), Violation> {
        let (kind, summary) = (request.spec.type_, self.cluster.summary());
        let phase = summary.as_ref().map(|it| it.phase);
        let has_edits = request
            .script()
            .iter()
            .flat_map(|it| &it.edits)
            .all(|edit| edit.found_in(&self.cluster) == edit.after);
        let agrees = match kind {
            OpsType::Stop => phase == Some(Phase::Stopped) && self.api.pods.is_empty(),
            OpsType::VolumeExpansion | OpsType::Expose | OpsType::Switchover => true,
            OpsType::Restart => request.script().iter().flat_map(|it| it.goals.values()).all(|goal| {
                self.api
                    .pods
                    .iter()
                    .all(|pod| pod.uid().is_some_and(|uid| !goal.requests.restart.contains(&uid)))
            }),
            OpsType::Backup => self.api.backups.iter().any(|it| {
                it.is_whole()
                    && it.annotations().get(ballast_api::labels::REQUEST) == request.metadata.uid.as_ref()
            }),
            _ => {
                matches!(phase, Some(Phase::Running | Phase::Stopped))
                    || self.waits_only_for_pooler()
                    || summary.is_some_and(|it| it.worst() == Some(Severity::Fault))
            }
        };
        if has_edits && agrees {
            Ok(())
        } else {
            Err(Violation::Misapplied(format!("a {kind:?} succeeded, and the cluster is {phase:?}")))
        }
    }
}
