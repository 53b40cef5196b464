//! A server whose primary the Sentinels pick: asking them, and carrying out what follows from their answers.

use std::time::Duration;

use ballast_protocol::{
    elected::{
        Launch, Peer,
        redis::{
            Address, Info, Membership,
            watched::{Observation, Remediation, RoleConfig, SentinelQuorum},
        },
    },
    member::{Health, Shutdown},
};
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::{Error, Redis, Result, client::Client, sentinel::view};
use crate::Context;

/// For the candidate to catch up, and then again for Sentinel to promote it.
const SWITCHOVER_STEP: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(5);

impl Redis {
    async fn ask_sentinels(&mut self, membership: Membership<'_>) -> SentinelQuorum {
        let Some(sentinels) = membership.address_book.linked.first() else {
            return SentinelQuorum::default();
        };
        let (name, remotes) = (&membership.address_book.own.known_as, &self.remotes);
        let questions = sentinels.members.iter().filter_map(|(member, contact)| {
            let address = Address::from(contact.endpoint.as_ref()?);
            Some(async move {
                let view =
                    remotes.with(&address, &sentinels.password, async |it| view::ask(it, name).await).await;
                view.map(|view| (address, view)).map_err(|error| format!("{member}: {error}"))
            })
        });
        let answers = join_all(questions).await;
        let silence = answers.iter().find_map(|answer| answer.clone().err());
        SentinelQuorum { views: answers.into_iter().flatten().collect(), size: sentinels.size, silence }
    }

    pub(super) async fn launch_watched(
        &mut self,
        membership: Membership<'_>,
        context: &Context,
    ) -> Result<Launch> {
        let sentinels = self.ask_sentinels(membership).await;
        match sentinels.other_primary(membership) {
            Some(other) if self.remotes.is_primary(&other, &membership.address_book.own.password).await => {
                self.start(Some(&other), RoleConfig::default(), context).await?;
            }
            _ if sentinels.lets_resume(self.saved_state.last_primacy, membership) => {
                self.start(None, RoleConfig::FENCED, context).await?
            }
            _ => return Ok(Launch::Waiting(sentinels.why_unnamed("a primary for it to follow"))),
        }
        Ok(Launch::Started)
    }

    async fn observe(&mut self, info: &Info, membership: Membership<'_>) -> (Peer, Option<Remediation>) {
        let (sentinels, runtime) = (&self.ask_sentinels(membership).await, &mut self.runtime);
        let observation = Observation {
            membership,
            info,
            sentinels,
            role_config: runtime.role_config,
            last_primacy: self.saved_state.last_primacy,
            now: runtime.began.elapsed(),
        };
        let remediation = match runtime.watch.observe(observation) {
            Some(Remediation::Follow(other))
                if !self.remotes.is_primary(&other, &membership.address_book.own.password).await =>
            {
                None
            }
            remediation => remediation,
        };
        (runtime.watch.peer(observation, runtime.has_synced), remediation)
    }

    fn must_evict(&self) -> bool {
        self.runtime.watch.must_evict(self.runtime.began.elapsed())
    }

    pub(super) async fn watched_health(&mut self, info: &Info, membership: Membership<'_>) -> Health {
        let (peer, remediation) = self.observe(info, membership).await;
        if peer.is_primary()
            && peer.is_working
            && let Err(error) = self.note_primacy(peer.term)
        {
            tracing::warn!(%error, "could not note that it is primary");
        }
        Health::Peer {
            peer,
            has_followers: info.has_followers(),
            needs_reconcile: remediation.is_some() || self.must_evict(),
        }
    }

    pub(super) async fn reconcile_watched(
        &mut self,
        membership: Membership<'_>,
        context: &Context,
    ) -> Result<()> {
        let info = self.info().await?;
        let client = self.client().await?;
        if self.must_evict() {
            self.runtime.watch.evicted();
            client.evict_clients().await?;
        }
        let Some(remediation) = self.observe(&info, membership).await.1 else { return Ok(()) };
        tracing::info!(?remediation, "reconciling");
        match remediation {
            Remediation::Follow(primary) => {
                client.follow(&primary).await?;
                if info.primary.is_none() { client.evict_clients().await } else { Ok(()) }
            }
            Remediation::Apply(role_config) => {
                if let Some(term) = self.runtime.watch.confirmed {
                    self.note_primacy(term)?;
                }
                self.apply(role_config, context).await
            }
            Remediation::PromoteFenced => {
                self.apply(RoleConfig::FENCED, context).await?;
                client.tell(&["REPLICAOF", "NO", "ONE"]).await
            }
            Remediation::Stop => self.stop_server(Shutdown::Clean).await,
            Remediation::SwitchOver { sentinel, candidate } => {
                let outcome = self.switch_over(&client, &sentinel, &candidate, membership, context).await;
                client.tell(&["CLIENT", "UNPAUSE"]).await.and(outcome)
            }
        }
    }

    async fn apply(&mut self, role_config: RoleConfig, context: &Context) -> Result<()> {
        self.runtime.role_config = role_config;
        self.align(context).await
    }

    /// Sentinel's own failover waits for no replica. The pause spares clients an error. The fence is what makes the
    /// switchover safe, since it stays until the Sentinels have named a primary.
    async fn switch_over(
        &mut self,
        client: &Client,
        sentinel: &Address,
        candidate: &Address,
        membership: Membership<'_>,
        context: &Context,
    ) -> Result<()> {
        let (own, Some(sentinels)) = (&membership.address_book.own, membership.address_book.linked.first())
        else {
            return Ok(());
        };
        let successor = Client::remote(candidate, &own.password).await?;
        let sentinel = Client::remote(sentinel, &sentinels.password).await?;
        let before = view::primary(&sentinel, &own.known_as).await?;
        client.tell(&["CLIENT", "PAUSE", &(SWITCHOVER_STEP * 2).as_millis().to_string(), "WRITE"]).await?;
        self.apply(RoleConfig::FENCED, context).await?;

        let end = client.info().await?.offset;
        let caught_up = async {
            while !successor.info().await.is_ok_and(|it| it.is_linked && it.offset >= end) {
                sleep(POLL).await;
            }
        };
        timeout(SWITCHOVER_STEP, caught_up)
            .await
            .map_err(|_| Error::Unexpected(format!("{candidate} did not catch up")))?;

        sentinel.tell(&["SENTINEL", "FAILOVER", &own.known_as]).await?;
        let promoted = async {
            loop {
                match view::primary(&sentinel, &own.known_as).await {
                    Ok(named) if named != before => return named,
                    _ => sleep(POLL).await,
                }
            }
        };
        client.follow(&timeout(SWITCHOVER_STEP, promoted).await?).await?;
        client.evict_clients().await
    }
}
