//! ComponentVersions, and the images that they give a definition.

use std::collections::BTreeMap;

use ballast_model::Version;

use super::{check_distinct, indexed, kinds::*};
use crate::kubeblocks::{Findings, names_series, text};

pub(super) type Images = BTreeMap<String, String>;

/// By name.
pub(super) type Releases<'a> = BTreeMap<&'a str, (Version, &'a Images)>;

fn version(field: String, written: &str, findings: &mut Findings) -> Option<Version> {
    let parsed = written.trim().trim_start_matches('v').parse().ok();
    parsed.or_else(|| {
        findings.give_up(
            field,
            format!("{written:?} is no version; write numbers with dots between, such as 8.0.4"),
        )
    })
}

pub(super) fn releases<'a>(spec: &'a ComponentVersionSpec, findings: &mut Findings) -> Option<Releases<'a>> {
    check_distinct("spec.releases", &spec.releases, |it| &it.name, findings);
    let lower = |(path, it): (String, &'a DeclaredRelease)| {
        Some((
            it.name.as_str(),
            (version(format!("{path}.serviceVersion"), &it.service_version, findings)?, &it.images),
        ))
    };
    let releases = indexed("spec.releases", &spec.releases).filter_map(lower).collect();
    for (path, rule) in indexed("spec.compatibilityRules", &spec.compatibility_rules) {
        for (path, name) in indexed(&format!("{path}.releases"), &rule.releases)
            .filter(|(_, name)| spec.releases.iter().all(|it| it.name != **name))
        {
            findings.refuse(path, format!("there is no release {name:?}"));
        }
    }
    (!findings.has_refusal()).then_some(releases)
}

/// Those of the ComponentVersions that name it, or else its own.
pub(super) fn images(
    name: &str,
    spec: &ComponentDefinitionSpec,
    versions: &[(&ComponentVersion, Releases)],
    findings: &mut Findings,
) -> BTreeMap<Version, Images> {
    let mut all = BTreeMap::<Version, Images>::new();
    for (object, releases) in versions {
        let rules = object
            .spec
            .compatibility_rules
            .iter()
            .filter(|rule| rule.comp_defs.iter().any(|it| names_series(it.trim(), name)));
        for (version, images) in rules.flat_map(|it| &it.releases).filter_map(|it| releases.get(it.as_str()))
        {
            all.entry(version.clone())
                .or_default()
                .extend(images.iter().map(|(key, image)| (key.to_lowercase(), image.trim().into())));
        }
    }
    if all.is_empty() {
        let own = version("spec.serviceVersion".into(), text(&spec.service_version).unwrap_or("0"), findings);
        all.extend(own.map(|it| (it, Images::new())));
    }
    all
}
