//! Importing a running server: a dump, and then replication by GTIDs on a channel of its own.
//!
//! The dump is loaded with the log off, and the replicas are then cloned as after any such [load](super::load). A table
//! of Ballast's says that the copy is whole. Every clone has it, so a later primary goes on from where it is.

mod accounts;
mod channel;
mod checks;
mod dump;
mod importer;
mod marker;
mod source;

use ballast_protocol::appointed::ImportStatus;
use tokio::sync::watch;

pub use self::channel::forget_source;
use self::importer::MysqlImporter;
use super::{Mysql, Result, gtid::Gtids};
use crate::{Context, import::ImportTask};

/// What a primary keeps for its import.
#[derive(Default)]
pub struct Importing {
    task: Option<ImportTask>,
    /// The GTIDs that the log lacks, once enough replicas have them to acknowledge a commit.
    cloned: watch::Sender<Gtids>,
}

impl Mysql {
    /// `purged` has the GTIDs that the log lacks and how many replicas have those, unless a load is under way.
    pub(super) fn run_import(
        &mut self,
        purged: Option<(&Gtids, usize)>,
        context: &Context,
    ) -> Result<Option<ImportStatus>> {
        let (login, folder) = (self.server()?.login.clone(), self.layout.config.clone());
        let state = self.primary_state()?;
        let Some(acks) = &state.acks else { return Ok(None) };
        let Importing { task, cloned } = &mut state.import;
        cloned.send_replace(
            purged.filter(|(_, holders)| *holders >= acks.copies).map(|it| it.0.clone()).unwrap_or_default(),
        );
        Ok(ImportTask::converge(task, context, |job| {
            MysqlImporter::new(job, login, folder, cloned.subscribe())
        }))
    }
}
