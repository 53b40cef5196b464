//! Giving up a member's volume so that it is copied afresh: on request, because it is [damaged](super::damage), or for a
//! [migration](super::migration).

use ballast_api::labels;
use ballast_model::{Blocker, Code, MemberName};
use ballast_protocol::planner;
use k8s_openapi::api::core::v1::{NodeSelectorRequirement, Pod};
use kube::ResourceExt;

use super::{Group, Work, claims, damage, instance::Instance};
use crate::{Action, Kind};

fn requested<'a>(group: &'a Group) -> impl Iterator<Item = &'a Instance<'a>> {
    let requests = &group.observed.component.spec.requests.rebuild;
    group.wanted().filter(|instance| {
        let named = requests.get(&instance.name).and_then(|rebuild| rebuild.claim.clone());
        (named.is_some() && instance.data.claim.and_then(ResourceExt::uid) == named)
            || damage::is_confirmed(group, instance)
            || migrates_now(group, instance)
    })
}

/// Why Ballast would not replace a member's volumes by itself.
fn migration_obstacle(group: &Group, instance: &Instance) -> Option<String> {
    let fewest = if group.render.definition.replication.is_ensemble() { 3 } else { 2 };
    let spec = &group.observed.component.spec;
    match instance.fits_new_volumes() {
        _ if instance.has_deleted_claim() => None,
        _ if spec.addon.is_some() => Some("an add-on's engine may have its data nowhere else".into()),
        Err(why) => Some(why),
        Ok(()) => {
            (group.view.wanted.len() < fewest).then(|| "it has too few members to do without one".into())
        }
    }
}

/// One member at a time, the primary last, and only while all others have caught up.
fn migrates_now(group: &Group, instance: &Instance) -> bool {
    let primary = group.recorded_primary();
    let candidates =
        group.wanted().filter(|it| it.is_to_migrate() && migration_obstacle(group, it).is_none());
    let next = candidates.min_by_key(|it| (!it.has_deleted_claim(), Some(&it.name) == primary));
    let works = |it: &Instance| {
        it.is_ready()
            && (group.serving_primary() == Some(&it.name) || group.health.current.contains(&it.name))
    };
    let may_begin = || {
        group.wanted().all(|it| it.name == instance.name || works(it))
            && !(group.view.settings.spares_primary && Some(&instance.name) == primary)
    };
    next.is_some_and(|it| it.name == instance.name) && (instance.has_deleted_claim() || may_begin())
}

fn migration_blocker(group: &Group, instance: &Instance) -> Option<Blocker> {
    let what = instance.volumes().find_map(|it| claims::mismatch(it.template, it.claim?))?;
    let is_primary = group.recorded_primary() == Some(&instance.name);
    let (code, evidence) = match migration_obstacle(group, instance) {
        Some(why) => (Code::MigrationRefused, format!("{what}; {why}")),
        None if is_primary && group.view.settings.spares_primary => (
            Code::RolloutHeld,
            format!("{what}; the primary's volume is replaced in the next maintenance window"),
        ),
        None => (Code::Rebuilding, format!("{what}; its volume is replaced once the others have caught up")),
    };
    let blocker = Blocker::on_pod(code, &instance.name, evidence);
    Some(if code == Code::RolloutHeld {
        blocker.with_remedy("Wait, or widen the maintenance windows.")
    } else {
        blocker
    })
}

pub fn is_under_way(group: &Group, instance: &Instance) -> bool {
    group.observed.component.spec.requests.rebuild.contains_key(&instance.name)
        || requested(group).any(|it| it.name == instance.name)
        || group.is_superseded(instance)
}

/// The member whose turn it is: a replica before the primary, and none while another is still copying.
pub fn due(group: &Group) -> Option<MemberName> {
    let requests = &group.observed.component.spec.requests.rebuild;
    let is_waiting = |instance: &Instance| requested(group).any(|it| it.name == instance.name);
    let is_busy = group.wanted().any(|instance| {
        requests.contains_key(&instance.name) && !is_waiting(instance) && !instance.is_ready()
    });
    let primary = group.recorded_primary();
    let next = requested(group)
        .min_by_key(|instance| (!instance.has_deleted_claim(), Some(&instance.name) == primary));
    next.filter(|instance| !is_busy || instance.has_deleted_claim()).map(|instance| instance.name.clone())
}

pub fn converge(group: &Group, work: &mut Work) {
    let waiting = group.wanted().filter(|it| it.is_to_migrate() && !migrates_now(group, it));
    work.blockers.extend(waiting.filter_map(|it| migration_blocker(group, it)));
    let due = due(group);
    for instance in requested(group) {
        let evidence = if due.as_ref() != Some(&instance.name) {
            "it waits for its turn"
        } else if is_dispensable(group, instance) {
            // The claim goes first, or a new pod could mount it again.
            let pod = || Action::delete(Kind::Pod, &instance.pod?.metadata);
            work.actions.extend(claims::delete_next(instance).or_else(pod));
            "its volume is being deleted"
        } else {
            "its volume is kept until another member is primary and commits no longer rest on it"
        };
        work.blockers.push(Blocker::on_pod(Code::Rebuilding, &instance.name, evidence));
    }
}

/// Where a member's new volume is asked to be.
fn asked_node<'a>(group: &'a Group, instance: &Instance) -> Option<&'a String> {
    group.observed.component.spec.requests.rebuild.get(&instance.name)?.node.as_ref()
}

/// The first pod's node decides where its volume is made.
pub fn pin(group: &Group, instance: &Instance, pod: &mut Pod) {
    let Some(node) = asked_node(group, instance).filter(|_| !instance.has_volume()) else { return };
    pod.annotations_mut().insert(labels::PINNED.into(), node.clone());
    let affinity = pod.spec.get_or_insert_default().affinity.get_or_insert_default();
    let required = &mut affinity
        .node_affinity
        .get_or_insert_default()
        .required_during_scheduling_ignored_during_execution;
    let terms = &mut required.get_or_insert_default().node_selector_terms;
    terms.resize_with(terms.len().max(1), Default::default);
    for term in terms {
        term.match_fields.get_or_insert_default().push(NodeSelectorRequirement {
            key: "metadata.name".into(),
            operator: "In".into(),
            values: Some(vec![node.clone()]),
        });
    }
}

/// It still waits for a node that is no longer asked for.
pub fn is_stranded(group: &Group, instance: &Instance, pod: &Pod) -> bool {
    let is_placed = pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
    !is_placed
        && pod.annotations().get(labels::PINNED).is_some_and(|it| Some(it) != asked_node(group, instance))
}

/// Judged by the stored record, since an election would be.
fn is_dispensable(group: &Group, instance: &Instance) -> bool {
    let component = group.observed.component;
    let Some(assignment) = component.record().map(|record| &record.assignment) else { return false };
    (group.has_other_primary(instance) || group.view.kind.is_leaderless())
        && planner::can_do_without(&instance.name, assignment, component.spec.durability)
}
