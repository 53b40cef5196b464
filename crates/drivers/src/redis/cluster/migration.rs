//! Moving slots, a batch at a time. Each step can be repeated, so a batch that is cut short anywhere
//! is simply begun again.

use std::{ops::RangeInclusive, time::Duration};

use ballast_protocol::{
    GroupMembers,
    elected::redis::{Address, cluster::Observation, node_id},
};
use futures::future::join_all;
use redis::{InfoDict, Pipeline};
use tokio::time::Instant;

use super::ask_nodes;
use crate::redis::{
    Error, Redis, Result,
    accounts::PEER,
    client::{Client, DEADLINE},
};

const SLOTS_A_BATCH: usize = 256;
const KEYS_A_BATCH: usize = 8000;
/// The server does nothing else during a call, and keys may be of any size. So calls grow only while they are quick.
const KEYS_A_CALL: RangeInclusive<usize> = 16..=1024;
const QUICK_CALL: Duration = Duration::from_millis(50);
/// Of the taker's `maxmemory`. Beyond it a batch may not fit, and could be neither finished nor undone.
const FULL_PERCENT: u64 = 90;
/// After this long the agent looks at the server, and at its assignment, before it goes on.
const TURN: Duration = Duration::from_secs(1);
/// One key may be very large.
const TRANSFER: Duration = Duration::from_secs(60);

fn set_slots(slots: &[u16], state: &str, id: &str) -> Pipeline {
    let mut pipeline = redis::pipe();
    // A pipeline may not be empty.
    pipeline.cmd("PING");
    slots.iter().for_each(|slot| _ = pipeline.cmd("CLUSTER").arg("SETSLOT").arg(slot).arg(state).arg(id));
    pipeline
}

async fn count_keys(client: &Client, slots: &[u16]) -> Result<Vec<(u16, usize)>> {
    let mut pipeline = redis::pipe();
    slots.iter().for_each(|slot| _ = pipeline.cmd("CLUSTER").arg("COUNTKEYSINSLOT").arg(slot));
    let counts: Vec<usize> = if slots.is_empty() { Vec::new() } else { client.ask_all(&pipeline).await? };
    Ok(slots.iter().copied().zip(counts).collect())
}

/// The first slots that together hold about this many keys, and always at least one.
fn within(counts: &[(u16, usize)], most: usize) -> Vec<u16> {
    let totals = counts.iter().scan(0, |total, (slot, count)| {
        *total += count;
        (*total - count < most).then_some(*slot)
    });
    totals.collect()
}

impl Redis {
    pub(super) async fn send_slots(&self, client: &Client, observation: &Observation<'_>) -> Result<()> {
        let Some((shard, slots)) = observation.outbound() else { return Ok(()) };
        let Some((contact, address)) = observation.primary_of(shard) else { return Ok(()) };
        let (me, id) = (&observation.nodes.me, node_id(&contact.incarnation));
        let first: Vec<u16> = slots.iter().take(SLOTS_A_BATCH).collect();
        let batch = within(&count_keys(client, &first).await?, KEYS_A_BATCH);
        let transfer = async |taker: &Client| {
            let taker = taker.within(DEADLINE);
            let theirs = ask_nodes(&taker).await?;
            if theirs.me.id != id {
                return Err(Error::Unexpected(format!("another node answers at {address}")));
            }
            // The taker outbids the highest epoch that it knows of. If that were below the giver's, the
            // giver's next message would take the slots back, and the taker would drop their keys.
            if theirs.by_id(&me.id).is_none_or(|it| it.epoch != me.epoch) || theirs.me.epoch == me.epoch {
                return Ok(false);
            }
            let is_unmoved = |slot: &u16| me.slots.contains(*slot) && !theirs.me.slots.contains(*slot);
            let unmoved: Vec<u16> = batch.iter().copied().filter(is_unmoved).collect();
            if me.sending.is_empty() {
                check_room(&taker, shard).await?;
            }
            if theirs.me.slots.is_empty() {
                copy_functions(client, &taker).await?;
            }
            // Redis 7 ignores a new primary's claim to slots that it was importing from the old one.
            let is_unowned = |slot: &u16| theirs.by_id(&me.id).is_none_or(|it| !it.slots.contains(*slot));
            let unowned: Vec<u16> = unmoved.iter().copied().filter(is_unowned).collect();
            taker.ask_all::<()>(&set_slots(&unowned, "NODE", &me.id)).await?;
            taker.ask_all::<()>(&set_slots(&unmoved, "IMPORTING", &me.id)).await?;
            client.ask_all::<()>(&set_slots(&unmoved, "MIGRATING", &id)).await?;
            if !send_keys(&client.within(TRANSFER), &unmoved, &address, shard).await? {
                return Ok(false);
            }
            // The taker first: the other way round, a crash would leave the slots with no owner.
            taker.ask_all::<()>(&set_slots(&batch, "NODE", &id)).await?;
            client.ask_all::<()>(&set_slots(&batch, "NODE", &id)).await.map(|()| true)
        };
        if self.remotes.with(&address, &shard.password, transfer).await? {
            self.spread_word(&set_slots(&batch, "NODE", &id), shard, observation).await;
        }
        Ok(())
    }

