//! Whom a primary's commits wait for.

use std::time::Duration;

use ballast_protocol::appointed::Acks;
use tokio::time::{Instant, timeout};

use super::{
    Mysql, Result, assignment,
    client_gate::{self, Thread},
    config::ACK_TIMEOUT,
    contact::Sessions,
    history::Markers,
    primary,
    replication_accounts::{self, ReplicationAccount},
    session::{DEADLINE, Session, pause},
    unexpected,
};
use crate::Context;

/// How long a primary that was alone lets its new synchronous replicas log in again before commits wait
/// for them.
const SEATING: Duration = Duration::from_secs(2);

pub struct SemiSync {
    is_enabled: bool,
    /// It has not given up waiting.
    is_on: bool,
    /// It never would.
    is_strict: bool,
    copies: usize,
    /// How many replicas acknowledge.
    pub clients: usize,
}

impl SemiSync {
    pub async fn read(session: &Session) -> Result<Self> {
        let settings = format!(
            "SELECT @@rpl_semi_sync_source_enabled AS enabled, @@rpl_semi_sync_source_wait_for_replica_count AS copies, \
             @@rpl_semi_sync_source_timeout = {ACK_TIMEOUT} AND @@rpl_semi_sync_source_wait_no_replica \
             AND @@rpl_semi_sync_source_wait_point = 'AFTER_SYNC' AND @@sync_binlog = 1 \
             AND @@innodb_flush_log_at_trx_commit = 1 AS strict"
        );
        let settings = session.row(&settings).await?;
        let (mut is_on, mut clients) = (false, 0);
        for row in session.rows("SHOW GLOBAL STATUS LIKE 'Rpl\\_semi\\_sync\\_source\\_%'").await? {
            is_on |= row.is("Variable_name", "Rpl_semi_sync_source_status")? && row.is("Value", "ON")?;
            if row.is("Variable_name", "Rpl_semi_sync_source_clients")? {
                clients = row.get("Value")?;
            }
        }
        let (is_enabled, is_strict) = (settings.is("enabled", "1")?, settings.is("strict", "1")?);
        Ok(Self { is_enabled, is_on, is_strict, copies: settings.get("copies")?, clients })
    }

    pub fn is_as(&self, acks: &Acks, foreign_replicas: usize) -> bool {
        self.is_strict
            && if acks.copies == 0 {
                !self.is_enabled
            } else {
                self.is_on && self.copies == acks.copies + foreign_replicas
            }
    }

    /// How many replicas acknowledge that are no members, such as one that a user has set up. The server counts
    /// anybody's acknowledgement, so a commit has to wait for all of those too.
    pub fn foreign_replicas(&self, threads: &[Thread]) -> usize {
        let senders =
            threads.iter().filter(|it| it.sends_log() && ReplicationAccount::of(&it.user).is_none()).count();
        let own = threads.iter().filter(|it| acknowledges(it) && (it.sends_log() || it.is_killed())).count();
        self.clients.saturating_sub(own).min(senders)
    }
}

fn acknowledges(thread: &Thread) -> bool {
    ReplicationAccount::of(&thread.user).is_some_and(|replication_account| replication_account.acknowledges)
}

pub fn is_allowed(replication_account: &ReplicationAccount, acks: &Acks) -> bool {
    replication_account.epoch == acks.epoch
        && (!replication_account.acknowledges
            || (acks.copies > 0 && acks.from.contains(&replication_account.member)))
}

/// Lets every waiting commit go. The statement waits up to a second for the thread that reads
/// acknowledgements, unless a socket's closing wakes that.
pub async fn stop_waiting(sessions: &Sessions) -> Result<()> {
    let switch_off = (&sessions.watch, "SET GLOBAL rpl_semi_sync_source_enabled = OFF");
    client_gate::hurry(switch_off, (&sessions.work, Duration::from_millis(10)), acknowledges).await
}

