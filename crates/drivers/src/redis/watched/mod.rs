//! A server whose primary the Sentinels pick. It is primary only on their word.

pub mod ruling;

use std::time::Duration;

use ballast_member::{Health, Outcome};
use ballast_model::{Peer, Role};
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use self::ruling::{Chore, Ruling, Sight};
use super::{
    Charter, Redis, Result,
    client::{Address, Client},
    config::Stance,
    info::Info,
    sentinel::verdict::{self, Verdict},
};
use crate::Context;

const FENCED: Stance = Stance { is_fenced: true, is_favourite: false };
/// For the heir to catch up, and then again for Sentinel to promote it.
const HANDOVER_STEP: Duration = Duration::from_secs(3);
const GLANCE: Duration = Duration::from_millis(5);
/// By then the write Service no longer leads to a former primary.
const ROUTES_SETTLE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Watch {
    /// The epoch in which the Sentinels last named it, while it is a primary.
    confirmed: Option<u64>,
    alone_since: Option<Instant>,
    demoted_at: Option<Instant>,
    /// Why a Sentinel did not answer.
    silence: Option<String>,
}

impl Redis {
    async fn ruling(&mut self, charter: Charter<'_>) -> Ruling {
        let Some(bench) = charter.circle.linked.first() else { return Ruling::default() };
        let (name, remotes) = (&charter.circle.own.known_as, &self.remotes);
        let questions = bench.members.iter().filter_map(|(member, contact)| {
            let address = Address::from(contact.endpoint.as_ref()?);
            Some(async move {
                let verdict =
                    remotes.with(&address, &bench.password, async |it| Verdict::ask(it, name).await).await;
                verdict.map(|verdict| (address, verdict)).map_err(|error| format!("{member}: {error}"))
            })
        });
        let answers = join_all(questions).await;
        self.life.watch.silence = answers.iter().find_map(|answer| answer.clone().err());
        Ruling { verdicts: answers.into_iter().flatten().collect(), bench: bench.size }
    }

    pub(super) async fn launch_watched(
        &mut self,
        charter: Charter<'_>,
        context: &Context,
    ) -> Result<Outcome> {
        let ruling = self.ruling(charter).await;
        match charter.endpoint().and_then(|me| ruling.other(&me.into(), charter)) {
            Some(other) if self.remotes.is_primary(&other, &charter.circle.own.password).await => {
                self.start(Some(&other), Stance::default(), context).await?;
            }
            _ if ruling.lets_resume(self.memo.reign, charter) => self.start(None, FENCED, context).await?,
            _ => return Ok(Outcome::Waiting(self.why_unnamed(&ruling, "a primary for it to follow"))),
        }
        Ok(Outcome::Done)
    }

    fn why_unnamed(&self, ruling: &Ruling, what: &str) -> String {
        match &self.life.watch.silence {
            _ if ruling.is_quorate() => format!("the Sentinels have yet to name {what}"),
            Some(why) => format!("most Sentinels do not answer; {why}"),
            None => "most Sentinels have yet to start".to_owned(),
        }
    }

    /// The server was asked first, so a promotion that it shows is one that the Sentinels then know of.
    async fn judge(&mut self, info: &Info, charter: Charter<'_>) -> (Ruling, Option<Chore>) {
        let ruling = self.ruling(charter).await;
        let Some(me) = charter.endpoint().map(Address::from) else { return (ruling, None) };
        let watch = &mut self.life.watch;
        // A replica that it does not hear may be with the Sentinels, and be elected.
        let heard = info.replicas.iter().filter(|it| it.is_heard()).count();
        let is_alone = !ruling.is_quorate() && heard + 1 < charter.assignment.members.len();
        watch.alone_since = is_alone.then(|| watch.alone_since.unwrap_or_else(Instant::now));
        if info.primary.is_some() && watch.confirmed.take().is_some() {
            watch.demoted_at = Some(Instant::now());
        } else if info.primary.is_none() && ruling.names(&me) {
            watch.confirmed = ruling.epoch();
        }
        let is_isolated =
            watch.alone_since.is_some_and(|since| since.elapsed() > charter.assignment.suspect_after());
        let sight = Sight { charter, me: &me, info, ruling: &ruling, stance: self.life.stance, is_isolated };
        let chore = match ruling::chore(&sight) {
            Some(Chore::Follow(other))
                if !self.remotes.is_primary(&other, &charter.circle.own.password).await =>
            {
                None
            }
            chore => chore,
        };
        (ruling, chore)
    }

