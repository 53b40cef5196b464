//! One pass of the group planner, stage by stage.

use std::time::Duration;

use ballast_api::{ComponentStatus, Phase, labels};
use ballast_model::{Blocker, Code, MemberName, Severity, addon::Hook};
use ballast_protocol::{Cause, Decision, messages::Orders, planner};
use ballast_render::{Owner, Renderer};
use kube::ResourceExt;

use super::{
    EvidenceRequest, Group, Observed, Work, addon, agents, crowding, damage, diagnosis, instance, limits,
    moving_in, orders, pooling, rebuild, rollout, routing, series_upgrade, services, status, view, workload,
};
use crate::{Action, Change};

/// While something is awaited, its cause may change without any watched object changing.
const WHILE_BLOCKED: Duration = Duration::from_secs(2);

/// For a notice that ends by the clock. No maintenance window is shorter.
const WHILE_TIME_PASSES: Duration = Duration::from_secs(20);

pub struct Plan {
    /// Clients may be waiting for its routes or its record, so those wait for nothing else.
    pub is_urgent: bool,
    /// Moves of Services. They go first: kube-proxy applies one change at once and later ones a
    /// second apart. They need not wait for the status, as they follow a primary that is recorded already.
    pub routes: Vec<Action>,
    /// It holds the record, so it is stored before the orders and the actions.
    pub status: ComponentStatus,
    pub orders: Option<Orders>,
    /// The UIDs of this Component's pods. Only their agents may be sent its passwords.
    pub recipients: Vec<String>,

    pub actions: Vec<Action>,
    /// The UIDs of the pods whose agents should be asked for a sign of life.
    pub probe: Vec<String>,
    pub evidence_requests: Vec<EvidenceRequest>,
    pub recheck: Option<Duration>,
}

/// Fails if this release has no such engine or version, as after a downgrade of Ballast.
pub fn plan(observed: &Observed) -> Result<Plan, Blocker> {
    let render = renderer(observed)?;
    let instances = instance::instances(observed, &render, &Owner::of_component(observed.component));
    let view = view::view(observed, &render, &instances);
    let stored = Group::new(observed, &render, &instances, view, observed.component.record().cloned());

    let stage = Stage::of(&stored);
    let (stored, Decision { record, blockers, probe, recheck }) = decide(stored, &stage);
    let group = stored.with_record(record);

    let mut work = Work { actions: Vec::new(), blockers };
    converge(&group, &stage, &mut work);
    Ok(conclude(&group, work, probe, recheck))
}

/// Where a Component is in its life.
enum Stage {
    /// Another operator's volumes are being inspected and taken over.
    MovingIn,
    Running,
    /// It is being deleted, and its pods stay for these actions of its add-on.
    PreTerminating(Vec<Hook>),
    /// It is being stopped or deleted.
    WindingDown {
        is_moving_in: bool,
    },
}

impl Stage {
    fn of(stored: &Group) -> Self {
        let is_moving_in = moving_in::is_pending(stored);
        match addon::awaited_pre_terminate(stored) {
            Some(hooks) => Self::PreTerminating(hooks),
            None if stored.is_winding_down() => Self::WindingDown { is_moving_in },
            None if is_moving_in => Self::MovingIn,
            None => Self::Running,
        }
    }
}

/// Returns the group as the protocol saw it, with the departures that the planner itself is about to cause.
fn decide<'a>(stored: Group<'a>, stage: &Stage) -> (Group<'a>, Decision) {
    match (stage, &stored.record) {
        (Stage::Running, _) => {
            let rebuilt = rebuild::due(&stored).map(|member| (member, Cause::MemberRebuilt));
            let outdated = rollout::primary_due(&stored).map(|member| (member, Cause::PodOutdated));
            let crowded = crowding::unsuited(&stored).into_iter().map(|member| (member, Cause::NodeCrowded));
            let group = stored.with_departures(rebuilt.into_iter().chain(outdated).chain(crowded));
            let decision = planner::decide(group.record.as_ref(), &group.view);
            let record = decision.record.map(|next| damage::review(&group, next));
            (group, Decision { record, ..decision })
        }
        (Stage::PreTerminating(hooks), Some(record)) => {
            let decision = planner::pre_terminate(record, hooks, &stored.view);
            (stored, decision)
        }
        (_, record) => {
            let decision = Decision { record: record.clone(), ..Decision::default() };
            (stored, decision)
        }
    }
}

