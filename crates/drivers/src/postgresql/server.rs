//! Starting, configuring and stopping the server's process.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    time::Duration,
};

use ballast_protocol::member::Shutdown;
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::error::SqlState;

use super::{
    Error, Postgresql, Result,
    config::{self, SLOT_PREFIX, Settings},
    control::Control,
    session::{self, DEADLINE, Session},
    tablespaces,
    timelines::Timelines,
};
use crate::{
    files,
    process::{self, Line, Process},
};

/// After its last checkpoint a primary waits for every follower to confirm it, dead ones too.
const FOLLOWERS_GRACE: Duration = Duration::from_millis(500);

const IS_CONSISTENT: &str = "consistent recovery state reached";
const HOT_STANDBY_PATIENCE: Duration = Duration::from_secs(1);

/// Status quotes only the last few lines, and these would push the cause out.
const AFTER_A_FAILURE: [&str; 2] =
    ["terminating any other active server processes", "shutting down due to startup process failure"];

impl Postgresql {
    pub(super) async fn start(&mut self, settings: Settings) -> Result<()> {
        self.kill().await?;
        self.upgrades.server_started();
        self.prepare_data()?;
        if settings.acks.is_some() {
            files::remove(&self.layout.standby_signal())?;
        } else {
            files::write(&self.layout.standby_signal(), "")?;
            self.remove_slots()?;
        }
        let timelines = Timelines::read(&self.layout.wal)?;
        timelines.store(&self.layout.wal, timelines.tip)?;
        self.write_config(settings)?;
        self.booted = self.values(&self.configuration);
        (self.judged, self.is_read_back) = (self.booted.clone(), false);
        // A new standby's checkpointer reads the list long before any promotion; a primary's is made sure of.
        self.commits_wait = self.settings.acks.is_none();
        let mut command = self.layout.command("postgres");
        command.arg("-D").arg(&self.layout.data);
        for setting in config::fixed(&self.layout) {
            command.arg("-c").arg(setting);
        }
        self.server = Some(Process::spawn(&mut command, sort_log_line)?);
        Ok(())
    }

    pub(super) fn prepare_data(&self) -> io::Result<()> {
        // `fsGroup` adds group write at every mount, which the server refuses.
        fs::set_permissions(&self.layout.data, Permissions::from_mode(0o700))
            .map_err(files::naming(&self.layout.data))?;
        // No server is left, and a new container reuses process ids.
        files::remove(&self.layout.data.join("postmaster.pid"))?;
        files::remove(&self.layout.config.with_file_name(format!(".s.PGSQL.{}.lock", super::layout::PORT)))
    }

    fn remove_slots(&self) -> io::Result<()> {
        let slots = fs::read_dir(self.layout.data.join("pg_replslot"))?.flatten();
        let is_ours = |name: &str| name.starts_with(SLOT_PREFIX) || super::import::is_slot(name);
        let mut ours = slots.filter(|slot| is_ours(&slot.file_name().to_string_lossy()));
        ours.try_for_each(|slot| files::remove_tree(&slot.path()))
    }

    pub(super) fn write_config(&mut self, settings: Settings) -> io::Result<()> {
        self.commits_wait &= !settings.standby_names().is_empty();
        self.settings = settings;
        files::create_dir(&self.layout.config)?;
        self.logical.settings = self.logical_settings();
        let mut values = self.values(&self.configuration);
        super::extensions::while_open(&mut values, self.settings.open);
        values.extend(self.logical.settings.iter().map(|(name, value)| ((*name).to_owned(), value.clone())));
        files::write(
            &self.layout.main_config(),
            self.settings.main(&values, &self.environment.incarnation, &self.layout),
        )?;
        files::write(
            &self.layout.hba(),
            self.settings.hba(&self.configuration.parameters, self.layout.agent()),
        )?;
        let altered = self.layout.altered();
        let text = fs::read_to_string(&altered).unwrap_or_default();
        let kept = config::without_own_settings(&text, &self.configuration.parameters);
        if kept == text { Ok(()) } else { files::write(&altered, kept) }
    }

    /// Returns once the server has read the files, and has told its other processes to.
    pub(super) async fn reload(&mut self, settings: Settings) -> Result<()> {
        self.write_config(settings)?;
        let session = self.session().await?;
        let before: String = session.value("SELECT pg_conf_load_time()::text, pg_reload_conf()", &[]).await?;
        timeout(DEADLINE, session.until("SELECT pg_conf_load_time()::text <> $1", &[&before])).await?
    }

    pub(super) async fn session(&mut self) -> Result<&Session> {
        let session = match self.session.take().filter(|session| !session.is_closed()) {
            Some(session) => session,
            None => self.log_in().await?,
        };
        Ok(self.session.insert(session))
    }

    pub(super) fn is_running(&mut self) -> bool {
        self.server.as_mut().is_some_and(|server| server.status().is_none())
    }

