//! One pass of the group planner, stage by stage.

use std::{borrow::Cow, time::Duration};

use ballast_api::{Component, ComponentStatus, Phase, labels};
use ballast_model::{Blocker, Code, MemberName, Severity, addon::Hook};
use ballast_protocol::{
    Cause, Decision,
    messages::Orders,
    planner::{self, online},
};
use ballast_render::{Owner, Renderer};
use kube::ResourceExt;

use super::{
    EvidenceRequest, Group, Observed, Work, addon, agents, crowding, damage, diagnosis, import,
    instance::{self, Instance},
    limits, moving_in, online_upgrade, orders, pooling, rebuild, rollout, routing, series_upgrade, services,
    status, view, workload,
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
    /// For the new members of an online upgrade, who are not among `recipients`.
    pub for_new_members: Option<Delivery>,

    pub actions: Vec<Action>,
    /// The UIDs of the pods whose agents should be asked for a sign of life.
    pub probe: Vec<String>,
    pub evidence_requests: Vec<EvidenceRequest>,
    pub recheck: Option<Duration>,
}

pub struct Delivery {
    pub orders: Orders,
    pub recipients: Vec<String>,
}

/// Fails if this release has no such engine or version, as after a downgrade of Ballast.
pub fn plan(observed: &Observed) -> Result<Plan, Blocker> {
    if let Cow::Owned(spec) = observed.component.current_spec() {
        let component = &Component { spec, ..observed.component.clone() };
        return plan(&Observed { component, ..observed.clone() });
    }
    let (owner, new_names) =
        (Owner::of_component(observed.component), instance::new_member_names(observed.component));
    let new_component = online_upgrade::new_component(observed);
    let new_observed = new_component.as_ref().map(|it| online_upgrade::observe(it, observed));
    let (render, new_render) = (renderer(observed)?, new_observed.as_ref().map(renderer).transpose()?);
    let new_side = new_observed.as_ref().zip(new_render.as_ref());

    let mut instances = instance::instances(observed, &render, &owner);
    instances.retain(|it| new_side.is_none() || !new_names.contains(&it.name));
    let mut new_instances =
        Vec::from_iter(new_side.into_iter().flat_map(|(it, render)| instance::instances(it, render, &owner)));
    new_instances.retain(|it| new_names.contains(&it.name));
    let stored = group(observed, &render, &instances, &new_instances);
    let new = new_side.map(|(observed, render)| group(observed, render, &new_instances, &instances));

    let stage = Stage::of(&stored);
    let (stored, Decision { record, blockers, probe, recheck }) = decide(stored, new.as_ref(), &stage);
    let new_record = record.as_ref().and_then(|it| it.online_upgrade.as_ref()).map(|it| it.record.clone());
    let group = stored.with_record(record);
    let new = match (new, new_record) {
        (Some(new), None) if group.recorded_primary().is_some_and(|it| new_names.contains(it)) => {
            return Ok(cut_over(&group, &new.with_record(group.record.clone())));
        }
        (new, record) => new.zip(record).map(|(new, record)| new.with_record(record)),
    };

    let mut work = Work { actions: Vec::new(), blockers };
    converge(&group, &stage, &mut work);
    new.iter().for_each(|new| online_upgrade::converge_new(new, &mut work));
    Ok(conclude(&group, new.as_ref(), work, probe, recheck))
}

/// With the stored record.
fn group<'a>(
    observed: &'a Observed,
    render: &'a Renderer,
    instances: &'a [Instance<'a>],
    others: &'a [Instance<'a>],
) -> Group<'a> {
    let view = view::view(observed, render, instances);
    Group { others, ..Group::new(observed, render, instances, view, observed.component.record().cloned()) }
}

/// Nothing but the record changes in the pass that cuts over. Routes go before the record, and must not lead to the new members yet.
fn cut_over(group: &Group, new: &Group) -> Plan {
    let previous = group.observed.component.status.clone().unwrap_or_default();
    Plan {
        is_urgent: true,
        routes: Vec::new(),
        status: ComponentStatus { record: group.record.clone(), ..previous },
        orders: None,
        recipients: Vec::new(),
        for_new_members: delivery(new),
        actions: Vec::new(),
        probe: Vec::new(),
        evidence_requests: Vec::new(),
        recheck: Some(Duration::ZERO),
    }
}

