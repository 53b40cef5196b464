//! Add-ons: engines that are declared in Kubernetes objects. They join the catalogue beside the built-in ones.

mod actions;
mod budget;
mod completion;
mod facts;
mod kinds;
mod listing;
mod recipe;
mod resolution;
mod runtime;
mod services;
mod sprig;
mod template;
mod topology;
mod variables;
mod versions;

use std::collections::BTreeMap;

use ballast_model::{Blocker, Code};
pub(crate) use completion::complete;
use k8s_openapi::jiff::Timestamp;
pub use kinds::*;
use kube::{Resource, ResourceExt};
pub use listing::Listing;
pub use recipe::Recipe;
pub use topology::ShardingRecipe;

use crate::{
    Catalogue,
    dataprotection::Availability,
    kubeblocks::{Findings, text},
    operations::each,
};

/// A ConfigMap's files, or why they could not be read.
pub type Files = Result<BTreeMap<String, String>, String>;

/// Everything that is installed.
#[derive(Clone, Default, PartialEq)]
pub struct Library {
    pub definitions: Vec<ComponentDefinition>,
    pub versions: Vec<ComponentVersion>,
    pub shardings: Vec<ShardingDefinition>,
    pub topologies: Vec<ClusterDefinition>,
    /// By namespace and name.
    pub templates: BTreeMap<(String, String), Files>,
}

/// What Ballast makes of one object.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Validation {
    pub generation: Option<i64>,
    pub findings: Vec<Blocker>,
    pub service_versions: String,
    pub topologies: String,
}

/// By kind and name.
pub type Validations = BTreeMap<(String, String), Validation>;

pub fn key_of<K: Resource<DynamicType = ()>>(object: &K) -> (String, String) {
    (K::kind(&()).into(), object.name_any())
}

impl Library {
    /// The ConfigMaps that have to be read.
    pub fn template_names(&self) -> impl Iterator<Item = (String, String)> {
        let built_in = crate::catalogue();
        let own = self
            .definitions
            .iter()
            .filter(move |it| listing::series_named(&built_in, &it.name_any()).is_empty());
        own.flat_map(|it| each(&it.spec.configs).iter().chain(each(&it.spec.scripts)))
            .map(FileTemplate::source)
    }

    /// Adds all that can be used to the built-in engines.
    pub fn assemble(&self, mut catalogue: Catalogue) -> (Catalogue, Validations) {
        let mut validations = listing::shadowed(self, &catalogue);
        let mut versions = Vec::new();
        for version in &self.versions {
            judge(version, &mut catalogue, &mut validations, |_, findings| {
                versions.extend(versions::releases(&version.spec, findings).map(|it| (version, it)));
                let mut offered: Vec<_> =
                    version.spec.releases.iter().map(|it| it.service_version.trim()).collect();
                offered.dedup();
                Validation { service_versions: offered.join(","), ..Validation::default() }
            });
        }
        for definition in &self.definitions {
            judge(definition, &mut catalogue, &mut validations, |catalogue, findings| {
                let Some((definition, recipe)) =
                    recipe::lower(definition, &versions, &self.templates, findings)
                else {
                    return Validation::default();
                };
                let service_versions = listing::versions(&definition.releases);
                catalogue.recipes.insert(definition.name.clone(), recipe.into());
                catalogue.definitions.push(definition);
                Validation { service_versions, ..Validation::default() }
            });
        }
        for sharding in &self.shardings {
            judge(sharding, &mut catalogue, &mut validations, |catalogue, findings| {
                let recipe = topology::sharding(&sharding.spec, catalogue, findings);
                catalogue.shardings.extend(recipe.map(|it| (sharding.name_any(), it)));
                Validation::default()
            });
        }
        for definition in &self.topologies {
            judge(definition, &mut catalogue, &mut validations, |catalogue, findings| {
                let lowered = topology::lower(definition, catalogue, findings);
                let topologies = lowered.iter().map(|it| it.name.as_str()).collect::<Vec<_>>().join(",");
                catalogue.topologies.extend(lowered);
                Validation { topologies, ..Validation::default() }
            });
        }
        (catalogue, validations)
    }
}

/// Unless a built-in engine has taken its name.
fn judge<K: Resource<DynamicType = ()>>(
    object: &K,
    catalogue: &mut Catalogue,
    validations: &mut Validations,
    lower: impl FnOnce(&mut Catalogue, &mut Findings) -> Validation,
) {
    validations.entry(key_of(object)).or_insert_with(|| {
        let mut findings = Findings::default();
        let validation = lower(catalogue, &mut findings);
        let validation = Validation {
            generation: object.meta().generation,
            findings: findings.into_blockers(),
            ..validation
        };
        catalogue.unavailable.extend(validation.refusal().map(|why| (key_of(object), why.to_string())));
        validation
    });
}

impl Validation {
    pub fn refusal(&self) -> Option<&Blocker> {
        self.findings.iter().find(|it| it.code == Code::InvalidSpec)
    }

    pub fn status(self, before: &DefinitionStatus, now: Timestamp) -> DefinitionStatus {
        let phase =
            if self.refusal().is_some() { Availability::Unavailable } else { Availability::Available };
        DefinitionStatus {
            outline: before.outline.next(self.generation, phase, self.findings, now),
            service_versions: self.service_versions,
            topologies: self.topologies,
        }
    }
}

impl FileTemplate {
    fn source(&self) -> (String, String) {
        (text(&self.namespace).unwrap_or("default").into(), self.template.trim().into())
    }
}

/// Each with its path.
fn indexed<'a, T>(path: &'a str, list: &'a [T]) -> impl Iterator<Item = (String, &'a T)> {
    list.iter().enumerate().map(move |(index, item)| (format!("{path}[{index}]"), item))
}

/// Refuses the second of two that have one name.
fn check_distinct<T>(path: &str, list: &[T], name: impl Fn(&T) -> &str, findings: &mut Findings) {
    for (index, item) in list
        .iter()
        .enumerate()
        .filter(|(index, it)| list[..*index].iter().any(|other| name(other) == name(it)))
    {
        findings.refuse(format!("{path}[{index}]"), format!("{:?} is listed twice", name(item)));
    }
}
