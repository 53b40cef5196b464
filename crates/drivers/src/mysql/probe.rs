//! One look at the server, over its own protocol.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed, time::Duration};

use ballast_model::{Code, Incarnation};
use ballast_protocol::{
    appointed::Follower,
    member::{Health, Probe},
};
use tokio::time::{Instant, sleep};

use super::{
    Mysql, Result,
    acks::{self, SemiSync},
    assignment,
    client_gate::{self, Thread},
    contact::{Contact, Sessions},
    followers::FollowerStatus,
    gtid::Gtids,
    history::Markers,
    primary::{self, PrimaryState},
    replication_accounts::ReplicationAccount,
    server::Role,
    standby::Replica,
    upstream::is_to_acknowledge,
};
use crate::Context;

const WHILE_STARTING: Duration = Duration::from_millis(10);
const UPKEEP_EVERY: Duration = Duration::from_secs(2);
const LAGGING_SECONDS: u64 = 10;
/// A follower of a busy primary always lacks some transactions.
const CAUGHT_UP: u64 = 100;
const INTERRUPTED: u16 = 1317;
/// Longer than it takes to go on alone, which ends a jam more gently.
const JAM_PATIENCE: Duration = Duration::from_secs(10);

impl Mysql {
    pub(super) async fn look(&mut self, context: &Context) -> Probe {
        if let Err(error) = self.offer_password(context) {
            tracing::warn!(%error, "could not write the clients' option file");
        }
        let probe = match self.ask(context).await {
            Ok(probe) => probe,
            _ if !self.server.as_mut().is_some_and(|it| it.is_running()) => {
                Health::Exited(self.bury().await).into()
            }
            // It is ending, or somebody has ended the session. The next look will tell.
            Err(error) if error.is_disconnection() || error.code() == Some(INTERRUPTED) => {
                Health::Starting.into()
            }
            Err(error) => Health::Unresponsive(error.to_string()).into(),
        };
        if probe.health == Health::Starting {
            sleep(WHILE_STARTING).await;
        }
        probe
    }

    async fn ask(&mut self, context: &Context) -> Result<Probe> {
        let server = self.server()?;
        match (server.is_running(), server.contact()) {
            (true, Contact::Awaited) => return Ok(Health::Starting.into()),
            (true, Contact::Denied(words)) => return self.put_down(words, context).await,
            _ => {}
        }
        let sessions = server.sessions().await?;
        let mut probe = match server.role {
            Role::Primary(_) => self.ask_primary(&sessions, context).await?,
            Role::Standby | Role::Parked => self.ask_standby(&sessions, context).await?,
        };
        let were_changed = self.keep_up(&sessions, context).await?;
        let (persisted, difference) = self.review_persisted()?;
        probe.blockers.extend(difference.map(|evidence| (Code::SettingsDiffer, evidence)));
        let (major, minor, patch) = sessions.watch.version;
        let version = Some(format!("{major}.{minor}.{patch}"));
        Ok(Probe {
            version,
            upgrade: self.server()?.check_for_upgrade(context),
            persisted,
            accounts_drifted: were_changed || self.are_accounts_due(context),
            ..probe
        })
    }

    /// For what only a restart puts right.
    async fn put_down(&mut self, why: String, context: &Context) -> Result<Probe> {
        if context.is_paused() {
            return Ok(Health::Unresponsive(why).into());
        }
        tracing::warn!("killing the server: {why}");
        self.kill().await?;
        Ok(Health::Exited(format!("the agent ended it: {why}")).into())
    }

    /// What needs doing only now and then. Returns whether a user's statement has changed the accounts.
    async fn keep_up(&mut self, sessions: &Sessions, context: &Context) -> Result<bool> {
        let server = self.server()?;
        if server.last_upkeep.elapsed() < UPKEEP_EVERY || !sessions.work.is_idle() {
            return Ok(false);
        }
        server.last_upkeep = Instant::now();
        let were_changed = self.were_accounts_changed(sessions, context).await;
        if self.server()?.is_open
            && self.primary_state().is_ok()
            && !context.is_paused()
            && let Err(error) = self.watch_events(sessions).await
        {
            tracing::debug!(%error, "could not look at the scheduled events");
        }
        if self.server()?.is_open
            && let Err(error) = self.follow_set_persist(&sessions.work, context).await
        {
            tracing::warn!(%error, "could not follow SET PERSIST");
        }
        self.purge_log(sessions, context)?;
        Ok(were_changed
            .inspect_err(|error| tracing::debug!(%error, "could not read the accounts"))
            .unwrap_or(false))
    }