fn recipients(group: &Group) -> Vec<String> {
    group.instances.iter().filter_map(|instance| instance.pod?.uid()).collect()
}

/// Whatever is too large for these orders is named for the old group's.
fn delivery(new: &Group) -> Option<Delivery> {
    let mut orders = orders::orders(new)?;
    limits::fit(new, &mut orders);
    Some(Delivery { orders, recipients: recipients(new) })
}

/// Where a Component is in its life.
enum Stage {
    /// Another operator's volumes are being inspected and taken over.
    MovingIn,
    Running,
    /// It is being deleted, and its pods stay for these actions of its add-on.
    PreTerminating(Vec<Hook>),
    /// It is being deleted, and its pods stay while the source of its import is cleaned up.
    CancellingImport(Blocker),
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
            None if let Some(blocker) = import::awaited_clean_up(stored) => Self::CancellingImport(blocker),
            None if stored.is_winding_down() => Self::WindingDown { is_moving_in },
            None if is_moving_in => Self::MovingIn,
            None => Self::Running,
        }
    }
}

/// Returns the group as the protocol saw it, with the departures that the planner itself is about to cause.
fn decide<'a>(stored: Group<'a>, new: Option<&Group>, stage: &Stage) -> (Group<'a>, Decision) {
    match (stage, &stored.record) {
        (Stage::Running, _) => {
            let rebuilt = rebuild::due(&stored).map(|member| (member, Cause::MemberRebuilt));
            let outdated = rollout::primary_due(&stored).map(|member| (member, Cause::PodOutdated));
            let crowded = crowding::unsuited(&stored).into_iter().map(|member| (member, Cause::NodeCrowded));
            let group = stored.with_departures(rebuilt.into_iter().chain(outdated).chain(crowded));
            let names = &instance::new_member_names(group.observed.component);
            let new = online::NewMembers {
                names,
                desired: online_upgrade::desired(&group),
                view: new.map(|it| &it.view),
            };
            let decision = online::decide(group.record.as_ref(), &group.view, &new);
            let record = decision.record.map(|next| damage::review(&group, next));
            (group, Decision { record, ..decision })
        }
        (Stage::PreTerminating(hooks), Some(record)) => {
            let decision = planner::pre_terminate(record, hooks, &stored.view);
            (stored, decision)
        }
        (Stage::CancellingImport(_), Some(record)) => {
            let decision = planner::cancel_import(record);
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
        Stage::CancellingImport(blocker) => return work.blockers.push(blocker.clone()),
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
                let is_retiring = online_upgrade::retire(group, work);
                // No pod is ready during a major upgrade, and one that went would abort it.
                if !group.is_changing_major() && !is_retiring {
                    rollout::converge(group, work);
                }
                rebuild::converge(group, work);
            }
            work.blockers.extend(series_upgrade::obstacle(group).or_else(|| online_upgrade::blocker(group)));
            work.blockers.extend(agents::outdated(group));
            work.blockers.extend(damage::notices(group));
        }
    }
    diagnosis::explain(group, work);
}

fn conclude(
    group: &Group,
    new: Option<&Group>,
    mut work: Work,
    probe: Vec<MemberName>,
    recheck: Option<Duration>,
) -> Plan {
    let component = group.observed.component;
    let mut orders = orders::orders(group);
    work.blockers.extend(limits::parameters(component).1);
    work.blockers.extend(orders.iter_mut().flat_map(|orders| limits::fit(group, orders)));
    let status = status::status(group, new, &work);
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
        recipients: recipients(group),
        for_new_members: new.and_then(delivery),
        probe: group
            .instances
            .iter()
            .chain(group.others)
            .filter(|instance| probe.contains(&instance.name))
            .filter_map(|instance| instance.pod?.uid())
            .collect(),
        evidence_requests: [group].into_iter().chain(new).flat_map(diagnosis::evidence_requests).collect(),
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
