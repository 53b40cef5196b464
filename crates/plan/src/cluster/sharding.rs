//! Keeps each sharding's record on its first shard, and clears retired shards away.

use std::collections::BTreeSet;

use ballast_api::{Blueprint, ComponentSpec, Shard};
use ballast_model::{Blocker, Code, ShardingRecord};

use super::{Observed, Plan, context::component_of};
use crate::{Action, Kind, ownership::is_ours};
use ballast_protocol::shards;

/// Takes retired shards out of the blueprint, and returns their names.
pub fn converge(blueprint: &mut Blueprint, observed: &Observed, plan: &mut Plan) -> BTreeSet<String> {
    let first_shards = blueprint.components.iter().filter_map(|(name, spec)| {
        Some((name.clone(), spec.shard.as_ref().filter(|shard| shard.ordinal == 0)?.sharding.clone()))
    });
    let mut retired = BTreeSet::new();
    for (first, sharding) in first_shards.collect::<Vec<_>>() {
        let stored = observed
            .own_component(&first)
            .map(|it| &it.spec)
            // A restore begins with a record.
            .or(blueprint.components.get(&first))
            .and_then(|it| it.shard.as_ref()?.record.clone())
            .unwrap_or_default();
        blueprint.components.retain(|name, _| !stored.retired.contains(name));
        let mut remaining = stored.clone();
        remaining.retired.retain(|name| has_remains(name, observed));
        let record = match blueprint.components.get(&first).is_some_and(|it| it.addon.is_some()) {
            true => super::transitions::decide(&remaining, &sharding, blueprint, observed, plan),
            false => decide(&remaining, &sharding, blueprint, observed, plan),
        };
        if let Some(shard) = blueprint.components.get_mut(&first).and_then(|spec| spec.shard.as_mut()) {
            shard.record = Some(record);
        }
        retired.extend(stored.retired);
    }
    blueprint.components.values_mut().for_each(|spec| spec.links.retain(|link| !retired.contains(link)));
    plan.actions.extend(retired.iter().flat_map(|name| clear_away(name, observed)));
    retired
}

fn decide(
    stored: &ShardingRecord,
    sharding: &str,
    blueprint: &Blueprint,
    observed: &Observed,
    plan: &mut Plan,
) -> ShardingRecord {
    let mut members: Vec<(&String, &ComponentSpec, &Shard)> = blueprint
        .components
        .iter()
        .filter_map(|(name, spec)| {
            Some((name, spec, spec.shard.as_ref().filter(|it| it.sharding == sharding)?))
        })
        .collect();
    if members.iter().any(|(_, spec, _)| spec.stopped || spec.requests.paused) {
        return stored.clone();
    }
    members.sort_by_key(|(.., shard)| shard.ordinal);
    let shard = |(name, _, shard): (&String, _, &Shard)| shards::Shard {
        name: name.clone(),
        leaving: shard.leaving,
        slots: observed.own_component(name).and_then(|it| it.status.as_ref()?.slots.clone()),
    };
    let decision = shards::decide(stored, &members.into_iter().map(shard).collect::<Vec<_>>());
    let object = format!("Sharding/{}-{sharding}", observed.owner.name);
    plan.blockers.extend(decision.progress.map(|evidence| Blocker::new(Code::Resharding, object, evidence)));
    decision.record
}

fn has_remains(name: &str, observed: &Observed) -> bool {
    observed.own_component(name).is_some()
        || observed.own_claims().any(|claim| component_of(claim) == name)
        || !clear_away(name, observed).is_empty()
}

/// Its Component goes first, as any that has left the blueprint. Its volumes hold nothing, whatever the policy.
fn clear_away(name: &str, observed: &Observed) -> Vec<Action> {
    if observed.own_component(name).is_some() {
        return Vec::new();
    }
    let claims = observed.own_claims().filter(|claim| component_of(*claim) == name);
    let secrets = observed
        .secrets
        .iter()
        .filter(|it| is_ours(&it.metadata, &observed.owner) && component_of(it.as_ref()) == name);
    claims
        .filter_map(|claim| Action::delete(Kind::PersistentVolumeClaim, &claim.metadata))
        .chain(secrets.filter_map(|secret| Action::delete(Kind::Secret, &secret.metadata)))
        .collect()
}
