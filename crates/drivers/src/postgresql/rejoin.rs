//! Making a member's data a prefix of the primary's: by checking, by rewinding, or by copying.

use std::time::Duration;

use ballast_model::{Password, Position, Progress};
use ballast_protocol::appointed::{History, Upstream};

use super::{
    Error, Postgresql, Result,
    config::{FOR_RECOVERY, conninfo, slot_name},
    control::Control,
    session::Session,
    upstream::replication_password,
};
use crate::{
    Context, Server, files,
    process::{Line, Process},
};

/// A rewound server that neither opens nor streams for this long never will.
const REWOUND_PATIENCE: Duration = Duration::from_secs(60);

impl Postgresql {
    pub(super) async fn compare(
        &mut self,
        upstream: &Upstream,
        end: Position,
        context: &Context,
    ) -> Result<History> {
        let primary = self.reach(upstream, context).await?;
        let (theirs, ours) = (primary.system_identifier, Control::read(&self.layout.data)?.system_identifier);
        if theirs != ours {
            return Err(Error::Unexpected(format!(
                "the primary's system identifier is {theirs}, and this volume's is {ours}"
            )));
        }
        if !primary.history.contains(end) {
            return Ok(History::Diverged);
        }
        if end.offset > primary.flushed {
            return Ok(History::Ahead);
        }
        if end.offset < primary.oldest {
            return Ok(History::TooOld);
        }
        // A primary that was itself copied lacks the files of earlier timelines, which a receiver would ask for.
        if primary.history.store(&self.layout.wal, end.epoch)? {
            self.kill().await?;
        }
        Ok(History::Continues)
    }

    pub(super) async fn copy(&mut self, upstream: &Upstream, context: &Context) -> Result<()> {
        // Nothing is erased until the primary has answered.
        self.reach(upstream, context).await?;
        self.before_copy(context).await?;
        let (target, slot) =
            (conninfo(upstream.address, context.primary_has_tls), slot_name(&self.environment.incarnation));
        self.base_backup(&["--dbname", &target, "--slot", &slot], replication_password(context)?, context)
            .await?;
        self.mark_whole().await
    }

    pub(super) async fn base_backup(
        &mut self,
        from: &[&str],
        password: &Password,
        context: &Context,
    ) -> Result<()> {
        self.clear_data().await?;
        let (mut progress_so_far, room) =
            (context.progress.subscribe(), context.configuration.sizes.volume_bytes);
        let mut command = self.layout.command("pg_basebackup");
        command.arg("--pgdata").arg(&self.layout.data).env("PGPASSWORD", password.expose()).args(from);
        command.args([
            "--wal-method=stream",
            "--checkpoint=fast",
            "--progress",
            "--no-manifest",
            "--no-sync",
            "--no-password",
        ]);
        let progress = context.progress.clone();
        let sort = move |line: &str| match parse_progress(line) {
            Some(now) => {
                progress.send_replace(now);
                Line::Drop
            }
            None => Line::Evidence,
        };
        // Otherwise the primary would send all that fits, again and again.
        let is_too_large = async {
            progress_so_far.changed().await?;
            progress_so_far.wait_for(|it| it.total_bytes > room).await.map(|it| it.total_bytes >> 20)
        };
        tokio::select! {
                    outcome = Process::spawn(&mut command, sort)?.finish("") => Ok(outcome?),
                    Ok(needed) = is_too_large => Err(Error::Unexpected(format!("No space left: the primary has {needed} MiB"))),
        }
    }

    /// If this fails once it has begun, the data is left marked incomplete, and so is copied afresh.
    pub(super) async fn rewind(&mut self, upstream: &Upstream, context: &Context) -> Result<()> {
        self.reach(upstream, context).await?;
        let primary =
            Session::remote(upstream.address, replication_password(context)?, context.primary_has_tls)
                .await?;
        primary
            .until(
                "SELECT timeline_id::text = $1 FROM pg_control_checkpoint()",
                &[&upstream.epoch.to_string()],
            )
            .await?;
        self.kill().await?;
        self.discard()?;
        self.prepare_data()?;
        files::remove(&self.layout.standby_signal())?;
        let [_, _, prepared, _] = Control::read(&self.layout.data)?.capacities;
        let prepared = format!("max_prepared_transactions={prepared}");
        // Finishes crash recovery, keeping the log that the rewind reads.
        let mut settings = vec!["wal_keep_size=1TB", "shared_buffers=16MB", &prepared];
        settings.extend(self.layout.has_syncfs().then_some("recovery_init_sync_method=syncfs"));
        let mut recover = self.layout.single_user(&[&settings[..], &FOR_RECOVERY].concat());
        Process::spawn(recover.envs(self.layout.passwd_entry()?), |_| Line::Evidence)?.finish("").await?;
        let mut rewind = self.layout.command("pg_rewind");
        rewind
            .arg("--target-pgdata")
            .arg(&self.layout.data)
            .env("PGPASSWORD", replication_password(context)?.expose());
        rewind.args([
            "--source-server",
            &conninfo(upstream.address, context.primary_has_tls),
            "--no-ensure-shutdown",
            "--no-sync",
        ]);
        Process::spawn(&mut rewind, |_| Line::Evidence)?.finish("").await?;
        // The data is whole only when it has replayed up to where the primary was.
        self.follow(upstream, context).await?;
        let slot = slot_name(&self.environment.incarnation);
        while !self.answers_within(REWOUND_PATIENCE).await? {
            if !primary
                .value::<bool>("SELECT active FROM pg_replication_slots WHERE slot_name = $1", &[&slot])
                .await?
            {
                return Err(Error::Unexpected(
                    "after the rewind, the server could not stream from the primary".into(),
                ));
            }
        }
        self.mark_whole().await
    }
}

/// From a line such as ` 1024/23456 kB (4%), 0/1 tablespace`.
pub(super) fn parse_progress(line: &str) -> Option<Progress> {
    let (done, total) = line.trim_start().split_once(" kB")?.0.split_once('/')?;
    Some(Progress {
        done_bytes: done.parse::<u64>().ok()? << 10,
        total_bytes: total.parse::<u64>().ok()? << 10,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_lines_are_told_from_errors() {
        assert_eq!(
            parse_progress("  12/2048 kB (0%), 0/1 tablespace"),
            Some(Progress { done_bytes: 12 << 10, total_bytes: 2 << 20 })
        );
        assert_eq!(parse_progress("pg_basebackup: error: could not write 8/9 kB"), None);
    }
}
