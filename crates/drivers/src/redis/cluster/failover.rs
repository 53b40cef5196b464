//! When a replica may stand for election.
//!
//! The nodes flag a primary as failed whenever it is slow or has started late, and keep the flag for some seconds in which
//! it takes writes. So a replica has `cluster-replica-no-failover` until its agent finds that the primary is gone.
//!
//! A replica knows nothing of half-moved slots. As primary it would call their moved keys missing, and take writes that
//! later replace them. Only a primary can mark slots as migrating, so a replica that is to inherit some keeps writes paused
//! until it has done so. Reads go on, because pausing them would pause the agent's own commands too.

use std::{collections::BTreeMap, io, time::Duration};

use ballast_protocol::{GroupMembers, elected::redis::cluster::Observation};
use futures::future::join_all;
use redis::{Pipeline, Value};
use tokio::time::{Instant, sleep};

use super::ask_nodes;
use crate::redis::{
    Redis, Result,
    client::Client,
    config::NO_FAILOVER,
    liveness::{self, PATIENCE},
};

/// It outlasts a candidacy and its last command, and ends by itself if the agent gets no further.
const PAUSE: Duration = Duration::from_secs(15);
/// Reads can miss a moved key from the election until the agent has noticed that.
const LOOK_EVERY: Duration = Duration::from_millis(1);
/// After this long the agent looks at the server, and at its assignment, before it goes on.
const CANDIDACY: Duration = Duration::from_secs(5);

/// Each with the id of the node that imports it.
type HalfMoved = BTreeMap<u16, String>;

fn pause_writes(pipeline: &mut Pipeline) -> &mut Pipeline {
    pipeline.cmd("CLIENT").arg(("PAUSE", PAUSE.as_millis().to_string(), "WRITE"))
}

/// A replica refuses to mark them.
fn mark_and_resume<'a>(pipeline: &'a mut Pipeline, slots: &HalfMoved) -> &'a mut Pipeline {
    let marked = slots
        .iter()
        .fold(pipeline, |it, (slot, taker)| it.cmd("CLUSTER").arg(("SETSLOT", slot, "MIGRATING", taker)));
    marked.cmd("CLIENT").arg("UNPAUSE")
}

impl Redis {
    /// This is part of a probe and not a remediation, so that a cluster fails over while it is paused too.
    pub(super) async fn gate_failover(
        &mut self,
        client: &Client,
        observation: &Observation<'_>,
    ) -> Result<()> {
        let mut may_stand = false;
        if self.is_failover_due(observation).await {
            match self.half_moved(observation).await {
                Ok(slots) if slots.is_empty() => may_stand = true,
                // A probe can be cut short, and a candidacy must still end by marking the slots.
                Ok(slots) => {
                    return tokio::spawn(stand_with(slots, client.clone())).await.map_err(io::Error::from)?;
                }
                Err(error) => tracing::warn!(%error, "it waits to hear which slots are half moved"),
            }
        }
        if may_stand != observation.nodes.me.may_fail_over {
            tracing::info!(may_stand, "changing whether it may stand for election");
            client.tell(&["CONFIG", "SET", NO_FAILOVER, if may_stand { "no" } else { "yes" }]).await?;
        }
        Ok(())
    }

    /// The engine has had its turn by now, so a shard that does not answer is waited for no longer.
    pub(super) async fn take_over(&self, client: &Client, observation: &Observation<'_>) -> Result<()> {
        let slots = self.half_moved(observation).await.unwrap_or_default();
        let mut pipeline = redis::pipe();
        pause_writes(&mut pipeline).cmd("CLUSTER").arg(("FAILOVER", "TAKEOVER"));
        client.ask_all(mark_and_resume(&mut pipeline, &slots)).await
    }

    /// Those of its primary's slots that other shards are importing. It fails if one that is meant to does not answer.
    async fn half_moved(&self, observation: &Observation<'_>) -> Result<HalfMoved> {
        let Some(primary) = observation.nodes.my_primary() else { return Ok(HalfMoved::new()) };
        let address_book = observation.membership.address_book;
        let ask = async |shard: &GroupMembers| {
            let is_taker = address_book
                .moves
                .iter()
                .any(|it| it.from.as_ref() == Some(&address_book.own.component) && it.to == shard.component);
            // Waiting for another that was on the same node would hold up every failover.
            let may_answer =
                observation.leader(shard).is_some_and(|it| !it.is_failing && (is_taker || !it.is_silent));
            let Some((_, address)) = observation.primary_of(shard).filter(|_| may_answer) else {
                return Ok(None);
            };
            match self.remotes.with(&address, &shard.password, async |it| ask_nodes(it).await).await {
                Err(error) if is_taker => Err(error),
                nodes => Ok(nodes.ok().map(|it| it.me)),
            }
        };
        let mut slots = HalfMoved::new();
        for answer in join_all(address_book.linked.iter().map(ask)).await {
            if let Some(taker) = answer? {
                let inherited = taker.receiving.keys().filter(|slot| primary.slots.contains(**slot));
                slots.extend(inherited.map(|slot| (*slot, taker.id.clone())));
            }
        }
        Ok(slots)
    }

    async fn is_failover_due(&mut self, observation: &Observation<'_>) -> bool {
        let primary = observation.nodes.my_primary().filter(|_| self.runtime.has_synced);
        let since = &mut self.runtime.node_state.primary_failing_since;
        *since = primary.filter(|it| it.is_failing).map(|_| since.unwrap_or_else(Instant::now));
        match primary {
            _ if since.is_some_and(|since| since.elapsed() > PATIENCE) => true,
            Some(primary) if primary.is_silent => liveness::is_gone(observation.contact_of(primary)).await,
            _ => false,
        }
    }
}

async fn stand_with(slots: HalfMoved, client: Client) -> Result<()> {
    tracing::info!(half_moved = slots.len(), "standing for election with writes paused");
    let candidacy = async {
        client
            .ask_all::<()>(pause_writes(&mut redis::pipe()).cmd("CONFIG").arg(("SET", NO_FAILOVER, "no")))
            .await?;
        let began = Instant::now();
        while began.elapsed() < CANDIDACY && !is_primary(&client).await? {
            sleep(LOOK_EVERY).await;
        }
        Ok(())
    };
    let (outcome, mut ending) = (candidacy.await, redis::pipe());
    ending.ignore_errors().cmd("CONFIG").arg(("SET", NO_FAILOVER, "yes"));
    client.ask_all::<Value>(mark_and_resume(&mut ending, &slots)).await.and(outcome)
}

async fn is_primary(client: &Client) -> Result<bool> {
    let role = client.ask::<Vec<Value>>(&["ROLE"]).await?;
    Ok(matches!(role.first(), Some(Value::BulkString(name)) if name == b"master"))
}