    fn must_evict(&self) -> bool {
        self.life.watch.demoted_at.is_some_and(|at| at.elapsed() > ROUTES_SETTLE)
    }

    pub(super) async fn watched_health(&mut self, info: &Info, charter: Charter<'_>) -> Health {
        let (ruling, chore) = self.judge(info, charter).await;
        let (confirmed, is_fenced) = (self.life.watch.confirmed, self.life.stance.is_fenced);
        let peer = if info.primary.is_none() {
            if let Some(Err(error)) = confirmed.filter(|_| !is_fenced).map(|term| self.note_reign(term)) {
                tracing::warn!(%error, "could not note that it is primary");
            }
            let is_working = confirmed.is_some() && !is_fenced;
            Peer {
                role: confirmed.map(|_| Role::Primary),
                term: confirmed.unwrap_or(0),
                is_working,
                waits_for: (!is_working || !ruling.is_quorate())
                    .then(|| self.why_unnamed(&ruling, "it as primary")),
                ..Peer::default()
            }
        } else {
            let is_known = charter.endpoint().is_some_and(|me| ruling.knows_replica(&me.into()));
            let unknown = || self.why_unnamed(&ruling, "it as a replica");
            Peer {
                role: self.life.has_synced.then_some(Role::Secondary),
                is_working: info.is_linked,
                is_electable: self.life.has_synced && (is_known || !info.is_linked || !ruling.is_quorate()),
                waits_for: info.sync_progress().or_else(|| (!is_known).then(unknown)),
                ..Peer::default()
            }
        };
        Health::Peer {
            peer,
            has_followers: info.has_followers(),
            has_chores: chore.is_some() || self.must_evict(),
        }
    }

    pub(super) async fn attend_watched(&mut self, charter: Charter<'_>, context: &Context) -> Result<()> {
        let info = self.info().await?;
        let client = self.client().await?;
        if self.must_evict() {
            self.life.watch.demoted_at = None;
            client.evict_clients().await?;
        }
        let Some(chore) = self.judge(&info, charter).await.1 else { return Ok(()) };
        tracing::info!(?chore, "attending");
        match chore {
            Chore::Follow(primary) => {
                client.follow(&primary).await?;
                if info.primary.is_none() { client.evict_clients().await } else { Ok(()) }
            }
            Chore::Take(stance) => {
                if let Some(term) = self.life.watch.confirmed {
                    self.note_reign(term)?;
                }
                self.take(stance, context).await
            }
            Chore::Stand => {
                self.take(FENCED, context).await?;
                client.tell(&["REPLICAOF", "NO", "ONE"]).await
            }
            Chore::HandOver { sentinel, heir } => {
                let outcome = self.hand_over(&client, &sentinel, &heir, charter, context).await;
                client.tell(&["CLIENT", "UNPAUSE"]).await.and(outcome)
            }
        }
    }

    async fn take(&mut self, stance: Stance, context: &Context) -> Result<()> {
        self.life.stance = stance;
        self.align(context).await
    }

    /// Sentinel's own failover waits for nobody. The pause spares clients an error; the fence is what
    /// makes it safe, since it stays until the Sentinels have named somebody.
    async fn hand_over(
        &mut self,
        client: &Client,
        sentinel: &Address,
        heir: &Address,
        charter: Charter<'_>,
        context: &Context,
    ) -> Result<()> {
        let (own, Some(bench)) = (&charter.circle.own, charter.circle.linked.first()) else { return Ok(()) };
        let (successor, judge) =
            (Client::remote(heir, &own.password).await?, Client::remote(sentinel, &bench.password).await?);
        let before = verdict::primary(&judge, &own.known_as).await?;
        client.tell(&["CLIENT", "PAUSE", &(HANDOVER_STEP * 2).as_millis().to_string(), "WRITE"]).await?;
        self.take(FENCED, context).await?;
        let end = client.info().await?.offset;
        let caught_up = async {
            while !successor.info().await.is_ok_and(|it| it.is_linked && it.offset >= end) {
                sleep(GLANCE).await;
            }
        };
        timeout(HANDOVER_STEP, caught_up)
            .await
            .map_err(|_| super::Error::Unexpected(format!("{heir} did not catch up")))?;
        judge.tell(&["SENTINEL", "FAILOVER", &own.known_as]).await?;
        let promoted = async {
            loop {
                match verdict::primary(&judge, &own.known_as).await {
                    Ok(named) if named != before => return named,
                    _ => sleep(GLANCE).await,
                }
            }
        };
        client.follow(&timeout(HANDOVER_STEP, promoted).await?).await?;
        client.evict_clients().await
    }
}
