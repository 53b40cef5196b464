//! All that a planner knows about the world.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ballast_model::{
    Commands, Decider, Durability, Epoch, FORCE_PROMOTION, Lineage, MemberId, MemberName, Origin, Parameters,
    Slots, addon::Hook,
};
use jiff::Timestamp;

use crate::{
    Assignment, Cause, MemberState, PromotionRequest, Record, Report, Requests, addon::DesiredActions,
    appointed::DesiredUpgrade, elected::Peer, ensemble::EnsembleRules, leaderless::Availability,
    shards::Giver,
};

#[derive(Clone, Debug)]
pub struct View {
    pub kind: GroupKind,
    /// How blockers name the group.
    pub group: String,
    /// For the remedies of blockers.
    pub commands: Commands,
    pub now: Timestamp,
    /// How long this operator has been listening for agents.
    pub listening_for: Duration,
    /// Used only if the group is bootstrapped in this pass, or begins a major upgrade.
    pub fresh_lineage: Lineage,
    /// Where the group's first data is to come from.
    pub origin: Origin,
    /// The parameters with which the first data is created.
    pub first_parameters: Parameters,
    /// The members that the spec asks for.
    pub wanted: BTreeSet<MemberName>,
    /// The names whose volumes exist, and so might hold data.
    pub with_volumes: BTreeSet<MemberName>,
    /// The members that should not be primary for much longer, and why.
    pub departing: BTreeMap<MemberName, Cause>,
    /// Another shard is switching over, and two votes at once get in each other's way.
    pub is_neighbour_switching_over: bool,
    /// Empty unless the group is a shard.
    pub giver: Giver,
    pub durability: Durability,
    pub suspect_after_ms: u32,
    pub requests: Requests,
    pub settings: DesiredSettings,
    /// A name that is missing here has a volume that is unknown, not empty.
    pub reports: BTreeMap<MemberName, LastReport>,
}

/// The kind of group that the spec asks for, with what only that kind's planner needs.
#[derive(Clone, Debug)]
pub enum GroupKind {
    Appointed {
        /// For each pooler that works: the pause that it has completed.
        pooler_pauses: Vec<Option<Timestamp>>,
        upgrade: Option<DesiredUpgrade>,
    },
    Elected,
    Ensemble(EnsembleRules),
    AddOn {
        desired: DesiredActions,
        /// Present if the add-on declares no roles.
        leaderless: Option<Availability>,
    },
    Leaderless(Availability),
}

impl GroupKind {
    pub fn decider(&self) -> Decider {
        if matches!(self, Self::Appointed { .. }) { Decider::Ballast } else { Decider::Engine }
    }

    /// Whether a primary can pass its role to a member of Ballast's choice.
    pub fn can_switch_over(&self) -> bool {
        match self {
            Self::Appointed { .. } | Self::Elected => true,
            Self::Ensemble(rules) => rules.can_transfer_leadership,
            Self::AddOn { desired, .. } => desired.actions.contains_key(&Hook::Switchover),
            Self::Leaderless(_) => false,
        }
    }

    pub(crate) fn upgrade(&self) -> Option<&DesiredUpgrade> {
        match self {
            Self::Appointed { upgrade, .. } => upgrade.as_ref(),
            _ => None,
        }
    }

    /// Present if the members are equals.
    pub(crate) fn availability(&self) -> Option<Availability> {
        match self {
            Self::Appointed { .. } | Self::Elected | Self::Ensemble(_) => None,
            Self::AddOn { leaderless, .. } => *leaderless,
            Self::Leaderless(availability) => Some(*availability),
        }
    }

    pub fn is_leaderless(&self) -> bool {
        self.availability().is_some()
    }
}

/// The operator's connection to an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// A ping has gone unanswered for this long; zero if none is open.
    Open(Duration),
    Closed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LastReport {
    pub report: Report,
    pub link: Link,
    /// How long the planner's own ping has gone unanswered. A routine ping may have been open for longer.
    pub probed_for: Duration,
    /// The agent has answered a ping that was sent after the operator first saw the record, or its absence.
    pub is_fresh: bool,
}

/// The parameters in the spec, and what limits their way into the servers.
#[derive(Clone, Debug, Default)]
pub struct DesiredSettings {
    pub parameters: Parameters,
    /// Changes with whatever else could make the engine accept or refuse the parameters.
    pub environment: String,
    /// Members whose pods are about to change, so that a trial on them would prove nothing.
    pub outdated: BTreeSet<MemberName>,
    /// Members whose pods the update strategy leaves on an earlier spec.
    pub left_old: BTreeSet<MemberName>,
    /// Members whose pods stay, on nodes that work, so that a container which has ended is started again.
    pub on_sound_nodes: BTreeSet<MemberName>,
    /// Restarts are left to a person.
    pub is_held: bool,
    /// It is outside the maintenance windows, so the primary may not be disturbed.
    pub spares_primary: bool,
}

impl DesiredSettings {
    /// A rollout goes before any restart for settings.
    pub(crate) fn may_restart(&self) -> bool {
        self.outdated.is_empty() && !self.is_held
    }
}

