//! The new major's data on the volume, beside the old. Each change here can be repeated after a power cut.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use ballast_model::{Format, Lineage};
use ballast_protocol::appointed::Staged;
use serde::{Deserialize, Serialize};

use crate::{
    backup::sync_volume,
    blocking,
    files::{self, naming},
    postgresql::{control::Control, tablespaces, wal},
};

#[derive(Clone)]
pub struct Staging {
    pub volume: PathBuf,
    state: Option<State>,
}

/// While this is on the volume, no server has run on the new data, and the old may need mending before one runs on it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct State {
    format: Format<1>,
    staged: Staged,
    made_from: LastCheckpoint,
}

/// Two members with the same have the same tables.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastCheckpoint {
    system_identifier: u64,
    pub offset: u64,
}

impl Staging {
    /// Without looking at the volume.
    pub fn on(volume: &Path) -> Self {
        Self { volume: volume.into(), state: None }
    }

    pub fn open(volume: &Path) -> io::Result<Self> {
        let staging = Self::on(volume);
        Ok(Self { state: files::read_json(&staging.state_file())?, ..staging })
    }

    pub fn staged(&self) -> Option<&Staged> {
        self.state.as_ref().map(|it| &it.staged)
    }

    pub fn made_from(&self) -> io::Result<LastCheckpoint> {
        self.state.as_ref().map(|it| it.made_from).ok_or_else(|| io::Error::other("nothing is staged"))
    }

    pub fn folder(&self) -> PathBuf {
        self.volume.join("pgroot/upgrade")
    }

    pub fn old_data(&self) -> PathBuf {
        self.volume.join("pgroot/data")
    }

    pub fn new_data(&self) -> PathBuf {
        self.folder().join("data")
    }

    fn replaced_data(&self) -> PathBuf {
        self.folder().join("replaced")
    }

    fn state_file(&self) -> PathBuf {
        self.folder().join("staged.json")
    }

    /// The server has stopped.
    pub fn begin(&mut self, lineage: &Lineage) -> io::Result<()> {
        let control = Control::read(&self.old_data())?;
        if !control.is_shut_down {
            return Err(io::Error::other("the server did not shut down cleanly"));
        }
        let made_from =
            LastCheckpoint { system_identifier: control.system_identifier, offset: control.checkpoint };
        files::create_dir(&self.folder())?;
        self.store(State {
            format: Format,
            staged: Staged { lineage: lineage.clone(), end: None },
            made_from,
        })
    }

    pub async fn complete(&mut self) -> io::Result<()> {
        let (data, made_from) = (self.new_data(), self.made_from()?);
        let end = blocking(move || {
            sync_volume(&data)?;
            wal::end_of_log(&data.join("pg_wal"), Control::read(&data)?.checkpoint)
        });
        let end = Some(end.await?);
        let Some(staged) = self.staged().cloned() else { return Ok(()) };
        self.store(State { format: Format, staged: Staged { end, ..staged }, made_from })
    }

    fn store(&mut self, state: State) -> io::Result<()> {
        files::write(&self.state_file(), serde_json::to_vec_pretty(&state)?)?;
        self.state = Some(state);
        Ok(())
    }

    /// The old folder has as many files as the new, so it is removed while the server starts.
    pub fn switch(&mut self) -> io::Result<()> {
        if !self.replaced_data().exists() {
            files::rename(&self.old_data(), &self.replaced_data())?;
        }
        if self.new_data().exists() {
            files::rename(&self.new_data(), &self.old_data())?;
        }
        files::remove(&self.state_file())?;
        self.state = None;
        let staging = self.clone();
        tokio::task::spawn_blocking(move || {
            staging
                .clear()
                .inspect_err(|error| tracing::warn!(%error, "could not remove the old major's data"))
        });
        Ok(())
    }

    pub async fn revert(&mut self) -> io::Result<()> {
        if self.replaced_data().exists() {
            if !self.new_data().exists() {
                files::rename(&self.old_data(), &self.new_data())?;
            }
            files::rename(&self.replaced_data(), &self.old_data())?;
        }
        // `pg_upgrade` renames it before it links, so that nobody starts both majors on the same files.
        let control = self.old_data().join("global/pg_control");
        if !control.exists() {
            files::rename(&control.with_extension("old"), &control)?;
        }
        files::remove(&self.state_file())?;
        self.state = None;
        let staging = self.clone();
        blocking(move || staging.clear()).await
    }

    /// Removes what a check or an upgrade has left behind, unless that is still staged.
    pub fn clear(&self) -> io::Result<()> {
        let folder = self.folder();
        if self.state.is_some() || !fs::exists(&folder).map_err(naming(&folder))? {
            return Ok(());
        }
        tablespaces::clear_other_majors(&self.old_data())?;
        files::remove_tree(&folder)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A volume on which `pg_upgrade` has linked, and this many of the two renames of a switch have been made.
    fn cut_short(renames: usize) -> (tempfile::TempDir, Staging) {
        let volume = tempfile::tempdir().unwrap();
        let mut staging = Staging::on(volume.path());
        for (data, control, major) in
            [(staging.old_data(), "pg_control.old", "13"), (staging.new_data(), "pg_control", "18")]
        {
            fs::create_dir_all(data.join("global")).unwrap();
            fs::write(data.join("global").join(control), "").unwrap();
            fs::write(data.join("PG_VERSION"), major).unwrap();
        }
        let (staged, made_from) =
            (Staged { lineage: "new".into(), end: None }, LastCheckpoint { system_identifier: 1, offset: 2 });
        staging.store(State { format: Format, staged, made_from }).unwrap();
        let all = [(staging.old_data(), staging.replaced_data()), (staging.new_data(), staging.old_data())];
        all.iter().take(renames).for_each(|(from, to)| fs::rename(from, to).unwrap());
        let reopened = Staging::open(volume.path()).unwrap();
        (volume, reopened)
    }

    fn usable_major(volume: &Path) -> String {
        let staging = Staging::open(volume).unwrap();
        assert!(staging.staged().is_none() && staging.old_data().join("global/pg_control").exists());
        fs::read_to_string(staging.old_data().join("PG_VERSION")).unwrap()
    }

    #[tokio::test]
    async fn a_switch_that_was_cut_short_can_be_finished_or_taken_back() {
        for renames in 0..=2 {
            let (volume, mut staging) = cut_short(renames);
            staging.clear().unwrap();
            staging.switch().unwrap();
            assert_eq!(usable_major(volume.path()), "18");

            let (volume, mut staging) = cut_short(renames);
            staging.revert().await.unwrap();
            assert_eq!(usable_major(volume.path()), "13");
            assert!(!staging.folder().exists());
        }
    }
}
