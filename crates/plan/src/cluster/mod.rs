//! The cluster planner: it alone creates and deletes Components, and the Secrets that they share.

mod certificates;
mod deletion;
mod order;
pub(crate) mod passages;
mod protection;
mod restoring;
mod secrets;
mod sharding;

use std::{collections::BTreeMap, sync::Arc};

use ballast_api::{
    Blueprint, Catalogue, Component, ComponentSpec, Existing, Lowered, PasswordRecipe, labels,
};
use ballast_model::{Blocker, Code, Decider, Password, Requests, Tls};
use ballast_render::Owner;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Secret};
use kube::ResourceExt;

use crate::{
    Action, Change, Edits, Kind, Object, Target,
    ownership::{Ownership, foreign, is_ours, ownership},
};

pub use deletion::handover_refusal;
pub use restoring::sources as backup_sources;

/// The source of everything random, passed in so that planning stays a function of its arguments.
pub trait Mint {
    fn password(&mut self, recipe: Option<&PasswordRecipe>) -> Password;
    fn key(&mut self) -> Result<Password, String>;

    /// What a Component's agents are to prove themselves with: `held`, for as long as that is good.
    fn identity(&mut self, owner: &Owner, component: &str, held: Option<Tls>) -> Result<Tls, String>;
}

/// The objects whose names could be this cluster's, whoever owns them.
pub struct Observed<'a> {
    pub owner: Owner,
    /// The cluster's `metadata.generation`.
    pub generation: Option<i64>,
    pub created: Timestamp,
    pub deleting: bool,
    pub now: Timestamp,
    /// What follows `svc` in the full name of a Service.
    pub cluster_domain: &'a str,
    pub catalogue: &'a Catalogue,
    pub components: Vec<Arc<Component>>,
    pub secrets: Vec<Arc<Secret>>,
    pub claims: Vec<Arc<PersistentVolumeClaim>>,
    /// The user's own Secrets that passwords and certificates come from.
    pub sources: Vec<Secret>,
    /// What operations ask of each Component.
    pub wishes: BTreeMap<String, Requests>,
    /// Absent if this installation has no backups.
    pub shelf: Option<crate::backup::Shelf<'a>>,
}

impl Observed<'_> {
    pub fn own_components(&self) -> impl Iterator<Item = &Component> {
        self.components.iter().map(Arc::as_ref).filter(|component| is_ours(&component.metadata, &self.owner))
    }

    /// The spec's, or else the last valid one.
    pub fn blueprint(&self, lowered: &Lowered) -> Blueprint {
        lowered.blueprint.clone().unwrap_or_else(|| {
            let components = self.own_components().map(|it| (it.name_any(), it.spec.clone())).collect();
            let mut last_valid = Blueprint { components };
            last_valid.ask(&lowered.requests);
            last_valid
        })
    }

    fn own_component(&self, name: &str) -> Option<&Component> {
        self.own_components().find(|component| component.name_any() == name)
    }

    /// By the name of the Component.
    pub fn existing(&self) -> BTreeMap<String, Existing> {
        let mut all = BTreeMap::<String, Existing>::new();
        for component in self.own_components() {
            let ensemble = component.record().and_then(|record| record.assignment.ensemble.as_ref());
            let fixed_members = ensemble.map(|it| it.fixed.clone()).unwrap_or_default();
            let is_independent = component.is_independent();
            all.insert(
                component.name_any(),
                Existing { fixed_members, is_independent, ..Existing::of(&component.spec) },
            );
        }
        let usable =
            self.claims.iter().filter(|claim| ownership(&claim.metadata, &self.owner) != Ownership::Foreign);
        for claim in usable.filter(|claim| claim.metadata.deletion_timestamp.is_none()) {
            let version = claim.annotations().get(labels::DATA_VERSION).and_then(|text| text.parse().ok());
            let known = all.entry(component_of(claim.as_ref()).to_owned()).or_default();
            known.data = known.data.take().max(version);
            if let Some(names) = claim.annotations().get(labels::EXTRA_VOLUMES) {
                known.extra_volumes = Some(names.split(',').map(String::from).collect());
            }
            if let Some(definition) = claim.annotations().get(labels::DEFINITION) {
                let elects = claim.annotations().contains_key(labels::SELF_ELECTING);
                known.definition.get_or_insert_with(|| definition.clone());
                if known.has_tls.is_none() {
                    known.tls_scope = claim.annotations().get(labels::TLS).and_then(|it| it.parse().ok());
                    known.has_tls = Some(known.tls_scope.is_some());
                }
                let required = claim.annotations().get(labels::CLIENT_CERTIFICATES);
                known.required_client_certificates.get_or_insert(required.is_some_and(|it| it == "true"));
                known.decider.get_or_insert(if elects { Decider::Engine } else { Decider::Ballast });
            }
        }
        all
    }

    fn secret(&self, name: &str) -> Option<&Secret> {
        self.secrets.iter().find(|secret| secret.name_any() == name).map(AsRef::as_ref)
    }

    fn source(&self, name: &str) -> Option<&Secret> {
        self.sources.iter().find(|secret| secret.name_any() == name)
    }

    fn own_claims(&self) -> impl Iterator<Item = &PersistentVolumeClaim> {
        self.claims.iter().map(Arc::as_ref).filter(|claim| is_ours(&claim.metadata, &self.owner))
    }
}

