//! What a member knows, and how an assignment changes that.

use std::{collections::BTreeMap, time::Duration};

use ballast_model::{
    Code, Inspection, LargestFolders, MemberId, Origin, Parameters, Progress, Provisioning, backup::Restore,
};

use crate::{
    Assignment, Failure, GroupState, LastPrimacy, LogicalSlots, RecordEpoch, Replicated, RunId,
    appointed::{AppointedPhase, ImportStatus, StandbyPhase, UpgradeStatus, member::state::AppointedMember},
    elected::Launches,
    member::{Data, Step, VolumeFacts, server::Server, tuning::Tuning},
};

/// What becomes of an assignment that is offered to a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reception {
    /// It is old, or of another lineage.
    Refuse,
    /// Put it on the volume, then call [`Member::assign`].
    Persist,
    /// As `Persist`, but first discard the data: it is from a bootstrap that never finished.
    DiscardDataAndPersist,
}

/// What an assignment asks of this member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Duty {
    Idle,
    Bootstrap,
    Lead,
    /// Shut down cleanly, for a switchover.
    StepDown,
    Fence,
    Follow,
    /// Follow a server outside the group.
    FollowSource,
    /// Run the server in whatever role its engine gives it.
    RunAsPeer,
}

#[derive(Clone, Debug)]
pub(crate) struct Running {
    pub step: Step,
    /// These two are as they were when the step began.
    pub record_epoch: RecordEpoch,
    pub duty: Duty,
}

