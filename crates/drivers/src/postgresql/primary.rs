//! Becoming and being primary.

use std::{collections::BTreeSet, time::Duration};

use ballast_model::Incarnation;
use ballast_protocol::appointed::Acks;
use rustix::process::{Signal, kill_process};
use tokio::time::{sleep, timeout};

use super::{
    Error, Postgresql, Result,
    config::{SLOT_PREFIX, Settings, follower_name, slot_name},
    control::Control,
    session::{self, DEADLINE},
    timelines::Timelines,
};
use crate::{
    files,
    process::{self, Process},
};

/// Keeps the checkpoint that follows a promotion out of the way of the first commits.
const CHECKPOINT_DELAY: Duration = Duration::from_secs(2);

impl Postgresql {
    /// Returns whether it started as primary.
    pub(super) async fn start_to_lead(&mut self, acks: &Acks) -> Result<bool> {
        self.kill().await?;
        let was_primary = Control::read(&self.layout.data)?.checkpoint_timeline == acks.epoch
            || (Timelines::read(&self.layout.wal)?.tip == acks.epoch
                && self.locate().await?.epoch == acks.epoch);
        self.start(Settings { acks: was_primary.then(|| acks.clone()), ..Settings::default() }).await?;
        Ok(was_primary)
    }

    pub(super) async fn promote(&mut self, acks: &Acks) -> Result<u64> {
        let end = self.locate().await?;
        let history = Timelines::read(&self.layout.wal)?.up_to(end.epoch);
        if history.store(&self.layout.wal, end.epoch)? {
            self.start(Settings::default()).await?;
        }
        let takes_connections = self.replays().await?;
        history.fill(&self.layout.wal, end.epoch, acks.epoch)?;
        let leading = Settings { acks: Some(acks.clone()), ..Settings::default() };
        if takes_connections {
            self.promote_by_query(leading).await?
        } else {
            self.promote_by_signal(leading).await?
        }
        self.retain(&acks.from).await?;
        self.session().await?.until("SELECT NOT pg_is_in_recovery()", &[]).await?;
        self.skip_past_consumers().await?;
        // Until this checkpoint, `pg_rewind` before version 16 takes the server to be on its old timeline.
        let user = self.layout.agent();
        tokio::spawn(async move {
            sleep(CHECKPOINT_DELAY).await;
            session::checkpoint(user)
                .await
                .inspect_err(|error| tracing::warn!(%error, "could not checkpoint after promotion"))
        });
        self.confirm(acks).await
    }

    async fn promote_by_query(&mut self, leading: Settings) -> Result<()> {
        self.reload(leading).await?;
        // Readers can hold up replay, and replay must finish first.
        let end_sessions = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
                            WHERE backend_type IN ('client backend', 'walsender') AND pid <> pg_backend_pid()";
        let promote = format!("{end_sessions}; SELECT pg_wal_replay_resume(); SELECT pg_promote(false)");
        self.session().await?.execute(&promote).await
    }

    async fn promote_by_signal(&mut self, leading: Settings) -> Result<()> {
        files::write(&self.layout.data.join("promote"), "")?;
        self.server.iter().for_each(|server| server.signal(Signal::USR1));
        while !self.answers_within(DEADLINE).await? {}
        self.reload(leading).await
    }

    pub(super) async fn await_acks(&mut self, acks: &Acks) -> Result<u64> {
        self.reload(Settings { acks: Some(acks.clone()), ..self.settings.clone() }).await?;
        self.confirm(acks).await
    }

    /// A reload only asks. This waits until every process that takes part in a commit has obeyed.
    async fn confirm(&mut self, acks: &Acks) -> Result<u64> {
        if acks.copies > 0 && !self.commits_wait {
            session::checkpoint(self.layout.agent()).await?;
            self.commits_wait = true;
        }
        let wanted = self.settings.standby_names();
        let session = self.session().await?;
        let in_force: String =
            session.value("SELECT current_setting('synchronous_standby_names')", &[]).await?;
        if in_force != wanted {
            return Err(Error::Unexpected(format!(
                "synchronous_standby_names is {in_force:?}, not {wanted:?}"
            )));
        }
        let counted: Vec<String> =
            acks.from.iter().map(|follower| follower_name(acks.epoch, follower)).collect();
        let none_else_counts = "SELECT NOT EXISTS (SELECT FROM pg_stat_replication \
            WHERE sync_priority > 0 AND application_name <> ALL (string_to_array($1, ',')))";
        timeout(DEADLINE, session.until(none_else_counts, &[&counted.join(",")])).await??;
        match session.write_position().await? {
            (timeline, offset) if timeline == acks.epoch => Ok(offset),
            (timeline, _) => {
                Err(Error::Unexpected(format!("it writes timeline {timeline} in epoch {}", acks.epoch)))
            }
        }
    }

    pub(super) async fn open(&mut self) -> Result<()> {
        if self.settings.acks.is_some() {
            self.drop_unproven_slots().await?;
        }
        self.reload(Settings { open: true, ..self.settings.clone() }).await
    }

    /// Returns once no user's statement can run.
    pub(super) async fn close_to_clients(&mut self) -> Result<()> {
        self.provisioning = None;
        self.reload(Settings { open: false, ..self.settings.clone() }).await?;
        // A process that is still authenticating goes by the old rules, and the server does not list it yet.
        let (running, postmaster) =
            (process::running(&self.layout.postgres)?, self.server.as_ref().and_then(Process::pid));
        let session = self.session().await?;
        let listed: Vec<i32> = session.column("SELECT pid FROM pg_stat_activity", &[]).await?;
        for pid in
            running.into_iter().filter(|it| Some(*it) != postmaster && !listed.contains(&it.as_raw_pid()))
        {
            let _ = kill_process(pid, Signal::TERM);
        }
        session.end_clients().await
    }

    /// A slot whose log has been given up is made anew; its member finds out by comparing histories.
    pub(super) async fn retain(&mut self, members: &BTreeSet<Incarnation>) -> Result<()> {
        let names = members.iter().map(slot_name).collect::<Vec<_>>().join(",");
        let session = self.session().await?;
        let unwanted = "FROM pg_replication_slots WHERE starts_with(slot_name, $2) \
            AND (slot_name <> ALL (string_to_array($1, ',')) OR wal_status = 'lost')";
        let holders = format!("SELECT active_pid {unwanted} AND active_pid IS NOT NULL");
        session.end_slot_holders(&holders, &[&names, SLOT_PREFIX]).await?;
        let drop = format!("SELECT pg_drop_replication_slot(slot_name)::text {unwanted}");
        session.rows(&drop, &[&names, SLOT_PREFIX]).await?;
        let create = "SELECT pg_create_physical_replication_slot(name, true)::text FROM unnest(string_to_array($1, ',')) name \
            WHERE name NOT IN (SELECT slot_name FROM pg_replication_slots)";
        session.rows(create, &[&names]).await?;
        self.slots = members.clone();
        Ok(())
    }
}
