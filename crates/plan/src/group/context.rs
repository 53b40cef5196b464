//! What every stage of the group planner reads, and what they add to.

use std::time::Duration;

use ballast_model::{Blocker, MemberName};
use ballast_protocol::{Assignment, Cause, GroupHealth, Record, View};
use ballast_render::{Owner, Renderer};
use kube::ResourceExt;

use super::{Note, Observed, instance::Instance};
use crate::Action;

/// After this long, a wait that is normal at first is reported as a fault. It still goes on.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Group<'a> {
    pub observed: &'a Observed<'a>,
    pub render: &'a Renderer<'a>,
    pub owner: Owner,
    pub instances: &'a [Instance<'a>],
    /// The other side of an online upgrade: the new members for the old group, and the old ones for the new.
    pub others: &'a [Instance<'a>],
    pub view: View,
    /// The stored record until the protocol has decided, and then the next one.
    pub record: Option<Record>,
    /// By that record. Nobody serves in a group that is winding down.
    pub health: GroupHealth,
}

#[derive(Default)]
pub struct Work {
    pub actions: Vec<Action>,
    pub blockers: Vec<Blocker>,
}

impl<'a> Group<'a> {
    pub fn new(
        observed: &'a Observed<'a>,
        render: &'a Renderer<'a>,
        instances: &'a [Instance<'a>],
        view: View,
        record: Option<Record>,
    ) -> Self {
        let running = record.as_ref().filter(|_| !observed.is_winding_down());
        let health =
            running.map(|it| ballast_protocol::planner::health(&it.assignment, &view)).unwrap_or_default();
        Self {
            observed,
            render,
            owner: Owner::of_component(observed.component),
            instances,
            others: &[],
            view,
            record,
            health,
        }
    }

    pub fn with_record(self, record: Option<Record>) -> Self {
        Self {
            others: self.others,
            ..Self::new(self.observed, self.render, self.instances, self.view, record)
        }
    }

    /// A planned departure overrides no earlier cause, except that a rebuild does.
    pub fn with_departures(mut self, planned: impl IntoIterator<Item = (MemberName, Cause)>) -> Self {
        for (member, cause) in planned {
            if cause == Cause::MemberRebuilt || !self.view.departing.contains_key(&member) {
                self.view.departing.insert(member, cause);
            }
        }
        self
    }

    pub fn wanted(&self) -> impl Iterator<Item = &Instance<'a>> {
        self.instances.iter().filter(|instance| instance.wanted)
    }

    pub fn assignment(&self) -> Option<&Assignment> {
        self.record.as_ref().map(|record| &record.assignment)
    }

    /// The record's primary, whether or not it serves.
    pub fn recorded_primary(&self) -> Option<&MemberName> {
        self.assignment()?.primary_name()
    }

    pub fn serving_primary(&self) -> Option<&MemberName> {
        self.health.primary.as_ref()
    }

    pub fn has_claims(&self) -> bool {
        self.observed.component.spec.has_claims(self.render.definition)
    }

    /// Whether removing this pod would let go of a volume that the group cannot do without.
    pub fn would_lose_data(&self, instance: &Instance) -> bool {
        let matters = instance.has_volume() && instance.node.is_some() && !self.view.kind.is_leaderless();
        instance.has_deleted_claim() && matters && !self.has_other_primary(instance)
    }

    /// Whether another member is primary, with an intact claim and every write that this one has had acknowledged.
    pub fn has_other_primary(&self, instance: &Instance) -> bool {
        let is_counted_on = self.assignment().is_some_and(|it| it.counts_on(&instance.name));
        // A new primary that must wait for a replica stays closed until this very member has been copied.
        let primary = self.serving_primary().or(self.health.promoted.as_ref().filter(|_| !is_counted_on));
        self.instances
            .iter()
            .any(|it| Some(&it.name) == primary && it.name != instance.name && !it.has_deleted_claim())
    }

    /// Whether a member that lost its volume would get its data again from the others.
    pub fn has_other_copy(&self, instance: &Instance) -> bool {
        let has_working_peer = self.view.kind.is_leaderless()
            && self.health.is_serving
            && self.health.current.iter().any(|name| *name != instance.name);
        // A Sentinel learns all that it knows from the group that it watches.
        self.has_other_primary(instance)
            || has_working_peer
            || self.render.definition.replication.watches().is_some()
    }

    /// Whether writes wait for a major upgrade.
    pub fn is_changing_major(&self) -> bool {
        self.assignment().is_some_and(|it| it.is_upgrading() || it.closed_for().is_some())
    }

    /// An online upgrade has cut over or been cancelled, and the volumes that it has left behind are being deleted.
    pub fn is_winding_up_upgrade(&self) -> bool {
        let names = super::instance::new_member_names(self.observed.component);
        self.others.is_empty() && self.instances.iter().any(|it| names.contains(&it.name))
    }

    pub fn is_importing(&self) -> bool {
        self.assignment().is_some_and(Assignment::is_importing)
    }

    /// Whether an online upgrade has left this member's volume behind.
    pub fn is_superseded(&self, instance: &Instance) -> bool {
        let held = instance.agent.and_then(|it| it.last_report.report.assignment.as_ref());
        self.assignment().zip(held).is_some_and(|(own, held)| own.supersedes(held))
    }

    pub fn is_deleting(&self) -> bool {
        self.observed.is_deleting()
    }

    pub fn is_winding_down(&self) -> bool {
        self.observed.is_winding_down()
    }

    /// The latest Event about an object.
    pub fn note(&self, object: &impl ResourceExt) -> Option<&'a Note> {
        self.observed.notes.get(&object.uid()?)
    }

    pub fn has_all_pods_but(&self, instance: &Instance) -> bool {
        self.wanted().all(|it| it.name == instance.name || it.staying_pod().is_some())
    }

    /// Whether an object has had its time to get ready.
    pub fn is_overdue(&self, object: &impl ResourceExt) -> bool {
        object.creation_timestamp().is_some_and(|created| self.view.since(created.0) > PATIENCE)
    }
}
