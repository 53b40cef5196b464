//! A cluster whose first data is to come from a backup. Nothing of it is made until that has been found.

use std::collections::{BTreeMap, BTreeSet};

use ballast_api::{
    AccountSpec, Blueprint, ComponentSpec,
    dataprotection::{DesiredRestore, policy_name},
    labels,
};
use ballast_model::{Blocker, Code, Move, Origin, Password, ShardingRecord, backup::Passphrase};
use ballast_render::{digest, secret};
use jiff::SignedDuration;
use kube::ResourceExt;

use super::{Observed, Plan};
use crate::backup::{
    self,
    lookup::{Found, Lookup, Miss},
};

/// An agent that is too old to be asked stores its log within this time anyway.
const FLUSH_PATIENCE: SignedDuration = SignedDuration::from_secs(90);

pub fn converge(blueprint: &mut Blueprint, observed: &Observed, plan: &mut Plan) {
    let (existing, mut is_held) = (observed.existing(), false);
    let mut shards = BTreeMap::<String, Vec<String>>::new();
    let mut by_ordinal: Vec<_> = blueprint.components.iter().collect();
    by_ordinal.sort_by_key(|it| ordinal(it.1));
    by_ordinal
        .into_iter()
        .for_each(|(name, spec)| shards.entry(spec.entry_name().into()).or_default().push(name.clone()));

    for (name, spec) in &mut blueprint.components {
        let (component, object) = (observed.own_component(name), format!("Component/{name}"));
        // Even if the manifest no longer asks: a half-restored cluster must not turn into an empty one.
        let begun = component.filter(|it| it.spec.founding.origin.restore().is_some());
        begun.inspect(|it| spec.founding.origin = it.spec.founding.origin.clone());
        let Some(desired) = spec.founding.restore.clone() else { continue };
        let is_settled = begun.is_some_and(|it| it.spec.founding.restore.as_ref() == Some(&desired));
        if component.is_some_and(|it| it.is_independent()) || is_settled {
            let is_restored = component.is_some_and(|it| it.spec.founding.restore.as_ref() == Some(&desired));
            let why =
                "it had its data before this was asked for, so it is not that; a restore makes a new cluster";
            plan.blockers.extend(
                (!is_restored && !is_settled && ordinal(spec) == 0)
                    .then(|| Blocker::new(Code::FieldIgnored, object, why)),
            );
            // So that a later edit is not taken for what was restored.
            component.inspect(|it| spec.founding.restore.clone_from(&it.spec.founding.restore));
            continue;
        }
        let names = shards.get(spec.entry_name()).map_or(&[][..], Vec::as_slice);
        if !is_awaited(name, names, observed) {
            continue;
        }
        match find(&desired, spec, names.len(), observed) {
            Ok(found) => match flush(&found, observed, plan) {
                Some(cause) => {
                    plan.blockers.push(cause);
                    spec.founding.restore = component.and_then(|it| it.spec.founding.restore.clone());
                    is_held = true;
                }
                None => take(found, spec, names),
            },
            // Its own data is newer than any backup, and comes first.
            Err(_) if existing.get(name).is_some_and(|it| it.data.is_some()) => {}
            Err(miss) => {
                plan.blockers.push(match miss {
                    Miss::NotYet(why) => {
                        Blocker::new(Code::RestoreWaiting, format!("Cluster/{}", observed.owner.name), why)
                    }
                    Miss::Never(why) => {
                        Blocker::new(Code::RestoreFailed, format!("Cluster/{}", observed.owner.name), why)
                    }
                });
                spec.founding.restore = component.and_then(|it| it.spec.founding.restore.clone());
                is_held = true;
            }
        }
    }
    blueprint.components.retain(|name, _| !is_held || observed.own_component(name).is_some());
}

fn ordinal(spec: &ComponentSpec) -> usize {
    spec.shard.as_ref().map_or(0, |it| it.ordinal as usize)
}

/// A shard that is added later starts empty, and is given its keys by the others.
fn is_awaited(name: &str, shards: &[String], observed: &Observed) -> bool {
    let record =
        shards.first().and_then(|first| observed.own_component(first)?.spec.shard.as_ref()?.record.as_ref());
    record.is_none_or(|it| it.moves.iter().any(|it| it.from.is_none() && it.to == name))
}

