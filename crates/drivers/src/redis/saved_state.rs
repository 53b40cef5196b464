//! What Redis does not keep across a restart, and the agent therefore keeps beside its data.

use std::{io, path::PathBuf};

use ballast_model::{Epoch, Format};
use ballast_protocol::{LastPrimacy, elected::redis::Info};
use serde::{Deserialize, Serialize};

use super::{Redis, accounts::Keyring, layout::Layout};
use crate::files;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedState {
    format: Format<1>,
    /// It bootstrapped the group, or has had a primary's whole data.
    pub has_data: bool,
    /// The append-only file is the one to load. Asked to load a missing or old one, Redis ignores the snapshot.
    pub loads_log: bool,
    /// In an appointed group: whose data it holds, and where that ended if it stopped cleanly as primary.
    pub epoch: Epoch,
    pub final_offset: u64,
    #[serde(rename = "reign")]
    pub last_primacy: Option<LastPrimacy>,
    pub keyring: Keyring,
    /// In a cluster: the last whole `nodes.conf`.
    pub nodes: Option<String>,
}

fn file(layout: &Layout) -> PathBuf {
    layout.data.join("ballast.json")
}

impl SavedState {
    pub fn read(layout: &Layout) -> io::Result<Self> {
        Ok(files::read_json(&file(layout))?.unwrap_or_default())
    }
}

impl Redis {
    pub(super) fn note(&mut self, change: impl FnOnce(&mut SavedState)) -> io::Result<()> {
        let mut saved_state = self.saved_state.clone();
        change(&mut saved_state);
        if saved_state != self.saved_state {
            files::create_dir(&self.layout.data)?;
            files::write(&file(&self.layout), serde_json::to_vec_pretty(&saved_state)?)?;
            self.saved_state = saved_state;
        }
        Ok(())
    }

    /// A full volume must not keep a probe from saying how the server is. The next probe tries again.
    pub(super) fn note_if_possible(&mut self, change: impl FnOnce(&mut SavedState)) {
        if let Err(error) = self.note(change) {
            tracing::warn!(%error, "could not note the server's state");
        }
    }

    pub(super) fn note_progress(&mut self, info: &Info) {
        self.runtime.has_synced |= info.is_linked;
        let saved_at = self.layout.saved_at();
        let has_saved = std::mem::replace(&mut self.runtime.saved_at, saved_at) != saved_at;
        // A full copy arrives as a snapshot, and the log is the old data's until it has been rewritten.
        let is_log_old = !info.keeps_log || (info.primary.is_some() && info.is_rewriting_log);
        self.note_if_possible(|saved_state| {
            saved_state.has_data |= info.is_linked;
            saved_state.loads_log &= !(has_saved && is_log_old);
            saved_state.loads_log |= info.keeps_log && !info.is_rewriting_log;
            saved_state.last_primacy.take_if(|_| info.primary.is_some());
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_saved_states_of_the_first_release_open_whole() {
        assert!(
            ballast_released::opens_whole::<SavedState>("volumes/redis.jsonl")
                .iter()
                .any(|it| it.nodes.is_some())
        );
    }

    #[test]
    fn a_saved_state_of_format_1_opens_whole() {
        let stored = serde_json::json!({
            "format": 1, "hasData": true, "loadsLog": true, "epoch": 3, "finalOffset": 77,
            "reign": {"term": 3, "isWhole": true}, "nodes": "vars currentEpoch 3",
            "keyring": {"default": {"current": "ab", "replaced": {"cd": "2026-12-25T20:00:00Z"}}},
        });
        let saved_state: SavedState = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::to_value(saved_state).unwrap(), stored);
    }
}
