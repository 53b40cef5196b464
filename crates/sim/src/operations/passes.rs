//! The operator's three passes, each cut short after its first write.

use k8s_openapi::api::core::v1::Pod;
use std::{collections::BTreeMap, rc::Rc, sync::Arc, time::Duration};

use ballast_api::{
    PasswordRecipe, Phase, kubeblocks,
    operations::{OpsPhase, OpsRequest, OpsType},
};
use ballast_model::{Password, Severity, Tls};
use ballast_plan::{
    cluster::{self, Mint},
    group::{self, Agent},
    operation::{self, Write},
};
use ballast_render::Owner;
use kube::{Resource, ResourceExt};

use super::{Store, store::edit};
use crate::{Violation, network::address, world::World};

const PASSES_PER_ROUND: usize = 6;

pub struct AnySecrets;

impl Mint for AnySecrets {
    fn password(&mut self, _: Option<&PasswordRecipe>) -> Password {
        Password::new("password")
    }

    fn key(&mut self) -> Result<Password, String> {
        Err("the simulation has no certificates".into())
    }

    fn identity(&mut self, _: &str, component: &str, _: Option<Tls>) -> Result<Tls, String> {
        Ok(Tls { authorities: "authority".into(), certificate: component.into(), key: Password::new("key") })
    }
}

impl Store {
    fn notes(&self) -> BTreeMap<String, group::Note> {
        let note = group::Note {
            warning: true,
            reason: "ProvisioningFailed".into(),
            message: "storageclass \"late\" not found".into(),
        };
        let unbound = self.claims.iter().filter(|_| !self.has_class);
        unbound.filter_map(|claim| Some((claim.uid()?, note.clone()))).collect()
    }

    fn observe(&self) -> cluster::Observed<'_> {
        cluster::Observed {
            shelf: None,
            owner: Owner { namespace: "shop".into(), name: "pg".into(), uid: "pg".into() },
            deleting: false,
            catalogue: &self.catalogue,
            components: self.components.clone(),
            secrets: self.secrets.clone(),
            claims: self.claims.clone(),
            sources: Vec::new(),
            wishes: operation::wishes(&self.requests, "pg"),
            cluster_domain: "cluster.local",
            now: Default::default(),
        }
    }
}

impl World {
    pub fn run_passes(&mut self) -> Result<(), Violation> {
        for _ in 0..PASSES_PER_ROUND {
            match self.rng.u8(..4) {
                0 => self.request_pass()?,
                1 => self.cluster_pass(),
                _ => self.group_pass(),
            }
        }
        Ok(())
    }

    fn request_pass(&mut self) -> Result<(), Violation> {
        let (now, is_stale, pick) = (self.wall_clock(), self.mishap(3), self.rng.usize(..));
        let store = self.store();
        let current = (store.cluster.clone(), store.requests.clone());
        let (cluster, mut requests) = if is_stale {
            store.stale.clone().unwrap_or(current)
        } else {
            store.stale.replace(current.clone());
            current
        };
        let due: Vec<usize> =
            (0..requests.len()).filter(|it| !requests[*it].phase().is_final() || pick % 8 == 0).collect();
        let Some(request) = pick.checked_rem(due.len()).map(|it| requests.remove(due[it])) else {
            return Ok(());
        };
        let of_cluster = store.observe();
        let observed = operation::Observed {
            shelf: None,
            request: &request,
            siblings: requests,
            cluster: Some(&cluster),
            components: of_cluster.own_components().collect(),
            existing: of_cluster.existing(),
            catalogue: &store.catalogue,
            now,
        };
        let Some(write) = operation::plan(&observed).write else { return Ok(()) };
        // The preconditions that the operator puts on each write.
        let needs_cluster = !matches!(&write, Write::Status(status) if status.phase == request.phase());
        let is_current = store.requests.iter().any(|it| it.metadata == request.metadata);
        if is_current && (!needs_cluster || cluster.metadata == store.cluster.metadata) {
            self.write(&request, write)
        } else {
            Ok(())
        }
    }

    fn write(&mut self, request: &OpsRequest, write: Write) -> Result<(), Violation> {
        let (name, version) = (request.name_any(), self.store().next_version());
        match write {
            Write::Backup(_) | Write::Restored(_) => unreachable!("the simulation has no backups"),
            Write::Status(status) => {
                self.trace(format_args!("{name} {:?} {} {:?}", status.phase, status.progress, status.reason));
                if status.phase == OpsPhase::Succeed {
                    self.tally.operations += 1;
                    self.check_success(request)?;
                }
                edit(&mut self.store().requests, &name, |it| {
                    (it.status, it.metadata.resource_version) = (Some(*status), version)
                });
            }
            Write::Adopt => {
                let owner = self.store().cluster.owner_ref(&());
                edit(&mut self.store().requests, &name, |it| {
                    (it.metadata.owner_references, it.metadata.resource_version) =
                        (owner.map(|it| vec![it]), version)
                });
            }
            Write::Delete => self.store().requests.retain(|it| it.name_any() != name),
            Write::Cluster(edited) => {
                let store = self.store();
                let count = store.applications.entry(name.clone()).or_default();
                *count += u32::from(request.phase() == OpsPhase::Creating);
                if *count > 1 {
                    return Err(Violation::Misapplied(format!("{name} was applied twice")));
                }
                store.edit_cluster(*edited);
            }
        }
        Ok(())
    }

