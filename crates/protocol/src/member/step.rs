//! The contract between the state machine and a driver: steps, their outcomes, and probes.

use std::collections::BTreeMap;

use ballast_model::{
    Code, Incarnation, Parameters, Position, Provisioning, Sizes, Source, TlsDigests, backup::Restore,
};

use crate::{
    ConfigStatus, LastPrimacy, LogicalSlots, Replicated,
    appointed::{AppointedStep, Follower, History, ImportStatus, Staged, UpgradeStatus, UpgradeStep},
    elected::{Launch, Peer, SelfElectingStep},
};

/// Among the settings that need a restart, this stands for the certificate files.
pub const CERTIFICATES: &str = "its certificates";

/// What is on the volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    /// Nothing, or the remains of an interrupted initialisation, copy or rewind.
    None,
    /// Files that Ballast did not put there.
    Foreign,
    Usable,
}

/// One thing for the driver to do. Any step may be abandoned part-way, or cut short by a crash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Create the group's first data.
    Initialize,
    /// Replace the data with a backup's.
    Restore(Box<Restore>, Restoring),
    Stop(Shutdown),
    ApplyAccounts,
    /// Have the engine check these settings, reload them and read them back. If it refuses, the server keeps the last.
    Configure(Configuration),
    Appointed(AppointedStep),
    /// Follow a server outside the group. Asked again of a server that does not stream, it fails with the cause.
    FollowSource(Source),
    SelfElecting(SelfElectingStep),
    Upgrade(UpgradeStep),
}

/// What a backup is restored as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restoring {
    FirstData,
    /// It spares the primary a copy.
    Replica,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shutdown {
    /// Hand the whole log to the followers first.
    Clean,
    /// Acknowledge nothing more, starting now.
    Immediate,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Configuration {
    pub parameters: Parameters,
    pub sizes: Sizes,
    /// The volume is nearly full.
    pub refuses_writes: bool,
    /// Of the files that the server is to have loaded.
    pub tls: Option<TlsDigests>,
}

impl Step {
    /// Completes "could not …" in a blocker.
    pub fn describe(&self) -> &'static str {
        match self {
            Self::Initialize | Self::Restore(_, Restoring::FirstData) => "create the database",
            Self::Restore(_, Restoring::Replica) => AppointedStep::COPY,
            Self::Stop(_) => "stop the server",
            Self::ApplyAccounts => "set up the accounts",
            Self::Configure(_) => "apply the settings",
            Self::Appointed(step) => step.describe(),
            Self::FollowSource(_) => "follow its source",
            Self::SelfElecting(step) => step.describe(),
            Self::Upgrade(step) => step.describe(),
        }
    }

    /// Whether a replica gives up some or all of its log for the primary's.
    pub fn replaces_log(&self) -> bool {
        matches!(
            self,
            Self::Restore(_, Restoring::Replica)
                | Self::Appointed(AppointedStep::Copy(_) | AppointedStep::Rewind(_))
        )
    }
}

impl From<AppointedStep> for Step {
    fn from(step: AppointedStep) -> Self {
        Self::Appointed(step)
    }
}

impl From<SelfElectingStep> for Step {
    fn from(step: SelfElectingStep) -> Self {
        Self::SelfElecting(step)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// From [`AppointedStep::Start`].
    Started {
        as_primary: bool,
    },
    /// From [`AppointedStep::Locate`].
    Located(Position),
    /// From [`AppointedStep::Compare`].
    Compared(History),
    /// From [`AppointedStep::Await`] and [`AppointedStep::Promote`].
    InForceFrom(u64),
    /// From [`Step::Configure`].
    Configured(ConfigStatus),
    /// From [`SelfElectingStep::Launch`].
    Launched(Launch),
    /// In the engine's own words.
    Failed(String),
    /// The step failed, and meanwhile the kernel killed a process for want of memory.
    OutOfMemory(String),
}

/// What a driver knows from the volume, whether or not a server runs. Most fields go into the [`crate::Report`] as they are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VolumeFacts {
    pub last_primacy: Option<LastPrimacy>,
    pub replicated: Option<Replicated>,
    pub logical_slots: Option<LogicalSlots>,
    /// A client is writing what the log does not get, or was when the server stopped.
    pub is_writing_unlogged: bool,
    /// The major that the data belongs to, if the engine has major upgrades in place.
    pub data_major: Option<u32>,
    pub staged: Option<Staged>,
}

/// One look at the server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub health: Health,
    pub version: Option<String>,
    /// The last answer to [`Step::Configure`] may no longer hold.
    pub drifted: bool,
    /// The last [`Step::ApplyAccounts`] may no longer hold, or this server keeps accounts of its own and lacks some.
    pub accounts_drifted: bool,
    /// The kernel has killed one of the server's processes for want of memory.
    pub out_of_memory: bool,
    pub provisioning: Option<Provisioning>,
    /// These four are as in [`crate::Report`].
    pub blockers: BTreeMap<Code, String>,
    pub persisted: Option<Parameters>,
    pub upgrade: Option<UpgradeStatus>,
    pub import: Option<ImportStatus>,
}

impl From<Health> for Probe {
    fn from(health: Health) -> Self {
        Self {
            health,
            version: None,
            drifted: false,
            accounts_drifted: false,
            out_of_memory: false,
            provisioning: None,
            blockers: BTreeMap::new(),
            persisted: None,
            upgrade: None,
            import: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// No process of the server is left. The text says how it ended.
    Exited(String),
    /// It runs, but does not take connections yet.
    Starting,
    Unresponsive(String),
    Standby {
        streaming: bool,
        received: u64,
    },
    Primary {
        followers: BTreeMap<Incarnation, Follower>,
        /// Somebody has changed whom it waits for, or dropped the log that it keeps for a follower.
        tampered: bool,
    },
    /// Of a self-electing group.
    Peer {
        peer: Peer,
        /// Some member follows it, and so could take over from it.
        has_followers: bool,
        /// It differs from what the assignment and the address book ask.
        needs_reconcile: bool,
    },
}
