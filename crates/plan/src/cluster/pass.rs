//! One pass of the cluster planner, stage by stage.

use std::collections::BTreeMap;

use ballast_api::{AddOn, Blueprint, Component, ComponentSpec, Lowered, Shard, labels};
use ballast_model::{Blocker, Code, Tls};
use kube::ResourceExt;

use super::{
    certificates,
    context::{Observed, Plan, SecretGenerator, component_of},
    deletion, delivery, order,
    protection::{self, Protection},
    restoring, secrets,
    sharding::{self, Shardings},
};
use crate::{
    Action, Change, Edits, Kind, Object, Target,
    ownership::{Ownership, foreign, ownership},
};

pub fn plan(lowered: &Lowered, observed: &Observed, generator: &mut dyn SecretGenerator) -> Plan {
    let mut plan = Plan::default();
    if observed.deleting {
        match deletion::plan(lowered, observed) {
            Some(deletion) => return deletion,
            // A protected cluster goes on being run, for as long as it takes somebody to notice.
            None => plan.blockers.push(deletion::protected(&observed.owner)),
        }
    }
    plan.blockers.extend(lowered.findings.iter().cloned());
    let resolved = restoring::resolve(&observed.blueprint(lowered), observed, &mut plan);
    let backups = lowered.blueprint.is_some().then_some(&lowered.backups);
    let protections = protection::converge(&resolved.blueprint, backups, observed, &mut plan);
    let shardings = sharding::converge(&resolved, observed, &mut plan);
    let blueprint = assemble(resolved.blueprint, &protections, &shardings, observed);
    let certificates = certificates::converge(&blueprint, observed, generator, &mut plan);
    for (name, wanted) in &blueprint.components {
        // A spec that is refused, or that waits for its turn, is not the one that the Component gets.
        let obstacle = order::obstacle(name, &blueprint, observed)
            .or_else(|| delivery::obstacle(name, wanted, observed));
        let (spec, generation) = match obstacle {
            None => (wanted.clone(), observed.generation.filter(|_| lowered.blueprint.is_some())),
            Some(obstacle) => {
                plan.blockers.push(obstacle);
                let Some(found) = observed.own_component(name) else { continue };
                let (requests, shard) = (wanted.requests.clone(), wanted.shard.clone());
                (ComponentSpec { requests, shard, ..found.spec.clone() }, None)
            }
        };
        converge_component(name, &spec, generation, certificates.get(name), observed, generator, &mut plan);
    }
    delivery::converge(&blueprint, observed, &mut plan);
    let dropped = observed
        .own_components()
        .filter(|component| !blueprint.components.contains_key(&component.name_any()));
    plan.actions.extend(dropped.filter_map(|component| Action::delete(Kind::Component, &component.metadata)));
    let is_left_over =
        |name: &str| !blueprint.components.contains_key(name) && !shardings.retired.contains(name);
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

/// Each Component's whole spec: what the manifest says, what the stages have decided, and what requests ask for.
fn assemble(
    desired: Blueprint,
    protections: &BTreeMap<String, Protection>,
    Shardings { records, transitions, retired }: &Shardings,
    observed: &Observed,
) -> Blueprint {
    let whole = |(name, spec): (String, ComponentSpec)| {
        let mut requests = spec.requests;
        observed.asked.get(&name).inspect(|asked| requests.include(asked));
        let spec = ComponentSpec {
            requests,
            archive: protections.get(&name).map_or(spec.archive, |it| it.archive.clone()),
            awaits_backup: protections.get(&name).is_some_and(|it| it.awaits_backup),
            links: spec.links.into_iter().filter(|link| !retired.contains(link)).collect(),
            shard: spec.shard.map(|it| Shard { record: records.get(&name).cloned().or(it.record), ..it }),
            addon: spec.addon.map(|it| {
                Box::new(AddOn {
                    transition: transitions.get(&name).cloned().unwrap_or(it.transition),
                    ..*it
                })
            }),
            ..spec
        };
        (name, spec)
    };
    let staying = desired.components.into_iter().filter(|(name, _)| !retired.contains(name));
    Blueprint { components: staying.map(whole).collect() }
}

pub(super) fn converge_component(
    name: &str,
    spec: &ComponentSpec,
    generation: Option<i64>,
    tls: Option<&Tls>,
    observed: &Observed,
    generator: &mut dyn SecretGenerator,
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
    let secrets_exist = secrets::converge(name, spec, tls, observed, generator, plan);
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
