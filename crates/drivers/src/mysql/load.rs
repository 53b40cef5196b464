//! A dump that is loaded without being logged, as `mysqldump` writes them by default.
//!
//! It adds its source's GTIDs to `gtid_purged`, and then writes rows that no log has. When its session has ended, the
//! agent adds GTIDs of its own in the same way. Every copy, backup and archived log from before then lacks those, and
//! so is known not to continue into the primary's data.

use std::{path::Path, time::Duration};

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

    /// What the log is known to account for, unless it is known not to.
    pub fn logged(&self) -> Option<Gtids> {
        self.known.clone().filter(|_| !self.is_under_way())
    }
}

/// A server's own transactions can be written and purged between two looks. Nobody else's come that way.
pub fn has_begun(purged: &Gtids, known: &Gtids, server: Uuid) -> bool {
    purged.without(known).sources().any(|source| source.0 >> 64 != server.0 >> 64)
}

impl Mysql {
    /// On a primary. `executed` is read before `purged`, or a load that began in between would seem known.
    pub(super) fn notice_load(
        &mut self,
        executed: &Gtids,
        purged: &Gtids,
        server: Uuid,
        context: &Context,
    ) -> Result<()> {
        let (marker, login) = (self.layout.loading.clone(), self.server()?.login.clone());
        let loads = &mut self.reign()?.loads;
        loads.is_due |= match loads.known.replace(executed.with(purged)) {
            Some(known) => has_begun(purged, &known, server),
            None => marker.exists(),
        };
        if loads.is_due && !context.is_paused() && loads.watcher.as_ref().is_none_or(Task::has_ended) {
            files::write(&marker, "")?;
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
        match self.layout.loading.exists() {
            true => outdate_copies(&sessions.work, &self.layout.loading).await,
            false => Ok(()),
        }
    }
}

async fn await_end(login: &Login, marker: &Path) -> Result<()> {
    let session = login.session().await?;
    session.run([format!("DO GET_LOCK({LOCK}, 0)")]).await?;
    let loaders = format!(
        "(SELECT COUNT(*) FROM performance_schema.threads JOIN performance_schema.variables_by_thread USING (thread_id) \
         WHERE variable_name = 'sql_log_bin' AND variable_value = 'OFF' AND name = 'thread/sql/one_connection' \
         AND processlist_user <> '{AGENT}')"
    );
    loop {
        sleep(BETWEEN_LOOKS).await;
        if session.value::<u64>(&loaders).await? == 0 {
            return outdate_copies(&session, marker).await;
        }
    }
}

/// Positions in the archive are counts. So more GTIDs are added than the log has, and none of it can seem to follow on.
async fn outdate_copies(session: &Session, marker: &Path) -> Result<()> {
    let logged: Gtids = session.value("GTID_SUBTRACT(@@global.gtid_executed, @@global.gtid_purged)").await?;
    let server: Uuid = session.value("@@server_uuid").await?;
    let source = Uuid(server.0 >> 64 << 64 | u128::from(rand::random::<u64>()));
    let added = format!("+{source}:1-{}", logged.count(|_| true) + 1);
    session.run([format!("SET GLOBAL gtid_purged = {}", literal(&added))]).await?;
    Ok(files::remove(marker)?)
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
    fn only_gtids_that_were_never_executed_here_are_a_load() {
        let (server, set) = (Uuid(7 << 64 | 1), |text: String| text.parse::<Gtids>().unwrap());
        let (added, other) = (Uuid(7 << 64 | 2), Uuid(8 << 64));
        let begun = |purged| has_begun(&set(purged), &set(format!("{server}:1-5,{other}:1-3")), server);
        assert!(!begun(format!("{server}:1-9,{added}:1-40,{other}:1-3")));
        assert!(begun(format!("{other}:1-4")));
    }
}
