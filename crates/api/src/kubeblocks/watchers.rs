//! Groups that pick the primary of another, and the groups that they watch.

use std::collections::BTreeMap;

use ballast_model::{Decider, Definition};

use super::{
    Entry,
    findings::{Findings, choices},
    spec::text,
};
use crate::{Blueprint, Existing};

/// With fewer, the loss of one leaves no majority.
const SAFE_COUNT: u32 = 3;

/// An entry that could be lowered.
pub struct Listed<'a> {
    pub entry: &'a Entry<'a>,
    pub definition: &'a Definition,
    /// The name of its first Component.
    pub component: String,
}

pub fn link(
    all: &[Listed],
    existing: &BTreeMap<String, Existing>,
    blueprint: &mut Blueprint,
    findings: &mut Findings,
) {
    for (index, watcher) in all.iter().enumerate() {
        let Some(watched) = watched(watcher, all, findings) else { continue };
        if let Some(rival) = all
            .iter()
            .take(index)
            .find(|it| it.definition.replication.watches() == watcher.definition.replication.watches())
        {
            let why = format!(
                "{} is already watched by {}, and a group has one decider",
                watched.component, rival.component
            );
            findings.refuse(&watcher.entry.path, why);
        }
        let is_running = blueprint.components.get(&watched.component).is_some_and(|it| !it.stopped);
        if let Some(spec) = blueprint.components.get_mut(&watcher.component) {
            spec.links = vec![watched.component.clone()];
            if spec.stopped && is_running {
                let why = format!(
                    "while it is stopped, {} can neither fail over nor restart its primary",
                    watched.component
                );
                findings.caution(watcher.entry.path.clone(), why);
            } else if (1..SAFE_COUNT).contains(&spec.replicas) {
                findings.caution(
                    format!("{}.replicas", watcher.entry.path),
                    format!(
                        "with only {}, {} cannot fail over while one is down",
                        spec.replicas, watched.component
                    ),
                );
            }
        }
        if let Some(spec) = blueprint.components.get_mut(&watched.component) {
            spec.links = vec![watcher.component.clone()];
            spec.decider = Decider::Engine;
            spec.known_as = known_as([watched, watcher], findings);
        }
    }
    for listed in all {
        let bootstrapped = existing.get(&listed.component).and_then(|it| it.decider);
        let why = match (bootstrapped, blueprint.components.get(&listed.component).map(|it| it.decider)) {
            (Some(Decider::Ballast), Some(Decider::Engine)) => {
                "with no component that watches it; remove that"
            }
            (Some(Decider::Engine), Some(Decider::Ballast)) => {
                "with a component that watches it; put that back"
            }
            _ => continue,
        };
        let why = format!("who picks the primary cannot change, and {} was created {why}", listed.component);
        findings.refuse(&listed.entry.path, why);
    }
}

fn watched<'a>(watcher: &Listed, all: &'a [Listed<'a>], findings: &mut Findings) -> Option<&'a Listed<'a>> {
    let (own, kind) = (&watcher.definition.name, watcher.definition.replication.watches()?);
    let found: Vec<&Listed> = all.iter().filter(|it| it.definition.name == *kind).collect();
    let there_are = match found[..] {
        [only] => return Some(only),
        [] => "none".to_owned(),
        _ => format!("several: {}", choices(found.iter().filter_map(|it| it.entry.name))),
    };
    findings.give_up(
        &watcher.entry.path,
        format!("{own} watches one {kind} component, and the cluster has {there_are}"),
    )
}

/// Either of the two may say it.
fn known_as(pair: [&Listed; 2], findings: &mut Findings) -> Option<String> {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "-_.".contains(it);
    let mut known: Option<&str> = None;
    for Listed { entry, definition, .. } in pair {
        let variables = entry.template.env.iter().flatten().enumerate();
        for (index, variable) in
            variables.filter(|(_, it)| definition.known_as_env.as_ref() == Some(&it.name))
        {
            let why = match text(&variable.value) {
                None if variable.value_from.is_none() => continue,
                None => "give it as value; the operator has to know it".to_owned(),
                Some(name) if !name.chars().all(is_allowed) => {
                    "use letters, digits, '-', '_' and '.'".to_owned()
                }
                Some(name) => match *known.get_or_insert(name) {
                    first if first == name => continue,
                    first => format!("it is also given as {first:?}, and the two must agree"),
                },
            };
            findings.refuse(format!("{}.env[{index}]", entry.path), format!("{}: {why}", variable.name));
        }
    }
    known.map(str::to_owned)
}