fn converge(group: &Group, stage: &Stage, work: &mut Work) {
    if !group.is_deleting() && matches!(stage, Stage::Running | Stage::WindingDown { is_moving_in: false }) {
        services::converge(group, work);
        pooling::converge(group, work);
    }
    match stage {
        Stage::PreTerminating(_) => return,
        Stage::MovingIn => moving_in::converge(group, work),
        Stage::WindingDown { .. } => {
            work.blockers.extend(addon::skipped_pre_terminate(group));
            workload::wind_down(group, work);
        }
        Stage::Running => {
            routing::converge(group, work);
            if group.view.requests.paused {
                let evidence =
                    format!("{} is set: no failover, and no change to pods or servers", labels::PAUSED);
                work.blockers.push(Blocker::new(Code::Paused, &group.view.group, evidence));
            } else {
                workload::converge(group, work);
                // No pod is ready during a major upgrade, and one that went would abort it.
                if !group.is_changing_major() {
                    rollout::converge(group, work);
                }
                rebuild::converge(group, work);
            }
            work.blockers.extend(series_upgrade::obstacle(group));
            work.blockers.extend(agents::outdated(group));
            work.blockers.extend(damage::notices(group));
        }
    }
    diagnosis::explain(group, work);
}

fn conclude(group: &Group, mut work: Work, probe: Vec<MemberName>, recheck: Option<Duration>) -> Plan {
    let component = group.observed.component;
    let mut orders = orders::orders(group);
    work.blockers.extend(limits::parameters(component).1);
    work.blockers.extend(orders.iter_mut().flat_map(|orders| limits::fit(group, orders)));
    let status = status::status(group, &work);
    let is_blocked = status.summary.worst().is_some_and(|worst| worst != Severity::Notice);
    let shows = |code| status.summary.blockers.iter().any(|it| it.code == code);
    let awaits_time = (!component.spec.rollout.windows.is_empty() && shows(Code::RolloutHeld))
        || shows(Code::VolumeReplaced);
    let (routes, actions): (Vec<_>, _) =
        work.actions.into_iter().partition(|it| matches!(it, Action::Patch(_, Change::Selector(_))));
    let has_clients = component.status.as_ref().is_some_and(|it| it.summary.phase != Phase::Creating)
        || group.record.as_ref().is_some_and(|it| it.election.is_some() || !it.primary_changes.is_empty());
    Plan {
        is_urgent: has_clients && (!routes.is_empty() || group.record.as_ref() != component.record()),
        orders,
        recipients: group.instances.iter().filter_map(|instance| instance.pod?.uid()).collect(),
        probe: group
            .instances
            .iter()
            .filter(|instance| probe.contains(&instance.name))
            .filter_map(|instance| instance.pod?.uid())
            .collect(),
        evidence_requests: diagnosis::evidence_requests(group),
        recheck: recheck
            .into_iter()
            .chain((is_blocked || status::is_held_back(group)).then_some(WHILE_BLOCKED))
            .chain(pooling::survivors(group).map(|_| WHILE_BLOCKED))
            .chain(awaits_time.then_some(WHILE_TIME_PASSES))
            .min(),
        routes,
        actions,
        status,
    }
}

fn renderer<'a>(observed: &Observed<'a>) -> Result<Renderer<'a>, Blocker> {
    let (component, catalogue) = (observed.component, observed.catalogue);
    let spec = &component.spec;
    let Some(definition) = catalogue.definition_of(spec) else {
        let evidence = format!("this release of Ballast has no engine {:?}", spec.definition);
        return Err(Blocker::new(Code::InvalidSpec, format!("Component/{}", component.name_any()), evidence));
    };
    let Some(release) = ballast_api::release(definition, &spec.version) else {
        let evidence = format!("this release of Ballast has no {} {}", spec.definition, spec.version);
        return Err(Blocker::new(Code::InvalidSpec, format!("Component/{}", component.name_any()), evidence));
    };
    Ok(Renderer {
        component,
        definition,
        default_images: catalogue.images(definition, &release),
        platform: observed.platform,
    })
}
