//! One client of the write Service, one of the pooler if there is one, and one with a long-lived session straight to each pod.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kube::ResourceExt;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::history::{Acknowledged, History};
use crate::harness::{Database, Engine, Layout, Signer, eventually};

const CONNECT: Duration = Duration::from_secs(1);
const THROUGH_SERVICE: Duration = Duration::from_secs(1);
/// A pooler holds its clients through a switchover.
const THROUGH_POOLER: Duration = Duration::from_secs(5);
/// Patient, so that a deposed primary has every chance to acknowledge late.
const STRAIGHT_TO_POD: Duration = Duration::from_secs(20);
/// The others are numbered after the pods, from 1.
const OF_POOLER: u32 = 100;
const PACE: Duration = Duration::from_millis(10);
const AFTER_REFUSAL: Duration = Duration::from_millis(50);

pub struct Clients {
    history: watch::Receiver<History>,
    tasks: JoinSet<()>,
    /// The clients that find the primary, wherever it is.
    routed: Vec<u32>,
}

enum Answer {
    Acknowledged(Option<Signer>),
    /// A session with a replica stays open, to see it promoted.
    NoPrimary,
}

impl Clients {
    pub async fn start<E: Engine>(db: &Database<E>) -> Result<Self> {
        db.connect().await?.create_ledger().await?;
        let (sender, history) = watch::channel(History::default());
        let mut tasks = JoinSet::new();
        tasks.spawn(write::<E>(0, db.application().await?, THROUGH_SERVICE.max(E::DEADLINE), sender.clone()));
        let mut routed = vec![0];
        if let Some(login) = db.pooled().await? {
            tasks.spawn(write::<E>(OF_POOLER, login, THROUGH_POOLER, sender.clone()));
            routed.push(OF_POOLER);
        }
        // A client of shards goes where it is sent, so it cannot stay with one pod.
        if E::LAYOUT != Layout::Sharded {
            for (client, pod) in (1..).zip(db.pods().await?) {
                let login = db.config_for(&format!("{}.{}", pod.name_any(), db.headless_host())).await?;
                tasks.spawn(write::<E>(client, login, STRAIGHT_TO_POD, sender.clone()));
            }
        }
        Ok(Self { history, tasks, routed })
    }

    pub fn history(&self) -> watch::Ref<'_, History> {
        self.history.borrow()
    }

    /// Waits until a write that is sent from now on is acknowledged through the Service, and one through the pooler.
    pub async fn more(&self) -> Result<()> {
        let now = Instant::now();
        eventually("a write to be acknowledged", async || {
            let late = self.routed.iter().find(|client| self.history().last_sent_by(**client) < Some(now));
            ensure!(late.is_none(), "the client {late:?} has had none so far");
            Ok(())
        })
        .await
    }

    pub async fn stop(mut self) -> History {
        self.tasks.shutdown().await;
        self.history().clone()
    }
}

async fn write<E: Engine>(client: u32, login: E::Login, deadline: Duration, history: watch::Sender<History>) {
    let mut session = None;
    for id in u64::from(client + 1) << 32.. {
        if session.is_none() {
            session = timeout(CONNECT, E::open(&login)).await.ok().and_then(Result::ok);
        }
        let sent = Instant::now();
        let outcome = match &session {
            Some(open) => timeout(deadline, insert(open, id)).await.unwrap_or_else(|late| Err(late.into())),
            None => Ok(Answer::NoPrimary),
        };
        match outcome {
            Ok(Answer::Acknowledged(signer)) => {
                history
                    .send_modify(|it| it.push(Acknowledged { id, client, signer, sent, at: Instant::now() }));
            }
            Ok(Answer::NoPrimary) => {
                // Kubernetes does not say when a Service has moved everywhere, so its client checks.
                session.take_if(|_| client == 0);
                sleep(AFTER_REFUSAL).await;
            }
            Err(_) => session = None,
        }
        sleep(PACE).await;
    }
}

async fn insert<E: Engine>(session: &E, id: u64) -> Result<Answer> {
    if E::LAYOUT != Layout::Sharded && !E::ANY_MEMBER_WRITES && !session.is_primary().await? {
        return Ok(Answer::NoPrimary);
    }
    session.append_and_sign(id).await.map(Answer::Acknowledged)
}
