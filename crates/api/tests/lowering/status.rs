//! How its Components' states add up to a cluster's.

use ballast_api::{Component, ComponentStatus, Phase, Summary, kubeblocks};
use ballast_model::Blocker;

use super::*;

/// The phases are in the order of the Components' names.
fn summary(cluster: &Cluster, phases: &[Option<Phase>], blockers: Vec<Blocker>) -> Summary {
    let specs = components(lower(cluster, &ballast_api::catalogue(), &BTreeMap::new()));
    assert_eq!(specs.len(), phases.len());
    let status =
        |phase| ComponentStatus { summary: Summary { phase, ..Summary::default() }, ..Default::default() };
    let all = specs.into_iter().zip(phases);
    let all: Vec<_> = all
        .map(|((name, spec), phase)| Component { status: phase.map(status), ..Component::new(&name, spec) })
        .collect();
    kubeblocks::status(cluster, &Vec::from_iter(&all), blockers, Default::default()).summary
}

#[test]
fn a_pooler_or_a_watcher_that_runs_makes_no_outage_partial() {
    let [up, down] = [Phase::Running, Phase::Failed].map(Some);
    for cluster in [edited(EXAMPLE, &[("pooler", json!({"replicas": 1}))]), edited(WATCHED, &[])] {
        assert_eq!(summary(&cluster, &[down, up], vec![]).phase, Phase::Failed);
        assert_eq!(summary(&cluster, &[up, down], vec![]).phase, Phase::Abnormal);
    }
}

#[test]
fn a_component_that_says_nothing_is_a_blocker() {
    for phase in [None, Some(Phase::Updating)] {
        let blockers = summary(&edited(EXAMPLE, &[]), &[phase], vec![]).blockers;
        assert_eq!(blockers.first().map(|it| it.object.as_str()), Some("Component/pg-postgresql"));
    }
}

#[test]
fn any_number_of_findings_leaves_a_status_that_can_be_stored() {
    let finding =
        |number| Blocker::new(Code::InvalidSpec, format!("{number}{}", "x".repeat(9000)), "refused");
    let summary = summary(&edited(EXAMPLE, &[]), &[None], (0..3000).map(finding).collect());
    assert!(ballast_api::json_bytes(&summary) < 128 << 10);
}
