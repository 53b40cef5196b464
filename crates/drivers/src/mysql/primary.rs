//! Becoming primary, and ceasing to be.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    time::Duration,
};

use ballast_model::{Epoch, Incarnation};
use ballast_protocol::appointed::Acks;
use tokio::time::{Instant, timeout};

use super::{
    Mysql, Result, acks, assignment, client_gate,
    contact::Contact,
    followers::Poller,
    grant_tables::GrantTables,
    gtid::Gtids,
    history::{Marker, Markers},
    load::Loads,
    replication_accounts,
    server::Role,
    session::{Session, pause},
    standby::{self, Replica},
    unexpected,
};
use crate::{Context, files, task::Task};

/// In a switchover, the primary waits this long for followers, which may be dead, to have its whole log.
const FOLLOWERS_GRACE: Duration = Duration::from_millis(500);
/// An applier that holds the first half of a transaction would wait a minute for the rest.
const APPLIER_PATIENCE: Duration = Duration::from_millis(50);

/// What the agent keeps in memory while its server is primary.
#[derive(Default)]
pub struct PrimaryState {
    /// Absent while they are being changed.
    pub acks: Option<Acks>,
    /// By the thread that sends each follower the log.
    pub pollers: BTreeMap<u64, Poller>,
    /// The members that have held the whole log at some time.
    pub caught_up: BTreeSet<Incarnation>,
    /// While a commit holds up the replica that it waits for: how many were executed, and since when.
    pub jam: Option<(u64, Instant)>,
    /// The managed accounts when nothing was wrong with them. Comparing with this checks no password, which is slow.
    pub verified: Option<GrantTables>,
    /// The scheduled events that do not run, because nobody knows whether they should.
    pub undecided_events: Vec<String>,
    pub noting: Option<Task>,
    pub loads: Loads,
    pub import: super::import::Importing,
    /// How many replicas outside the group each commit waits for, besides the synchronous replicas.
    pub foreign_replicas: usize,
}

/// A commit that waits for a replica is in the log, but is not yet among the executed.
pub async fn written(session: &Session) -> Result<Gtids> {
    let waiting: Gtids = session.value("@@global.gtid_owned").await?;
    Ok(waiting.with(&session.value("@@global.gtid_executed").await?))
}

impl Mysql {
    pub(super) fn primary_state(&mut self) -> Result<&mut PrimaryState> {
        match &mut self.server()?.role {
            Role::Primary(primary_state) => Ok(primary_state),
            Role::Parked | Role::Standby => Err(unexpected("the server is not primary")),
        }
    }

    /// Returns whether it is primary. It is read-only until it opens, so no commit can come before the acks.
    pub(super) async fn start_to_lead(&mut self, acks: &Acks, context: &Context) -> Result<bool> {
        let was_primary = self.has_led(acks.epoch);
        self.take_up(context).await?.role =
            if was_primary { Role::Primary(Box::default()) } else { Role::Standby };
        Ok(was_primary)
    }

    fn has_led(&self, epoch: Epoch) -> bool {
        fs::read_to_string(&self.layout.led).is_ok_and(|text| text == epoch.to_string())
    }

    pub(super) async fn promote(&mut self, acks: &Acks, context: &Context) -> Result<u64> {
        // Readers can hold up the applier, and that must finish first.
        self.close().await?;
        let sessions = self.sessions().await?;
        acks::stop_waiting(&sessions).await?;
        if Replica::read(&sessions.watch).await?.is_some() {
            sessions.work.run(["STOP REPLICA IO_THREAD FOR CHANNEL ''", standby::APPLY]).await?;
            let started = Instant::now();
            while let Some(replica) = Replica::read(&sessions.watch).await?.filter(|it| !it.has_applied_all())
            {
                replica.check_applier()?;
                pause(started).await;
            }
            let stop = (&sessions.work, "STOP REPLICA FOR CHANNEL ''");
            client_gate::hurry(stop, (&sessions.watch, APPLIER_PATIENCE), |it| {
                it.user == client_gate::SYSTEM_USER
            })
            .await?;
            sessions.work.run(["RESET REPLICA ALL FOR CHANNEL ''"]).await?;
        }
        sessions.work.run(["SET GLOBAL super_read_only = OFF"]).await?;
        self.mark(acks.epoch, Markers::of(&assignment(context)?.lineage)).await?;
        let server = self.server()?;
        (server.role, server.link) = (Role::Primary(Box::default()), None);
        self.await_acks(acks, context).await
    }

    /// Commits may not be waiting for anyone.
    pub(super) async fn mark(&mut self, epoch: Epoch, markers: Markers) -> Result<()> {
        let sessions = self.sessions().await?;
        let marker = Marker::new(epoch, sessions.uuid);
        match markers.latest(&written(&sessions.watch).await?) {
            Some(latest) if latest == marker => return Ok(()),
            Some(latest) if latest.epoch >= epoch => {
                return Err(unexpected(format!(
                    "it is to begin epoch {epoch}, and holds epoch {}",
                    latest.epoch
                )));
            }
            _ => {}
        }
        // Numbered by the time, so that one written again is not taken for the first.
        let number = jiff::Timestamp::now().as_second().max(1);
        let name = format!("SET gtid_next = '{}:{number}'", markers.uuid(marker));
        client_gate::unguarded(&sessions, self.server()?.new_session().await?.run([&name, "BEGIN", "COMMIT"]))
            .await
    }

    /// MySQL keeps its log for nobody in particular, so this only lets them log in.
    pub(super) async fn retain(&mut self, members: &BTreeSet<Incarnation>, context: &Context) -> Result<()> {
        let (sessions, epoch) = (self.sessions().await?, assignment(context)?.epoch());
        replication_accounts::withdraw(&sessions, |replication_account| {
            !replication_account.acknowledges && !members.contains(&replication_account.member)
        })
        .await?;
        replication_accounts::provide(
            &sessions,
            &replication_accounts::all(members, epoch, false),
            &self.server()?.peer_hash,
        )
        .await?;
        // Not a part of the promotion, where it would cost time: without it the server is promoted again.
        if !self.has_led(epoch) {
            files::write(&self.layout.led, epoch.to_string())?;
        }
        Ok(())
    }

    /// Parks a primary. Clients' sockets are closed first, and the guard against writes then waits
    /// for the commits that are under way.
    pub(super) async fn step_down(&mut self, context: &Context) -> Result<()> {
        if !matches!(self.server()?.contact(), Contact::Made(_)) {
            return Err(unexpected("the server does not answer"));
        }
        let was_open = self.server()?.is_open;
        self.primary_state()?.import = Default::default();
        let sessions = self.sessions().await?;
        self.notice_load(&sessions).await?;
        self.close().await?;
        if was_open && let Err(error) = self.note_events(&sessions).await {
            tracing::warn!(%error, "could not note which events are enabled");
        }
        // A user may have made it the replica of another server, and the guard does not stop an applier.
        sessions.work.run(["STOP REPLICA", "SET GLOBAL super_read_only = ON"]).await?;
        client_gate::evict_clients(&sessions).await?;
        let (written, started) = (written(&sessions.watch).await?, Instant::now());
        let handed_over = async {
            loop {
                let statuses =
                    self.poll_followers(&client_gate::threads(&sessions.watch).await?, context).await?;
                if statuses.iter().all(|it| it.holds(&written)) {
                    return Result::Ok(());
                }
                pause(started).await;
            }
        };
        timeout(FOLLOWERS_GRACE, handed_over).await.unwrap_or(Ok(()))?;
        acks::stop_waiting(&sessions).await?;
        self.server()?.role = Role::Parked;
        Ok(())
    }
}
