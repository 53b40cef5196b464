//! Following a primary, and ceasing to.

use std::time::Duration;

use ballast_model::Position;
use ballast_protocol::{
    GroupPhase,
    appointed::{History, Upstream},
    member::Configuration,
};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Mysql, Result, assignment,
    contact::Sessions,
    gtid::Gtids,
    history::Markers,
    layout::ADMIN_PORT,
    logs,
    replication_accounts::ReplicationAccount,
    server::Role,
    session::{DEADLINE, Session, literal},
    unexpected,
    upstream::is_to_acknowledge,
};
use crate::{Context, blocking, tls};

pub const APPLY: &str = "START REPLICA SQL_THREAD FOR CHANNEL ''";
const STOP_RECEIVING: &str = "STOP REPLICA IO_THREAD FOR CHANNEL ''";
/// A receiver that is connecting to a dead machine is slow to stop. An election is better served by a restart.
const IN_AN_ELECTION: Duration = Duration::from_secs(2);
/// The primary may hear of a change of synchronous replicas a little later than this member.
const ACCOUNT_PATIENCE: Duration = Duration::from_secs(2);
/// For a replica that does not acknowledge. Syncing each event, it would never catch up with a busy primary.
const EVENTS_BETWEEN_SYNCS: u32 = 10_000;
const UNREADABLE_RELAY_LOG: u16 = 1872;
const BETWEEN_VISITS: Duration = Duration::from_millis(25);

/// The applier's errors that mean other data than the primary's, or a damaged relay log.
const NEEDS_COPY: [u16; 19] = [
    1007, 1008, 1032, 1049, 1050, 1051, 1054, 1060, 1061, 1062, 1091, 1146, 1396, 1451, 1452, 1594, 1677,
    13121, 13146,
];

#[derive(Clone)]
pub struct Link {
    pub upstream: Upstream,
    pub replication_account: ReplicationAccount,
    /// What the primary is known to have had too. Whatever else is executed here is errant.
    pub known_upstream: Gtids,
}

/// From `SHOW REPLICA STATUS`.
#[derive(Clone)]
pub struct Replica {
    pub source: String,
    authorities: String,
    by_gtid: bool,
    /// It is receiving, or trying to.
    has_receiver: bool,
    pub is_receiving: bool,
    pub is_applying: bool,
    applier_error: (u16, String),
    /// Whole transactions in the relay log, which a replica that acknowledges syncs before they count.
    pub received: Gtids,
    pub executed: Gtids,
    pub seconds_behind: u64,
    pub unapplied_bytes: u64,
    relay_log_bytes: u64,
}

impl Replica {
    pub async fn read(session: &Session) -> Result<Option<Self>> {
        let rows = session.rows("SHOW REPLICA STATUS").await?;
        let Some(row) = rows.iter().find(|row| row.is("Channel_Name", "").unwrap_or(false)) else {
            return Ok(None);
        };
        let is_in_one_file = row.bytes("Source_Log_File")? == row.bytes("Relay_Source_Log_File")?;
        let in_file = row.get::<u64>("Read_Source_Log_Pos")?.saturating_sub(row.get("Exec_Source_Log_Pos")?);
        Ok(Some(Self {
            source: row.get("Source_Host")?,
            authorities: row.get("Source_SSL_CA_File")?,
            by_gtid: row.is("Auto_Position", "1")?,
            has_receiver: !row.is("Replica_IO_Running", "No")?,
            is_receiving: row.is("Replica_IO_Running", "Yes")? && !row.is("Source_Log_File", "")?,
            is_applying: row.is("Replica_SQL_Running", "Yes")?,
            applier_error: (row.get("Last_SQL_Errno")?, row.get("Last_SQL_Error")?),
            received: row.get("Retrieved_Gtid_Set")?,
            executed: row.get("Executed_Gtid_Set")?,
            seconds_behind: row.get("Seconds_Behind_Source").unwrap_or(0),
            unapplied_bytes: if is_in_one_file { in_file } else { row.get("Relay_Log_Space")? },
            relay_log_bytes: row.get("Relay_Log_Space")?,
        }))
    }

    pub fn held(&self) -> Gtids {
        self.executed.with(&self.received)
    }

    pub fn has_applied_all(&self) -> bool {
        self.executed.contains(&self.received)
    }

    pub fn check_applier(&self) -> Result<()> {
        let (code, words) = &self.applier_error;
        if self.is_applying {
            Ok(())
        } else {
            Err(unexpected(format!("the applier has stopped: ERROR {code}: {words}")))
        }
    }
}

