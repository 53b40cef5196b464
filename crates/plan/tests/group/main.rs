#![cfg(test)]

mod damage;
mod limits;
mod pooler;
mod status;
mod storage;
mod volumes;
mod world;

use std::{sync::Arc, time::Duration};

use ballast_api::{Catalogue, Component, MoveIn, Phase, kubeblocks};
use ballast_model::{Code, Lineage, MemberId};
use ballast_plan::{
    Action, Object,
    group::{self, Agent, Observed, Plan},
};
use ballast_protocol::member::{Data, Member};
use ballast_protocol::{LastReport, Link, MemberState, Report};
use ballast_render::{Owner, Platform};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};

struct Fixture {
    component: Component,
    catalogue: Catalogue,
    platform: Platform,
}

impl Fixture {
    fn new() -> Self {
        let catalogue = ballast_api::catalogue();
        let cluster = serde_saphyr::from_str(include_str!("../../../../examples/postgresql.yaml")).unwrap();
        let (name, spec) = kubeblocks::lower(&cluster, &catalogue, &Default::default())
            .blueprint
            .unwrap()
            .components
            .pop_first()
            .unwrap();
        let owner = Owner { namespace: "shop".into(), name: "pg".into(), uid: "uid-1".into() };
        Self { component: owner.component(&name, &spec), catalogue, platform: Platform::default() }
    }

    fn nothing(&self) -> Observed<'_> {
        Observed {
            jobs: Default::default(),
            flush: None,
            backups: Vec::new(),
            commands: Default::default(),
            linked: Vec::new(),
            component: &self.component,
            catalogue: &self.catalogue,
            platform: &self.platform,
            now: Timestamp::UNIX_EPOCH,
            listening_for: Duration::from_secs(60),
            fresh_lineage: Lineage::from_random(1),
            pods: vec![],
            claims: vec![],
            services: vec![],
            budgets: vec![],
            secrets: vec![],
            nodes: Default::default(),
            agents: Default::default(),
            notes: Default::default(),
            last_lines: Default::default(),
            link_failures: Default::default(),
            refusals: vec![],
            poolers: Vec::new(),
            slice: None,
        }
    }

    /// Everything created, claims bound, and every pod with this status.
    fn created(&self, pod_status: Value) -> Observed<'_> {
        let mut observed = self.nothing();
        for _ in 0..2 {
            for action in plan(&observed).actions {
                match action {
                    Action::Create(Object::Service(service)) => observed.services.push(service.into()),
                    Action::Create(Object::Budget(budget)) => observed.budgets.push(budget.into()),
                    Action::Create(Object::Claim(mut claim)) => {
                        claim.spec.as_mut().unwrap().volume_name = Some("volume".into());
                        claim.metadata.uid = claim.metadata.name.clone();
                        observed.claims.push(claim.into());
                    }
                    Action::Create(Object::Pod(mut pod)) => {
                        pod.metadata.uid = pod.metadata.name.clone();
                        pod.status = serde_json::from_value(pod_status.clone()).unwrap();
                        observed.pods.push(pod.into());
                    }
                    other => panic!("{other}"),
                }
            }
        }
        observed
    }
}

fn plan(observed: &Observed) -> Plan {
    group::plan(observed).unwrap()
}

fn deletions(observed: &Observed) -> usize {
    plan(observed).actions.iter().filter(|action| matches!(action, Action::Delete(_))).count()
}

fn container(state: Value, last_state: Value) -> Value {
    json!({"containerStatuses": [{"name": "postgresql", "state": state, "lastState": last_state}]})
}

fn empty_agent(ordinal: u64) -> Agent {
    let id = MemberId { name: "".into(), incarnation: ballast_model::Incarnation::from_random(ordinal) };
    let report = Report {
        is_stale: false,
        ..Member::new(id, None, Data::None, Duration::ZERO).report(Duration::ZERO)
    };
    Agent {
        address: [127, 0, 0, 1].into(),
        capabilities: ballast_model::Capability::known().collect(),
        last_report: LastReport {
            report,
            link: Link::Open(Duration::ZERO),
            probed_for: Duration::ZERO,
            is_fresh: true,
        },
    }
}

