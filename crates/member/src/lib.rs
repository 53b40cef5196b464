//! What one member of a group does next, and what it says about itself.
//!
//! The agent and the simulation drive the same [`Member`]: they feed it assignments, heartbeats and
//! results, run the one [`Step`] that it asks for, and pass on its reports. Time is a reading of a
//! monotonic clock that keeps counting while the machine is suspended.

mod authority;
mod decide;
mod elected;
mod mirror;
mod outcome;
mod probe;
mod report;
mod server;
mod step;
mod tuning;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use ballast_model::{
    Assignment, Code, Decider, Failure, Incarnation, Inspection, LogicalSlots, MemberId, Office, Origin,
    Parameters, Position, Progress, Provisioning, Reign, Replicated, Run, Term, ensemble::Ticket,
};

use crate::{authority::Contact, server::Server, tuning::Tuning};
pub use crate::{
    authority::{Plea, Watchdog},
    step::{
        Acks, CERTIFICATES, Configuration, Data, Follower, Health, History, Outcome, Probe, Shutdown, Step,
        Upstream,
    },
};

/// What becomes of an assignment that is offered to a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reception {
    /// It is old, or of another lineage.
    Refuse,
    /// Put it on the volume, then call [`Member::assign`].
    Persist,
    /// As `Persist`, but first discard the data: it is from a founding that never finished.
    DiscardDataAndPersist,
}

/// What an assignment asks of this member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Duty {
    Idle,
    Found,
    Lead,
    Yield,
    Fence,
    Follow,
    /// Follow a server outside the group.
    Mirror,
    /// Whatever its engine makes of it.
    Attend,
}

#[derive(Clone, Debug)]
struct Retry {
    failure: Failure,
    /// Of the first delay, to give this one.
    doublings: u32,
    not_before: Duration,
    /// The server has been looked at since. Otherwise retries could keep a hung one from being noticed.
    probed: bool,
    /// The step only changes accounts or settings, so a server that is busy fails it without being down.
    is_upkeep: bool,
}

#[derive(Clone, Debug)]
pub struct Member {
    id: MemberId,
    assignment: Option<Assignment>,
    /// When the current term, or office within it, was learned of.
    duty_since: Duration,
    data: Data,
    server: Server,
    running: Option<(Step, Term, Duty)>,
    retry: Option<Retry>,
    contact: Contact,
    /// The end of the log, found with nothing able to add to it in this term.
    fenced_at: Option<Position>,
    /// How the log relates to that of this term's primary.
    history: Option<History>,
    /// Who the primary keeps its log for.
    retained: Option<BTreeSet<Incarnation>>,
    has_credentials: bool,
    accounts_applied: bool,
    /// The server has said that its own accounts are not as they should be.
    accounts_drifted: bool,
    reign: Option<Reign>,
    /// Why the server may not start, and when to ask again.
    waiting: Option<(String, Duration)>,
    /// In an ensemble: what the server was last started under, and what it has lost the data of.
    launched_under: Option<Ticket>,
    forfeited: Option<Ticket>,
    progress: Progress,
    server_version: Option<String>,
    terminating_since: Option<Duration>,
    /// It has been offered a later term than it could store.
    outranked: bool,
    volume_stalled: bool,
    /// It has led or streamed since the agent started.
    has_taken_part: bool,
    tuning: Tuning,
    provisioning: Option<Provisioning>,
    blockers: BTreeMap<Code, String>,
    persisted: Option<Parameters>,
    replicated: Option<Replicated>,
    logical_slots: Option<LogicalSlots>,
    inspection: Option<Inspection>,
    has_unlogged_writes: bool,
}

impl Member {
    /// A member as it wakes on its volume, with no server running.
    pub fn new(id: MemberId, assignment: Option<Assignment>, data: Data, now: Duration) -> Self {
        Self {
            id,
            assignment,
            duty_since: now,
            data,
            server: Server::Stopped,
            running: None,
            retry: None,
            contact: Contact::default(),
            fenced_at: None,
            history: None,
            retained: None,
            has_credentials: false,
            accounts_applied: false,
            accounts_drifted: false,
            reign: None,
            waiting: None,
            launched_under: None,
            forfeited: None,
            progress: Progress::default(),
            server_version: None,
            terminating_since: None,
            outranked: false,
            volume_stalled: false,
            has_taken_part: false,
            provisioning: None,
            blockers: BTreeMap::new(),
            persisted: None,
            replicated: None,
            logical_slots: None,
            inspection: None,
            has_unlogged_writes: false,
            tuning: Tuning::new(Run(now.as_nanos() as u64)),
        }
    }

    pub fn id(&self) -> &MemberId {
        &self.id
    }

    pub fn assignment(&self) -> Option<&Assignment> {
        self.assignment.as_ref()
    }

