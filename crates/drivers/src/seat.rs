//! The file in which a member of an ensemble notes its seat.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use ballast_model::{
    Format,
    ensemble::{Holder, Seat, SeatMemo, Start, Ticket},
};

use crate::files;

/// It is outside the engine's folder, so that the loss of that shows.
pub struct SeatFile {
    path: PathBuf,
    memo: Option<SeatMemo>,
}

impl SeatFile {
    pub fn open(volume: &Path) -> io::Result<Self> {
        let path = volume.join("ballast/seat.json");
        let memo = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            bytes => {
                Some(bytes.and_then(|it| Ok(serde_json::from_slice(&it)?)).map_err(files::naming(&path))?)
            }
        };
        Ok(Self { path, memo })
    }

    pub fn exists(&self) -> bool {
        self.memo.is_some()
    }

    pub fn remove(&mut self) -> io::Result<()> {
        files::remove(&self.path).map(|()| self.memo = None)
    }

    pub fn note(&mut self, ticket: Option<Ticket>, has_run: bool) -> io::Result<()> {
        let memo = SeatMemo { format: Format, ticket, has_run };
        if self.memo != Some(memo) {
            files::write(&self.path, serde_json::to_vec_pretty(&memo)?)?;
            self.memo = Some(memo);
        }
        Ok(())
    }

    pub fn start(&self, seat: &Seat, holder: &Holder, has_data: bool) -> Option<Start> {
        Start::decide(self.memo, seat, holder, has_data)
    }
}