fn find<'a>(
    desired: &DesiredRestore,
    spec: &ComponentSpec,
    shards: usize,
    observed: &'a Observed,
) -> Result<Found<'a>, Miss> {
    let index = observed.index.as_ref().ok_or(Miss::Never("the chart's value backups is off".into()))?;
    let found = Lookup { index, catalogue: observed.catalogue, now: observed.now }.find(desired)?;
    let (record, name) = (found.record, found.restores.first().map_or("", |it| &it.backup));
    let releases = observed.catalogue.definition(&spec.definition).map_or(&[][..], |it| &it.releases);
    let format = |version: &ballast_model::Version| {
        releases.iter().find(|it| it.version == *version).map(|it| &it.data_format)
    };
    if record.definition != spec.definition
        || format(&record.version) != format(&spec.version)
        || record.version > spec.version
    {
        let (has, asked) = (
            format!("{} {}", record.definition, record.version),
            format!("{} {}", spec.definition, spec.version),
        );
        return Err(Miss::Never(format!("the backup {name} is of {has}, which {asked} cannot open")));
    }
    if shards < record.group_backups.len() || found.restores.len() < record.group_backups.len() {
        return Err(Miss::Never(format!(
            "the backup {name} has {} shards; ask for at least as many",
            record.group_backups.len()
        )));
    }
    Ok(found)
}

/// A restore to the end of an archive is to have all that its source committed before it was asked for.
/// Returns what it waits for, if the source is up and has not stored that yet.
fn flush(found: &Found, observed: &Observed, plan: &mut Plan) -> Option<Blocker> {
    let archive = found.archive.filter(|it| it.record().is_some_and(|it| it.is_growing))?;
    // The time of creation is rounded down to the second.
    let wanted = observed.created.checked_add(SignedDuration::from_secs(1)).ok()?;
    let through = found.restores.first()?.through.filter(|it| *it < wanted)?;
    if backup::awaited(archive) < Some(wanted) {
        plan.actions.push(backup::annotate(archive, labels::FLUSH, wanted));
    }
    let object = format!("Cluster/{}", observed.owner.name);
    let evidence =
        format!("{} ends at {through:.0}, and its cluster has yet to store the rest", archive.name_any());
    Some(match observed.now.duration_since(wanted) < FLUSH_PATIENCE {
        true => Blocker::new(Code::Reconciling, object, evidence),
        false => Blocker::new(Code::RestoreWaiting, object, evidence).with_remedy(format!(
            "Mend what that cluster's status names, and the restore goes on. To do without the rest, restore to the time {through:.0}."
        )),
    })
}

fn take(found: Found, spec: &mut ComponentSpec, shards: &[String]) {
    if let Some(restore) = found.restores.get(ordinal(spec)) {
        spec.founding.origin = Origin::Backup(restore.clone().into());
    }
    if let Some(first) = spec.shard.as_mut().filter(|it| it.ordinal == 0) {
        let given = found
            .restores
            .into_iter()
            .zip(shards)
            .filter_map(|(it, to)| Some(Move { from: None, to: to.clone(), slots: it.slots? }));
        first.record = Some(ShardingRecord { moves: given.collect(), ..ShardingRecord::default() });
    }
}

fn accounts_secret(spec: &ComponentSpec, observed: &Observed) -> Option<String> {
    let backup = observed.index.as_ref()?.backup(&spec.founding.origin.restore()?.backup)?;
    Some(backup::accounts_secret(&backup.record()?.id))
}

/// The password that an account had when the backup was taken.
pub fn inherited(account: &AccountSpec, spec: &ComponentSpec, observed: &Observed) -> Option<Password> {
    secret::password(observed.source(&accounts_secret(spec, observed)?)?, &digest(&account.name))
}

/// Those that a Component's agents may need.
pub fn passphrases(name: &str, spec: &ComponentSpec, observed: &Observed) -> BTreeSet<Passphrase> {
    let Some(index) = observed.index.as_ref().filter(|_| spec.pooler.is_none()) else {
        return BTreeSet::new();
    };
    let policy = policy_name(&observed.owner.name, spec.entry_name());
    let unfinished = index.of_policy(&policy).filter(|it| it.is_unfinished()).flat_map(backup::group_backups);
    let is_founded = observed.own_component(name).is_some_and(|it| it.is_independent());
    let seeds = observed
        .asked
        .get(name)
        .into_iter()
        .flat_map(|it| it.rebuild.values())
        .filter_map(|it| it.seed.as_ref());
    let restores = spec.founding.origin.restore().filter(|_| !is_founded).into_iter().chain(seeds);
    let of_backups = unfinished
        .filter_map(|it| it.location.passphrase.as_ref())
        .chain(restores.flat_map(|it| it.passphrases().chain(&it.former_passphrases)));
    of_backups.cloned().chain(index.policy(&policy).and_then(|it| it.spec.passphrase())).collect()
}

/// The Secrets that are not Ballast's, and that backups and restores take something from.
pub fn sources(mut blueprint: Blueprint, observed: &Observed) -> BTreeSet<String> {
    converge(&mut blueprint, observed, &mut Plan::default());
    let of_component = |(name, spec): (&String, &ComponentSpec)| {
        let accounts = accounts_secret(spec, observed).filter(|_| observed.own_component(name).is_none());
        passphrases(name, spec, observed).into_iter().map(|it| it.name).chain(accounts)
    };
    blueprint.components.iter().flat_map(of_component).collect()
}
