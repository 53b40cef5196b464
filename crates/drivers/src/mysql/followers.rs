//! How far each follower is. A MySQL primary does not know, so its agent asks the followers' servers.

use std::{net::IpAddr, sync::Arc, time::Duration};

use ballast_model::{Incarnation, Password};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout_at},
};

use super::{
    Mysql, Result, assignment, client_gate::Thread, gtid::Gtids, own_accounts::PEER,
    replication_accounts::ReplicationAccount, session::Session, standby::Replica, unexpected,
};
use crate::{Context, task::Task};

/// A follower that takes longer is judged by its last answer.
const PROMPT: Duration = Duration::from_millis(30);
/// One that leaves a question unanswered for this long is taken to be gone.
const SILENT: Duration = Duration::from_secs(3);
const BETWEEN_LOGINS: Duration = Duration::from_millis(200);

pub struct FollowerStatus {
    pub replication_account: ReplicationAccount,
    /// Absent until it has answered.
    pub replica: Option<Replica>,
}

impl FollowerStatus {
    /// The relay log of one that does not acknowledge may not outlive a power cut.
    pub fn keeps(&self, written: &Gtids) -> bool {
        let has_applied = self.replica.as_ref().is_some_and(|replica| replica.executed.contains(written));
        has_applied || (self.replication_account.acknowledges && self.holds(written))
    }

    pub fn holds(&self, written: &Gtids) -> bool {
        self.replica.as_ref().is_some_and(|replica| replica.held().contains(written))
    }
}

/// Asks one follower in the background, so that a hung one holds nothing up.
pub struct Poller {
    question: Arc<Notify>,
    answer: watch::Receiver<Option<Replica>>,
    unanswered_since: Option<Instant>,
    password: Password,
    _task: Task,
}

impl Poller {
    fn spawn(member: Incarnation, address: IpAddr, password: Password) -> Self {
        let (question, (sender, answer)) = (Arc::new(Notify::new()), watch::channel(None));
        let (asked, login) = (Arc::clone(&question), password.clone());
        let task = Task::spawn(async move {
            let mut last_words = String::new();
            loop {
                let Err(error) = keep_asking(&member, address, &login, &asked, &sender).await;
                if std::mem::replace(&mut last_words, error.to_string()) != last_words {
                    tracing::warn!(%address, %error, "cannot ask a follower how far it is");
                }
                sleep(BETWEEN_LOGINS).await;
            }
        });
        Self { question, answer, unanswered_since: None, password, _task: task }
    }

    fn ask(&mut self) {
        if self.answer.borrow_and_update().has_changed() {
            self.unanswered_since = None;
        }
        self.unanswered_since.get_or_insert_with(Instant::now);
        self.question.notify_one();
    }
}

async fn keep_asking(
    member: &Incarnation,
    address: IpAddr,
    password: &Password,
    asked: &Notify,
    answer: &watch::Sender<Option<Replica>>,
) -> Result<std::convert::Infallible> {
    let session = Session::connect(address, PEER, password).await?;
    if session.value::<String>("@@report_user").await? != member.as_str() {
        return Err(unexpected("another member has its address"));
    }
    loop {
        asked.notified().await;
        answer.send_replace(Replica::read(&session).await?);
    }
}

impl Mysql {
    /// The members that are connected in this epoch. One that has reconnected may be there twice.
    pub(super) async fn poll_followers(
        &mut self,
        threads: &[Thread],
        context: &Context,
    ) -> Result<Vec<FollowerStatus>> {
        let (epoch, password) = (assignment(context)?.epoch(), self.peer_secret(context)?.password);
        let senders = threads.iter().filter(|thread| thread.sends_log());
        let connections: Vec<(u64, ReplicationAccount, IpAddr)> = senders
            .filter_map(|it| {
                Some((
                    it.id,
                    ReplicationAccount::of(&it.user)
                        .filter(|replication_account| replication_account.epoch == epoch)?,
                    it.address?,
                ))
            })
            .collect();
        let pollers = &mut self.primary_state()?.pollers;
        pollers.retain(|id, poller| poller.password == password && connections.iter().any(|it| it.0 == *id));
        for (id, replication_account, address) in &connections {
            pollers
                .entry(*id)
                .or_insert_with(|| {
                    Poller::spawn(replication_account.member.clone(), *address, password.clone())
                })
                .ask();
        }
        let (end, mut statuses) = (Instant::now() + PROMPT, Vec::new());
        for (id, replication_account, _) in connections {
            let Some(poller) = pollers.get_mut(&id) else { continue };
            if timeout_at(end, poller.answer.changed()).await.is_ok() {
                poller.unanswered_since = None;
            }
            let replica = poller.answer.borrow().clone();
            // The thread outlives a connection that the follower has given up on.
            let is_connected = replica.as_ref().is_none_or(|it| it.is_receiving);
            if is_connected && poller.unanswered_since.is_none_or(|since| since.elapsed() < SILENT) {
                statuses.push(FollowerStatus { replication_account, replica });
            }
        }
        Ok(statuses)
    }
}
