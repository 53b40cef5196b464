//! The group planner: one Component's record, pods, claims, Services and status.
//!
//! There is no global health gate. Each action has its own preconditions, so that a corrected
//! spec, a stop or a delete works from every broken state.

mod addon;
mod agents;
mod circle;
mod claims;
mod completion;
mod crowding;
mod damage;
mod diagnosis;
mod limits;
mod moving_in;
mod observed;
mod orders;
mod patience;
mod placement;
mod pod_diagnosis;
mod pooling;
mod rebuild;
mod remedies;
mod resize;
mod rollout;
mod routing;
mod seat;
mod services;
mod status;
mod workload;

use std::time::Duration;

use ballast_api::{ComponentStatus, Phase, labels};
use ballast_model::{Assignment, Blocker, Cause, Code, MemberName, Record, Severity, protocol::Orders};
use ballast_render::{Owner, Renderer};
pub use diagnosis::Inquiry;
use kube::ResourceExt;
pub use observed::{Agent, NodeState, Note, Observed, abridge};
pub use placement::volume_node;
pub use remedies::{RestorePoint, restore_points};

use self::seat::Seat;
use crate::{
    Action, Change,
    protocol::{self, Decision, Standing, View},
};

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
    pub inquiries: Vec<Inquiry>,
    pub recheck: Option<Duration>,
}

/// What every part of the planner reads.
struct Group<'a> {
    observed: &'a Observed<'a>,
    render: Renderer<'a>,
    owner: Owner,
    seats: Vec<Seat<'a>>,
    view: View,
    /// As decided in this pass.
    record: Option<Record>,
    /// By that record. Nobody serves in a group that is winding down.
    standing: Standing,
}

/// What they all add to.
#[derive(Default)]
struct Work {
    actions: Vec<Action>,
    blockers: Vec<Blocker>,
}

impl<'a> Group<'a> {
    fn wanted(&self) -> impl Iterator<Item = &Seat<'a>> {
        self.seats.iter().filter(|seat| seat.wanted)
    }

    /// Tells the protocol what is about to happen to the pods.
    fn announce_plans(&mut self) {
        let (primary, rebuilt, in_flux) =
            (rollout::primary_due(self), rebuild::due(self), rollout::in_flux(self));
        let policy = &self.observed.component.spec.rollout;
        self.view.departing.extend(rebuilt.map(|member| (member, Cause::MemberRebuilt)));
        if let Some(primary) = primary {
            self.view.departing.entry(primary).or_insert(Cause::PodOutdated);
        }
        for member in crowding::unsuited(self) {
            self.view.departing.entry(member).or_insert(Cause::NodeCrowded);
        }
        self.view.family.neighbour_elects = circle::neighbour_elects(self);
        let edition = addon::edition(self);
        let wish = &mut self.view.settings;
        let old = self.seats.iter().filter(|seat| seat.wanted && seat.outdated).map(|seat| seat.name.clone());
        wish.left_old = old.filter(|name| !in_flux.contains(name)).collect();
        wish.setting =
            self.render.all_inputs_digest() + &edition + if wish.left_old.is_empty() { "" } else { "-old" };
        wish.spares_primary = !policy.may_disturb_primary(self.observed.now);
        wish.is_held = policy.most_updated == Some(0);
        wish.may_restart = in_flux.is_empty() && !wish.is_held;
        wish.outdated = in_flux.into_iter().collect();
    }
    fn assignment(&self) -> Option<&Assignment> {
        self.record.as_ref().map(|record| &record.assignment)
    }

    fn serving_primary(&self) -> Option<&MemberName> {
        self.standing.primary.as_ref()
    }

    fn adopt(&mut self, record: Option<Record>) {
        self.record = record;
        let assignment = self.assignment().filter(|_| !self.is_winding_down());
        self.standing = assignment.map(|it| Standing::of(it, &self.view)).unwrap_or_default();
    }

    /// Whether removing this pod would let go of a volume that the group cannot do without.
    fn would_lose_data(&self, seat: &Seat) -> bool {
        let matters = seat.has_volume() && seat.node.is_some() && !self.view.family.is_leaderless;
        seat.is_doomed() && matters && !self.has_other_primary(seat)
    }

    /// Whether another member is primary, with an intact claim and every write that this one has had acknowledged.
    fn has_other_primary(&self, seat: &Seat) -> bool {
        let is_witness = self.assignment().is_some_and(|it| it.has_witness_named(&seat.name));
        // A new primary that must wait for a replica stays closed until this very member has been copied.
        let primary = self.serving_primary().or(self.standing.promoted.as_ref().filter(|_| !is_witness));
        self.seats.iter().any(|it| Some(&it.name) == primary && it.name != seat.name && !it.is_doomed())
    }

    /// Whether a member that lost its volume would get its data again from the others.
    fn has_other_copy(&self, seat: &Seat) -> bool {
        let has_working_peer = self.view.family.is_leaderless
            && self.standing.is_serving
            && self.standing.current.iter().any(|name| *name != seat.name);
        // A watcher learns all that it knows from what it watches.
        self.has_other_primary(seat) || has_working_peer || self.render.definition.watches.is_some()
    }

    fn is_deleting(&self) -> bool {
        self.observed.component.metadata.deletion_timestamp.is_some()
    }

    fn is_winding_down(&self) -> bool {
        self.is_deleting() || self.observed.component.spec.stopped
    }
}

