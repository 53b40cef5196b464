//! The built-in engines as add-ons' objects, so that they are listed with the others. Their names always mean them.

use std::collections::{BTreeMap, BTreeSet};

use ballast_model::{Blocker, Code, Definition, Release};
use kube::{Resource, ResourceExt};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{Library, Validation, Validations, key_of, kinds::*};
use crate::{Catalogue, labels};

#[derive(Default)]
pub struct Listing {
    pub definitions: Vec<ComponentDefinition>,
    pub versions: Vec<ComponentVersion>,
    pub topologies: Vec<ClusterDefinition>,
}

fn offered(catalogue: &Catalogue) -> impl Iterator<Item = &Definition> {
    catalogue.definitions.iter().filter(|it| !it.is_internal && !catalogue.recipes.contains_key(&it.name))
}

/// The built-in releases that an add-on's name stands for. KubeBlocks' names end in the add-on's own version.
pub(super) fn series_named<'a>(catalogue: &'a Catalogue, name: &str) -> Vec<&'a Release> {
    let is = |stem: &str| {
        name.strip_prefix(stem).is_some_and(|rest| {
            rest.is_empty() || rest.starts_with('-') && rest[1..].starts_with(|it: char| it.is_ascii_digit())
        })
    };
    let of_series: Vec<&Release> =
        offered(catalogue).flat_map(|it| &it.releases).filter(|it| is(&it.series)).collect();
    if of_series.is_empty() {
        offered(catalogue).filter(|it| is(&it.name)).flat_map(|it| &it.releases).collect()
    } else {
        of_series
    }
}

pub(super) fn versions<'a>(releases: impl IntoIterator<Item = &'a Release>) -> String {
    let distinct: BTreeSet<_> = releases.into_iter().map(|it| &it.version).collect();
    distinct.into_iter().rev().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

fn digest(spec: &impl Serialize) -> String {
    format!("{:.16x}", Sha256::digest(serde_json::to_vec(spec).unwrap_or_default()))
}

/// The validations of the objects that have a built-in engine's name.
pub(super) fn shadowed(library: &Library, catalogue: &Catalogue) -> Validations {
    fn validation<K: Resource<DynamicType = ()>>(
        object: &K,
        spec: &impl Serialize,
        catalogue: &Catalogue,
    ) -> Option<((String, String), Validation)> {
        let (name, is_ballasts) =
            (object.name_any(), object.labels().get(labels::BUILT_IN) == Some(&digest(spec)));
        let releases = Some(series_named(catalogue, &name)).filter(|it| !it.is_empty())?;
        let topologies: Vec<&str> =
            catalogue.topologies.iter().filter(|it| it.engine == name).map(|it| it.name.as_str()).collect();
        let note = || {
            Blocker::new(
                Code::BuiltInUsed,
                "metadata.name",
                "the built-in engine of this name is used instead",
            )
        };
        let findings = Vec::from_iter((!is_ballasts).then(note));
        Some((
            key_of(object),
            Validation {
                generation: object.meta().generation,
                findings,
                service_versions: versions(releases),
                topologies: topologies.join(","),
            },
        ))
    }
    let all = library.definitions.iter().filter_map(|it| validation(it, &it.spec, catalogue));
    all.chain(library.versions.iter().filter_map(|it| validation(it, &it.spec, catalogue)))
        .chain(library.shardings.iter().filter_map(|it| validation(it, &it.spec, catalogue)))
        .chain(library.topologies.iter().filter_map(|it| validation(it, &it.spec, catalogue)))
        .collect()
}

fn listed<K: Resource, Spec: Serialize>(new: fn(&str, Spec) -> K, name: &str, spec: Spec) -> K {
    let label = (labels::BUILT_IN.to_owned(), digest(&spec));
    let mut object = new(name, spec);
    object.labels_mut().extend([label]);
    object
}

impl Listing {
    pub fn of(catalogue: &Catalogue) -> Self {
        let mut listing = Self::default();
        for definition in offered(catalogue) {
            for series in definition.releases.iter().map(|it| &it.series).collect::<BTreeSet<_>>() {
                let spec = ComponentDefinitionSpec {
                    provider: Some("Ballast".into()),
                    description: Some("It is built in. Editing this object changes nothing.".into()),
                    service_kind: Some(definition.name.clone()),
                    ..Default::default()
                };
                listing.definitions.push(listed(ComponentDefinition::new, series, spec));
            }
            let release = |it: &Release| DeclaredRelease {
                name: it.version.to_string(),
                service_version: it.version.to_string(),
                images: [(definition.container.clone(), catalogue.image(definition, it))].into(),
                changes: None,
            };
            let spec = ComponentVersionSpec {
                releases: definition.releases.iter().map(release).collect(),
                compatibility_rules: Vec::new(),
            };
            listing.versions.push(listed(ComponentVersion::new, &definition.name, spec));
        }
        let mut engines = BTreeMap::<&str, Vec<DeclaredTopology>>::new();
        for topology in
            catalogue.topologies.iter().filter(|it| !series_named(catalogue, &it.engine).is_empty())
        {
            let component = |(name, definition): (&String, &String)| TopologyComponent {
                name: name.clone(),
                comp_def: definition.clone(),
                ..Default::default()
            };
            let others = engines.entry(&topology.engine).or_default();
            others.push(DeclaredTopology {
                name: topology.name.clone(),
                default: others.is_empty().then_some(true),
                components: Some(topology.components.iter().map(component).collect()),
                ..Default::default()
            });
        }
        let each =
            |(name, topologies)| listed(ClusterDefinition::new, name, ClusterDefinitionSpec { topologies });
        Self { topologies: engines.into_iter().map(each).collect(), ..listing }
    }
}
