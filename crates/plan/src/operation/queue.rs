//! Whose turn it is, and which request gives way to which.

use std::collections::{BTreeMap, BTreeSet};

use ballast_api::operations::{DEPENDS_ON, OpsPhase, OpsRequest, OpsType, Script};
use ballast_model::{Blocker, Code};
use kube::ResourceExt;

use super::context::{Observed, object};

/// Only this many requests at the front of a queue repeat their cluster's blockers. The status of the rest
/// is constant, so that a change of the cluster costs a few writes however long the queue is.
const FRONT: usize = 4;

pub enum Turn {
    Now,
    /// It is at the front of its queue.
    Soon(Blocker),
    Later(Blocker),
    Never(String),
}

pub fn turn(observed: &Observed) -> Turn {
    let request = observed.request;
    let phase_of = |name: &str| observed.sibling(name).map(OpsRequest::phase);
    for name in dependencies(request) {
        let waits =
            |code, why: &str| Blocker::new(code, object(request), format!("it depends on {name}, {why}"));
        return match phase_of(name) {
            Some(OpsPhase::Succeed) => continue,
            Some(phase) if phase.is_final() => {
                Turn::Never(format!("it depends on {name}, which ended as {phase:?}"))
            }
            _ if depends_on_itself(observed) => {
                Turn::Never(format!("it depends on itself, by way of {DEPENDS_ON}"))
            }
            Some(_) => Turn::Later(
                waits(Code::Queued, "which has not finished")
                    .with_remedy(format!("None, unless {name} shows a blocker of its own.")),
            ),
            None => Turn::Later(
                waits(Code::PreconditionUnmet, "and the cluster has no such request")
                    .with_remedy(format!("Create {name}, or take it out of the annotation {DEPENDS_ON}.")),
            ),
        };
    }
    if request.spec.type_.creates()
        || request.spec.force == Some(true) && request.spec.enqueue_on_force != Some(true)
    {
        return Turn::Now;
    }
    // One that waits for another holds no place, or the two could wait for each other.
    let is_ahead = |other: &&OpsRequest| {
        other.script().is_some()
            || (place(other) < place(request)
                && dependencies(other).all(|name| phase_of(name) == Some(OpsPhase::Succeed)))
    };
    let in_queue =
        |it: &&OpsRequest| !it.phase().is_final() && !it.spec.type_.creates() && queue(it) == queue(request);
    let ahead: Vec<_> = observed.siblings.iter().copied().filter(in_queue).filter(is_ahead).collect();
    match ahead.iter().min_by_key(|it| place(it)) {
        None => Turn::Now,
        Some(_) if ahead.len() > FRONT => Turn::Later(backlog(request)),
        Some(head) => Turn::Soon(Blocker::new(
            Code::Queued,
            object(request),
            format!("it waits for {}", head.name_any()),
        )),
    }
}

fn backlog(request: &OpsRequest) -> Blocker {
    let evidence = format!("more than {FRONT} requests for this cluster are ahead of it");
    Blocker::new(Code::Queued, format!("Cluster/{}", request.spec.cluster()), evidence)
}

/// Those of one cluster's requests that a change to the cluster, or to one of them, can move on.
/// Of a queue's backlog that is only the first, whose own change then wakes the second.
pub fn affected<'a>(requests: &[&'a OpsRequest]) -> Vec<&'a OpsRequest> {
    let is_in_backlog = |request: &&OpsRequest| {
        request.status.iter().flat_map(|it| &it.blockers).any(|it| it.is_same_cause(&backlog(request)))
    };
    let (backlog, mut affected): (Vec<_>, Vec<_>) =
        requests.iter().copied().filter(|it| !it.phase().is_final()).partition(is_in_backlog);
    let mut firsts = BTreeMap::new();
    for request in backlog {
        let first = firsts.entry((&request.spec.cluster_name, queue(request))).or_insert(request);
        *first = std::cmp::min_by_key(*first, request, |it| place(it));
    }
    affected.extend(firsts.into_values());
    affected
}

/// Whether a request that has not begun still has to read how this one ended.
pub fn is_awaited(observed: &Observed) -> bool {
    let mut waiting = observed.siblings.iter().filter(|it| it.phase() == OpsPhase::Pending);
    waiting.any(|it| dependencies(it).any(|name| name == observed.request.name_any()))
}

fn dependencies(request: &OpsRequest) -> impl Iterator<Item = &str> {
    let names = request.annotations().get(DEPENDS_ON).into_iter().flat_map(|list| list.split(','));
    names.map(str::trim).filter(|name| !name.is_empty())
}

fn depends_on_itself(observed: &Observed) -> bool {
    let pending = observed.siblings.iter().filter(|it| it.phase() == OpsPhase::Pending);
    let pending: BTreeMap<_, _> =
        pending.filter_map(|it| Some((it.metadata.name.as_deref()?, *it))).collect();
    let (mut seen, mut unvisited) = (BTreeSet::new(), Vec::from_iter(dependencies(observed.request)));
    while let Some(name) = unvisited.pop() {
        if seen.insert(name) {
            unvisited.extend(pending.get(name).into_iter().flat_map(|it| dependencies(it)));
        }
    }
    seen.contains(observed.request.name_any().as_str())
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Queue {
    Main,
    VolumeExpansion,
    Expose,
}

/// Growing a volume or exposing a Service waits only for its own kind.
fn queue(request: &OpsRequest) -> Queue {
    match request.spec.type_ {
        OpsType::VolumeExpansion => Queue::VolumeExpansion,
        OpsType::Expose => Queue::Expose,
        _ => Queue::Main,
    }
}

fn place(request: &OpsRequest) -> impl Ord + use<'_> {
    let metadata = &request.metadata;
    let queue_position = request
        .status
        .as_ref()
        .and_then(|it| it.queue_position.as_ref())
        .or(metadata.resource_version.as_ref());
    (&metadata.creation_timestamp, queue_position.and_then(|it| it.parse::<u128>().ok()), &metadata.name)
}

/// Says so if a request that began later has made this one pointless.
pub fn superseded(observed: &Observed, script: &Script) -> Option<String> {
    use OpsType::*;
    let kind = observed.request.spec.type_;
    let replaces = |later: OpsType| match later {
        Restart | Upgrade | VerticalScaling | HorizontalScaling | Switchover => later == kind,
        Start => kind == Stop,
        Stop => matches!(kind, Start | Restart | VerticalScaling | HorizontalScaling),
        _ => false,
    };
    let overlaps = |other: &Script| {
        other.written > script.written && other.goals.keys().any(|it| script.goals.contains_key(it))
    };
    let later =
        observed.siblings.iter().find(|it| replaces(it.spec.type_) && it.script().is_some_and(overlaps))?;
    Some(format!("{} has replaced it", later.name_any()))
}