/// The file to verify the primary by. It is empty if that cannot be done.
pub fn primarys_authorities(context: &Context) -> String {
    tls::authorities().filter(|_| context.primary_has_tls).unwrap_or_default()
}

async fn held(session: &Session) -> Result<Gtids> {
    match Replica::read(session).await? {
        Some(replica) => Ok(replica.held()),
        None => session.value("@@global.gtid_executed").await,
    }
}

impl Mysql {
    /// Only the server can say what it holds, so a stopped one is started and left parked.
    async fn wake(&mut self, context: &Context) -> Result<Sessions> {
        let is_there =
            self.server.as_mut().is_some_and(|it| !matches!(it.role, Role::Parked) || it.is_running());
        if !is_there {
            let accepted = &assignment(context)?.settings.accepted;
            self.boot(&context.configuration, context).await?;
            if *accepted != context.configuration.parameters && self.sessions().await.is_err() {
                let proven = Configuration { parameters: accepted.clone(), ..context.configuration.clone() };
                self.boot(&proven, context).await?;
                self.server()?.is_stand_in = true;
            }
        }
        self.sessions().await
    }

    pub(super) async fn locate(&mut self, context: &Context) -> Result<Position> {
        let outcome = async {
            let sessions = self.wake(context).await?;
            self.end_load(&sessions).await?;
            match Replica::read(&sessions.watch).await? {
                Some(it) if it.has_receiver => self.detach(context).await?,
                // This fails if the server could not read its relay log, and so does not count it.
                Some(it) if !it.is_applying && it.applier_error.0 == 0 => {
                    match sessions.work.run([APPLY]).await {
                        Err(error)
                            if error.code() == Some(UNREADABLE_RELAY_LOG)
                                && !self.is_relied_on(context)? =>
                        {
                            sessions.work.run(["RESET REPLICA ALL"]).await?
                        }
                        outcome => outcome?,
                    }
                }
                _ => {}
            }
            Ok(Markers::of(&assignment(context)?.lineage)
                .position(&held(&sessions.watch).await?, sessions.uuid))
        };
        let outcome = outcome.await;
        self.unless_hung(outcome).await
    }

    /// Whether an election may count on what it holds.
    fn is_relied_on(&self, context: &Context) -> Result<bool> {
        let assignment = assignment(context)?;
        let mut holders =
            assignment.appointed().into_iter().flat_map(|it| it.quorum_members().chain([&it.primary]));
        Ok(holders.any(|it| it.incarnation == self.environment.incarnation))
    }

