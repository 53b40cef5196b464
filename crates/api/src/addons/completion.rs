//! Gives each group of an add-on what a built-in engine has in its driver. It needs the whole blueprint, since
//! variables may be about other groups.

use std::collections::{BTreeMap, BTreeSet};

use ballast_model::{
    Definition, Format, Parameters, Topology,
    addon::{Hook, Program},
};

use super::{
    budget::Budget,
    facts::Subject,
    recipe::Recipe,
    resolution::{self, Resolved},
    runtime, services,
    template::PARAMETERS,
    topology::ShardingRecipe,
};
use crate::{
    AddOn, Blueprint, Catalogue, ComponentSpec, PodInputs, Statements,
    kubeblocks::{Cluster, Entry, Findings, accounts, text},
    operations::each,
};

/// They travel to each agent in one message, and the settings up to twice more in it.
const MOST_SCRIPT_BYTES: usize = 128 << 10;
const MOST_SETTINGS_BYTES: usize = 32 << 10;

pub(crate) fn complete(
    cluster: &Cluster,
    topology: Option<&Topology>,
    catalogue: &Catalogue,
    blueprint: &mut Blueprint,
    findings: &mut Findings,
) {
    let entries: Vec<Entry> = cluster.spec.entries().collect();
    let group_of = |spec: &ComponentSpec, findings: &mut Findings| {
        let entry = entries.iter().find(|it| it.name == Some(spec.entry_name()))?;
        let recipe = catalogue.recipes.get(&spec.definition)?;
        Some(Group { entry, recipe, sharding: sharding(entry, spec, topology, catalogue, findings) })
    };
    for (name, spec) in &mut blueprint.components {
        group_of(spec, findings).inspect(|group| findings.once_a_field(|it| group.shape(name, spec, it)));
    }
    let shaped = blueprint.clone();
    let subject = |(name, spec)| {
        let (name, spec): (&String, &ComponentSpec) = (name, spec);
        let recipe = catalogue.recipes.get(&spec.definition).map(AsRef::as_ref);
        Some(Subject { cluster, name, spec, definition: catalogue.definition(&spec.definition)?, recipe })
    };
    let all: Vec<Subject> = shaped.components.iter().filter_map(subject).collect();
    let mut refused = BTreeSet::new();
    for own in &all {
        let Some((group, spec)) = group_of(own.spec, findings).zip(blueprint.components.get_mut(own.name))
        else {
            continue;
        };
        spec.links = all.iter().filter(|it| it.name != own.name).map(|it| it.name.into()).collect();
        // Each further shard would spend a budget of its own on the same refusal.
        if refused.contains(&group.entry.path) {
            continue;
        }
        let budget = Budget::default();
        let outcome = resolution::resolve(&group.recipe.variables, *own, &all, &budget)
            .and_then(|it| group.fill(own.definition, it, &budget, spec));
        if let Err(why) = outcome {
            refused.insert(&group.entry.path);
            findings.once_a_field(|it| it.refuse(&group.entry.path, format!("{}: {why}", spec.definition)));
        }
    }
}

fn sharding<'a>(
    entry: &Entry,
    spec: &ComponentSpec,
    topology: Option<&Topology>,
    catalogue: &'a Catalogue,
    findings: &mut Findings,
) -> Option<&'a ShardingRecipe> {
    let implied = topology.and_then(|it| it.shardings.get(spec.entry_name())).map(String::as_str);
    let Some(written) = entry.sharding else {
        return implied.and_then(|_| {
            findings.give_up(&entry.path, "the topology has it as a sharding; list it under shardings")
        });
    };
    let field = format!("{}.shardingDef", entry.path);
    let (name, recipe) = catalogue
        .sharding_named(text(&written.sharding_def).or(implied)?)
        .map_err(|why| findings.refuse(&field, why))
        .ok()?;
    if recipe.definition != spec.definition {
        findings.refuse(field, format!("{name} is for {}, not for {}", recipe.definition, spec.definition));
    }
    if !recipe.counts.contains(&written.shards) {
        findings.refuse(
            format!("{}.shards", entry.path),
            format!("it must be from {} to {}", recipe.counts.start(), recipe.counts.end()),
        );
    }
    Some(recipe)
}

struct Group<'a> {
    entry: &'a Entry<'a>,
    recipe: &'a Recipe,
    sharding: Option<&'a ShardingRecipe>,
}

