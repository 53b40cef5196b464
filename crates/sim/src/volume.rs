//! What a member keeps through a restart.

use ballast_model::{Epoch, Incarnation};
use ballast_protocol::{
    Assignment, AssignmentVersion,
    appointed::Upgrade,
    ensemble::JoinRecord,
    member::{Data, TrialStarts},
};

use crate::{engine::Engine, world::World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub epoch: Epoch,
    pub id: u64,
}

pub const FIRST_MAJOR: u32 = 1;

pub struct StagedLog {
    pub upgrade: Upgrade,
    /// `None` until it is whole.
    pub log: Option<Vec<Entry>>,
}

pub struct Volume {
    pub incarnation: Incarnation,
    pub assignment: Option<Assignment>,
    /// `None` while it is empty, or a copy or rewind is unfinished.
    pub log: Option<Vec<Entry>>,
    /// The one that `log` belongs to.
    pub major: u32,
    pub staged: Option<StagedLog>,
    /// No server stays up on it.
    pub is_damaged: bool,
    /// It has the group's one logical slot. A replica copies that a while after it has begun to stream.
    pub has_slot: bool,
    /// It was copied, and has yet to fetch the log that the archive lacks.
    pub lacks_log: bool,
    /// In an ensemble.
    pub join_record: Option<JoinRecord>,
    /// The last of an add-on's actions that succeeded here.
    pub receipt: Option<AssignmentVersion>,
    pub trial_starts: Option<TrialStarts>,
}

impl Volume {
    pub fn new(incarnation: Incarnation) -> Self {
        Self {
            incarnation,
            assignment: None,
            log: None,
            major: FIRST_MAJOR,
            staged: None,
            is_damaged: false,
            has_slot: false,
            lacks_log: false,
            join_record: None,
            receipt: None,
            trial_starts: None,
        }
    }
}

/// Ids are unique, so logs that agree on an entry agree on all before it.
pub fn is_prefix(short: &[Entry], long: &[Entry]) -> bool {
    short.is_empty() || long.get(short.len() - 1) == short.last()
}

impl World {
    pub fn log(&self, index: usize) -> Option<&[Entry]> {
        self.nodes[index].volume.as_ref()?.log.as_deref()
    }

    pub fn data(&self, index: usize) -> Data {
        // What an add-on's volume holds is the engine's affair.
        if self.log(index).is_some() || self.engine == Engine::AddOn { Data::Usable } else { Data::None }
    }

    pub fn set_log(&mut self, index: usize, log: Option<Vec<Entry>>) {
        if let Some(volume) = &mut self.nodes[index].volume {
            volume.log = log;
        }
    }
}
