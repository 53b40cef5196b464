//! A dump that is loaded without being logged, as `mysqldump` writes them by default.
//!
//! It adds its source's GTIDs to `gtid_purged`, and writes rows that no log has. As it begins, and when its session has
//! ended, the agent adds GTIDs of its own in the same way. Every copy, backup and archived log from before then
//! lacks those, and so is known not to continue into the primary's data.

use std::{io, path::Path, time::Duration};

use tokio::time::sleep;

use super::{
    Mysql, Result,
    contact::{Login, Sessions},
    gtid::{Gtids, Uuid},
    own_accounts::AGENT,
    session::{Session, literal},
};
use crate::{Context, files, task::Task};

/// Held while a load is under way, so that replicas wait with their clones.
const LOCK: &str = "'ballast_load'";
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);
/// More transactions than a server commits between two looks.
const MOST_BETWEEN_LOOKS: u64 = 1_000_000;

#[derive(Default)]
pub struct Loads {
    /// All that the server had at the last look. Absent before the first.
    known: Option<Gtids>,
    /// One has begun since the watcher was started.
    is_due: bool,
    watcher: Option<Task>,
}

impl Loads {
    pub fn is_under_way(&self) -> bool {
        self.is_due || self.watcher.as_ref().is_some_and(|it| !it.has_ended())
    }

    /// The GTIDs of the last look. Nothing during a load, when the log lacks rows.
    pub fn logged(&self) -> Option<Gtids> {
        self.known.clone().filter(|_| !self.is_under_way())
    }
}

/// Whether GTIDs have come or gone without being logged. A server's own can be written and purged between two looks.
pub fn has_begun(executed: &Gtids, purged: &Gtids, known: &Gtids, server: Uuid) -> bool {
    !executed.with(purged).contains(known)
        || purged.without(known).sources().any(|source| source.0 >> 64 != server.0 >> 64)
}

impl Mysql {
    /// On a primary. Returns the GTIDs that it has executed, and those of them that its log lacks.
    pub(super) async fn notice_load(&mut self, sessions: &Sessions) -> Result<(Gtids, Gtids)> {
        // In this order, or a load that began in between would seem known.
        let executed: Gtids = sessions.watch.value("@@global.gtid_executed").await?;
        let purged: Gtids = sessions.watch.value("@@global.gtid_purged").await?;
        let (marker, loads) = (self.layout.loading.clone(), &mut self.primary_state()?.loads);
        let has_begun = match &loads.known {
            Some(known) => has_begun(&executed, &purged, known, sessions.uuid),
            None => marker.exists(),
        };
        if has_begun || (!loads.is_under_way() && is_reading_a_dump(&sessions.watch).await?) {
            let count = loads.known.as_ref().map_or(0, |it| it.count(|_| true));
            files::write(&marker, count.max(count_before(&marker)?).to_string())?;
            loads.is_due = true;
        }
        loads.known = Some(executed.with(&purged));
        Ok((executed, purged))
    }

    pub(super) fn watch_load(&mut self, context: &Context) -> Result<()> {
        let (marker, login) = (self.layout.loading.clone(), self.server()?.login.clone());
        let loads = &mut self.primary_state()?.loads;
        if loads.is_due && !context.is_paused() && loads.watcher.as_ref().is_none_or(Task::has_ended) {
            // The last watcher may have removed it.
            files::write(&marker, count_before(&marker)?.to_string())?;
            loads.is_due = false;
            loads.watcher = Some(Task::spawn(async move {
                while let Err(error) = await_end(&login, &marker).await {
                    tracing::warn!(%error, "could not tell whether a dump is still being loaded");
                    sleep(BETWEEN_LOOKS).await;
                }
            }));
        }
        Ok(())
    }

    /// For a server that is no longer primary. A clone from the middle of a load must not tie with it in an election.
    pub(super) async fn end_load(&self, sessions: &Sessions) -> Result<()> {
        if self.layout.loading.exists() {
            outdate_copies(&sessions.work, &self.layout.loading).await?;
            files::remove(&self.layout.loading)?;
        }
        Ok(())
    }
}

/// How many GTIDs the server had before the load. They may have been reset since.
fn count_before(marker: &Path) -> io::Result<u64> {
    Ok(files::read_json(marker)?.unwrap_or(0))
}

/// Some dumps set their GTIDs last, or not at all. Every one that turns the log off sets this variable first.
async fn is_reading_a_dump(session: &Session) -> Result<bool> {
    let readers = "(SELECT COUNT(*) FROM performance_schema.user_variables_by_thread \
        WHERE variable_name = 'MYSQLDUMP_TEMP_LOG_BIN')";
    Ok(session.value::<u64>(readers).await? > 0 && has_unlogged_session(session).await?)
}

async fn has_unlogged_session(session: &Session) -> Result<bool> {
    let count = format!(
        "(SELECT COUNT(*) FROM performance_schema.threads JOIN performance_schema.variables_by_thread USING (thread_id) \
         WHERE variable_name = 'sql_log_bin' AND variable_value = 'OFF' AND name = 'thread/sql/one_connection' \
         AND processlist_user <> '{AGENT}')"
    );
    Ok(session.value::<u64>(&count).await? > 0)
}

async fn await_end(login: &Login, marker: &Path) -> Result<()> {
    let session = login.session().await?;
    session.run([format!("DO GET_LOCK({LOCK}, 0)")]).await?;
    outdate_copies(&session, marker).await?;
    loop {
        sleep(BETWEEN_LOOKS).await;
        if !has_unlogged_session(&session).await? {
            outdate_copies(&session, marker).await?;
            return Ok(files::remove(marker)?);
        }
    }
}

/// Positions in the archive are counts. So enough GTIDs are added that all of the log comes after all that is archived.
async fn outdate_copies(session: &Session, marker: &Path) -> Result<()> {
    let executed: Gtids = session.value("@@global.gtid_executed").await?;
    let purged: Gtids = session.value("@@global.gtid_purged").await?;
    let archived = (count_before(marker)? + MOST_BETWEEN_LOOKS).max(executed.count(|_| true));
    let server: Uuid = session.value("@@server_uuid").await?;
    let source = Uuid(server.0 >> 64 << 64 | u128::from(rand::random::<u64>()));
    let added = format!("+{source}:1-{}", archived.saturating_sub(purged.count(|_| true)) + 1);
    session.run([format!("SET GLOBAL gtid_purged = {}", literal(&added))]).await
}

/// On a replica that is about to be cloned. There is no deadline: a dump may be of any size.
pub async fn await_primary(primary: &Session) -> Result<()> {
    while primary.value::<u8>(&format!("IS_FREE_LOCK({LOCK})")).await? == 0 {
        sleep(BETWEEN_LOOKS).await;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gtids_that_were_never_executed_here_or_have_vanished_are_a_load() {
        let (server, set) = (Uuid(7 << 64 | 1), |text: &str| text.parse::<Gtids>().unwrap());
        let (added, other) = (Uuid(7 << 64 | 2), Uuid(8 << 64));
        let known = set(&format!("{server}:1-5,{other}:1-3"));
        let begun = |purged: String| has_begun(&known, &set(&purged), &known, server);
        assert!(!begun(format!("{server}:1-9,{added}:1-40,{other}:1-3")));
        assert!(begun(format!("{other}:1-4")));
        let after_reset = set(&format!("{server}:1-2"));
        assert!(has_begun(&after_reset, &after_reset, &known, server));
    }
}
