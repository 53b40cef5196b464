//! A member's entry in an ensemble's member list, and the file that says which entry its data belongs to.

use std::{
    io,
    path::{Path, PathBuf},
};

use ballast_model::{Format, Incarnation};
use ballast_protocol::{
    Assignment,
    ensemble::{Ensemble, Holder, JoinRecord, JoinToken, MemberEntry, Start},
};

use crate::{Context, files};

/// A member's place in its ensemble.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub assignment: &'a Assignment,
    pub ensemble: &'a Ensemble,
    pub entry: &'a MemberEntry,
    pub holder: &'a Holder,
}

impl<'a> Place<'a> {
    pub fn of(incarnation: &Incarnation, context: &'a Context) -> Option<Self> {
        let assignment = context.assignment.as_ref()?;
        let ensemble = assignment.ensemble()?;
        ensemble.entry_of(incarnation).map(|(entry, holder)| Self { assignment, ensemble, entry, holder })
    }
}

/// The stored [`JoinRecord`]. It is outside the engine's folder, so that the loss of that folder can be detected.
pub struct JoinFile {
    path: PathBuf,
    record: Option<JoinRecord>,
}

impl JoinFile {
    pub fn open(volume: &Path) -> io::Result<Self> {
        let path = volume.join("ballast/seat.json");
        Ok(Self { record: files::read_json(&path)?, path })
    }

    pub fn exists(&self) -> bool {
        self.record.is_some()
    }

    pub fn remove(&mut self) -> io::Result<()> {
        files::remove(&self.path).map(|()| self.record = None)
    }

    pub fn note(&mut self, join_token: Option<JoinToken>, has_run: bool) -> io::Result<()> {
        let record = JoinRecord { format: Format, join_token, has_run };
        if self.record != Some(record) {
            files::write(&self.path, serde_json::to_vec_pretty(&record)?)?;
            self.record = Some(record);
        }
        Ok(())
    }

    pub fn start(&self, place: Place, has_data: bool) -> Option<Start> {
        // A first member that was restored and has lost that data must not begin empty.
        let may_be_empty = place.assignment.origin.restore().is_none();
        Start::decide(self.record, place.entry, place.holder, has_data)
            .filter(|start| *start != Start::Bootstrap || may_be_empty)
    }
}