    async fn ask_standby(&mut self, sessions: &Sessions, context: &Context) -> Result<Probe> {
        // Before the relay log's, so that nothing that has been received seems errant.
        let own = "SELECT @@global.gtid_executed AS executed, \
                   @@super_read_only AND NOT @@rpl_semi_sync_source_enabled AS guarded, \
                   @@rpl_semi_sync_replica_enabled AS acknowledges, @@sync_relay_log AS syncs";
        let own = sessions.watch.row(own).await?;
        let replica = Replica::read(&sessions.watch).await?;
        let (Some(replica), Some(link)) = (replica, &mut self.server()?.link) else {
            return Ok(Health::Standby { streaming: false, received: 0 }.into());
        };
        link.known_upstream = link.known_upstream.with(&replica.received);
        let errant = own.get::<Gtids>("executed")?.without(&link.known_upstream);
        if !errant.is_empty() && !context.is_paused() {
            return self
                .put_down(format!("it has transactions that the primary did not send: {errant}"), context)
                .await;
        }
        let (link, is_misplaced) = (link.clone(), link.is_misplaced(context));
        let is_full = self.bound_relay_log(&replica, sessions).await?;
        // One that is not as the agent left it counts as stalled, and so is compared and set up again.
        let is_sound = replica.is_applying
            && replica.source == link.upstream.address.to_string()
            && replica.held().contains(&link.known_upstream)
            && if link.replication_account.acknowledges {
                own.is("syncs", "1")?
            } else {
                own.is("acknowledges", "0")?
            };
        let received = if is_sound { link.known_upstream.count(|_| true) } else { 0 };
        let health = Health::Standby { streaming: is_sound && replica.is_receiving && !is_full, received };
        let evidence = "its relay log has taken a quarter of its volume, so it receives nothing until half of that is applied";
        let blockers = is_full.then(|| (Code::ReplicaLagging, evidence.to_owned())).into_iter().collect();
        Ok(Probe { drifted: is_misplaced || !own.is("guarded", "1")?, blockers, ..health.into() })
    }

    async fn ask_primary(&mut self, sessions: &Sessions, context: &Context) -> Result<Probe> {
        let semi_sync = SemiSync::read(&sessions.watch).await?;
        let threads = client_gate::threads(&sessions.watch).await?;
        let (executed, purged) = self.notice_load(sessions).await?;
        self.watch_load(context)?;
        if self.is_blocked(&threads, executed.count(|_| true))? {
            let why = "a commit waits for a replica, and keeps that replica from logging in or copying";
            return self.put_down(why.to_owned(), context).await;
        }
        let written = primary::written(&sessions.watch).await?;
        let statuses = self.poll_followers(&threads, context).await?;
        let is_loading = self.primary_state()?.loads.is_under_way();
        let is_whole = |it: &FollowerStatus| !is_loading && (it.replica.is_none() || it.holds(&purged));
        let statuses = without_the_bypassed(statuses, is_whole, sessions).await?;
        let holders = statuses.iter().filter(|it| it.holds(&purged)).count();
        let import = self.run_import((!is_loading).then_some((&purged, holders)), context)?;
        let assignment = assignment(context)?;
        let (markers, epoch, primary_state) =
            (Markers::of(&assignment.lineage), assignment.epoch(), self.primary_state()?);
        let tampered = primary_state.acks.as_ref().is_some_and(|acks| {
            let mut accounts_in_use =
                threads.iter().filter(|it| it.sends_log()).filter_map(|it| ReplicationAccount::of(&it.user));
            !semi_sync.is_as(acks, primary_state.foreign_replicas)
                || (acks.copies > 0 && semi_sync.foreign_replicas(&threads) != primary_state.foreign_replicas)
                || accounts_in_use.any(|replication_account| !acks::is_allowed(&replication_account, acks))
                || markers.position(&written, sessions.uuid).epoch != epoch
        });
        let mut followers = BTreeMap::<Incarnation, Follower>::new();
        // A synchronous replica that does not acknowledge is of no use, and must not seem present.
        for status in statuses.iter().filter(|it| {
            it.replication_account.acknowledges || !is_to_acknowledge(&it.replication_account, context)
        }) {
            let FollowerStatus { replication_account, replica } = status;
            let held = replica.as_ref().map(|it| it.held().shared_with(&written)).unwrap_or_default();
            let end = markers.position(&held, sessions.uuid);
            let is_marked = end.epoch == epoch;
            let behind = replica.as_ref().filter(|it| !it.executed.contains(&written));
            let lagging = behind.is_some_and(|it| it.seconds_behind > LAGGING_SECONDS || !it.is_applying);
            if is_marked && written.without(&held).count(|_| true) <= CAUGHT_UP {
                primary_state.caught_up.insert(replication_account.member.clone());
            }
            let follower = Follower {
                flushed: if is_marked { end.offset } else { 0 },
                behind: behind.map_or(0, |it| it.unapplied_bytes),
                streaming: primary_state.caught_up.contains(&replication_account.member),
                lagging,
            };
            let known = followers.entry(replication_account.member.clone()).or_insert(follower);
            if follower.flushed > known.flushed {
                *known = follower;
            }
        }
        primary_state
            .caught_up
            .retain(|member| statuses.iter().any(|it| it.replication_account.member == *member));
        Ok(Probe {
            drifted: sessions.owes_guard.load(Relaxed),
            blockers: blockers(primary_state),
            import,
            ..Health::Primary { followers, tampered }.into()
        })
    }

