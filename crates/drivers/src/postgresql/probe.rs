//! One look at the server, over its own protocol.

use std::{collections::BTreeMap, time::Duration};

use ballast_model::{Code, Epoch, Incarnation};
use ballast_protocol::{
    appointed::Follower,
    member::{Health, Probe},
};
use rustix::process::Signal;
use tokio::time::{Instant, sleep};
use tokio_postgres::{Row, error::SqlState, types::PgLsn};

use super::{
    Error, Postgresql, Result,
    accounts::AGENT,
    config::{SLOT_PREFIX, follower_of},
    server::is_passing,
    session::Session,
};
use crate::Context;

/// An open session goes on answering while the postmaster is hung, so new ones are tried too.
const RECONNECT_EVERY: Duration = Duration::from_secs(5);

/// Each refused connection costs the server a process, and a line in its log.
const WHILE_STARTING: Duration = Duration::from_millis(25);

/// To a role that is no superuser the views show nulls, so each query also names a table that only superusers may read.
const STANDBY: &str = "SELECT pg_is_in_recovery(), \
    EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming' AND written_lsn IS NOT NULL), \
    coalesce(pg_last_wal_receive_lsn(), '0/0'), current_setting('synchronous_standby_names'), \
    (SELECT count(*) FROM pg_replication_slots WHERE starts_with(slot_name, $1) AND wal_status IS DISTINCT FROM 'lost'), \
    EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'logical' AND NOT temporary) \
    OR EXISTS (SELECT FROM pg_authid JOIN pg_shdescription ON objoid = oid WHERE rolname = $2), \
    CASE WHEN pg_is_in_recovery() THEN coalesce(pg_last_wal_receive_lsn(), '0/0') ELSE pg_current_wal_lsn() END";

const FOLLOWERS: &str = "SELECT application_name, coalesce(flush_lsn, '0/0'), state = 'streaming', \
    coalesce(replay_lag > '10 s' AND replay_lsn < sent_lsn, false), \
    coalesce(pg_current_wal_lsn() - replay_lsn, 0)::int8 FROM pg_stat_replication WHERE EXISTS (SELECT FROM pg_authid)";

impl Postgresql {
    pub(super) async fn look(&mut self, context: &Context) -> Probe {
        let probe = match self.is_running() {
            true => self.ask(context).await,
            false => Ok(Health::Exited(self.bury().await).into()),
        };
        let probe = probe.unwrap_or_else(|error| self.health_after(&error).into());
        if probe.health == Health::Starting {
            sleep(WHILE_STARTING).await;
        }
        let version = self.session.as_ref().and_then(|session| session.version.clone());
        Probe { version, drifted: self.has_drifted(), ..probe }
    }

    fn health_after(&mut self, error: &Error) -> Health {
        // Somebody has dropped or weakened the session's role, which the next login makes up for.
        let is_weakened =
            matches!(error, Error::Sql(it) if it.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE));
        let has_ended = self.session.take_if(|session| is_weakened || session.is_closed()).is_some();
        if has_ended || is_passing(error) {
            Health::Starting
        } else {
            Health::Unresponsive(error.to_string())
        }
    }

    async fn ask(&mut self, context: &Context) -> Result<Probe> {
        if self.session.is_some() && self.connected_at.elapsed() > RECONNECT_EVERY {
            match Session::local(self.layout.agent()).await {
                Err(hung @ Error::Timeout(_)) => return Err(hung),
                // A smart shutdown admits nobody, and would wait for ever for the agent's own session.
                Err(Error::Sql(error)) if error.code() == Some(&SqlState::CANNOT_CONNECT_NOW) => {
                    self.server.iter().for_each(|server| server.signal(Signal::INT));
                }
                // Any other refusal, such as for too many clients, is an answer.
                _ => {}
            }
            self.connected_at = Instant::now();
        }
        self.notice_own_role().await?;
        let (names, slots) = (self.settings.standby_names(), self.slots.len());
        let epoch = self.settings.acks.as_ref().map(|acks| acks.epoch).unwrap_or_default();
        let row = self.session().await?.row(STANDBY, &[SLOT_PREFIX, AGENT]).await?;
        if let Err(error) = self.sync_logical_slots(row.try_get(5)?, context).await {
            tracing::warn!(%error, "could not look after the logical slots");
        }
        self.logged = row.try_get::<_, PgLsn>(6)?.into();
        let altered = self.follow_alter_system(context).await;
        let altered =
            altered.inspect_err(|error| tracing::warn!(%error, "could not follow ALTER SYSTEM")).ok();
        if row.try_get(0)? {
            let (streaming, received) = (row.try_get(1)?, row.try_get::<_, PgLsn>(2)?.into());
            let difference = altered.and_then(|own| self.persisted.difference(&own, "ALTER SYSTEM"));
            let blockers = difference.map(|evidence| (Code::SettingsDiffer, evidence)).into_iter().collect();
            return Ok(Probe { blockers, ..Health::Standby { streaming, received }.into() });
        }
        let tampered =
            row.try_get::<_, &str>(3)? != names || usize::try_from(row.try_get::<_, i64>(4)?) != Ok(slots);
        let followers = followers(&self.session().await?.rows(FOLLOWERS, &[]).await?, epoch)?;
        // Somebody may have emptied the list, and then commits wait again only after a checkpoint.
        self.commits_wait &= !tampered;
        let accounts_drifted = self.have_accounts_drifted().await?;
        let persisted = altered.filter(|own| self.persisted.note(own).is_ok());
        Ok(Probe { accounts_drifted, persisted, ..Health::Primary { followers, tampered }.into() })
    }
}

fn followers(rows: &[Row], epoch: Epoch) -> Result<BTreeMap<Incarnation, Follower>> {
    let mut followers = BTreeMap::new();
    for row in rows {
        if let Some(incarnation) = follower_of(row.try_get(0)?, epoch) {
            let flushed = row.try_get::<_, PgLsn>(1)?.into();
            let follower = Follower {
                flushed,
                behind: row.try_get::<_, i64>(4)?.try_into().unwrap_or(0),
                streaming: row.try_get(2)?,
                lagging: row.try_get(3)?,
            };
            // A member that has reconnected is listed twice until its old sender times out.
            let known: &mut Follower = followers.entry(incarnation).or_insert(follower);
            if flushed > known.flushed {
                *known = follower;
            }
        }
    }
    Ok(followers)
}