    /// Waits until a server that was just started takes connections, or gives up for `limit` without.
    pub(super) async fn answers_within(&mut self, limit: Duration) -> Result<bool> {
        let end = Instant::now() + limit;
        while Instant::now() < end {
            if !self.is_running() {
                return Err(Error::Unexpected(self.bury().await));
            }
            match self.session().await {
                Ok(_) => return Ok(true),
                Err(error) if is_passing(&error) => sleep(Duration::from_millis(50)).await,
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }

    /// Waits until a standby has chosen its timeline and replays. Returns whether it takes connections,
    /// which with many subtransactions open it never does before a primary tells it more.
    pub(super) async fn replays(&mut self) -> Result<bool> {
        while !self.answers_within(HOT_STANDBY_PATIENCE).await? {
            // PostgreSQL 13 tells a client only that it is starting up, so its log has to say how far it is.
            let is_consistent = self.layout.data_major()? == 13
                && self.server.as_ref().is_some_and(Process::has_passed_milestone);
            if self.session().await.is_err_and(|error| {
                is_consistent || error.to_string().contains("not yet accepting connections")
            }) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) async fn stop_server(&mut self, shutdown: Shutdown) -> Result<()> {
        if shutdown == Shutdown::Clean && self.is_running() {
            // While clients are still served, so that the checkpoint of the shutdown has little to do.
            let consumers = self.foreign_senders().await.unwrap_or_default();
            if let Err(error) = self.prepare_to_stop().await {
                tracing::warn!(%error, "shutting down unprepared");
            }
            if timeout(DEADLINE, self.shut_down(&consumers)).await.is_err() {
                tracing::warn!("the server did not shut down in time, and is killed");
            }
        }
        self.kill().await
    }

    async fn prepare_to_stop(&mut self) -> Result<()> {
        // On a new timeline, followers fetch the current segment again from its start.
        self.session().await?.execute("SELECT pg_switch_wal() WHERE NOT pg_is_in_recovery()").await?;
        session::checkpoint(self.layout.agent()).await?;
        let caught_up = "SELECT NOT EXISTS (SELECT FROM pg_stat_replication, pg_control_checkpoint() \
            WHERE state = 'streaming' AND flush_lsn < checkpoint_lsn)";
        timeout(FOLLOWERS_GRACE, self.session().await?.until(caught_up, &[])).await?
    }

    /// The shutdown waits for ever for a logical consumer that confirms nothing.
    async fn foreign_senders(&mut self) -> Result<Vec<i32>> {
        let senders = "SELECT pid FROM pg_stat_replication WHERE NOT starts_with(application_name, $1)";
        self.session().await?.column(senders, &[SLOT_PREFIX]).await
    }

    pub(super) async fn shut_down(&mut self, consumers: &[i32]) {
        // An upgrade needs every replica to have the last checkpoint.
        let awaits_followers = self.upgrades.is_quiesced();
        let Some(server) = &mut self.server else { return };
        server.signal(Signal::INT);
        let mut checkpointed = false;
        while timeout(FOLLOWERS_GRACE, server.wait()).await.is_err() && !checkpointed {
            for sender in consumers.iter().copied().filter_map(Pid::from_raw) {
                let _ = kill_process(sender, Signal::TERM);
            }
            checkpointed = !awaits_followers
                && Control::read(&self.layout.data).is_ok_and(|control| control.is_shut_down);
        }
    }

    /// A killed backend tells its client nothing, whereas a cancelled one would report a commit.
    pub(super) async fn kill(&mut self) -> Result<()> {
        (self.session, self.server, self.provisioning) = (None, None, None);
        self.logical.stop();
        self.upgrades.server_ended();
        self.imports = Default::default();
        Ok(timeout(DEADLINE, process::kill_all(&self.layout.postgres)).await??)
    }

    /// Clears up after a server that ended by itself, and says how it did.
    pub(super) async fn bury(&mut self) -> String {
        let server = self.server.take();
        self.settings.open = false;
        while let Err(error) = self.kill().await {
            tracing::warn!(%error, "the server's children have not all ended");
            sleep(Duration::from_secs(1)).await;
        }
        let words = process::last_words(server).await;
        self.has_new_tablespace = tablespaces::provide(&words)
            .inspect_err(|error| tracing::warn!(%error, "could not make a tablespace's folder"))
            .unwrap_or(false);
        words
    }
}

/// Whether a call failed only because the server is starting or stopping, or because somebody
/// ended or cancelled the session. That says nothing against the server; the next call will.
pub fn is_passing(error: &Error) -> bool {
    let passing = [SqlState::CANNOT_CONNECT_NOW, SqlState::ADMIN_SHUTDOWN, SqlState::QUERY_CANCELED];
    matches!(error, Error::Sql(error) if error.code().is_none_or(|code| passing.contains(code)))
}

/// Status may quote the server's own lines, but never a session's, which hold users' SQL.
fn sort_log_line(line: &str) -> Line {
    let message = line.split_once("] ").map_or(line, |(_, message)| message);
    let is_own =
        ["LOG:", "FATAL:", "PANIC:", "HINT:", "postgres:"].iter().any(|level| message.starts_with(level));
    let follows_any_failure = AFTER_A_FAILURE.iter().any(|words| message.ends_with(words));
    match is_own && !follows_any_failure && !line.starts_with('\t') {
        true if message.contains(IS_CONSISTENT) => Line::Milestone,
        true => Line::Evidence,
        false => Line::Log,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_statements_never_become_evidence() {
        let is_evidence = |line| matches!(sort_log_line(line), Line::Evidence);
        assert!(is_evidence("2026-01-01 00:00:00.000 UTC [7] PANIC:  could not write to file"));
        assert!(!is_evidence(
            "2026-01-01 00:00:00.000 UTC [9] app@shop STATEMENT:  ALTER ROLE x PASSWORD 'y'"
        ));
        assert!(!is_evidence(
            "2026-01-01 00:00:00.000 UTC [7] DETAIL:  Failed process was running: SELECT 'y'"
        ));
        assert!(!is_evidence("\tarray[1] LOG: continued statement"));
    }
}