    /// Gossip would tell the other primaries too, only later.
    async fn spread_word(&self, word: &Pipeline, taker: &GroupMembers, observation: &Observation<'_>) {
        let others =
            observation.membership.address_book.linked.iter().filter(|it| it.component != taker.component);
        let healthy = others.filter(|it| observation.leader(it).is_some_and(|node| !node.is_failing));
        let calls = healthy.filter_map(|group| {
            let (_, address) = observation.primary_of(group)?;
            Some(async move {
                self.remotes.with(&address, &group.password, async |it| it.ask_all::<()>(word).await).await
            })
        });
        join_all(calls).await;
    }
}

/// A cache that may evict any key is meant to be full.
async fn check_room(taker: &Client, shard: &GroupMembers) -> Result<()> {
    let memory: InfoDict = taker.ask(&["INFO", "memory"]).await?;
    let bytes = |name| memory.get::<u64>(name).unwrap_or(0);
    let (used, most) =
        (bytes("used_memory").saturating_sub(bytes("mem_not_counted_for_evict")), bytes("maxmemory"));
    let evicts = memory.get::<String>("maxmemory_policy").is_some_and(|it| it.starts_with("allkeys"));
    if most > 0 && used * 100 >= most * FULL_PERCENT && !evicts {
        let name = &shard.component;
        return Err(Error::Unexpected(format!(
            "{name} is out of memory for more slots: it uses over {FULL_PERCENT}% of its maxmemory"
        )));
    }
    Ok(())
}

/// They belong to no slot, so a new shard would have none.
async fn copy_functions(giver: &Client, taker: &Client) -> Result<()> {
    let functions: Vec<u8> = giver.ask(&["FUNCTION", "DUMP"]).await?;
    taker.ask_all(redis::pipe().cmd("FUNCTION").arg("RESTORE").arg(functions).arg("REPLACE")).await
}

/// Returns whether no key is left. No new one can appear in a slot that is being sent.
async fn send_keys(client: &Client, slots: &[u16], to: &Address, shard: &GroupMembers) -> Result<bool> {
    let end = Instant::now() + TURN;
    let mut counts = count_keys(client, slots).await?;
    let mut at_once = *KEYS_A_CALL.start();
    loop {
        let began = Instant::now();
        counts.retain(|(_, count)| *count > 0);
        let next = within(&counts, at_once);
        if next.is_empty() || Instant::now() > end {
            return Ok(next.is_empty());
        }
        let (mut listing, mut sending) = (redis::pipe(), redis::pipe());
        next.iter().for_each(|slot| _ = listing.cmd("CLUSTER").arg("GETKEYSINSLOT").arg(slot).arg(at_once));
        for keys in
            client.ask_all::<Vec<Vec<Vec<u8>>>>(&listing).await?.iter().filter(|keys| !keys.is_empty())
        {
            // After a broken connection a key may be on both sides. Clients have been using this one.
            sending.cmd("MIGRATE").arg((&to.host, to.port, "", 0, TRANSFER.as_millis() as u64, "REPLACE"));
            sending.arg(("AUTH2", PEER, shard.password.expose(), "KEYS")).arg(keys);
        }
        client.ask_all::<()>(sending.cmd("PING")).await?;
        at_once = if began.elapsed() < QUICK_CALL {
            (at_once * 4).min(*KEYS_A_CALL.end())
        } else {
            (at_once / 4).max(1)
        };
        counts.splice(..next.len(), count_keys(client, &next).await?);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_bounded_by_keys_but_never_empty() {
        assert_eq!(within(&[(1, 60), (2, 60), (3, 60)], 100), [1, 2]);
        assert_eq!(within(&[(1, 5000), (2, 0)], 100), [1]);
    }
}