impl Group<'_> {
    /// What needs no variable.
    fn shape(&self, name: &str, spec: &mut ComponentSpec, findings: &mut Findings) {
        let (declared, path) = (&self.recipe.spec, self.entry.template_path());
        services::lower(self.recipe, &path, self.entry.template, name, spec, findings);
        for (own, declared) in [
            (&mut spec.naming.labels, &declared.labels),
            (&mut spec.naming.annotations, &declared.annotations),
        ] {
            declared
                .iter()
                .flatten()
                .for_each(|(key, value)| _ = own.entry(key.clone()).or_insert(value.clone()));
        }
        for account in &mut spec.accounts {
            let policy = each(&declared.system_accounts)
                .iter()
                .find(|it| it.name == account.name)
                .and_then(|it| it.policy());
            account.recipe = account
                .recipe
                .take()
                .or(policy.map(|it| accounts::recipe("", it.1, &mut Findings::default())));
            let mut shared = self.sharding.iter().flat_map(|it| each(&it.spec.system_accounts));
            account
                .shared_secret
                .take_if(|_| !shared.any(|it| it.name == account.name && it.shared == Some(true)));
        }
        if let Some(least) = declared
            .replicas_limit
            .as_ref()
            .and_then(|it| it.min_replicas)
            .filter(|least| (1..*least).contains(&spec.replicas))
        {
            findings
                .refuse(format!("{path}.replicas"), format!("{} needs at least {least}", spec.definition));
        }
        let mut templates =
            self.recipe.folders.iter().filter(|it| it.is_settings).flat_map(|it| it.files.values());
        let takes_parameters = templates.any(|it| it.needs.contains(PARAMETERS));
        for (name, value) in &spec.parameters {
            let field = format!("{path}.parameters[{name}]");
            if !takes_parameters {
                findings
                    .refuse(field, format!("no config template of {} uses .{PARAMETERS}", spec.definition));
            } else if value.contains(char::is_control) {
                findings.refuse(field, "write it on one line, or it could add other settings to the file");
            }
        }
    }

    fn fill(
        &self,
        definition: &Definition,
        variables: Resolved,
        budget: &Budget,
        spec: &mut ComponentSpec,
    ) -> Result<(), String> {
        let (recipe, mut hooks) = (self.recipe, self.recipe.spec.hooks());
        hooks.extend(self.sharding.into_iter().flat_map(|it| it.spec.hooks()));
        if spec.is_leaving()
            && !definition.replication.is_stateless()
            && !hooks.contains_key(&Hook::ShardRemove)
        {
            return Err("no shardRemove action would save a shard's data; set shards back".into());
        }
        let (mut inputs, actions) =
            runtime::lower(recipe, recipe.images.get(&spec.version).unwrap_or(&BTreeMap::new()), &hooks);
        let (mut scripts, mut settings) = (BTreeMap::new(), Parameters::new());
        for folder in &recipe.folders {
            for (file, template) in &folder.files {
                let text = template.render(&variables.texts, &spec.parameters, budget)?;
                if folder.is_settings { &mut settings } else { &mut scripts }
                    .insert(format!("{}/{file}", folder.name), text);
            }
        }
        let mut secrets = variables.secrets;
        if let Some(runtime) = &mut inputs.runtime {
            runtime.variables.splice(..0, variables.env);
            let env = runtime.variables.iter().chain(each(&runtime.server.env)).chain(&spec.pod.env);
            secrets.extend(
                env.filter(|it| it.value_from.as_ref().is_some_and(|it| it.secret_key_ref.is_some()))
                    .map(|it| it.name.clone()),
            );
        }
        let program = Program {
            actions,
            roles: recipe.roles.clone(),
            port: definition.ports.first().map(|it| it.number),
            variables: variables.texts,
            secrets,
            scripts,
            volumes: recipe.folders.iter().map(|it| (it.name.clone(), it.volume)).collect(),
        };
        check_size("scripts and actions", &program, MOST_SCRIPT_BYTES)?;
        check_size("config files", &settings, MOST_SETTINGS_BYTES)?;
        for pod in spec.pods_mut() {
            let PodInputs { sidecars, init_containers, priority_class_name, runtime, run_as, .. } =
                inputs.clone();
            *pod = PodInputs {
                sidecars,
                init_containers,
                priority_class_name,
                runtime,
                run_as: pod.run_as.or(run_as),
                ..std::mem::take(pod)
            };
        }
        (spec.bootstrap.parameters, spec.parameters) = (settings.clone(), settings);
        let releases = definition.releases.iter().filter(|it| it.version == spec.version).cloned().collect();
        spec.addon = Some(Box::new(AddOn {
            format: Format,
            definition: Definition { releases, ..definition.clone() },
            program,
            live: variables.live,
            statements: statements(recipe),
            transition: None,
        }));
        Ok(())
    }
}

fn statements(recipe: &Recipe) -> BTreeMap<String, Statements> {
    let has_action = recipe.spec.hooks().contains_key(&Hook::AccountProvision);
    let of_accounts = each(&recipe.spec.system_accounts).iter().filter_map(|account| {
        let written = account.statement.clone().unwrap_or_default();
        let usable = match account.init_account {
            Some(true) if written.update.is_empty() || !has_action => return None,
            Some(true) => Statements { update: written.update, ..Statements::default() },
            _ => written,
        };
        Some((account.name.clone(), usable))
    });
    of_accounts.collect()
}

fn check_size(what: &str, contents: &impl serde::Serialize, most: usize) -> Result<(), String> {
    match crate::json_bytes(contents) {
        bytes if bytes > most => Err(format!("its {what} have {}", crate::excess(bytes, most))),
        _ => Ok(()),
    }
}