    /// A change of accounts that waits for a replica blocks every login, and any commit that waits
    /// blocks the end of a clone. No statement frees it. After a restart it is committed, and
    /// the server stays closed until the synchronous replicas hold it.
    fn is_blocked(&mut self, threads: &[Thread], executed: u64) -> Result<bool> {
        let waits = threads.iter().any(|it| it.state.starts_with("Waiting for semi-sync ACK"));
        let is_held_up = |it: &Thread| it.state == "Waiting for acl cache lock" || it.command == "clone";
        let primary_state = self.primary_state()?;
        let is_in_the_way = waits && (primary_state.acks.is_none() || threads.iter().any(is_held_up));
        let so_far = primary_state.jam.filter(|(count, _)| *count == executed);
        primary_state.jam = is_in_the_way.then(|| so_far.unwrap_or((executed, Instant::now())));
        Ok(primary_state.jam.is_some_and(|(_, since)| since.elapsed() >= JAM_PATIENCE))
    }
}

fn blockers(primary_state: &PrimaryState) -> BTreeMap<Code, String> {
    let events = primary_state.undecided_events.join(", ");
    let all = [
        (
            !events.is_empty(),
            Code::EventNotRunning,
            format!("it cannot tell whether these scheduled events are meant to be enabled: {events}"),
        ),
        (
            primary_state.loads.is_under_way(),
            Code::LoadingDump,
            "a dump is being loaded with sql_log_bin off, so only this member has its rows".into(),
        ),
        (
            primary_state.foreign_replicas > 0,
            Code::ForeignReplica,
            "a replica that is no member acknowledges commits, so each waits for it as well as for a member"
                .into(),
        ),
    ];
    all.into_iter().filter(|(holds, ..)| *holds).map(|(_, code, evidence)| (code, evidence)).collect()
}

/// A dump that is being loaded adds its GTIDs and rows without logging them. Followers would stream on and
/// seem to lack nothing. Cut off, they leave the quorum, find that they are too old, and are cloned.
async fn without_the_bypassed(
    statuses: Vec<FollowerStatus>,
    is_whole: impl Fn(&FollowerStatus) -> bool,
    sessions: &Sessions,
) -> Result<Vec<FollowerStatus>> {
    let (sound, bypassed): (Vec<FollowerStatus>, Vec<FollowerStatus>) =
        statuses.into_iter().partition(is_whole);
    for status in bypassed {
        let account = status.replication_account.account();
        client_gate::evict(&sessions.watch, |thread| thread.sends_log() && thread.user == account).await?;
    }
    Ok(sound)
}
