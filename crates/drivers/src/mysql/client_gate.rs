//! Closing a server to clients, and opening it.
//!
//! `offline_mode` spares administrators, and most applications connect as `root`. So a closed server
//! also has `max_connections` at 1: with the agent's two sessions it is over that, and turns everybody
//! away but on the administrative port. When it starts, those two are queued before it accepts any.

use std::{net::IpAddr, sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::time::{sleep, timeout};

use super::{
    Mysql, Result, acks,
    contact::Sessions,
    own_accounts::{AGENT, PEER},
    replication_accounts,
    server::Role,
    session::{DEADLINE, Session},
    tuning, unexpected,
};

pub const SHUT: &str = "SET GLOBAL max_connections = 1";
const WRITERS_PATIENCE: Duration = Duration::from_secs(1);
const NO_SUCH_THREAD: u16 = 1094;
const LOGGING_IN: &str = "unauthenticated user";
/// The replica's receiver and appliers.
pub const SYSTEM_USER: &str = "system user";

/// A line of the process list.
pub struct Thread {
    pub id: u64,
    pub user: String,
    pub address: Option<IpAddr>,
    pub command: String,
    pub state: String,
}

impl Thread {
    pub fn sends_log(&self) -> bool {
        self.command.starts_with("Binlog Dump")
    }

    pub fn is_logging_in(&self) -> bool {
        self.user == LOGGING_IN
    }

    /// Its socket is closed, though the thread may take long to end.
    pub fn is_killed(&self) -> bool {
        self.command == "Killed"
    }

    fn is_client(&self) -> bool {
        ![AGENT, PEER, SYSTEM_USER, "event_scheduler"].contains(&self.user.as_str())
            && !self.user.starts_with(replication_accounts::PREFIX)
    }
}

pub async fn threads(session: &Session) -> Result<Vec<Thread>> {
    let rows = session.rows("SHOW PROCESSLIST").await?;
    if rows.is_empty() {
        return Err(unexpected("its process list is empty: performance_schema_show_processlist must be OFF"));
    }
    let threads = rows.iter().map(|row| {
        let host: String = row.get("Host")?;
        Ok(Thread {
            id: row.get("Id")?,
            user: row.get("User")?,
            address: host.rsplit_once(':').and_then(|(address, _)| address.parse().ok()),
            command: row.get("Command")?,
            state: row.get("State")?,
        })
    });
    threads.collect()
}

/// Their sockets are closed when this returns.
pub async fn evict(session: &Session, is_unwanted: impl Fn(&Thread) -> bool) -> Result<()> {
    for thread in threads(session).await?.iter().filter(|it| !it.is_killed() && is_unwanted(it)) {
        match session.run([format!("KILL CONNECTION {}", thread.id)]).await {
            Err(error) if error.code() != Some(NO_SUCH_THREAD) => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

pub async fn evict_clients(sessions: &Sessions) -> Result<()> {
    evict(&sessions.work, Thread::is_client).await
}

/// Runs a statement that would wait long for some threads, and ends those if it does.
pub async fn hurry(
    (session, statement): (&Session, &str),
    (helper, patience): (&Session, Duration),
    is_in_the_way: impl Fn(&Thread) -> bool,
) -> Result<()> {
    let clear_the_way = async {
        sleep(patience).await;
        let _ = timeout(DEADLINE, evict(helper, is_in_the_way)).await;
        std::future::pending().await
    };
    tokio::select! {
        outcome = session.run([statement]) => outcome,
        never = clear_the_way => never,
    }
}

/// Lets the agent change accounts. `read_only` goes on keeping ordinary clients from writing.
/// If this is cut short the guard is owed: the next look says so, and configuring puts it back.
pub async fn unguarded(sessions: &Sessions, change: impl Future<Output = Result<()>>) -> Result<()> {
    if sessions.watch.value::<u8>("@@super_read_only").await? == 0 {
        return change.await;
    }
    sessions.owes_guard.store(true, Relaxed);
    sessions.work.run(["SET GLOBAL super_read_only = OFF"]).await?;
    let outcome = change.await;
    let restored = sessions.work.run(["SET GLOBAL super_read_only = ON"]).await;
    sessions.owes_guard.store(restored.is_err(), Relaxed);
    outcome.and(restored)
}

impl Mysql {
    pub(super) async fn close(&mut self) -> Result<()> {
        let sessions = self.sessions().await?;
        self.server()?.is_open = false;
        sessions.work.run([SHUT, "SET GLOBAL offline_mode = ON", "SET GLOBAL event_scheduler = OFF"]).await?;
        evict_clients(&sessions).await
    }

    pub(super) async fn open(&mut self) -> Result<()> {
        let sessions = self.sessions().await?;
        if self.server()?.persisting.is_due {
            self.load_persisted(&sessions.work).await?;
        }
        let server = self.server()?;
        let (is_primary, runs_events) = (matches!(server.role, Role::Primary(_)), server.tuned.runs_events());
        let writing = is_primary.then(|| writing(server.tuned.configuration.refuses_writes));
        let connections =
            tuning::connections(&server.persisting.values).unwrap_or(server.tuned.connections());
        let connections = format!("max_connections = {connections}");
        let settings = writing.into_iter().chain(["offline_mode = OFF", &connections]);
        sessions.work.run(settings.map(|setting| format!("SET GLOBAL {setting}"))).await?;
        server.is_open = true;
        if is_primary {
            // Status names the events that stay disabled, and they are no reason to stop serving.
            if let Err(error) = self.resume_events(&sessions).await {
                tracing::warn!(%error, "could not resume the scheduled events");
            }
            sessions.work.run([format!("SET GLOBAL event_scheduler = {runs_events}")]).await?;
        }
        Ok(())
    }

    /// A primary is changed only when the volume fills or grows, so that `root` can lift the guard to drop a table.
    pub(super) async fn guard_writes(&mut self, refuses_writes: bool) -> Result<()> {
        let (sessions, server) = (self.sessions().await?, self.server()?);
        let has_changed =
            server.tuned.configuration.refuses_writes != refuses_writes || sessions.owes_guard.load(Relaxed);
        if !matches!(server.role, Role::Primary(_)) {
            // Otherwise its applier would wait for replicas of its own.
            acks::stop_waiting(&sessions).await?;
            sessions.work.run([format!("SET GLOBAL {}", writing(true))]).await?;
        } else if server.is_open && has_changed {
            // The guard waits for writes under way, and a long one would fill the volume.
            let guard = format!("SET GLOBAL {}", writing(refuses_writes));
            let is_busy = |thread: &Thread| thread.is_client() && thread.command == "Query";
            hurry((&sessions.work, guard.as_str()), (&sessions.watch, WRITERS_PATIENCE), is_busy).await?;
        }
        server.tuned.configuration.refuses_writes = refuses_writes;
        // A closed primary gets its guard when it opens.
        sessions.owes_guard.store(false, Relaxed);
        Ok(())
    }
}

fn writing(is_refused: bool) -> &'static str {
    if is_refused { "super_read_only = ON" } else { "read_only = OFF" }
}
