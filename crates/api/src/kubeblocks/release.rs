//! Which engine and version a component means.

use ballast_model::{Definition, Engine, Release, Topology, Unsupported, Version};

pub use super::series::Offer;
use super::{
    ClusterSpec, Entry,
    findings::{Findings, choices},
    series::{matching, names_series, obstacle, refusal, unsupported_series},
    spec::text,
};
use crate::{
    Catalogue, Existing,
    lowering::{upgrade, versions},
};

/// The topology that `clusterDef` selects. The outer `None` is a refusal.
pub fn topology<'a>(
    spec: &ClusterSpec,
    catalogue: &'a Catalogue,
    findings: &mut Findings,
) -> Option<Option<&'a Topology>> {
    let Some(engine) = text(&spec.cluster_def) else {
        return match text(&spec.topology) {
            Some(_) => findings.give_up("spec.topology", "a topology needs spec.clusterDef"),
            None => Some(None),
        };
    };

    let offered: Vec<&Topology> =
        catalogue.topologies.iter().filter(|topology| topology.engine == engine).collect();
    let Some(default) = offered.first() else {
        let unavailable = catalogue.why_unavailable("ClusterDefinition", engine);
        if let Some(why) = unavailable.or(unsupported_series(engine, catalogue).map(refusal)) {
            return findings.give_up("spec.clusterDef", why);
        }
        let engines = choices(catalogue.topologies.iter().map(|topology| &topology.engine));
        return findings
            .give_up("spec.clusterDef", format!("unknown engine {engine:?}; choose from: {engines}"));
    };
    let name = text(&spec.topology).unwrap_or(&default.name);
    let is_asked_for = |it: &&Unsupported| it.engine == engine && it.topologies.iter().any(|it| it == name);
    if let Some(unsupported) = catalogue.unsupported.iter().find(is_asked_for) {
        return findings.give_up("spec.topology", refusal(unsupported));
    }
    match offered.iter().find(|topology| topology.name == name) {
        Some(topology) => Some(Some(topology)),
        None => {
            let names = choices(offered.iter().map(|topology| &topology.name));
            findings
                .give_up("spec.topology", format!("{engine} has no topology {name:?}; choose from: {names}"))
        }
    }
}

pub struct Choice<'a> {
    pub entry: &'a Entry<'a>,
    pub topology: Option<&'a Topology>,
    pub existing: &'a Existing,
}

