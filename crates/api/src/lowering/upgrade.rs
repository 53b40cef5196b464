//! Which changes of version a group with data can make, and which programs its pods have during a major upgrade.

use ballast_engines::mysql;
use ballast_model::{
    Definition, Engine, OnlineTarget, Origin, Release, UpgradeStrategy, UpgradeTarget, Version,
};

use super::findings::Findings;
use crate::{Catalogue, ComponentSpec, Existing, PodInputs};

const UNKNOWN_IMAGE: &str =
    "the kept volumes ran on an image that this manifest does not name, and must run on it once more";

const IMPORTING: &str = "the import has not cut over";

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

/// The release that a manifest asks for, and how to get there.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub definition: &'a Definition,
    pub release: &'a Release,
    pub strategy: UpgradeStrategy,
}

impl Wanted<'_> {
    fn is_later_major_than(self, version: &Version) -> bool {
        self.definition.engine == Engine::Postgresql && self.release.version.major() > version.major()
    }

    fn is_online(self) -> bool {
        self.definition.engine == Engine::Postgresql && self.strategy == UpgradeStrategy::Online
    }

    /// Whether its servers can open the data of that version as it is.
    fn opens(self, version: &Version) -> bool {
        ballast_engines::release(self.definition, version)
            .is_none_or(|it| it.data_format == self.release.data_format)
    }

    /// Why data of the running release cannot get there.
    pub fn objection(self, running: &Release) -> Option<String> {
        let (from, to, is_mysql) =
            (&running.version, &self.release.version, self.definition.engine == Engine::Mysql);
        let (has, gets) = (&running.data_format, &self.release.data_format);
        let why = match () {
            () if self.is_later_major_than(from) || (self.is_online() && from < to) => return None,
            () if is_mysql && mysql::can_upgrade(running, self.release) => return None,
            () if is_mysql && from < to => {
                return Some(format!("the data belongs to {has}, and must go to 8.4 before {to}"));
            }
            () if to < from && has == gets => format!("{to} would be a downgrade"),
            () if has == gets => return None,
            () => format!("the data belongs to {has}, and {to} is {gets}"),
        };
        Some(format!("{why}; set it back to {from}"))
    }
}

/// `spec` is all that the manifest asks for. Until a major upgrade has finished, its pods keep the programs that they have.
pub fn hold_back(
    field: &str,
    spec: &mut ComponentSpec,
    wanted: Wanted,
    (existing, catalogue): (&Existing, &Catalogue),
    findings: &mut Findings,
) {
    let Some(data) = &existing.data else { return };
    if wanted.definition.engine == Engine::Mysql {
        return hold_series_back(field, spec, wanted, (existing, data), findings);
    }
    if let Some(software) = existing.software.clone().filter(|it| it.is_finishing_upgrade) {
        return software.give_to(spec);
    }
    let (chosen, running) =
        (&wanted.release.version, existing.software.as_ref().filter(|it| it.version.major() == data.major()));
    // A new image with a new version is a patch, which an ordinary rollout brings.
    let has_only_new_image =
        running.is_some_and(|it| it.version == *chosen && it.pod.image != spec.pod.image);
    let is_new_system = wanted.is_online() && (has_only_new_image || (chosen > data && !wanted.opens(data)));
    if !wanted.is_later_major_than(data) && !is_new_system {
        return;
    }
    if let Some(why) = obstacle(spec, wanted, (existing, data), running) {
        return findings.refuse(field, format!("{why}; set it back to {data}"));
    }
    let (version, image, extensions) = (chosen.clone(), spec.pod.image.clone(), spec.pod.extensions.clone());
    let mut held = running.cloned().unwrap_or_else(|| {
        Software::new(data.clone(), PodInputs { extensions: extensions.clone(), ..PodInputs::default() })
    });
    held.pod.upgrade = None;
    if wanted.is_online() {
        spec.online_upgrade = Some(OnlineTarget { version, image, extensions });
    } else {
        let images = catalogue.images(wanted.definition, wanted.release);
        let extensions_image = images.extensions.filter(|_| extensions.are_copied());
        held.pod.upgrade = Some(UpgradeTarget {
            version,
            image: image.unwrap_or(images.server),
            extensions,
            extensions_image,
        });
    }
    held.give_to(spec);
}

/// A server of the next series upgrades the data when it starts, so no pod gets that until the group is cleared for it.
fn hold_series_back(
    field: &str,
    spec: &mut ComponentSpec,
    wanted: Wanted,
    (existing, data): (&Existing, &Version),
    findings: &mut Findings,
) {
    let chosen = wanted.release;
    let running =
        existing.software.clone().unwrap_or_else(|| Software::new(data.clone(), PodInputs::default()));
    if wanted.opens(data) || wanted.opens(&running.version) || chosen.version < *data {
        return;
    }
    for name in spec.parameters.keys().filter(|it| mysql::has_removed(&chosen.version, it)) {
        findings.refuse(field, format!("{} has no parameter {name}; remove it first", chosen.data_format));
    }
    if existing.is_importing {
        findings.refuse(field, format!("{IMPORTING}; set it back to {data}"));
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
    wanted: Wanted,
    (existing, data): (&Existing, &Version),
    running: Option<&Software>,
) -> Option<String> {
    let has_own_image = existing.has_own_image || spec.pod.image.is_some();
    let distributions =
        ballast_engines::release(wanted.definition, data)?.distribution.zip(wanted.release.distribution);
    Some(match distributions.filter(|(old, new)| old != new && !has_own_image && !wanted.is_online()) {
        _ if matches!(spec.bootstrap.origin, Origin::Standby(_)) && !existing.is_independent => {
            "a standby cluster has the major of its source".into()
        }
        _ if existing.is_importing => IMPORTING.into(),
        _ if existing.has_own_image && running.is_none() => UNKNOWN_IMAGE.into(),
        Some((old, new)) => format!(
            "the data has run on Debian {old}, and text may sort differently on {new}, which {} is built on, so it needs upgradeStrategy Online",
            wanted.release.version
        ),
        None => return None,
    })
}