    /// Nobody probes a parked server, so one that fails a step of its own is started afresh for the next.
    async fn unless_hung<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() && self.server.as_ref().is_some_and(|it| matches!(it.role, Role::Parked)) {
            self.kill().await?;
        }
        outcome
    }

    pub(super) async fn compare(&mut self, upstream: &Upstream, context: &Context) -> Result<History> {
        let own = async {
            let sessions = self.wake(context).await?;
            Ok((Replica::read(&sessions.watch).await?, held(&sessions.watch).await?, sessions.work))
        };
        let own = own.await;
        let (replica, ours, work) = self.unless_hung(own).await?;
        let visit = self.visit(upstream, context).await?;
        let purged = visit.session.value("@@global.gtid_purged").await?;
        let history = Markers::of(&assignment(context)?.lineage).compare(&ours, &visit.written, &purged);
        if history != History::Continues {
            return Ok(history);
        }
        if let Some(replica) = replica.filter(|it| it.applier_error.0 != 0) {
            if NEEDS_COPY.contains(&replica.applier_error.0) {
                return Ok(History::Diverged);
            }
            work.run([APPLY]).await?;
            replica.check_applier()?;
        }
        self.server()?.link = Some(Link {
            upstream: upstream.clone(),
            replication_account: visit.replication_account,
            known_upstream: ours,
        });
        Ok(history)
    }

    pub(super) async fn follow(&mut self, upstream: &Upstream, context: &Context) -> Result<()> {
        let link = self.server.as_ref().and_then(|it| it.link.clone()).filter(|it| it.upstream == *upstream);
        let link = link.ok_or_else(|| unexpected("its history has not been compared with this primary's"))?;
        let server = self.take_up(context).await?;
        (server.role, server.link) = (Role::Standby, Some(link.clone()));
        let sessions = match server.sessions().await {
            // The probe says why, and its member then knows whether to blame the parameters.
            Err(_) if !server.is_running() => return Ok(()),
            outcome => outcome?,
        };
        super::import::forget_source(&sessions.work).await?;
        let (source, authorities) = (upstream.address.to_string(), primarys_authorities(context));
        let point = format!(
            "CHANGE REPLICATION SOURCE TO SOURCE_HOST = {}, SOURCE_PORT = {ADMIN_PORT}, GET_SOURCE_PUBLIC_KEY = 1, \
             SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 86400, SOURCE_HEARTBEAT_PERIOD = 0.5, \
             SOURCE_SSL = {}, SOURCE_SSL_CA = {}",
            literal(&source),
            u8::from(context.primary_has_tls),
            literal(&authorities)
        );
        let statements = match Replica::read(&sessions.watch).await? {
            // With its applier running the server keeps the relay log, which may hold acknowledged commits.
            Some(it) if it.by_gtid && it.source == source && it.authorities == authorities => {
                vec![APPLY.into()]
            }
            Some(it) if it.by_gtid => vec![STOP_RECEIVING.into(), APPLY.into(), point],
            Some(_) => vec!["STOP REPLICA".into(), point + ", SOURCE_AUTO_POSITION = 1", APPLY.into()],
            None => vec![point + ", SOURCE_AUTO_POSITION = 1", APPLY.into()],
        };
        sessions.work.run(statements).await?;
        self.receive(link.replication_account, context).await
    }

    /// Returns whether it is full. The server's own limit would leave the replica connected, and commits waiting for it.
    pub(super) async fn bound_relay_log(&mut self, replica: &Replica, sessions: &Sessions) -> Result<bool> {
        let server = self.server()?;
        let room =
            server.tuned.configuration.sizes.volume_bytes / if server.is_relay_log_full { 8 } else { 4 };
        // A single transaction may be larger, and cannot be applied before all of it is there.
        server.is_relay_log_full = replica.relay_log_bytes > room && !replica.has_applied_all();
        if server.is_relay_log_full && replica.has_receiver {
            sessions.work.run([STOP_RECEIVING]).await?;
        }
        Ok(server.is_relay_log_full)
    }

    /// The password is not stored, so no receiver can log in that the agent did not start.
    async fn receive(&mut self, replication_account: ReplicationAccount, context: &Context) -> Result<()> {
        let (work, password) = (self.sessions().await?.work, self.peer_secret(context)?.password);
        let (user, password) = (literal(&replication_account.account()), literal(password.expose()));
        let syncs = if replication_account.acknowledges { 1 } else { EVENTS_BETWEEN_SYNCS };
        work.run([STOP_RECEIVING]).await?;
        if self.server()?.is_relay_log_full {
            return Ok(());
        }
        if replication_account.acknowledges {
            // Logging in acknowledges all that it has.
            let folder = self.layout.logs.clone();
            blocking(move || logs::sync_relay_log(&folder)).await?;
        }
        work.run([
            format!(
                "SET GLOBAL rpl_semi_sync_replica_enabled = {}, sync_relay_log = {syncs}",
                u8::from(replication_account.acknowledges)
            ),
            format!("START REPLICA IO_THREAD USER = {user} PASSWORD = {password} FOR CHANNEL ''"),
        ])
        .await?;
        self.server()?
            .link
            .iter_mut()
            .for_each(|link| link.replication_account = replication_account.clone());
        Ok(())
    }

    /// Logs in again if this member has become a synchronous replica, or has ceased to be one.
    pub(super) async fn change_replication_account(&mut self, context: &Context) -> Result<()> {
        let server = self.server()?;
        let Some(link) = server.link.clone().filter(|it| it.is_misplaced(context)) else { return Ok(()) };
        let end = Instant::now() + ACCOUNT_PATIENCE;
        while let Ok(visit) = tokio::time::timeout_at(end, self.visit(&link.upstream, context)).await {
            match visit {
                Ok(visit) if visit.replication_account != link.replication_account => {
                    return self.receive(visit.replication_account, context).await;
                }
                _ => sleep(BETWEEN_VISITS).await,
            }
        }
        Ok(())
    }

    /// The receiver is the thread that acknowledges, and the statement waits for its end.
    pub(super) async fn detach(&mut self, context: &Context) -> Result<()> {
        let sessions = self.sessions().await?;
        self.server()?.link = None;
        let deadline =
            if assignment(context)?.phase() == GroupPhase::Electing { IN_AN_ELECTION } else { DEADLINE };
        timeout(deadline, sessions.work.run(["STOP REPLICA IO_THREAD"])).await??;
        match Replica::read(&sessions.watch).await? {
            Some(replica) if replica.has_receiver => Err(unexpected("the receiver is still running")),
            _ => Ok(()),
        }
    }
}

impl Link {
    pub fn is_misplaced(&self, context: &Context) -> bool {
        self.replication_account.acknowledges != is_to_acknowledge(&self.replication_account, context)
    }
}
