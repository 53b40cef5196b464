//! A cluster's state in Zalando's words, with Ballast's beside them.

use std::collections::BTreeMap;

use ballast_model::{Blocker, Code};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Postgresql;
use crate::{
    Catalogue, Component, Dialect, Existing, Lowered, Phase, Summary, kubeblocks::status_of, labels,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PostgresqlStatus {
    #[serde(rename = "PostgresClusterStatus")]
    pub state: String,
    #[serde(flatten)]
    pub summary: Summary,
}

impl Dialect for Postgresql {
    type Status = PostgresqlStatus;
    const FINALIZER: &str = labels::FINALIZER;
    const NAME_PREFIX: &str = "pg/";

    fn lower(&self, catalogue: &Catalogue, existing: &BTreeMap<String, Existing>) -> Lowered {
        super::lower(self, catalogue, existing)
    }

    fn stored_status(&self) -> Option<&PostgresqlStatus> {
        self.status.as_ref()
    }

    fn summary(&self) -> Option<Summary> {
        let stored = self.status.as_ref().map(|it| &it.summary).filter(|it| it.observed_generation.is_some());
        stored.cloned().or_else(|| serde_json::from_str(self.annotations().get(labels::STATUS)?).ok())
    }

    fn next_status(
        &self,
        components: &[&Component],
        blockers: Vec<Blocker>,
        now: Timestamp,
    ) -> (PostgresqlStatus, Summary) {
        let summary = status_of(self, components, blockers, now).summary;
        (Self::status_from(summary.clone()), summary)
    }

    fn status_from(summary: Summary) -> PostgresqlStatus {
        let state = match summary.phase {
            _ if summary.blockers.iter().any(|it| it.code == Code::InvalidSpec) => "Invalid",
            Phase::Creating => "Creating",
            // Zalando's word for a cluster with no instances too.
            Phase::Running | Phase::Stopped => "Running",
            Phase::Updating | Phase::Stopping | Phase::Starting | Phase::Deleting => "Updating",
            Phase::Abnormal | Phase::Failed => "SyncFailed",
        };
        PostgresqlStatus { state: state.into(), summary }
    }
}