    pub fn consider(&self, offered: &Assignment) -> Reception {
        if self.is_unclaimed() && offered.origin != Origin::Inherited {
            return Reception::Refuse;
        }
        let Some(held) = &self.assignment else {
            return if self.data == Data::Foreign { Reception::Refuse } else { Reception::Persist };
        };
        let same_lineage = held.lineage == offered.lineage;
        if offered.stamp <= held.stamp || (!same_lineage && held.is_bootstrapped()) {
            return Reception::Refuse;
        }
        // A founder serves nobody until it has persisted the end of the founding, so nothing is lost here.
        let founded_in_vain = !held.is_bootstrapped()
            && !self.is_unclaimed()
            && held.primary == self.id
            && offered.primary != self.id;
        if founded_in_vain { Reception::DiscardDataAndPersist } else { Reception::Persist }
    }

    /// Takes on an assignment that is already on the volume.
    pub fn assign(&mut self, assignment: Assignment, now: Duration) {
        self.before_assigning(&assignment);
        let held = self.assignment.as_ref();
        let new_term =
            held.is_none_or(|held| held.term() != assignment.term() || held.lineage != assignment.lineage);
        if new_term || held.is_some_and(|held| held.office != assignment.office) {
            self.duty_since = now;
            self.retry = None;
        }
        // A person may have mended the cause during the pause.
        if held.is_some_and(|held| held.paused && !assignment.paused) {
            self.retry = None;
        }
        if new_term {
            self.outranked = false;
            self.fenced_at = None;
            self.history = None;
            self.contact.forget_term();
        }
        let ticket = self.ticket();
        self.assignment = Some(assignment);
        // A server that is taken off the list exits, which is no failure.
        if self.ticket() != ticket {
            (self.retry, self.waiting) = (None, None);
        }
    }

    /// An assignment that [`Member::consider`] accepted could not be put on the volume.
    pub fn could_not_persist(&mut self, offered: &Assignment) {
        self.outranked |= offered.term() > self.term();
    }

    /// Writes to the volume have begun, or ceased, to hang.
    pub fn volume_stalled(&mut self, stalled: bool) {
        self.volume_stalled = stalled;
    }

    /// What the driver knows of how the server last stopped.
    pub fn recall(&mut self, reign: Option<Reign>) {
        self.reign = reign;
    }

    /// The driver knows them whether or not a server runs.
    pub fn keeps(&mut self, slots: Option<LogicalSlots>) {
        self.logical_slots = slots;
    }

    /// Likewise.
    pub fn has_replicated(&mut self, replicated: Option<Replicated>) {
        self.replicated = replicated;
    }

    /// Whether the server is taking writes that it does not log. The report goes on saying that it has some, until every
    /// replica of the quorum has been copied afresh or has left the quorum.
    pub fn is_writing_unlogged(&mut self, is_writing: bool) {
        let Some(assignment) = self.assignment.as_ref().filter(|it| it.primary == self.id) else {
            return self.has_unlogged_writes = false;
        };
        let followers = self.server.as_primary().map(|primary| &primary.followers);
        let has_them = |member: &MemberId| {
            *member == self.id
                || followers.and_then(|it| it.get(&member.incarnation)).is_some_and(|it| it.flushed > 0)
        };
        self.has_unlogged_writes =
            is_writing || (self.has_unlogged_writes && !assignment.witnesses.members.iter().all(has_them));
    }

    pub fn data_discarded(&mut self) {
        self.data = Data::None;
    }

    /// New passwords have arrived, and the driver has them.
    pub fn credentials_changed(&mut self) {
        self.has_credentials = true;
        self.accounts_applied = false;
    }

    pub fn copy_progressed(&mut self, progress: Progress) {
        self.progress = progress;
    }

    /// The pod is being deleted: hand over what can be handed over, then stop.
    pub fn terminate(&mut self, now: Duration) {
        self.terminating_since.get_or_insert(now);
    }

    /// The primary to keep a heartbeat connection with.
    pub fn watched_primary(&self) -> Option<&MemberId> {
        self.assignment.as_ref().filter(|_| self.duty() == Duty::Follow).map(|assignment| &assignment.primary)
    }

    fn upstream(&self, assignment: &Assignment, address: IpAddr) -> Upstream {
        Upstream { primary: assignment.primary.clone(), epoch: assignment.epoch(), address }
    }

    fn term(&self) -> Term {
        self.assignment.as_ref().map(Assignment::term).unwrap_or_default()
    }

    fn duty(&self) -> Duty {
        let Some(assignment) = &self.assignment else { return Duty::Idle };
        let is_primary = assignment.primary == self.id;
        match assignment.office {
            _ if assignment.decider == Decider::Engine && assignment.is_bootstrapped() => {
                if assignment.is_member(&self.id) { Duty::Attend } else { Duty::Idle }
            }
            Office::Vacant | Office::Parting => Duty::Fence,
            Office::Mirroring if assignment.is_member(&self.id) => Duty::Mirror,
            Office::Founding if is_primary => Duty::Found,
            Office::Held if is_primary => Duty::Lead,
            Office::Yielding if is_primary => Duty::Yield,
            Office::Held | Office::Yielding if assignment.is_member(&self.id) => Duty::Follow,
            Office::Founding | Office::Held | Office::Yielding | Office::Mirroring => Duty::Idle,
        }
    }
}