impl View {
    /// The failure timeout.
    pub fn suspect_after(&self) -> Duration {
        Duration::from_millis(self.suspect_after_ms.into())
    }

    /// How long an agent has given no sign of life. A closed connection counts as for ever.
    pub fn silence(&self, name: &MemberName) -> Duration {
        match self.reports.get(name).map(|last| last.link) {
            Some(Link::Open(unanswered)) => unanswered,
            Some(Link::Closed) => Duration::MAX,
            None => self.listening_for,
        }
    }

    /// The report under this name, if its agent still answers.
    pub fn live(&self, name: &MemberName) -> Option<&Report> {
        self.reports.get(name).map(|last| &last.report).filter(|_| self.silence(name) < self.suspect_after())
    }

    /// Whether the report is known not to predate the record. When there is no record to compare a report with, only a
    /// fresh one may be believed.
    pub fn is_fresh(&self, name: &MemberName) -> bool {
        self.live(name).is_some() && self.reports.get(name).is_some_and(|last| last.is_fresh)
    }

    /// As [`View::live`], if the report is from this very volume and that holds no other lineage's data.
    pub fn live_member<S>(&self, member: &MemberId, assignment: &Assignment<S>) -> Option<&Report> {
        self.live(&member.name)
            .filter(|report| report.incarnation == member.incarnation && belongs(report, assignment))
    }

    /// As [`View::live_member`], if the member has also stored an assignment of this epoch.
    pub fn current<S>(&self, member: &MemberId, assignment: &Assignment<S>) -> Option<&Report> {
        let is_of_epoch = |held: &Assignment| {
            held.lineage == assignment.lineage && held.record_epoch() == assignment.record_epoch()
        };
        self.live_member(member, assignment)
            .filter(|report| report.assignment.as_ref().is_some_and(is_of_epoch))
    }

    /// Whether the member's agent answers, and says that the volume has usable data.
    pub(crate) fn holds_data<S>(&self, member: &MemberId, assignment: &Assignment<S>) -> bool {
        self.live_member(member, assignment).is_some_and(|report| report.state.holds_data())
    }

    /// The members of a self-electing group whose servers answer.
    pub(crate) fn peers<'a, S>(
        &'a self,
        assignment: &'a Assignment<S>,
    ) -> impl Iterator<Item = (MemberId, &'a Peer)> {
        assignment.member_ids().filter_map(|member| {
            let peer = self.live_member(&member, assignment)?.state.as_peer()?;
            Some((member, peer))
        })
    }

    pub fn peer<'a, S>(&'a self, name: &MemberName, assignment: &'a Assignment<S>) -> Option<&'a Peer> {
        self.peers(assignment).find(|(member, _)| member.name == *name).map(|(_, peer)| peer)
    }

    /// What the recorded primary of a shard says that it owns.
    pub(crate) fn owned_slots<'a>(&'a self, assignment: &'a Assignment) -> Option<&'a Slots> {
        self.peer(assignment.primary_name()?, assignment)?.slots()
    }

    /// The slots for a shard's status.
    pub fn slots(&self, record: &Record) -> Option<Slots> {
        let (assignment, owned) = (&record.assignment, self.owned_slots(&record.assignment)?);
        let mut reports = assignment.member_ids().filter_map(|member| self.live_member(&member, assignment));
        let is_acknowledged =
            reports.all(|it| it.assignment.as_ref().is_some_and(|held| held.version == assignment.version));
        self.giver.slots(owned, is_acknowledged.then_some(&record.moves))
    }

    /// Why a member should not be primary for much longer.
    pub fn departure(&self, name: &MemberName) -> Option<Cause> {
        if self.reports.get(name).is_some_and(|last| last.report.terminating) {
            Some(Cause::PodDeleted)
        } else if !self.wanted.contains(name) {
            Some(Cause::ScaledIn)
        } else {
            self.departing.get(name).copied()
        }
    }

    /// Whether a member is about to stop, as opposed to merely being on an unsuitable node.
    pub fn is_leaving(&self, name: &MemberName) -> bool {
        matches!(self.departure(name), Some(Cause::PodDeleted | Cause::ScaledIn | Cause::MemberRebuilt))
    }

    /// Whether the volume under this name is meant to remain a member.
    pub(crate) fn should_stay(&self, name: &MemberName) -> bool {
        self.wanted.contains(name) && self.departing.get(name) != Some(&Cause::MemberRebuilt)
    }

    /// The command with which a person promotes a member that Ballast may not.
    pub(crate) fn force(&self, member: &MemberName, epoch: Epoch) -> String {
        self.commands.annotate(format_args!(
            "{FORCE_PROMOTION}={}",
            PromotionRequest { member: member.clone(), epoch }
        ))
    }

    pub fn since(&self, time: Timestamp) -> Duration {
        Duration::try_from(self.now.duration_since(time)).unwrap_or_default()
    }
}

/// Whether a volume is free of data that is not this group's.
pub fn belongs<S>(report: &Report, assignment: &Assignment<S>) -> bool {
    let is_of_other_lineage =
        |held: &Assignment| held.is_bootstrapped() && held.lineage != assignment.lineage;
    report.state != MemberState::Foreign && !report.assignment.as_ref().is_some_and(is_of_other_lineage)
}
