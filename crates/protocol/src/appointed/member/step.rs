//! What the driver of an appointed group is asked to do, beyond what every driver is.

use std::{collections::BTreeSet, net::IpAddr};

use ballast_model::{Epoch, Incarnation, MemberId, Position};

use crate::appointed::AppointedState;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AppointedStep {
    /// Replace the data with the primary's.
    Copy(Upstream),
    /// Drop what the primary never had, and leave the server following it.
    Rewind(Upstream),
    /// Start the server closed to clients and following nobody. It starts as primary, waiting for these
    /// acknowledgements, only if it already was primary in their epoch.
    Start(Acks),
    /// Stop following, and make sure that no further acknowledgement can leave.
    Detach,
    /// Find the durable end of the log.
    Locate,
    /// Compare a log that ends here with the primary's.
    Compare(Upstream, Position),
    /// Follow the primary. A server that has to be started for that is closed to clients.
    Follow(Upstream),
    /// Replay everything and become primary, closed to clients and waiting for these acknowledgements. The replicas
    /// that are to give them can follow as soon as this is done.
    Promote(Acks),
    /// Put these acknowledgements in force, and return an offset past every commit that did not wait for them.
    Await(Acks),
    /// Keep the log for exactly these members.
    Retain(BTreeSet<Incarnation>),
    /// Admit clients: writers on a primary, readers on a standby.
    Open,
}

impl AppointedStep {
    pub(crate) const COPY: &str = "copy the primary's data";

    pub(crate) fn describe(&self) -> &'static str {
        match self {
            Self::Copy(_) => Self::COPY,
            Self::Rewind(_) => "rewind to the primary's history",
            Self::Start(_) => "start the server",
            Self::Detach => "stop following the old primary",
            Self::Locate => "find the end of the log",
            Self::Compare(..) => "compare histories with the primary",
            Self::Follow(_) => "follow the primary",
            Self::Promote(_) => "become primary",
            Self::Await(_) => "change the synchronous replicas",
            Self::Retain(_) => "keep the log for the replicas",
            Self::Open => "admit clients",
        }
    }
}

/// A primary to follow. Acknowledgements that are sent to it count in this epoch only.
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
    pub(crate) fn of(state: &AppointedState, epoch: Epoch) -> Self {
        let quorum = &state.quorum;
        if quorum.is_async() || quorum.is_alone(&state.primary) {
            return Self { epoch, from: BTreeSet::new(), copies: 0 };
        }
        Self {
            epoch,
            from: quorum.members.iter().map(|member| member.incarnation.clone()).collect(),
            copies: quorum.copies,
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
