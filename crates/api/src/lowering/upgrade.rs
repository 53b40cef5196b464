//! Which changes of version a group with data can make, and how its pods get through a major upgrade in place.

use ballast_engines::mysql;
use ballast_model::{Definition, Engine, Origin, Release, UpgradeTarget, Version};

use super::findings::Findings;
use crate::{Catalogue, ComponentSpec, Existing, PodInputs};

const UNKNOWN_IMAGE: &str =
    "the kept volumes ran on an image that this manifest does not name, and must run on it once more";

/// The programs that a Component's pods are made with.
#[derive(Clone, Debug, PartialEq)]
pub struct Software {
    version: Version,
    pod: PodInputs,
    /// The group has moved to the major that was copied into its pods, and has work left on it.
    pub is_finishing_upgrade: bool,
    /// As in [`crate::ComponentStatus`].
    pub cleared_version: Option<Version>,
}

impl Software {
    fn new(version: Version, pod: PodInputs) -> Self {
        Self { version, pod, is_finishing_upgrade: false, cleared_version: None }
    }

    pub fn of(spec: &ComponentSpec) -> Self {
        let PodInputs { image, extensions, upgrade, .. } = spec.pod.clone();
        Self::new(spec.version.clone(), PodInputs { image, extensions, upgrade, ..PodInputs::default() })
    }

    fn give_to(self, spec: &mut ComponentSpec) {
        spec.version = self.version;
        for pod in spec.pods_mut() {
            PodInputs { image: pod.image, extensions: pod.extensions, upgrade: pod.upgrade, .. } =
                self.pod.clone();
        }
    }
}

fn is_in_place(definition: &Definition, from: &Version, to: &Version) -> bool {
    definition.engine == Engine::Postgresql && to.major() > from.major()
}

/// Why data of one release cannot get to another.
pub fn objection(definition: &Definition, running: &Release, chosen: &Release) -> Option<String> {
    let (from, to) = (&running.version, &chosen.version);
    let why = match () {
        () if is_in_place(definition, from, to) => return None,
        () if definition.engine == Engine::Mysql && mysql::can_upgrade(running, chosen) => return None,
        () if definition.engine == Engine::Mysql && from < to => {
            return Some(format!(
                "the data belongs to {}, and must go to 8.4 before {to}",
                running.data_format
            ));
        }
        () if to < from && running.data_format == chosen.data_format => format!("{to} would be a downgrade"),
        () if running.data_format == chosen.data_format => return None,
        () => format!("the data belongs to {}, and {to} is {}", running.data_format, chosen.data_format),
    };
    Some(format!("{why}; set it back to {from}"))
}

/// `spec` is all that the manifest asks for. Until an upgrade in place has finished, its pods keep the old major's image,
/// and are given the new major beside that.
pub fn hold_back(
    field: &str,
    spec: &mut ComponentSpec,
    (definition, chosen): (&Definition, &Release),
    (existing, catalogue): (&Existing, &Catalogue),
    findings: &mut Findings,
) {
    let Some(data) = &existing.data else { return };
    if definition.engine == Engine::Mysql {
        return hold_series_back(field, spec, (definition, chosen), (existing, data), findings);
    }
    let held = match &existing.software {
        Some(software) if software.is_finishing_upgrade => software.clone(),
        _ if !is_in_place(definition, data, &chosen.version) => return,
        software => {
            let running = software.clone().filter(|it| it.version.major() == data.major());
            if let Some(why) = obstacle(spec, (definition, chosen), (existing, data), running.is_some()) {
                return findings.refuse(field, format!("{why}; set it back to {data}"));
            }
            let images = catalogue.images(definition, chosen);
            let upgrade = Some(UpgradeTarget {
                version: chosen.version.clone(),
                image: spec.pod.image.clone().unwrap_or(images.server),
                extensions: spec.pod.extensions.clone(),
                extensions_image: images.extensions.filter(|_| spec.pod.extensions.are_copied()),
            });
            let Software { version, pod, .. } = running.unwrap_or_else(|| {
                let pod = PodInputs { extensions: spec.pod.extensions.clone(), ..PodInputs::default() };
                Software::new(data.clone(), pod)
            });
            Software::new(version, PodInputs { upgrade, ..pod })
        }
    };
    held.give_to(spec);
}

/// A server of the next series upgrades the data when it starts, so no pod gets that until the group is cleared for it.
fn hold_series_back(
    field: &str,
    spec: &mut ComponentSpec,
    (definition, chosen): (&Definition, &Release),
    (existing, data): (&Existing, &Version),
    findings: &mut Findings,
) {
    let is_of_chosen = |version| {
        ballast_engines::release(definition, version).is_none_or(|it| it.data_format == chosen.data_format)
    };
    let running =
        existing.software.clone().unwrap_or_else(|| Software::new(data.clone(), PodInputs::default()));
    if is_of_chosen(data) || is_of_chosen(&running.version) || chosen.version < *data {
        return;
    }
    for name in spec.parameters.keys().filter(|it| mysql::has_removed(&chosen.version, it)) {
        findings.refuse(field, format!("{} has no parameter {name}; remove it first", chosen.data_format));
    }
    if existing.has_own_image && existing.software.is_none() {
        findings.refuse(field, format!("{UNKNOWN_IMAGE}; set it back to {data}"));
    }
    if running.cleared_version.as_ref() != Some(&chosen.version) {
        spec.next_version = Some(chosen.version.clone());
        running.give_to(spec);
    }
}

fn obstacle(
    spec: &ComponentSpec,
    (definition, chosen): (&Definition, &Release),
    (existing, data): (&Existing, &Version),
    has_component: bool,
) -> Option<String> {
    let has_own_image = existing.has_own_image || spec.pod.image.is_some();
    let distributions = ballast_engines::release(definition, data)?.distribution.zip(chosen.distribution);
    Some(match distributions.filter(|(old, new)| old != new && !has_own_image) {
        _ if matches!(spec.bootstrap.origin, Origin::Standby(_)) && !existing.is_independent => {
            "a standby cluster has the major of its source".into()
        }
        _ if existing.has_own_image && !has_component => UNKNOWN_IMAGE.into(),
        Some((old, new)) => format!(
            "the data has run on Debian {old}, and text may sort differently on {new}, which {} is built on",
            chosen.version
        ),
        None => return None,
    })
}
