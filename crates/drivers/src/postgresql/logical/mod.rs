//! Logical replication slots, declared or not. Each standby keeps a copy of each, so that whichever is promoted has
//! what the consumer needs next. A copy that cannot be proved to have that is dropped, and the slot counts as lost.

mod catalog;
mod comment;
mod consumers;
mod copying;
mod following;
mod leading;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
};

use ballast_model::Format;
use ballast_protocol::LogicalSlots;
use serde::{Deserialize, Serialize};

use self::consumers::LastLook;
use super::{Postgresql, Result, config::slot_name, layout::Layout};
use crate::{Context, files, task::Task};

pub use self::leading::was_lost;

/// Among the settings that need a restart, this stands for slots that a standby has yet to copy.
pub const COPIES: &str = "its copies of logical slots";
/// From this major on, the server can keep consumers behind the standbys.
const HOLDS_CONSUMERS_BACK: u32 = 17;

/// The group's slots, as this member last knew them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct SavedSlots {
    format: Format<1>,
    slots: BTreeMap<String, Continuity>,
}

/// Whether a consumer that went on from this member's slot would miss nothing.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Continuity {
    Proven,
    Unproven,
}

#[derive(Default)]
pub struct Logical {
    saved: SavedSlots,
    /// On a primary: each with the cause.
    lost: BTreeMap<String, String>,
    last_look: LastLook,
    /// The slots whose consumers were found too far ahead. One may connect again before its slot is dropped.
    to_drop: BTreeSet<String>,
    marking: Option<Task>,
    follower: Option<following::Follower>,
    /// When each slot was last copied, and what came of it.
    attempts: BTreeMap<String, copying::Attempt>,
    /// What the server was last given, and what its member was last told.
    pub settings: Vec<(&'static str, String)>,
    pub has_asked_for_restart: bool,
}

fn saved_file(layout: &Layout) -> PathBuf {
    layout.root.join("slots.json")
}

fn folder(data: &Path, slot: &str) -> PathBuf {
    data.join("pg_replslot").join(slot)
}

fn exists(data: &Path, slot: &str) -> bool {
    folder(data, slot).join("state").exists()
}

impl Logical {
    pub fn read(layout: &Layout) -> io::Result<Self> {
        Ok(Self { saved: files::read_json(&saved_file(layout))?.unwrap_or_default(), ..Self::default() })
    }

    /// Ends the work on a server that is stopped, or that is to follow its primary no longer.
    pub fn stop(&mut self) {
        (self.follower, self.marking, self.last_look) = (None, None, LastLook::Missed);
        self.to_drop.clear();
        self.lost.clear();
    }

    fn has_proven(&self, data: &Path, slot: &str) -> bool {
        self.saved.slots.get(slot) == Some(&Continuity::Proven) && exists(data, slot)
    }
}

impl Postgresql {
    /// `are_there` says whether the server has any logical slot, or has been told of one.
    pub(super) async fn sync_logical_slots(&mut self, are_there: bool, context: &Context) -> Result<()> {
        if context.is_paused() {
            self.logical.stop();
            return Ok(());
        }
        if !are_there && self.logical.saved.slots.is_empty() {
            self.logical.stop();
        } else if self.settings.acks.is_some() {
            self.lead_slots(context).await?;
        } else {
            self.follow_slots(context)?;
        }
        if self.logical.settings != self.logical_settings() {
            self.reload(self.settings.clone()).await?;
        }
        Ok(())
    }

    pub(super) fn logical_settings(&self) -> Vec<(&'static str, String)> {
        if self.logical.saved.slots.is_empty() {
            return Vec::new();
        }
        // The feedback keeps the primary from removing the catalog rows that a copy needs.
        let mut settings = vec![("hot_standby_feedback", "on".to_owned())];
        if self.layout.data_major().is_ok_and(|it| it >= HOLDS_CONSUMERS_BACK) {
            // The server's own copying cannot take a slot over while its consumer is paused.
            settings.push(("sync_replication_slots", "off".into()));
            settings.push(("synchronized_standby_slots", self.awaited_slots().join(",")));
        }
        settings
    }

    /// Of the members that must have a commit before a consumer is sent it.
    fn awaited_slots(&self) -> Vec<String> {
        let members = match self.settings.acks.as_ref().filter(|it| it.copies > 0) {
            None => return Vec::new(),
            // Commits wait for a replica that is not there, and so must consumers.
            Some(acks) if acks.from.is_empty() => &self.slots,
            Some(acks) => &acks.from,
        };
        // Before 17.7, a name that no slot has makes every parallel query fail.
        members.iter().map(slot_name).filter(|it| exists(&self.layout.data, it)).collect()
    }

    pub(super) fn report_logical_slots(&self) -> LogicalSlots {
        let Logical { saved, lost, .. } = &self.logical;
        let held = saved.slots.keys().filter(|it| self.logical.has_proven(&self.layout.data, it));
        LogicalSlots { held: held.cloned().collect(), copying: self.logical.copying(), lost: lost.clone() }
    }

    fn note_slots(&mut self, slots: BTreeMap<String, Continuity>) -> io::Result<()> {
        let saved = SavedSlots { format: Format, slots };
        if saved != self.logical.saved {
            files::write(&saved_file(&self.layout), serde_json::to_vec_pretty(&saved)?)?;
            self.logical.saved = saved;
        }
        Ok(())
    }
}
