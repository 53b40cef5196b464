//! Which engine a `componentDef` means.

use ballast_model::{Definition, Engine, Release, Unsupported};
use regex_lite::Regex;

use super::findings::choices;
use crate::{Catalogue, ComponentSpec};

pub type Offer<'c> = (&'c Definition, &'c Release);

pub fn offers(catalogue: &Catalogue) -> impl Iterator<Item = Offer<'_>> + Clone {
    let offered = catalogue.definitions.iter().filter(|it| !it.is_internal);
    offered.flat_map(|it| it.releases.iter().map(move |release| (it, release)))
}

pub fn unsupported_series<'a>(pattern: &str, catalogue: &'a Catalogue) -> Option<&'a Unsupported> {
    let name = pattern.trim_start_matches('^');
    catalogue.unsupported.iter().find(|it| it.series.iter().any(|series| name.starts_with(series)))
}

pub fn refusal(Unsupported { what, instead, .. }: &Unsupported) -> String {
    format!("this release of Ballast does not support {what}; {instead}")
}

/// Why a name that Ballast knows of cannot be used.
pub fn obstacle(pattern: &str, catalogue: &Catalogue) -> Option<String> {
    if catalogue.recipes.keys().any(|name| names_series(pattern, name)) {
        return None;
    }
    let is_built_in = offers(catalogue).any(|(_, release)| names_series(pattern, &release.series));
    let unavailable = catalogue.why_unavailable("ComponentDefinition", pattern).filter(|_| !is_built_in);
    unavailable.or(unsupported_series(pattern, catalogue).map(refusal))
}

/// All are of one engine. Installing an add-on never takes a name from a built-in engine, nor from the one that `runs`.
pub fn matching<'c>(
    pattern: &str,
    offers: Vec<Offer<'c>>,
    runs: Option<&str>,
) -> Result<Vec<Offer<'c>>, String> {
    let listed = |offers: &[Offer]| choices(offers.iter().map(|(_, release)| &release.series));
    let mut matching: Vec<Offer> =
        offers.iter().copied().filter(|(_, release)| names_series(pattern, &release.series)).collect();
    let preferences: [&dyn Fn(&Definition) -> bool; 3] = [
        &|it| it.engine == Engine::Declared && Some(it.name.as_str()) == runs,
        // One engine's name may be how the names of others begin.
        &|it| it.name == pattern.trim_matches(['^', '-']),
        &|it| it.engine != Engine::Declared,
    ];
    for is_preferred in preferences {
        if matching.iter().any(|it| is_preferred(it.0)) {
            matching.retain(|it| is_preferred(it.0));
        }
    }
    match matching.first() {
        None => Err(format!("{pattern:?} matches no engine; choose from: {}", listed(&offers))),
        Some((first, _)) if matching.iter().any(|(other, _)| other.name != first.name) => {
            Err(format!("{pattern:?} matches several engines; choose from: {}", listed(&matching)))
        }
        Some(_) => Ok(matching),
    }
}

pub fn definition_named<'c>(pattern: &str, catalogue: &'c Catalogue) -> Result<&'c Definition, String> {
    obstacle(pattern, catalogue).map_or(Ok(()), Err)?;
    matching(pattern, offers(catalogue).collect(), None)?.first().map(|it| it.0).ok_or_else(String::new)
}

pub fn is_of_series(pattern: &str, spec: &ComponentSpec) -> bool {
    spec.naming.labels.get(super::names::SERIES_LABEL).is_some_and(|series| names_series(pattern, series))
}

/// KubeBlocks' definitions are named `<series>-<add-on version>`, and matched by prefix or regular
/// expression. Exported manifests carry the full name.
pub fn names_series(pattern: &str, series: &str) -> bool {
    let stem = format!("{series}-");
    let is_full_name =
        pattern.strip_prefix(&stem).is_some_and(|rest| rest.starts_with(|it: char| it.is_ascii_digit()));
    let is_expression = pattern.contains(['^', '$', '*', '+', '?', '[', '(', '|', '\\']);
    stem.starts_with(pattern)
        || is_full_name
        || (is_expression
            && Regex::new(pattern).is_ok_and(|regex| regex.is_match(series) || regex.is_match(&stem)))
}