#[test]
fn no_pod_is_made_before_its_claim_is_seen_to_be_ours() {
    let actions = plan(&Fixture::new().nothing()).actions;
    assert_eq!(actions.iter().filter(|action| matches!(action, Action::Create(Object::Claim(_)))).count(), 3);
    assert!(!actions.iter().any(|action| matches!(action, Action::Create(Object::Pod(_)))));
}

#[test]
fn nothing_is_bootstrapped_until_every_volume_is_known_to_be_empty() {
    let fixture = Fixture::new();
    let mut observed = fixture.created(json!({}));
    observed.agents.extend([0, 1].map(|ordinal| (format!("pg-postgresql-{ordinal}"), empty_agent(ordinal))));
    observed.agents.insert("an-earlier-pod".into(), empty_agent(2));
    assert!(plan(&observed).status.record.is_none());
    observed.agents.insert("pg-postgresql-2".into(), empty_agent(2));
    assert!(plan(&observed).status.record.is_some());
}

#[test]
fn a_new_record_is_urgent_only_where_clients_may_be_waiting() {
    let mut fixture = Fixture::new();
    let bootstrap = |fixture: &Fixture| {
        let mut observed = fixture.created(json!({}));
        observed
            .agents
            .extend((0..3).map(|ordinal| (format!("pg-postgresql-{ordinal}"), empty_agent(ordinal))));
        plan(&observed)
    };
    assert!(!bootstrap(&fixture).is_urgent);
    fixture.component.status.get_or_insert_default().summary.phase = Phase::Running;
    assert!(bootstrap(&fixture).is_urgent);
    assert!(!plan(&fixture.created(json!({}))).is_urgent);
}

#[test]
fn each_way_that_a_pod_fails_is_named_in_its_sources_words() {
    let ended = |reason| json!({"terminated": {"exitCode": 137, "reason": reason, "message": "last words"}});
    let waiting = |reason| json!({"waiting": {"reason": reason, "message": "as the kubelet says"}});
    let unschedulable =
        json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": "no room"}]});
    let cases = [
        (unschedulable, Code::Unschedulable, "no room"),
        (json!({"phase": "Failed", "reason": "OutOfcpu"}), Code::PodFailed, "OutOfcpu"),
        (container(waiting("ImagePullBackOff"), json!({})), Code::ImagePullFailed, "as the kubelet says"),
        (
            container(waiting("CreateContainerConfigError"), json!({})),
            Code::PodSetupFailed,
            "as the kubelet says",
        ),
        (
            container(waiting("CrashLoopBackOff"), ended("Error")),
            Code::ContainerCrashed,
            "code 137 (Error): last words",
        ),
        (container(ended("OOMKilled"), json!({})), Code::OutOfMemory, "container postgresql"),
        (
            container(json!({"running": {"startedAt": "1969-01-01T00:00:00Z"}}), ended("Error")),
            Code::AgentUnreachable,
            "has not connected",
        ),
    ];
    let fixture = Fixture::new();
    for (status, code, evidence) in cases {
        let summary = plan(&fixture.created(status)).status.summary;
        assert_eq!((summary.phase, summary.blockers[0].code), (Phase::Creating, code));
        assert!(summary.message.as_ref().unwrap().contains(evidence), "{:?}", summary.message);
    }
}

#[test]
fn a_failed_pull_is_named_from_its_event_alone() {
    let fixture = Fixture::new();
    let mut observed = fixture.created(json!({}));
    let note = group::Note { warning: true, reason: "Failed".into(), message: "Error: ErrImagePull".into() };
    observed.notes.insert("pg-postgresql-0".into(), note);
    assert_eq!(plan(&observed).status.summary.blockers[0].code, Code::ImagePullFailed);
}

#[test]
fn new_chart_images_replace_only_pods_that_cannot_pull_their_own() {
    let (before, mut after) = (Fixture::new(), Fixture::new());
    after.catalogue.registry = Some("mirror.example".into());
    after.platform.agent_image = "newer".into();
    let upgraded = |state| Observed {
        catalogue: &after.catalogue,
        platform: &after.platform,
        ..before.created(container(state, json!({})))
    };
    assert!(plan(&upgraded(json!({"running": {}}))).actions.is_empty());
    assert_eq!(deletions(&upgraded(json!({"waiting": {"reason": "ErrImagePull"}}))), 3);
}