#[derive(Clone, Debug)]
pub(crate) struct Retry {
    pub failure: Failure,
    /// How often the first delay has been doubled.
    pub doublings: u32,
    pub not_before: Duration,
    /// The server has been probed since the failure. Otherwise retries could keep a hung one from being noticed.
    pub probed: bool,
    /// The step only changes accounts or settings, so a server that is busy fails it without being down.
    pub is_upkeep: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Accounts {
    /// The operator has sent the passwords.
    pub are_known: bool,
    pub are_applied: bool,
    /// The last probe found that the server's own accounts are not as they should be.
    pub have_drifted: bool,
}

/// What the driver has found, and the member only passes on in its report.
#[derive(Clone, Debug, Default)]
pub(crate) struct Findings {
    pub server_version: Option<String>,
    pub progress: Progress,
    pub provisioning: Option<Provisioning>,
    pub blockers: BTreeMap<Code, String>,
    pub persisted: Option<Parameters>,
    pub replicated: Option<Replicated>,
    pub logical_slots: Option<LogicalSlots>,
    pub inspection: Option<Inspection>,
    pub largest_folders: LargestFolders,
    pub used_bytes: Option<u64>,
    pub upgrade: Option<UpgradeStatus>,
    pub import: Option<ImportStatus>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub(crate) id: MemberId,
    pub(crate) assignment: Option<Assignment>,
    /// When the member learned of the current epoch, or of the phase within it.
    pub(crate) duty_since: Duration,
    pub(crate) data: Data,
    pub(crate) server: Server,
    pub(crate) running: Option<Running>,
    pub(crate) retry: Option<Retry>,
    pub(crate) accounts: Accounts,
    pub(crate) tuning: Tuning,
    pub(crate) findings: Findings,
    pub(crate) last_primacy: Option<LastPrimacy>,
    /// The backup that a request has asked this member to be rebuilt from.
    pub(crate) seed: Option<Restore>,
    /// If the primary cannot continue from this backup, the next copy is an ordinary one.
    pub(crate) restored: Option<Restore>,
    pub(crate) terminating_since: Option<Duration>,
    pub(crate) volume_stalled: bool,
    pub(crate) appointed: AppointedMember,
    pub(crate) launches: Launches,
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
            accounts: Accounts::default(),
            tuning: Tuning::new(RunId(now.as_nanos() as u64)),
            findings: Findings::default(),
            last_primacy: None,
            seed: None,
            restored: None,
            terminating_since: None,
            volume_stalled: false,
            appointed: AppointedMember::default(),
            launches: Launches::default(),
        }
    }

    pub fn id(&self) -> &MemberId {
        &self.id
    }

    pub fn assignment(&self) -> Option<&Assignment> {
        self.assignment.as_ref()
    }

    pub fn consider(&self, offered: &Assignment) -> Reception {
        if self.is_moving_in() && offered.origin != Origin::Inherited {
            return Reception::Refuse;
        }
        let Some(held) = &self.assignment else {
            return if self.data == Data::Foreign { Reception::Refuse } else { Reception::Persist };
        };
        if offered.version <= held.version || (held.lineage != offered.lineage && held.is_bootstrapped()) {
            return Reception::Refuse;
        }
        // A first member serves nobody until it has stored the end of the bootstrap, so nothing is lost here.
        let was_replaced_as_first_member = self.duty() == Duty::Bootstrap
            && !self.is_moving_in()
            && *offered.primary_or_first_member() != self.id;
        if was_replaced_as_first_member { Reception::DiscardDataAndPersist } else { Reception::Persist }
    }

    /// Takes on an assignment that is already on the volume.
    pub fn assign(&mut self, assignment: Assignment, now: Duration) {
        if self.trial() != assignment.settings.trial_on(&self.id.name) {
            self.tuning.doubt = None;
        }
        let held = self.assignment.as_ref();
        let is_new_epoch = held.is_none_or(|held| {
            held.record_epoch() != assignment.record_epoch() || held.lineage != assignment.lineage
        });
        if is_new_epoch || held.is_some_and(|held| held.phase() != assignment.phase()) {
            (self.duty_since, self.retry) = (now, None);
        }
        // A person may have mended the cause of a failure during the pause.
        if held.is_some_and(|held| held.paused && !assignment.paused) {
            self.retry = None;
        }
        // The declared users were left alone during the import.
        if held.is_some_and(|held| held.is_importing() && !assignment.is_importing()) {
            self.accounts.are_applied = false;
        }
        if held.is_some_and(|held| held.import != assignment.import) || is_new_epoch {
            self.findings.import = None;
        }
        if is_new_epoch {
            self.appointed.forget_epoch();
        }
        let join_token = self.join_token();
        self.assignment = Some(assignment);
        // A server that is taken off an ensemble's member list exits, which is no failure.
        if self.join_token() != join_token {
            (self.retry, self.launches.waiting) = (None, None);
        }
    }

    /// An assignment that [`Member::consider`] accepted could not be put on the volume.
    pub fn could_not_persist(&mut self, offered: &Assignment) {
        self.appointed.is_outranked |= offered.record_epoch() > self.record_epoch();
    }

    /// Writes to the volume have begun, or ceased, to hang.
    pub fn set_volume_stalled(&mut self, stalled: bool) {
        self.volume_stalled = stalled;
    }

    /// The driver knows this whether or not a server runs.
    pub fn set_volume_facts(&mut self, facts: VolumeFacts) {
        self.last_primacy = facts.last_primacy;
        self.findings.replicated = facts.replicated;
        self.findings.logical_slots = facts.logical_slots;
        (self.appointed.data_major, self.appointed.staged) = (facts.data_major, facts.staged);
        self.appointed.has_unlogged_writes = self.has_unlogged_writes(facts.is_writing_unlogged);
    }

    pub fn measured_folders(&mut self, largest: LargestFolders) {
        self.findings.largest_folders = largest;
    }

    pub fn set_seed(&mut self, seed: Option<Restore>) {
        self.seed = seed;
    }

    /// What was found on a volume that another operator left.
    pub fn inspected(&mut self, inspection: Inspection) {
        self.findings.inspection = Some(inspection);
    }

    pub fn data_discarded(&mut self) {
        self.data = Data::None;
    }

    /// New passwords have arrived, and the driver has them.
    pub fn credentials_changed(&mut self) {
        (self.accounts.are_known, self.accounts.are_applied) = (true, false);
    }

    pub fn copy_progressed(&mut self, progress: Progress) {
        self.findings.progress = progress;
    }

    /// The pod is being deleted: hand over what can be handed over, then stop.
    pub fn terminate(&mut self, now: Duration) {
        self.terminating_since.get_or_insert(now);
    }

    /// Whether the volume is another operator's, whose data may be the only copy, and no group has been bootstrapped on it yet.
    pub(crate) fn is_moving_in(&self) -> bool {
        self.findings.inspection.is_some() && self.assignment.as_ref().is_none_or(|it| !it.is_bootstrapped())
    }

    /// Whether its group may have clients at all.
    pub(crate) fn may_open(&self) -> bool {
        self.assignment.as_ref().is_some_and(|it| !it.is_importing())
    }

    pub(crate) fn record_epoch(&self) -> RecordEpoch {
        self.assignment.as_ref().map(Assignment::record_epoch).unwrap_or_default()
    }

    pub(crate) fn running_step(&self) -> Option<&Step> {
        self.running.as_ref().map(|running| &running.step)
    }

    pub(crate) fn duty(&self) -> Duty {
        let Some(assignment) = &self.assignment else { return Duty::Idle };
        let as_member = |duty| if assignment.is_member(&self.id) { duty } else { Duty::Idle };
        match &assignment.state {
            GroupState::Bootstrapping(bootstrap) if bootstrap.first_member == self.id => Duty::Bootstrap,
            GroupState::Bootstrapping(_) => Duty::Idle,
            GroupState::Appointed(state) => match state.phase {
                AppointedPhase::Electing => Duty::Fence,
                _ if state.primary != self.id => as_member(Duty::Follow),
                AppointedPhase::Serving => Duty::Lead,
                AppointedPhase::SwitchingOver => Duty::StepDown,
            },
            GroupState::Standby(state) => match state.phase {
                StandbyPhase::Following => as_member(Duty::FollowSource),
                StandbyPhase::Promoting => Duty::Fence,
            },
            GroupState::Elected(_)
            | GroupState::Ensemble(_)
            | GroupState::AddOn(_)
            | GroupState::Leaderless(_) => as_member(Duty::RunAsPeer),
        }
    }
}
