//! Keeps each sharding's record on its first shard, and clears retired shards away.

use std::collections::{BTreeMap, BTreeSet};

use ballast_api::ComponentSpec;
use ballast_model::{Blocker, Code, ShardingRecord};

use super::{Observed, Plan, context::component_of, restoring::Resolved, transitions};
use crate::{Action, Kind, ownership::is_ours};
use ballast_protocol::{addon::ShardTransition, shards};

#[derive(Default)]
pub struct Shardings {
    /// By the name of the first shard.
    pub records: BTreeMap<String, ShardingRecord>,
    /// What each shard of an add-on is asked for.
    pub transitions: BTreeMap<String, Option<ShardTransition>>,
    /// Shards that hold nothing, and are to have no Component.
    pub retired: BTreeSet<String>,
}

pub fn converge(
    Resolved { blueprint, first_records }: &Resolved,
    observed: &Observed,
    plan: &mut Plan,
) -> Shardings {
    let mut decided = Shardings::default();
    for (first, spec) in &blueprint.components {
        let Some(sharding) = spec.shard.as_ref().filter(|it| it.ordinal == 0).map(|it| &it.sharding) else {
            continue;
        };
        let stored = match observed.own_component(first) {
            Some(component) => component.spec.shard.as_ref().and_then(|it| it.record.as_ref()),
            None => first_records.get(first),
        };
        let stored = stored.cloned().unwrap_or_default();
        let mut shards = Vec::from_iter(
            blueprint.shards(sharding).filter(|(name, _)| !stored.retired.iter().any(|it| it == name)),
        );
        shards.sort_by_key(|(_, spec)| spec.shard.as_ref().map(|it| it.ordinal));
        let retired = stored.retired.iter().filter(|name| has_remains(name, observed)).cloned().collect();
        let remaining = ShardingRecord { retired, ..stored.clone() };
        let is_held = shards.iter().any(|(_, spec)| spec.stopped || spec.requests.paused);
        let (record, progress) = if spec.addon.is_some() {
            let decision = transitions::decide(remaining, &shards, is_held, observed);
            decided.transitions.extend(decision.asked);
            (decision.record, decision.progress)
        } else if is_held {
            (remaining, None)
        } else {
            let shards =
                Vec::from_iter(shards.into_iter().map(|(name, spec)| with_slots(name, spec, observed)));
            let decision = shards::decide(&remaining, &shards);
            (decision.record, decision.progress)
        };
        let object = format!("Sharding/{}-{sharding}", observed.owner.name);
        plan.blockers.extend(progress.map(|evidence| Blocker::new(Code::Resharding, object, evidence)));
        decided.records.insert(first.clone(), record);
        decided.retired.extend(stored.retired);
    }
    plan.actions.extend(decided.retired.iter().flat_map(|name| clear_away(name, observed)));
    decided
}

fn with_slots(name: &str, spec: &ComponentSpec, observed: &Observed) -> shards::Shard {
    shards::Shard {
        name: name.into(),
        leaving: spec.is_leaving(),
        slots: observed.own_component(name).and_then(|it| it.status.as_ref()?.slots.clone()),
    }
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