#[test]
fn failed_pods_are_replaced() {
    assert_eq!(deletions(&Fixture::new().created(json!({"phase": "Failed"}))), 3);
}

#[test]
fn a_pod_that_alone_keeps_a_deleted_claim_is_never_replaced() {
    let (before, mut edited) = (Fixture::new(), Fixture::new());
    edited.component.spec.pod.image = Some("another".into());
    let mut observed = Observed { component: &edited.component, ..before.created(json!({})) };
    observed.nodes.insert("node".into(), Default::default());
    Arc::make_mut(&mut observed.pods[0]).spec.as_mut().unwrap().node_name = Some("node".into());
    assert_eq!(deletions(&observed), 3);
    Arc::make_mut(&mut observed.claims[0]).metadata.deletion_timestamp = Some(Timestamp::UNIX_EPOCH.into());
    assert_eq!(deletions(&observed), 2);
    assert!(plan(&observed).status.summary.message.unwrap().contains("Do not delete the pod"));
}

#[test]
fn a_volume_that_was_never_read_is_not_scaled_away() {
    let (three, mut one) = (Fixture::new(), Fixture::new());
    one.component.spec.replicas = 1;
    let mut observed = Observed { component: &one.component, ..three.created(json!({})) };
    assert_eq!(deletions(&observed), 0);
    Arc::make_mut(&mut observed.claims[2]).spec.as_mut().unwrap().volume_name = None;
    assert_eq!(deletions(&observed), 1);
}

/// A change here restarts every database when the operator is upgraded.
#[test]
fn the_digest_of_a_pods_inputs_is_stable() {
    let mut fixture = Fixture::new();
    let digest = |it: &Fixture| it.created(json!({})).pods[0].labels()["ballast.dev/inputs"].clone();
    assert_eq!(digest(&fixture), "8125fd9486c8ca6b");
    fixture.component.spec.set_tls(None);
    assert_eq!(digest(&fixture), "8c269266a07e6754");
}

#[test]
fn an_old_claim_that_was_never_bound_is_named_before_moving_in() {
    let mut fixture = Fixture::new();
    let mut claims = fixture.created(json!({})).claims;
    claims.iter_mut().for_each(|claim| Arc::make_mut(claim).metadata.labels = None);
    Arc::make_mut(&mut claims[2]).spec.as_mut().unwrap().volume_name = None;
    fixture.component.spec.bootstrap.move_in =
        Some(MoveIn { is_dry_run: false, despite: Default::default() });
    let plan = plan(&Observed { claims, ..fixture.nothing() });
    assert!(plan.status.summary.message.unwrap().contains("data-pg-postgresql-2: it was never bound"));
    assert!(plan.actions.iter().all(|action| matches!(action, Action::Create(Object::Pod(_)))));
}

#[test]
fn a_shards_pods_avoid_each_other_first_and_then_the_other_shards() {
    let mut fixture = Fixture::new();
    fixture.component.spec.naming.labels.insert("ballast.dev/sharding".into(), "pg-shard".into());
    let pod = serde_json::to_value(&*fixture.created(json!({})).pods[0]).unwrap();
    let apart_from = |labels, weight| {
        let term = json!({"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"});
        json!({"podAffinityTerm": term, "weight": weight})
    };
    assert_eq!(
        pod["spec"]["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"],
        json!([
            apart_from(json!({"ballast.dev/component": "pg-postgresql"}), 100),
            apart_from(json!({"ballast.dev/sharding": "pg-shard"}), 1)
        ])
    );
    assert_eq!(pod["metadata"]["labels"]["ballast.dev/sharding"], "pg-shard");
}

#[test]
fn a_former_primary_loses_its_label_before_the_primary_gets_it() {
    let mut world = world::World::running(2);
    for (ordinal, role) in [(0, "secondary"), (1, "primary")] {
        world.pod(ordinal).labels_mut().insert("kubeblocks.io/role".into(), role.into());
    }
    let patched = Vec::from_iter(world.pass().actions.iter().map(|action| action.target().name));
    assert_eq!(patched, [1, 0].map(world::name));
}