/// Fails if this release has no such engine or version, as after a downgrade of Ballast.
pub fn plan(observed: &Observed) -> Result<Plan, Blocker> {
    let component = observed.component;
    let render = renderer(observed)?;
    let owner = Owner::of_component(component);
    let seats = seat::seats(observed, &render, &owner);
    let view = seat::view(observed, render.definition, &seats);
    let mut group =
        Group { observed, render, owner, seats, view, record: None, standing: Standing::default() };
    group.adopt(component.record().cloned());
    group.view.family.addon = addon::calls(&group);
    let farewells = addon::awaited_farewells(&group);
    let is_moving_in = moving_in::is_pending(&group);
    let decision = if let Some((hooks, record)) = farewells.as_ref().zip(component.record()) {
        protocol::take_leave(record, hooks, &group.view)
    } else if group.is_winding_down() || is_moving_in {
        Decision { record: group.record.clone(), ..Decision::default() }
    } else {
        group.announce_plans();
        let mut decision = protocol::decide(component.record(), &group.view);
        decision.record.iter_mut().for_each(|record| damage::review(&group, record));
        decision
    };
    group.adopt(decision.record);
    let mut work = Work { actions: Vec::new(), blockers: decision.blockers };
    if !group.is_deleting() && !is_moving_in {
        services::converge(&group, &mut work);
        pooling::converge(&group, &mut work);
    }
    if farewells.is_some() {
        return Ok(conclude(&group, work, decision.probe, decision.recheck));
    }
    if group.is_winding_down() {
        work.blockers.extend(addon::skipped_farewell(&group));
        workload::wind_down(&group, &mut work);
    } else if is_moving_in {
        moving_in::converge(&group, &mut work);
    } else {
        routing::converge(&group, &mut work);
        if component.spec.requests.paused {
            let evidence =
                format!("{} is set: no failover, and no change to pods or servers", labels::PAUSED);
            work.blockers.push(Blocker::new(Code::Paused, &group.view.group, evidence));
        } else {
            workload::converge(&group, &mut work);
            rollout::converge(&group, &mut work);
            rebuild::converge(&group, &mut work);
        }
        work.blockers.extend(agents::outdated(&group));
        work.blockers.extend(damage::notices(&group));
    }
    diagnosis::explain(&group, &mut work);
    Ok(conclude(&group, work, decision.probe, decision.recheck))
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
        || group.record.as_ref().is_some_and(|it| it.election.is_some() || !it.successions.is_empty());
    Plan {
        is_urgent: has_clients && (!routes.is_empty() || group.record.as_ref() != component.record()),
        orders,
        recipients: group.seats.iter().filter_map(|seat| seat.pod?.uid()).collect(),
        probe: group
            .seats
            .iter()
            .filter(|seat| probe.contains(&seat.name))
            .filter_map(|seat| seat.pod?.uid())
            .collect(),
        inquiries: diagnosis::inquiries(group),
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
    let Some(release) = definition.releases.iter().find(|release| release.version == spec.version) else {
        let evidence = format!("this release of Ballast has no {} {}", spec.definition, spec.version);
        return Err(Blocker::new(Code::InvalidSpec, format!("Component/{}", component.name_any()), evidence));
    };
    Ok(Renderer {
        component,
        definition,
        default_image: catalogue.image(definition, release),
        platform: observed.platform,
    })
}