impl Mysql {
    /// Those who may not count go first and newcomers come last, so that at each moment a commit
    /// satisfies the old quorum or the new.
    pub(super) async fn await_acks(&mut self, acks: &Acks, context: &Context) -> Result<u64> {
        let (sessions, assignment) = (self.sessions().await?, assignment(context)?);
        let (markers, hash) = (Markers::of(&assignment.lineage), self.server()?.peer_hash.clone());
        let was_alone = self.primary_state()?.acks.take().is_some_and(|before| before.copies == 0);
        let before = SemiSync::read(&sessions.watch).await?;
        if before.is_enabled && (acks.copies == 0 || !before.is_on) {
            stop_waiting(&sessions).await?;
        }
        let foreign_replicas = if acks.copies == 0 {
            0
        } else {
            before.foreign_replicas(&client_gate::threads(&sessions.watch).await?)
        };
        replication_accounts::withdraw(&sessions, |replication_account| {
            !is_allowed(replication_account, acks)
        })
        .await?;
        // The server remembers a departed replica's last acknowledgement, and would count it with a newcomer's.
        let has_enough = (1..=acks.from.len()).contains(&acks.copies);
        if before.is_on && before.copies > 1 && has_enough {
            timeout(DEADLINE, self.until_held(acks, context)).await??;
        }
        // For the same reason the count must not fall while no synchronous replica holds the waiting commits.
        let copies = if has_enough {
            acks.copies
        } else {
            acks.copies.max(before.copies.saturating_sub(foreign_replicas))
        };
        let count = copies + foreign_replicas;
        let settings = format!(
            "SET GLOBAL rpl_semi_sync_source_timeout = {ACK_TIMEOUT}, rpl_semi_sync_source_wait_no_replica = ON, \
             rpl_semi_sync_source_wait_point = AFTER_SYNC, rpl_semi_sync_source_wait_for_replica_count = {count}, \
             sync_binlog = 1, innodb_flush_log_at_trx_commit = 1"
        );
        sessions.watch.run([settings]).await?;
        self.primary_state()?.foreign_replicas = foreign_replicas;
        replication_accounts::provide(
            &sessions,
            &replication_accounts::wanted(assignment, &self.environment.incarnation, acks),
            &hash,
        )
        .await?;
        if acks.copies > 0 {
            let started = Instant::now();
            while was_alone
                && has_enough
                && started.elapsed() < SEATING
                && SemiSync::read(&sessions.watch).await?.clients < acks.copies + foreign_replicas
            {
                pause(started).await;
            }
            sessions.watch.run(["SET GLOBAL rpl_semi_sync_source_enabled = ON"]).await?;
        } else {
            // Somebody may have reset the GTIDs, as is common before a dump is loaded.
            self.mark(acks.epoch, markers).await?;
        }
        let in_force = Acks { copies: if acks.copies == 0 { 0 } else { copies }, ..acks.clone() };
        if !SemiSync::read(&sessions.watch).await?.is_as(&in_force, foreign_replicas) {
            return Err(unexpected("semi-synchronous replication is not as it was just set"));
        }
        let end = markers.position(&primary::written(&sessions.watch).await?, sessions.uuid);
        if end.epoch != acks.epoch {
            return Err(unexpected(format!("its GTIDs have been reset: they lack epoch {}", acks.epoch)));
        }
        self.primary_state()?.acks = Some(in_force);
        Ok(end.offset)
    }

    /// Fails if a commit would have to wait for a replica that is not there.
    pub(super) async fn check_acknowledgers(&mut self, sessions: &Sessions) -> Result<()> {
        let acknowledging = SemiSync::read(&sessions.watch).await?.clients;
        let primary_state = self.primary_state()?;
        match primary_state
            .acks
            .as_ref()
            .is_some_and(|acks| acknowledging >= acks.copies + primary_state.foreign_replicas)
        {
            true => Ok(()),
            false => Err(unexpected("the change waits for a replica that can acknowledge it")),
        }
    }

    /// Waits until enough of these synchronous replicas hold all that is written now.
    async fn until_held(&mut self, acks: &Acks, context: &Context) -> Result<()> {
        let (watch, started) = (self.sessions().await?.watch, Instant::now());
        let written = primary::written(&watch).await?;
        loop {
            let statuses = self.poll_followers(&client_gate::threads(&watch).await?, context).await?;
            let holders = statuses
                .iter()
                .filter(|it| acks.from.contains(&it.replication_account.member) && it.keeps(&written));
            if holders.count() >= acks.copies {
                return Ok(());
            }
            pause(started).await;
        }
    }
}
