//! A group that serves, to be disturbed.

use std::collections::BTreeMap;

use ballast_api::{Summary, kubeblocks::Cluster};
use ballast_model::{Blocker, Severity};
use ballast_plan::{Change, group::NodeState};
use ballast_protocol::{
    ConfigStatus, Failure, GroupState, Report, Trouble,
    appointed::{AppointedState, PrimaryStatus, Quorum, QuorumChange, ReplicaStatus},
};
use k8s_openapi::api::{
    core::v1::{PersistentVolumeClaim, Pod, Secret, Service},
    policy::v1::PodDisruptionBudget,
};

use super::*;

pub struct World {
    pub fixture: Fixture,
    pub now: Timestamp,
    pub pods: Vec<Arc<Pod>>,
    pub claims: Vec<Arc<PersistentVolumeClaim>>,
    pub secrets: Vec<Arc<Secret>>,
    pub nodes: BTreeMap<String, NodeState>,
    pub agents: BTreeMap<String, Agent>,
    pub backups: Vec<group::RestorePoint>,
    pub refusals: Vec<Blocker>,
    services: Vec<Arc<Service>>,
    budgets: Vec<Arc<PodDisruptionBudget>>,
}

pub fn name(ordinal: usize) -> String {
    format!("pg-postgresql-{ordinal}")
}

impl World {
    /// Member 0 is primary, and member N runs on `nodeN`.
    pub fn running(replicas: usize) -> Self {
        let mut fixture = Fixture::new();
        fixture.component.spec.replicas = replicas as u32;
        let mut status = container(json!({"running": {"startedAt": "1969-01-01T00:00:00Z"}}), json!({}));
        status["conditions"] = json!([{"type": "Ready", "status": "True"}]);
        let Observed { pods, claims, services, budgets, .. } = fixture.created(status);
        let mut world = Self {
            now: Timestamp::from_second(1000).unwrap(),
            nodes: (0..replicas).map(|it| (format!("node{it}"), NodeState::default())).collect(),
            agents: (0..replicas).map(|it| (name(it), empty_agent(it as u64))).collect(),
            secrets: Vec::new(),
            backups: Vec::new(),
            refusals: Vec::new(),
            fixture,
            pods,
            claims,
            services,
            budgets,
        };
        for ordinal in 0..replicas {
            world.pod(ordinal).spec.as_mut().unwrap().node_name = Some(format!("node{ordinal}"));
            let annotations = Arc::make_mut(&mut world.claims[ordinal]).annotations_mut();
            annotations.insert("volume.kubernetes.io/selected-node".into(), format!("node{ordinal}"));
            annotations.insert("volume.kubernetes.io/storage-provisioner".into(), "local".into());
        }
        world.pass();
        world.finish_bootstrap();
        world.pass();
        let summary = world.pass().status.summary;
        assert_eq!(summary.phase, Phase::Running, "{summary:?}");
        world
    }

    fn finish_bootstrap(&mut self) {
        let component = &mut self.fixture.component;
        let status = component.status.as_mut().unwrap();
        status.summary.phase = Phase::Updating;
        let assignment = &mut status.record.as_mut().unwrap().assignment;
        assignment.settings.accepted = component.spec.parameters.clone();
        let mut state = AppointedState::serving(assignment.primary().unwrap().clone());
        let replicas: Vec<_> = assignment.member_ids().skip(1).collect();
        let followers = replicas.iter().map(|it| (it.incarnation.clone(), ReplicaStatus::Current)).collect();
        if !replicas.is_empty() {
            state.quorum = Quorum { members: replicas.into_iter().collect(), copies: 1 };
        }
        assignment.state = GroupState::Appointed(state);
        for agent in self.agents.values_mut() {
            let report = &mut agent.last_report.report;
            (report.state, report.config_status) =
                (MemberState::Standby { streaming: true, open: true }, ConfigStatus::InForce);
            report.assignment = Some(assignment.clone());
        }
        self.report(0).state = MemberState::Primary(PrimaryStatus {
            open: true,
            accounts_applied: true,
            quorum: QuorumChange::Complete,
            followers,
            absent: Default::default(),
        });
    }

