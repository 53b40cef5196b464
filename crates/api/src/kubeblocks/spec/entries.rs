//! Shardings, and one view of them and of components.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ClusterComponent, ClusterSpec, text};
use crate::Opaque;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sharding {
    /// Shards are called <cluster>-<name>-<3 characters>.
    #[schemars(length(max = 15))]
    pub name: String,
    /// How many there are. A change moves data between them.
    #[serde(default)]
    pub shards: u32,
    /// What each shard is. Its name plays no part.
    pub template: ClusterComponent,
    /// The engine, if the template names none.
    #[schemars(length(max = 64))]
    pub sharding_def: Option<String>,
    #[serde(default)]
    pub offline: Opaque,
    #[serde(default)]
    pub shard_templates: Opaque,
}

/// A component or a sharding, as the manifest lists it.
pub struct Entry<'a> {
    pub path: String,
    pub name: Option<&'a str>,
    /// The component itself, or what each shard is.
    pub template: &'a ClusterComponent,
    pub sharding: Option<&'a Sharding>,
}

impl Entry<'_> {
    pub fn template_path(&self) -> String {
        format!("{}{}", self.path, if self.sharding.is_some() { ".template" } else { "" })
    }
}

impl ClusterSpec {
    /// Components come first.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let components = self.component_specs.iter().flatten().enumerate().map(|(index, template)| Entry {
            path: format!("spec.componentSpecs[{index}]"),
            name: text(&template.name),
            template,
            sharding: None,
        });
        let (field, shardings) = match self.has_shardings() {
            true => ("shardings", &self.shardings),
            false => ("shardingSpecs", &self.legacy.sharding_specs),
        };
        components.chain(shardings.iter().flatten().enumerate().map(move |(index, sharding)| Entry {
            path: format!("spec.{field}[{index}]"),
            name: Some(sharding.name.trim()).filter(|name| !name.is_empty()),
            template: &sharding.template,
            sharding: Some(sharding),
        }))
    }

    /// In the order of [`Self::entries`].
    pub fn templates_mut(&mut self) -> impl Iterator<Item = &mut ClusterComponent> {
        let shardings =
            if self.has_shardings() { &mut self.shardings } else { &mut self.legacy.sharding_specs };
        self.component_specs
            .iter_mut()
            .flatten()
            .chain(shardings.iter_mut().flatten().map(|it| &mut it.template))
    }

    pub fn sharding_mut(&mut self, name: &str) -> Option<&mut Sharding> {
        let shardings =
            if self.has_shardings() { &mut self.shardings } else { &mut self.legacy.sharding_specs };
        shardings.iter_mut().flatten().find(|sharding| sharding.name.trim() == name)
    }

    /// In today's spelling.
    pub fn has_shardings(&self) -> bool {
        self.shardings.as_ref().is_some_and(|shardings| !shardings.is_empty())
    }
}
