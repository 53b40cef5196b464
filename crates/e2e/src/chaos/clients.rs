//! One client of the write Service, and one with a long-lived session straight to each pod.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_postgres::Config;

use super::history::{Acknowledged, History};
use crate::harness::{Database, Sql, eventually};

const CONNECT: Duration = Duration::from_secs(1);
const THROUGH_SERVICE: Duration = Duration::from_secs(1);
/// Patient, so that a deposed primary has every chance to acknowledge late.
const STRAIGHT_TO_POD: Duration = Duration::from_secs(20);
const PACE: Duration = Duration::from_millis(10);
const AFTER_REFUSAL: Duration = Duration::from_millis(50);

/// The server names its own timeline, which is its epoch, and its own volume.
const WHO: &str = "('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int || ' ' || current_setting('primary_slot_name')";

pub struct Clients {
    history: watch::Receiver<History>,
    _tasks: JoinSet<()>,
}

impl Clients {
    pub async fn start(db: &Database, members: u32) -> Result<Self> {
        db.connect().await?.run("CREATE TABLE history (id bigint PRIMARY KEY)").await?;
        let (sender, history) = watch::channel(History::default());
        let mut tasks = JoinSet::new();
        let service = db.config_for(&db.service_address(&db.write_service()).await?).await?;
        tasks.spawn(write(0, service, THROUGH_SERVICE, sender.clone()));
        for ordinal in 0..members {
            let host = format!(
                "{}.{}-headless.{}.svc.cluster.local",
                db.member(ordinal),
                db.component_name(),
                db.site.namespace
            );
            tasks.spawn(write(ordinal + 1, db.config_for(&host).await?, STRAIGHT_TO_POD, sender.clone()));
        }
        Ok(Self { history, _tasks: tasks })
    }

    pub fn history(&self) -> watch::Ref<'_, History> {
        self.history.borrow()
    }

    /// Waits until a write that is sent from now on is acknowledged through the Service.
    pub async fn more(&self) -> Result<()> {
        let now = Instant::now();
        eventually("a write through the Service", async || {
            ensure!(self.history().last_sent_by(0) > Some(now), "none so far");
            Ok(())
        })
        .await
    }

    pub fn stop(self) -> History {
        self.history().clone()
    }
}

async fn write(client: u32, config: Config, deadline: Duration, history: watch::Sender<History>) {
    let mut session = None;
    for id in u64::from(client) << 32.. {
        if session.is_none() {
            session = timeout(CONNECT, Sql::connect(&config)).await.ok().and_then(Result::ok);
        }
        let sent = Instant::now();
        let outcome = match &session {
            Some(sql) => timeout(deadline, insert(sql, id)).await.unwrap_or_else(|late| Err(late.into())),
            None => Ok(None),
        };
        match outcome {
            Ok(Some((epoch, server))) => {
                history.send_modify(|history| {
                    history.push(Acknowledged { id, client, epoch, server, sent, at: Instant::now() })
                });
            }
            Ok(None) => {
                // Kubernetes does not say when a Service has moved everywhere, so its client checks.
                session.take_if(|_| client == 0);
                sleep(AFTER_REFUSAL).await;
            }
            Err(_) => session = None,
        }
        sleep(PACE).await;
    }
}

/// `None` on a replica, where the session stays open to see it promoted.
async fn insert(sql: &Sql, id: u64) -> Result<Option<(u32, String)>> {
    if sql.value("SELECT pg_is_in_recovery()").await? == "t" {
        return Ok(None);
    }
    let who = sql.value(&format!("INSERT INTO history VALUES ({id}) RETURNING {WHO}")).await?;
    let (epoch, server) = who.split_once(' ').context("no epoch")?;
    Ok(Some((epoch.parse()?, server.to_owned())))
}
