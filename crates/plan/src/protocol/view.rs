//! All that the protocol knows about the world.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ballast_api::Commands;
use ballast_model::{
    Assignment, Cause, Decider, Durability, Lineage, MemberId, MemberName, Origin, Parameters, Report,
    Requests, State, Takeover,
};
use jiff::Timestamp;

/// The operator's connection to an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// A question has gone unanswered for this long; zero if none is open.
    Open(Duration),
    Closed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Heard {
    pub report: Report,
    pub link: Link,
    /// How long the planner's own probe has gone unanswered. A routine ping may have been open for longer.
    pub probed_for: Duration,
    /// The agent has answered a probe sent after the operator first saw the record, or its absence.
    pub vouched: bool,
}

/// The parameters in the spec, and what limits their way into the servers.
#[derive(Clone, Debug, Default)]
pub struct Wish {
    pub parameters: Parameters,
    /// Changes with whatever else could change the engine's verdict on them.
    pub setting: String,
    /// Members whose pods are about to change, so that their verdict would not count.
    pub outdated: BTreeSet<MemberName>,
    /// Members whose pods the update strategy leaves on an earlier spec.
    pub left_old: BTreeSet<MemberName>,
    pub may_restart: bool,
    /// Restarts are left to a person.
    pub is_held: bool,
    /// It is outside the windows in which the primary may be disturbed.
    pub spares_primary: bool,
}

/// What kind of group it is.
#[derive(Clone, Debug, Default)]
pub struct Family {
    /// Used only if the group is founded in this pass.
    pub decider: Decider,
    /// Likewise. Its engine commits by a majority of a member list.
    pub is_ensemble: bool,
    /// Likewise. That list can never change.
    pub has_fixed_members: bool,
    /// Its primary can only stop, or leave the list, and the engine then picks another.
    pub never_hands_over: bool,
    /// Its members are equals. The record's primary is then only its founder.
    pub is_leaderless: bool,
    /// A linked group is changing its primary, and two votes at once get in each other's way.
    pub neighbour_elects: bool,
    /// Any one member can serve alone.
    pub is_stateless: bool,
    /// Of each pooler that works: the hush for which it holds its clients.
    pub poolers: Vec<Option<Timestamp>>,
    /// Where its data is to come from.
    pub origin: Origin,
    /// What a group that is founded in this pass starts with.
    pub first_parameters: Parameters,
    pub addon: Option<crate::elected::errands::Calls>,
}

#[derive(Clone, Debug)]
pub struct View {
    pub family: Family,
    /// How blockers name the group.
    pub group: String,
    /// For remedies.
    pub commands: Commands,
    pub now: Timestamp,
    /// How long this operator has been listening.
    pub listening_for: Duration,
    /// Used only if the group is founded in this pass.
    pub fresh_lineage: Lineage,
    pub wanted: BTreeSet<MemberName>,
    /// The names whose volumes exist, and so might hold data.
    pub with_volumes: BTreeSet<MemberName>,
    /// Members that should not be primary for much longer, and why.
    pub departing: BTreeMap<MemberName, Cause>,
    pub durability: Durability,
    pub suspect_after_ms: u32,
    pub requests: Requests,
    pub settings: Wish,
    /// The last report under each name. A name that is missing is unknown, not empty.
    pub heard: BTreeMap<MemberName, Heard>,
}

impl View {
    pub fn suspect_after(&self) -> Duration {
        Duration::from_millis(self.suspect_after_ms.into())
    }

    /// How long an agent has given no sign of life. A closed connection is as good as for ever.
    pub fn silence(&self, name: &MemberName) -> Duration {
        match self.heard.get(name).map(|heard| heard.link) {
            Some(Link::Open(unanswered)) => unanswered,
            Some(Link::Closed) => Duration::MAX,
            None => self.listening_for,
        }
    }

    /// The report under this name, if its agent still answers.
    pub fn live(&self, name: &MemberName) -> Option<&Report> {
        self.heard.get(name).map(|heard| &heard.report).filter(|_| self.silence(name) < self.suspect_after())
    }

    /// Whether the report is known not to predate the record. Without a record to catch a stale
    /// report out, nothing else may be believed.
    pub fn is_vouched(&self, name: &MemberName) -> bool {
        self.live(name).is_some() && self.heard.get(name).is_some_and(|heard| heard.vouched)
    }

    /// As [`View::live`], if it is from this very volume and that holds no other lineage's data.
    pub fn live_member(&self, member: &MemberId, assignment: &Assignment) -> Option<&Report> {
        self.live(&member.name)
            .filter(|report| report.incarnation == member.incarnation && belongs(report, assignment))
    }

    /// As [`View::live_member`], if it also responds to the assignment's term.
    pub fn current(&self, member: &MemberId, assignment: &Assignment) -> Option<&Report> {
        let in_term =
            |held: &Assignment| held.lineage == assignment.lineage && held.term() == assignment.term();
        self.live_member(member, assignment).filter(|report| report.assignment.as_ref().is_some_and(in_term))
    }

    pub fn departure(&self, name: &MemberName) -> Option<Cause> {
        if self.heard.get(name).is_some_and(|heard| heard.report.terminating) {
            Some(Cause::PodDeleted)
        } else if !self.wanted.contains(name) {
            Some(Cause::ScaledIn)
        } else {
            self.departing.get(name).copied()
        }
    }

    /// Whether it is about to stop, as opposed to merely being in an awkward place.
    pub fn is_leaving(&self, name: &MemberName) -> bool {
        matches!(self.departure(name), Some(Cause::PodDeleted | Cause::ScaledIn | Cause::MemberRebuilt))
    }

    /// The command with which a person promotes a member that Ballast may not.
    pub fn force(&self, takeover: &Takeover) -> String {
        self.commands.annotate(format_args!("{}={takeover}", ballast_api::labels::FORCE_PROMOTION))
    }

    pub fn since(&self, time: Timestamp) -> Duration {
        Duration::try_from(self.now.duration_since(time)).unwrap_or_default()
    }
}

/// Whether a volume is free of data that is not this group's.
pub fn belongs(report: &Report, assignment: &Assignment) -> bool {
    let other_lineage = |held: &Assignment| held.is_bootstrapped() && held.lineage != assignment.lineage;
    report.state != State::Foreign && !report.assignment.as_ref().is_some_and(other_lineage)
}