    /// Stores the status, and makes the writes to what exists. Every agent with data stores the assignment.
    pub fn pass(&mut self) -> Plan {
        let plan = plan(&Observed {
            now: self.now,
            pods: self.pods.clone(),
            claims: self.claims.clone(),
            services: self.services.clone(),
            budgets: self.budgets.clone(),
            secrets: self.secrets.clone(),
            nodes: self.nodes.clone(),
            agents: self.agents.clone(),
            backups: self.backups.clone(),
            refusals: self.refusals.clone(),
            commands: ballast_api::commands::<Cluster>("shop", "pg"),
            ..self.fixture.nothing()
        });
        plan.routes.iter().chain(&plan.actions).for_each(|action| self.execute(action));
        for agent in self.agents.values_mut().filter(|it| it.last_report.report.state.holds_data()) {
            agent.last_report.report.assignment = plan.status.record.as_ref().map(|it| it.assignment.clone());
        }
        self.fixture.component.status = Some(plan.status.clone());
        plan
    }

    fn execute(&mut self, action: &Action) {
        let Action::Patch(target, change) = action else { return };
        let edit = |entries: &mut BTreeMap<String, String>, edits: &ballast_plan::Edits| {
            entries.extend(edits.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))));
        };
        match change {
            Change::Selector(edits) => {
                let service = self.services.iter_mut().find(|it| it.name_any() == target.name).unwrap();
                edit(Arc::make_mut(service).spec.as_mut().unwrap().selector.get_or_insert_default(), edits);
            }
            Change::Metadata { labels, annotations } => {
                let pods = self.pods.iter_mut().map(|it| &mut Arc::make_mut(it).metadata);
                let all = pods.chain(self.claims.iter_mut().map(|it| &mut Arc::make_mut(it).metadata));
                for object in all.filter(|it| it.name.as_ref() == Some(&target.name)) {
                    edit(object.labels.get_or_insert_default(), labels);
                    edit(object.annotations.get_or_insert_default(), annotations);
                }
            }
            _ => {}
        }
    }

    pub fn after(&mut self, seconds: u64) -> Summary {
        self.now += Duration::from_secs(seconds);
        self.pass().status.summary
    }

    #[track_caller]
    pub fn shows(&mut self, code: Code) -> Blocker {
        let blockers = self.after(0).blockers;
        blockers.iter().find(|it| it.code == code).cloned().unwrap_or_else(|| panic!("{blockers:?}"))
    }

    pub fn pod(&mut self, ordinal: usize) -> &mut Pod {
        Arc::make_mut(&mut self.pods[ordinal])
    }

    /// Sets what its claim asks for, and what it has.
    pub fn resize(&mut self, ordinal: usize, asked: &str, has: &str) {
        let claim = Arc::make_mut(&mut self.claims[ordinal]);
        claim.spec.as_mut().unwrap().resources =
            serde_json::from_value(json!({"requests": {"storage": asked}})).unwrap();
        claim.status = serde_json::from_value(json!({"capacity": {"storage": has}})).unwrap();
    }

    pub fn report(&mut self, ordinal: usize) -> &mut Report {
        &mut self.agents.get_mut(&name(ordinal)).unwrap().last_report.report
    }

    pub fn primary(&mut self) -> &mut PrimaryStatus {
        let MemberState::Primary(primary) = &mut self.report(0).state else { panic!("it is not primary") };
        primary
    }

    pub fn fail_to_copy(&mut self, ordinal: usize, words: &str) {
        let (action, trouble) = ("copy the primary's data".into(), Trouble::Replication);
        self.report(ordinal).failure = Some(Failure { action, evidence: words.into(), trouble, attempts: 1 });
    }
}

pub fn has_fault(summary: &Summary) -> bool {
    summary.worst() == Some(Severity::Fault)
}

pub fn commands(blocker: &Blocker) -> Vec<&str> {
    blocker.commands().collect()
}