#[derive(Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    /// For backups. The database does not wait for these, so the cluster is Running all the same.
    pub upkeep: Vec<Action>,
    pub blockers: Vec<Blocker>,
    /// Nothing of a deleted cluster is left, so its finalizer may go.
    pub finished: bool,
    /// When a certificate is next due.
    pub due: Option<Timestamp>,
}

pub fn plan(lowered: &Lowered, observed: &Observed, mint: &mut dyn Mint) -> Plan {
    let mut plan = Plan::default();
    if observed.deleting {
        match deletion::plan(lowered, observed) {
            Some(deletion) => return deletion,
            // A protected cluster goes on being run, for as long as it takes somebody to notice.
            None => plan.blockers.push(deletion::protected(&observed.owner)),
        }
    }
    plan.blockers.extend(lowered.findings.iter().cloned());
    let mut blueprint = observed.blueprint(lowered);
    restoring::converge(&mut blueprint, observed, &mut plan);
    protection::converge(
        &mut blueprint,
        lowered.blueprint.is_some().then_some(&lowered.backups),
        observed,
        &mut plan,
    );
    let retired = sharding::converge(&mut blueprint, observed, &mut plan);
    let certificates = certificates::converge(&blueprint, observed, mint, &mut plan);
    let mut obstacles: BTreeMap<String, Blocker> = blueprint
        .components
        .keys()
        .filter_map(|name| Some((name.clone(), order::obstacle(name, &blueprint, observed)?)))
        .collect();
    for (name, spec) in &mut blueprint.components {
        observed.wishes.get(name).inspect(|wish| spec.requests.include(wish));
        let obstacle = obstacles.remove(name);
        // A spec that is refused, or that waits for its turn, is not the one that the Component gets.
        let generation = observed.generation.filter(|_| lowered.blueprint.is_some() && obstacle.is_none());
        if let Some(obstacle) = obstacle {
            plan.blockers.push(obstacle);
            let Some(found) = observed.own_component(name) else { continue };
            *spec = ComponentSpec {
                requests: spec.requests.clone(),
                shard: spec.shard.clone(),
                ..found.spec.clone()
            };
        }
        converge_component(name, spec, generation, certificates.get(name), observed, mint, &mut plan);
    }
    let dropped = observed
        .own_components()
        .filter(|component| !blueprint.components.contains_key(&component.name_any()));
    plan.actions.extend(dropped.filter_map(|component| Action::delete(Kind::Component, &component.metadata)));
    let is_left_over = |name: &str| !blueprint.components.contains_key(name) && !retired.contains(name);
    // A component that is renamed by mistake must not take the only copy of its data along.
    for claim in observed.own_claims().filter(|claim| is_left_over(component_of(*claim))) {
        let evidence = format!("{} is kept, though its component is no longer in the spec", claim.name_any());
        plan.blockers.push(Blocker::new(
            Code::ClaimsLeftOver,
            format!("Component/{}", component_of(claim)),
            evidence,
        ));
    }
    // Noting a generation on a Component changes nothing that runs, so the cluster stays Running.
    let is_change =
        |action: &&Action| !matches!(action, Action::Patch(target, _) if target.kind == Kind::Component);
    if let Some(action) = plan.actions.iter().find(is_change) {
        plan.blockers.push(Blocker::new(
            Code::Reconciling,
            format!("Cluster/{}", observed.owner.name),
            action.to_string(),
        ));
    }
    plan
}

fn converge_component(
    name: &str,
    spec: &ComponentSpec,
    generation: Option<i64>,
    tls: Option<&Tls>,
    observed: &Observed,
    mint: &mut dyn Mint,
    plan: &mut Plan,
) {
    let annotation = generation.map(|it| (labels::CLUSTER_GENERATION.to_owned(), it.to_string()));
    let mut wanted = observed.owner.component(name, spec);
    wanted.annotations_mut().extend(annotation.clone());
    let found = observed.components.iter().find(|component| component.name_any() == name);
    if let Some(found) =
        found.filter(|found| ownership(&found.metadata, &observed.owner) == Ownership::Foreign)
    {
        return plan.blockers.push(foreign(Kind::Component, &found.metadata));
    }
    let secrets_exist = secrets::converge(name, spec, tls, observed, mint, plan);
    match found {
        None if secrets_exist => plan.actions.push(Action::Create(Object::Component(wanted.into()))),
        Some(found) if found.metadata.deletion_timestamp.is_none() => {
            let mut updated = Component { spec: spec.clone(), ..Component::clone(found) };
            updated.labels_mut().extend(wanted.labels().clone());
            if updated != **found {
                updated.annotations_mut().extend(annotation);
                plan.actions.push(Action::Replace(Object::Component(updated.into())));
            } else if let Some((key, value)) = annotation.filter(|_| found.cluster_generation() != generation)
            {
                let change =
                    Change::Metadata { labels: Edits::new(), annotations: [(key, Some(value))].into() };
                plan.actions.push(Action::Patch(Target::new(Kind::Component, &found.metadata), change));
            }
        }
        _ => {}
    }
}

fn component_of(object: &impl ResourceExt) -> &str {
    object.labels().get(labels::COMPONENT).map_or("", String::as_str)
}
