//! A change in the number of shards, which is counted in slots.

use std::collections::BTreeMap;

use ballast_api::{
    AnyCluster, Blueprint, Component, Phase,
    operations::{Goal, Resharding},
};
use ballast_model::{Severity, Slots};

use super::Observed;

/// Adds a goal for each new shard.
pub fn aim(
    sharding: &str,
    before: &Blueprint,
    after: &Blueprint,
    goals: &mut BTreeMap<String, Goal>,
) -> Resharding {
    let staying =
        |blueprint: &Blueprint| blueprint.shards(sharding).filter(|(_, it)| !it.is_leaving()).count();
    for (name, spec) in after.shards(sharding).filter(|(_, spec)| !spec.is_leaving()) {
        goals.entry(name.to_owned()).or_insert_with(|| Goal {
            sharding: Some(sharding.to_owned()),
            members: spec.members(name).into_iter().collect(),
            ..Goal::default()
        });
    }
    Resharding { from: staying(before), to: staying(after) }
}

pub struct ShardProgress<'a> {
    sharding: &'a str,
    counts: Resharding,
    /// Those that exist, by their ordinals.
    shards: BTreeMap<usize, &'a Component>,
}

impl<'a> ShardProgress<'a> {
    pub fn new(observed: &Observed<'a>, sharding: &'a str, counts: Resharding) -> Self {
        let shards = observed.components.iter().filter_map(|component| {
            let shard = component.spec.shard.as_ref().filter(|shard| shard.sharding == sharding)?;
            Some((shard.ordinal as usize, *component))
        });
        Self { sharding, counts, shards: shards.collect() }
    }

    fn is_of_addon(&self) -> bool {
        self.shards.values().any(|it| it.spec.addon.is_some())
    }

    /// The share of the shards that come or go.
    pub fn to_move(&self) -> usize {
        if self.is_of_addon() {
            return 0;
        }
        let Resharding { from, to } = self.counts;
        (Slots::COUNT * from.abs_diff(to)).checked_div(from.max(to)).unwrap_or_default()
    }

    /// `None` while one of the shards that come or go does not say what it owns.
    pub fn moved(&self) -> Option<usize> {
        let Resharding { from, to } = self.counts;
        let changing = self.shards.range(from.min(to)..from.max(to));
        let theirs: usize = changing.map(|(_, shard)| Some(slots(shard)?.len())).sum::<Option<_>>()?;
        Some(if from < to { theirs.min(self.to_move()) } else { self.to_move().saturating_sub(theirs) })
    }

    pub fn awaited(&self) -> String {
        format!("the data of {} is not yet shared among {} shards", self.sharding, self.counts.to)
    }

    /// It rests on what the shards own as well as on the cluster's status, since either may be stale.
    pub fn is_done(&self, cluster: &AnyCluster, blueprint: Option<&Blueprint>) -> bool {
        let share = |ordinal| {
            let shard = self.shards.get(&ordinal)?;
            shard.current_summary().filter(|summary| summary.phase == Phase::Running)?;
            slots(shard).filter(|slots| !slots.is_empty())
        };
        let shares: Option<Vec<&Slots>> = (0..self.counts.to).map(share).collect();
        let record = self.shards.get(&0).and_then(|first| first.spec.shard.as_ref()?.record.as_ref());
        let is_quiet = cluster
            .current_summary()
            .is_some_and(|it| it.blockers.iter().all(|it| it.severity() != Severity::Progress));
        let runs = |it: &&Component| it.current_summary().is_some_and(|it| it.phase == Phase::Running);
        let is_shared_out = match self.is_of_addon() {
            true => self.shards.values().filter(|it| runs(it)).count() == self.counts.to,
            false => shares.is_some_and(|shares| Slots::union(shares) == Slots::all()),
        };
        is_shared_out
            && blueprint.is_some_and(|it| it.shards(self.sharding).count() == self.counts.to)
            && record.is_none_or(|record| record.moves.is_empty() && record.retired.is_empty())
            && is_quiet
    }
}

fn slots(shard: &Component) -> Option<&Slots> {
    shard.status.as_ref()?.slots.as_ref()
}
