//! ClusterDefinitions and ShardingDefinitions.

use std::ops::RangeInclusive;

use ballast_model::{Stages, Topology};
use kube::ResourceExt;

use super::{actions, check_distinct, indexed, kinds::*};
use crate::{
    Catalogue,
    kubeblocks::{Findings, MOST_SHARDS, choices, definition_named, names_series},
    operations::each,
};

/// A ShardingDefinition that has passed every check.
#[derive(Clone, Debug)]
pub struct ShardingRecipe {
    /// The name of its shards' Definition.
    pub definition: String,
    pub(super) counts: RangeInclusive<u32>,
    pub(super) spec: ShardingDefinitionSpec,
}

impl Catalogue {
    /// The last in the order of their names, which is the newest of an add-on's.
    pub(crate) fn sharding_named(&self, pattern: &str) -> Result<(&String, &ShardingRecipe), String> {
        let found = self
            .shardings
            .get_key_value(pattern)
            .or(self.shardings.iter().rfind(|(name, _)| names_series(pattern, name)));
        found.ok_or_else(|| {
            let unknown = || {
                format!(
                    "there is no ShardingDefinition {pattern:?}; choose from: {}",
                    choices(self.shardings.keys())
                )
            };
            self.why_unavailable("ShardingDefinition", pattern).unwrap_or_else(unknown)
        })
    }

    pub(crate) fn why_unavailable(&self, kind: &str, pattern: &str) -> Option<String> {
        let ((_, name), why) =
            self.unavailable.iter().find(|((of, name), _)| of == kind && names_series(pattern, name))?;
        Some(format!("the {kind} {name} is Unavailable: {why}"))
    }
}

pub(super) fn sharding(
    spec: &ShardingDefinitionSpec,
    catalogue: &Catalogue,
    findings: &mut Findings,
) -> Option<ShardingRecipe> {
    findings.refuse_unsupported("spec", &[("tls", &spec.tls)]);
    findings.ignore_if_set(
        "spec.provisionStrategy",
        &spec.provision_strategy,
        "shards start at once, and join one at a time",
    );
    findings.ignore_if_set(
        "spec.updateStrategy",
        &spec.update_strategy,
        "shards are updated side by side, each one pod at a time",
    );
    let limit = spec.shards_limit.clone().unwrap_or_default();
    let counts =
        limit.min_shards.unwrap_or(1).max(1)..=limit.max_shards.unwrap_or(MOST_SHARDS).min(MOST_SHARDS);
    if counts.is_empty() {
        findings.refuse("spec.shardsLimit", format!("it must allow some number from 1 to {MOST_SHARDS}"));
    }
    let field = "spec.template.compDef";
    let definition = definition_named(spec.template.comp_def.trim(), catalogue)
        .map_err(|why| findings.refuse(field, why))
        .ok()?;
    let engine = catalogue
        .recipes
        .get(&definition.name)
        .or_else(|| findings.give_up(field, "a built-in engine is sharded its own way, or not at all"))?;
    spec.hooks()
        .iter()
        .for_each(|(hook, (path, action))| actions::check(*hook, path, action, &engine.spec, findings));
    for (path, shared) in indexed("spec.systemAccounts", each(&spec.system_accounts))
        .filter(|(_, shared)| definition.accounts.iter().all(|it| it.name != shared.name))
    {
        findings
            .refuse(format!("{path}.name"), format!("{} has no account {:?}", definition.name, shared.name));
    }
    (!findings.has_refusal()).then(|| ShardingRecipe {
        definition: definition.name.clone(),
        counts,
        spec: spec.clone(),
    })
}

/// The default comes first. There are none if anything is refused.
pub(super) fn lower(
    object: &ClusterDefinition,
    catalogue: &Catalogue,
    findings: &mut Findings,
) -> Vec<Topology> {
    let written = &object.spec.topologies;
    check_distinct("spec.topologies", written, |it| &it.name, findings);
    if written.is_empty() || written.iter().filter(|it| it.default == Some(true)).count() > 1 {
        findings.refuse("spec.topologies", "list at least one, and call at most one the default");
    }
    let lower = |(path, it): (String, &DeclaredTopology)| {
        (
            it.default != Some(true),
            Topology { engine: object.name_any(), ..one(&path, it, catalogue, findings) },
        )
    };
    let mut all: Vec<_> = indexed("spec.topologies", written).map(lower).collect();
    all.sort_by_key(|it| it.0);
    all.into_iter().map(|it| it.1).filter(|_| !findings.has_refusal()).collect()
}

fn one(path: &str, written: &DeclaredTopology, catalogue: &Catalogue, findings: &mut Findings) -> Topology {
    let mut topology = Topology { name: written.name.clone(), ..Topology::default() };
    for (path, TopologyComponent { name, comp_def, template }) in
        indexed(&format!("{path}.components"), each(&written.components))
    {
        findings.refuse_unsupported(&path, &[("template", template)]);
        match definition_named(comp_def.trim(), catalogue) {
            Ok(definition) => {
                topology.components.insert(name.clone(), definition.name.clone());
                topology.series.insert(name.clone(), comp_def.trim().into());
            }
            Err(why) => findings.refuse(format!("{path}.compDef"), why),
        }
    }
    for (path, TopologySharding { name, sharding_def }) in
        indexed(&format!("{path}.shardings"), each(&written.shardings))
    {
        match catalogue.sharding_named(sharding_def.trim()) {
            Ok((found, recipe)) => {
                topology.components.insert(name.clone(), recipe.definition.clone());
                topology.shardings.insert(name.clone(), found.clone());
            }
            Err(why) => findings.refuse(format!("{path}.shardingDef"), why),
        }
    }
    let known: Vec<&String> = each(&written.components)
        .iter()
        .map(|it| &it.name)
        .chain(each(&written.shardings).iter().map(|it| &it.name))
        .collect();
    let mut stages = |field: &str, written: &Option<Vec<String>>| {
        let stages: Vec<Vec<String>> =
            each(written).iter().map(|it| it.split(',').map(|it| it.trim().into()).collect()).collect();
        let (field, names) = (format!("{path}.orders.{field}"), stages.concat());
        check_distinct(&field, &names, |it| it, findings);
        for name in names.iter().filter(|name| !known.contains(name)) {
            findings
                .refuse(&field, format!("the topology has no {name:?}; choose from: {}", choices(&known)));
        }
        stages
    };
    let orders = written.orders.clone().unwrap_or_default();
    let stages = Stages {
        provision: stages("provision", &orders.provision),
        update: stages("update", &orders.update),
        terminate: stages("terminate", &orders.terminate),
    };
    Topology { stages, ..topology }
}
