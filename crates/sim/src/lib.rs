//! A deterministic simulation of Ballast. A seed fixes a whole schedule: a time of faults and requests, then a time of
//! calm in which the group must recover.
//!
//! The planners and the agent's state machine ([`ballast_protocol`], [`ballast_plan`]) are the real ones. Everything else
//! is a model:
//!
//! - `world` has the nodes and the clock, and gives turns to each `agent` and `operator` and to the `network`.
//! - `engine` passes an agent's steps to the model of its kind of group: `appointed`, `elected`, `ensemble` or `addon`.
//! - `faults` breaks things, and `recovery` judges how a schedule ends.
//! - `operations` adds an `api_server` with a whole cluster in it: its pods, poolers, backups and OpsRequests.
//! - `shards` runs the cluster planner over many groups, each of which is reduced to the slots that it owns.

mod addon;
mod agent;
mod api_server;
mod appointed;
mod batch;
mod elected;
mod engine;
mod ensemble;
mod faults;
mod network;
mod operations;
mod operator;
mod recovery;
mod settings;
mod shards;
mod volume;
mod world;

use std::fmt;

pub use crate::batch::Batch;
use crate::world::World;

/// A safeguard to switch off, to show that the checks can fail. The models do the switching: the
/// product has no such setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Sabotage {
    /// A member says that it has stopped following, and goes on acknowledging.
    Fencing,
    /// One synchronous replica's answer settles an election.
    QuorumRule,
    /// Members take any assignment, however old, and primaries count any epoch's followers.
    EpochCheck,
    /// In a self-electing group: a primary that crashed says that it stopped cleanly.
    CrashMemory,
    /// In a self-electing group: a switchover does not wait for the candidate.
    CatchingUp,
    /// In a shard: a primary that crashed before the record named it starts again at once.
    AskingWhoLeads,
    /// In a sharding: a move that is no longer needed is forgotten.
    FinishingMoves,
    /// In a sharding: a shard takes any orders, however old.
    OrderVersion,
    /// In an ensemble: a member that has lost its data starts again under its join token.
    JoinRecord,
    /// In a standby cluster: a member says that it has stopped following the source, and goes on.
    LeavingSource,
    /// In an add-on's group: an action that failed is reported as done.
    ActionOutcome,
    /// In an add-on's group: the planner sees no volumes, and so no data to keep.
    LastCopy,
    /// In a leaderless group: a member says that it works before its server has started.
    Readiness,
    /// In a major upgrade: a replica takes the new catalogs although it lacks the end of the log.
    SameCheckpoint,
    /// In an online upgrade: the old primary says that it has turned its clients away, and goes on.
    Closing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Schedule {
    /// Faults in a group whose primary Ballast picks.
    #[default]
    Appointed,
    /// OpsRequests, through every planner, on a cluster with a random set of features.
    Operations,
    /// A first bootstrap that waits for days, through every planner.
    Waiting,
    /// Faults in a group whose engine picks the primary, or that has none.
    Elected,
    /// Changes to the number of shards, and faults meanwhile.
    Shards,
    /// Changes to the member list of an engine that commits by majority, and faults meanwhile.
    Ensemble,
    /// Faults in a standby cluster, and in its promotion.
    Standby,
    /// Faults in a group whose engine is known only by its add-on's actions.
    AddOn,
    /// Faults in an appointed group, while its major is raised and set back.
    Upgrade,
    /// The same, with new members that import the group.
    OnlineUpgrade,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// With one, only a lost write counts as a violation in an appointed group.
    pub sabotage: Option<Sabotage>,
    /// Print everything that happens.
    pub trace: bool,
    pub schedule: Schedule,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Violation {
    TwoPrimaries(String),
    LostWrite(String),
    Stuck(String),
    Silent(String),
    Misapplied(String),
    Misled(String),
    TwoQuorums(String),
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TwoPrimaries(detail) => write!(formatter, "two members can acknowledge writes: {detail}"),
            Self::LostWrite(detail) => write!(formatter, "an acknowledged write is lost: {detail}"),
            Self::Misapplied(detail) => write!(formatter, "a change went wrong: {detail}"),
            Self::Misled(detail) => write!(formatter, "the record goes against the engine: {detail}"),
            Self::TwoQuorums(detail) => write!(formatter, "two quorums have no member in common: {detail}"),
            Self::Silent(detail) => write!(formatter, "something is unfinished and gives no cause: {detail}"),
            Self::Stuck(detail) => write!(formatter, "the group did not recover: {detail}"),
        }
    }
}

/// What happened in schedules that passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub steps: u64,
    pub faults: u64,
    pub acknowledged: u64,
    pub promotions: u64,
    pub rewinds: u64,
    /// OpsRequests that succeeded.
    pub operations: u64,
    /// Times that wiped volumes left no safe choice, and the remedy in the blocker was followed.
    pub forced: u64,
    pub switchovers: u64,
    /// Times that a self-electing group was told who should stand.
    pub nominations: u64,
    pub slots_moved: u64,
    pub shards_removed: u64,
    /// To the member lists of ensembles.
    pub list_changes: u64,
    /// Of add-ons, that succeeded.
    pub actions: u64,
    pub days_waited: u64,
    /// Times that a member moved to the data that it had staged, and that one went back from it.
    pub upgrades: u64,
    pub reverts: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.steps += other.steps;
        self.faults += other.faults;
        self.acknowledged += other.acknowledged;
        self.promotions += other.promotions;
        self.rewinds += other.rewinds;
        self.operations += other.operations;
        self.forced += other.forced;
        self.switchovers += other.switchovers;
        self.slots_moved += other.slots_moved;
        self.shards_removed += other.shards_removed;
        self.nominations += other.nominations;
        self.list_changes += other.list_changes;
        self.actions += other.actions;
        self.days_waited += other.days_waited;
        self.upgrades += other.upgrades;
        self.reverts += other.reverts;
    }
}

pub fn run(seed: u64, options: Options) -> Result<Tally, Violation> {
    match options.schedule {
        Schedule::Appointed => World::new(seed, options).run(),
        Schedule::Operations => World::new(seed, options).run_operations(),
        Schedule::Waiting => World::new(seed, options).run_waiting(),
        Schedule::Elected => World::new(seed, options).run_elected(),
        Schedule::Ensemble => World::new(seed, options).run_ensemble(),
        Schedule::Standby => World::new(seed, options).run_standby(),
        Schedule::AddOn => World::new(seed, options).run_addon(),
        Schedule::Upgrade => World::new(seed, options).run_upgrades(),
        Schedule::OnlineUpgrade => World::new(seed, options).run_online_upgrades(),
        Schedule::Shards => shards::Sharding::new(seed, options).run(),
    }
}
