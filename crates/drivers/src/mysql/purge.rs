//! Keeping the binary log within its room. A member that needs more is cloned afresh, and does not fill the others' disks.

use ballast_model::backup::Coverage;

use super::{
    Mysql, Result, archive, assignment,
    config::log_file_bytes,
    contact::Sessions,
    gtid::Gtids,
    history::Markers,
    logs,
    server::Role,
    session::{Session, literal},
};
use crate::Context;

/// Names and sizes, oldest first.
type Files = [(String, u64)];

impl Mysql {
    /// In the background.
    pub(super) fn purge_log(&mut self, sessions: &Sessions, context: &Context) -> Result<()> {
        let (files, markers) =
            (logs::binary_log(&self.layout.logs)?, Markers::of(&assignment(context)?.lineage));
        let server = self.server()?;
        let (sizes, is_full) = (server.tuned.configuration.sizes, server.tuned.configuration.refuses_writes);
        let usual = first_within(&files, sizes.volume_bytes / 4);
        let mut first = if is_full { first_within(&files, 2 * log_file_bytes(sizes)) } else { usual };
        if first == 0 {
            return Ok(());
        }
        let (work, unstored) = (sessions.work.clone(), context.unstored.clone());
        // While the store works, a primary's writers are slowed instead.
        let is_all_kept =
            matches!(server.role, Role::Primary(_)) && unstored.as_ref().is_some_and(|it| it.is_draining);
        let purge = async move {
            if let Some(unstored) = unstored {
                let needed = first_unarchived(&work, &files[..=first], markers, &unstored.after).await?;
                first = if is_all_kept { needed } else { needed.max(usual).min(first) };
            }
            work.run([format!("PURGE BINARY LOGS TO {}", literal(&files[first].0))]).await
        };
        tokio::spawn(async {
            purge.await.inspect_err(|error| tracing::debug!(%error, "could not purge the binary log"))
        });
        Ok(())
    }
}

/// The last two always stay: a file is ended just after a large transaction, which replicas may yet need.
fn first_within(files: &Files, room: u64) -> usize {
    let mut total = 0;
    let fitting = files.iter().rev().take_while(|(_, bytes)| {
        total += bytes;
        total <= room
    });
    files.len().saturating_sub(fitting.count().max(2))
}

/// The last of these files before which the archive has everything.
async fn first_unarchived(
    session: &Session,
    files: &Files,
    markers: Markers,
    archived: &Coverage,
) -> Result<usize> {
    let done = markers.archived_end(archived, &session.value("@@global.gtid_executed").await?);
    let purged: Gtids = session.value("@@global.gtid_purged").await?;
    for (index, (name, _)) in files.iter().enumerate().rev() {
        if markers.archived(&archive::before(session, name).await?.with(&purged)) <= done {
            return Ok(index);
        }
    }
    Ok(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_files_that_fit_are_kept() {
        let files = ["a", "b", "c", "d"].map(|name| (name.to_owned(), 10));
        assert_eq!([40, 35, 0].map(|room| first_within(&files, room)), [0, 1, 2]);
    }
}
