//! The order in which a topology's components are made, updated and deleted.

use ballast_api::{Blueprint, Component, ComponentSpec};
use ballast_model::{Blocker, Code, Severity};
use ballast_protocol::list;
use kube::ResourceExt;

use super::Observed;

fn waiting(name: &str, what: &str, others: Vec<&String>) -> Option<Blocker> {
    (!others.is_empty()).then(|| {
        Blocker::new(
            Code::AwaitingTurn,
            format!("Component/{name}"),
            format!("it is {what} after {}", list(others)),
        )
    })
}

/// Whether the spec gives it other pods.
fn changes_pods(found: &Component, wanted: &ComponentSpec) -> bool {
    (&found.spec.version, &found.spec.pod) != (&wanted.version, &wanted.pod)
}

/// Why a Component may not be made or given new pods yet. One that is broken waits for no other: the edit may be its cure.
pub fn obstacle(name: &str, blueprint: &Blueprint, observed: &Observed) -> Option<Blocker> {
    let spec = blueprint.components.get(name).filter(|it| !it.stopped)?;
    let among = |entries: &[String], holds_up: &dyn Fn(Option<&Component>, &ComponentSpec) -> bool| {
        let earlier = blueprint
            .components
            .iter()
            .filter(|(_, it)| !it.stopped && entries.iter().any(|entry| entry == it.entry_name()));
        earlier.filter(|(name, spec)| holds_up(observed.own_component(name), spec)).map(|it| it.0).collect()
    };
    let Some(own) = observed.own_component(name) else {
        let serves = |it: &Component| it.status.as_ref().is_some_and(|it| it.summary.is_true("Available"));
        return waiting(name, "made", among(&spec.after.provision, &|found, _| !found.is_some_and(serves)));
    };
    let is_broken = own.status.as_ref().is_some_and(|it| it.summary.worst() == Some(Severity::Fault));
    let is_behind = |found: &Component, wanted: &ComponentSpec| {
        changes_pods(found, wanted)
            || found.current_summary().is_none()
            || found.status.iter().flat_map(|it| &it.members).any(|it| !it.up_to_date || !it.ready)
    };
    let others = among(&spec.after.update, &|found, wanted| found.is_some_and(|it| is_behind(it, wanted)));
    waiting(name, "updated", others).filter(|_| changes_pods(own, spec) && !is_broken)
}

/// A sharding's last action needs all of its shards, so the first, which runs it, goes before them.
pub fn is_next_to_go(component: &Component, all: &[&Component]) -> bool {
    let goes_before = |other: &&Component| {
        let speaks_for_it = other.spec.entry_name() == component.spec.entry_name()
            && other.spec.pre_terminate().any(|it| it == ballast_model::addon::Hook::ShardingPreTerminate);
        other.name_any() != component.name_any()
            && (speaks_for_it
                || component.spec.after.terminate.iter().any(|it| it == other.spec.entry_name()))
    };
    !all.iter().any(goes_before)
}