impl Choice<'_> {
    pub fn resolve<'c>(
        &self,
        catalogue: &'c Catalogue,
        findings: &mut Findings,
    ) -> Option<(&'c Definition, Release)> {
        let version = text(&self.entry.template.service_version).and_then(|it| it.parse().ok());
        let offered = catalogue.definitions.iter().filter(|it| !it.is_internal);
        let candidates: Vec<_> =
            offered.map(|it| (it, versions::candidates(it, version.as_ref(), self.existing))).collect();
        let all =
            candidates.iter().flat_map(|(it, releases)| releases.iter().map(move |release| (*it, release)));
        let field = self.field("componentDef");
        let written = text(&self.entry.template.component_def);
        if let Some(why) = written.and_then(|it| obstacle(it, catalogue)) {
            return findings.give_up(field, why);
        }
        let sharding =
            self.entry.sharding.and_then(|it| catalogue.sharding_named(text(&it.sharding_def)?).ok());
        let pattern = written.or(sharding.map(|it| it.1.definition.as_str()));
        let offers = self.of_topology(all.collect(), findings)?;
        let offers = self.of_component_def(pattern, offers, findings)?;
        let offers = self.of_version(offers, findings)?;
        let (definition, release) =
            offers.into_iter().max_by_key(|it| versions::rank(it.1, self.existing))?;
        let (definition, field) = (catalogue.definition(&definition.name)?, self.field("serviceVersion"));
        let release =
            versions::without_defect(&field, (definition, release.clone()), self.existing, findings);
        versions::note_end_of_life(&field, &release, findings);
        self.check_engine(definition, catalogue, findings)?;
        let data = self.existing.data.as_ref();
        if let Some(running) = data.and_then(|it| ballast_engines::release(definition, it)) {
            let strategy = self.entry.template.upgrade_strategy.unwrap_or_default();
            if let Some(why) =
                (upgrade::Wanted { definition, release: &release, strategy }).objection(&running)
            {
                findings.refuse(field, why);
            }
        } else if let Some(running) = data.filter(|_| definition.engine == Engine::Declared) {
            // An add-on's versions can be edited away, or lost to a typing mistake.
            if text(&self.entry.template.service_version).is_none() || release.version < *running {
                let why = format!(
                    "it runs {running}, which {} no longer offers; offer it again, or name a later one",
                    definition.name
                );
                findings.refuse(field, why);
            }
        }
        Some((definition, release))
    }

    fn field(&self, name: &str) -> String {
        format!("{}.{name}", self.entry.template_path())
    }

    fn check_engine(
        &self,
        chosen: &Definition,
        catalogue: &Catalogue,
        findings: &mut Findings,
    ) -> Option<()> {
        let name = &chosen.name;
        let why = match (&self.existing.definition, self.entry.sharding, chosen.replication.shards()) {
            (_, Some(_), None) if chosen.engine != Engine::Declared => {
                let sharded = catalogue.definitions.iter().filter(|it| it.replication.shards().is_some());
                let names = choices(sharded.map(|it| &it.name));
                format!("{name} has no shards; list it under componentSpecs, or choose from: {names}")
            }
            (_, None, Some(_)) => format!("{name} runs as shards; list it under shardings"),
            (Some(running), ..) if running != name => {
                format!("it runs {running}, and cannot become {name}; set it back")
            }
            _ => return Some(()),
        };
        findings.give_up(&self.entry.path, why)
    }

    fn of_topology<'c>(&self, mut offers: Vec<Offer<'c>>, findings: &mut Findings) -> Option<Vec<Offer<'c>>> {
        let Some(topology) = self.topology else { return Some(offers) };
        let name = self.entry.name.unwrap_or_default();
        match topology.components.get(name) {
            Some(wanted) => offers.retain(|(definition, release)| {
                definition.name == *wanted
                    && topology.series.get(name).is_none_or(|it| names_series(it, &release.series))
            }),
            None if text(&self.entry.template.component_def).is_some() => {}
            None => {
                let names = choices(topology.components.keys());
                let why =
                    format!("the topology {} has no component {name:?}; choose from: {names}", topology.name);
                return findings.give_up(format!("{}.name", self.entry.path), why);
            }
        }
        Some(offers)
    }

    fn of_component_def<'c>(
        &self,
        pattern: Option<&str>,
        offers: Vec<Offer<'c>>,
        findings: &mut Findings,
    ) -> Option<Vec<Offer<'c>>> {
        let outcome = match pattern {
            Some(pattern) => matching(pattern, offers, self.existing.definition.as_deref()),
            None if self.topology.is_some() => Ok(offers),
            None => Err(format!(
                "set it, or spec.clusterDef; choose from: {}",
                choices(offers.iter().map(|(_, release)| &release.series))
            )),
        };
        outcome.map_err(|why| findings.refuse(self.field("componentDef"), why)).ok()
    }

    fn of_version<'c>(&self, offers: Vec<Offer<'c>>, findings: &mut Findings) -> Option<Vec<Offer<'c>>> {
        let Some(written) = text(&self.entry.template.service_version) else { return Some(offers) };
        let versions = choices(offers.iter().map(|(_, release)| &release.version));
        let prefix = written.parse::<Version>().ok();
        let is_match =
            |(_, release): &Offer| prefix.as_ref().is_some_and(|prefix| release.version.starts_with(prefix));
        let matching: Vec<Offer> = offers.into_iter().filter(is_match).collect();
        if matching.is_empty() {
            let why = format!("{written:?} is not offered; choose from: {versions}");
            return findings.give_up(self.field("serviceVersion"), why);
        }
        Some(matching)
    }
}
