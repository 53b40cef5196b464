//! The contract between the state machine and a driver.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ballast_model::{
    Assignment, Code, Epoch, Incarnation, MemberId, Parameters, Peer, Position, Provisioning, Sizes, Source,
    TlsStamp, Uptake,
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

/// A primary to follow. Acknowledgements sent to it count in this epoch only.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream {
    pub primary: MemberId,
    pub epoch: Epoch,
    pub address: IpAddr,
}

/// Whom a primary waits for before it acknowledges a commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acks {
    pub epoch: Epoch,
    pub from: BTreeSet<Incarnation>,
    /// Zero waits for nobody. More than there are in `from` waits for ever.
    pub copies: usize,
}

impl Acks {
    pub(crate) fn of(assignment: &Assignment) -> Self {
        let quorum = &assignment.witnesses;
        let epoch = assignment.epoch();
        if quorum.is_async() || quorum.is_alone(&assignment.primary) {
            return Self { epoch, from: BTreeSet::new(), copies: 0 };
        }
        Self {
            epoch,
            from: quorum.members.iter().map(|member| member.incarnation.clone()).collect(),
            copies: quorum.copies,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shutdown {
    /// Hand the whole log to the followers first.
    Clean,
    /// Acknowledge nothing more, starting now.
    Immediate,
}

/// One thing for the driver to do. Any step may be abandoned part-way, or cut short by a crash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Create the group's first data.
    Initialize,
    /// Replace the data with the primary's.
    Copy(Upstream),
    /// Drop what the primary never had, and leave the server following it.
    Rewind(Upstream),
    /// Start the server closed to clients and following nobody. It starts as primary, waiting for
    /// these acknowledgements, only if it already was primary in their epoch.
    Start(Acks),
    Stop(Shutdown),
    /// Stop following, and make sure that no further acknowledgement can leave.
    Detach,
    /// Find the durable end of the log.
    Locate,
    /// Compare a log that ends here with the primary's.
    Compare(Upstream, Position),
    /// Follow the primary. A server that has to be started for that is closed to clients.
    Follow(Upstream),
    /// Replay everything and become primary, closed to clients and waiting for these acknowledgements.
    /// Those who are to give them can follow as soon as this is done.
    Promote(Acks),
    /// Put these acknowledgements in force, and return an offset past every commit that did not wait for them.
    Await(Acks),
    /// Keep the log for exactly these members.
    Retain(BTreeSet<Incarnation>),
    /// Admit clients: writers on a primary, readers on a standby.
    Open,
    ApplyAccounts,
    /// Have the engine check these settings, reload them and read them back. If it refuses, the server keeps the last.
    Configure(Configuration),
    /// In a self-electing group: start the server in the place that the engine has for it.
    Launch,
    /// In a self-electing group: do the chores that the last probe found.
    Attend,
    /// Follow a server outside the group. Asked again of a server that does not stream, it fails with the cause.
    Mirror(Source),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Configuration {
    pub parameters: Parameters,
    pub sizes: Sizes,
    /// The volume is nearly full.
    pub refuses_writes: bool,
    /// Of the files that the server is to have loaded.
    pub tls: Option<TlsStamp>,
}

impl Step {
    /// Completes "could not …" in a blocker.
    pub fn describe(&self) -> &'static str {
        match self {
            Self::Initialize => "create the database",
            Self::Copy(_) => "copy the primary's data",
            Self::Rewind(_) => "rewind to the primary's history",
            Self::Start(_) | Self::Launch => "start the server",
            Self::Attend => "take its place among the others",
            Self::Stop(_) => "stop the server",
            Self::Detach => "stop following the old primary",
            Self::Locate => "find the end of the log",
            Self::Compare(..) => "compare histories with the primary",
            Self::Follow(_) => "follow the primary",
            Self::Mirror(_) => "follow its source",
            Self::Promote(_) => "become primary",
            Self::Await(_) => "change the witnesses",
            Self::Retain(_) => "keep the log for the replicas",
            Self::Open => "admit clients",
            Self::Configure(_) => "apply the settings",
            Self::ApplyAccounts => "set up the accounts",
        }
    }
}

/// How a member's log relates to the primary's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum History {
    /// It is a prefix, and the primary still has the rest.
    Continues,
    /// It has records that the primary never had.
    Diverged,
    /// It has more of the primary's own epoch than the primary, whose volume must have gone back in time.
    Ahead,
    /// The primary no longer has what comes next.
    TooOld,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// From [`Step::Start`].
    Started {
        as_primary: bool,
    },
    /// From [`Step::Locate`].
    Located(Position),
    /// From [`Step::Compare`].
    Compared(History),
    /// From [`Step::Await`] and [`Step::Promote`].
    InForceFrom(u64),
    /// From [`Step::Configure`].
    Configured(Uptake),
    /// From [`Step::Launch`]: the server may not start yet, for this reason.
    Waiting(String),
    /// From [`Step::Launch`]: the data that it had under its seat is gone.
    Forfeited,
    /// In the engine's own words.
    Failed(String),
    /// It failed, and meanwhile the kernel killed a process for want of memory.
    Starved(String),
}

/// One look at the server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub health: Health,
    pub version: Option<String>,
    /// The last answer to [`Step::Configure`] may no longer hold.
    pub drifted: bool,
    /// Nor may the last [`Step::ApplyAccounts`], or this server keeps accounts of its own and lacks some.
    pub accounts_drifted: bool,
    /// The kernel has killed one of its processes for want of memory.
    pub starved: bool,
    pub provisioning: Option<Provisioning>,
    /// These two are as in [`ballast_model::Report`].
    pub blockers: BTreeMap<Code, String>,
    pub persisted: Option<Parameters>,
}

impl From<Health> for Probe {
    fn from(health: Health) -> Self {
        Self {
            health,
            version: None,
            drifted: false,
            accounts_drifted: false,
            starved: false,
            provisioning: None,
            blockers: BTreeMap::new(),
            persisted: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// No process of it is left. The text says how it ended.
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
        /// Somebody has changed whom it waits for, or dropped what it keeps for a follower.
        tampered: bool,
    },
    /// Of a self-electing group.
    Peer {
        peer: Peer,
        /// Some member follows it, and so could relieve it.
        has_followers: bool,
        /// It differs from what the assignment and the circle ask.
        has_chores: bool,
    },
}

/// A member that is connected to this primary in its epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Follower {
    pub flushed: u64,
    /// How much of the log it has yet to apply.
    pub behind: u64,
    /// It has caught up at least once.
    pub streaming: bool,
    pub lagging: bool,
}