    fn check_success(&mut self, request: &OpsRequest) -> Result<(), Violation> {
        let (kind, store) = (request.spec.type_, self.store());
        let phase = store.cluster.status.as_ref().map(|status| status.summary.phase);
        let has_edits = request
            .script()
            .iter()
            .flat_map(|it| &it.edits)
            .all(|edit| edit.found_in(&store.cluster) == edit.after);
        let agrees = match kind {
            OpsType::Stop => phase == Some(Phase::Stopped) && store.pods.is_empty(),
            OpsType::VolumeExpansion | OpsType::Expose | OpsType::Switchover => true,
            OpsType::Restart => request.script().iter().flat_map(|it| it.goals.values()).all(|goal| {
                store
                    .pods
                    .iter()
                    .all(|pod| pod.uid().is_some_and(|uid| !goal.requests.restart.contains(&uid)))
            }),
            _ => {
                matches!(phase, Some(Phase::Running | Phase::Stopped))
                    || store.cluster.status.iter().any(|it| it.summary.worst() == Some(Severity::Fault))
            }
        };
        if has_edits && agrees {
            Ok(())
        } else {
            Err(Violation::Misapplied(format!("a {kind:?} succeeded, and the cluster is {phase:?}")))
        }
    }

    fn cluster_pass(&mut self) {
        let (now, store) = (self.wall_clock(), self.store());
        let observed = store.observe();
        let lowered = kubeblocks::lower(&store.cluster, &store.catalogue, &observed.existing());
        let plan = cluster::plan(&lowered, &observed, &mut AnySecrets);
        let status = Some(kubeblocks::status(
            &store.cluster,
            &observed.own_components().collect::<Vec<_>>(),
            plan.blockers,
            now,
        ));
        match plan.actions.into_iter().next() {
            Some(action) => store.execute(action, now),
            None if status != store.cluster.status => {
                store.edit_cluster(kubeblocks::Cluster { status, ..store.cluster.clone() })
            }
            None => {}
        }
    }

    fn group_pass(&mut self) {
        let (view, names) =
            (self.view(0), self.nodes.iter().map(|node| node.name.clone()).collect::<Vec<_>>());
        let nodes = self.nodes.iter().map(|node| {
            let trouble = (node.down_until == Duration::MAX).then(|| "its kubelet is silent".into());
            (node.name.to_string(), group::NodeState { cordoned: false, trouble })
        });
        let nodes = nodes.collect();
        let store = self.store();
        let Some(component) = store.components.first().cloned() else { return };
        let agents = names.iter().enumerate().filter_map(|(index, name)| {
            let pod = store.pods.iter().find(|pod| pod.name_any() == name.as_str())?;
            Some((pod.uid()?, Agent { address: address(index), heard: view.heard.get(name)?.clone() }))
        });
        let observed = group::Observed {
            jobs: Default::default(),
            linked: Vec::new(),
            component: &component,
            catalogue: &store.catalogue,
            platform: &store.platform,
            now: view.now,
            listening_for: view.listening_for,
            fresh_lineage: view.fresh_lineage.clone(),
            pods: store.pods.iter().map(abridged).collect(),
            claims: store.claims.clone(),
            services: store.services.clone(),
            budgets: store.budgets.clone(),
            secrets: store.secrets.clone(),
            nodes,
            agents: agents.collect(),
            notes: store.notes(),
            link_failures: Default::default(),
            last_lines: Default::default(),
            refusals: Vec::new(),
            poolers: Vec::new(),
            slice: None,
        };
        let Ok(plan) = group::plan(&observed) else { return };
        store.edition = plan.orders.and_then(|it| it.credentials).map(|it| it.edition).unwrap_or_default();
        let (is_stored, record) =
            (component.status.as_ref() == Some(&plan.status), plan.status.record.clone());
        match plan.routes.into_iter().chain(plan.actions.into_iter().filter(|_| is_stored)).next() {
            Some(action) => {
                self.trace(format_args!("{action}"));
                return self.store().execute(action, view.now);
            }
            None => Arc::make_mut(&mut store.components[0]).status = Some(plan.status),
        }
        let spec = Rc::make_mut(&mut self.stored.spec);
        (spec.replicas, spec.parameters) =
            (component.spec.replicas as usize, component.spec.parameters.clone());
        if self.stored.record.as_deref() != record.as_ref() {
            self.trace(format_args!("recorded {record:?}"));
            (self.stored.record, self.stored.version) = (record.map(Rc::new), self.stored.version + 1);
        }
    }
}

/// As the operator's cache has it.
fn abridged(pod: &Arc<Pod>) -> Arc<Pod> {
    let mut pod = Pod::clone(pod);
    ballast_plan::group::abridge(&mut pod);
    pod.into()
}
