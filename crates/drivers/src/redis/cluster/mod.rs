//! A node of Redis Cluster.

pub mod chores;
mod failover;
mod migration;
pub mod nodes;
mod saved;

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use ballast_member::{Health, Outcome, Shutdown};
use ballast_model::{Contact, MemberName, Office, Reign, Role, Slots};
use futures::future::join_all;
use tokio::time::Instant;

use self::{
    chores::{Chore, Sight},
    nodes::Nodes,
};
use super::{
    Charter, Error, Redis, Result,
    client::{Address, Client},
    config::Stance,
    info::Info,
    layout::{BUS_PORT, PORT},
    node_id,
    users::Place,
};
use crate::{Context, files};

/// Where the other nodes reach one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bus {
    pub address: Address,
    pub port: u16,
    /// It differs from that of `address` where only members have TLS.
    pub client_port: u16,
}

/// Nodes take only IP addresses, so where a member announces a name they use its pod's.
pub fn bus_address(contact: &Contact) -> Option<Bus> {
    let endpoint = contact.endpoint.as_ref()?;
    if endpoint.host.parse::<IpAddr>().is_err() {
        return Some(Bus { address: Address::of_pod(contact.address?), port: BUS_PORT, client_port: PORT });
    }
    let (&[client_port, port], for_members) = endpoint.ports.split_first_chunk()?;
    let address = Address { host: endpoint.host.clone(), port: *for_members.first().unwrap_or(&client_port) };
    Some(Bus { address, port, client_port })
}

/// How long a handover waits for slots that are on their way. Their giver may be gone.
const ARRIVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Errands {
    /// Whom it shares users with, as a primary.
    pub place: Place,
    yielding_since: Option<Instant>,
    primary_failing_since: Option<Instant>,
    /// Chores that take a while to show, and when each may be done again.
    resting: BTreeMap<Chore, Instant>,
    /// Why a member could not be met.
    unreached: BTreeMap<MemberName, String>,
}

impl Errands {
    fn due(&mut self, sight: &Sight) -> Vec<Chore> {
        let chores = sight.chores();
        self.resting.retain(|_, until| *until > Instant::now());
        self.unreached.retain(|name, _| chores.contains(&Chore::Meet(name.clone())));
        let may_hand_over = self.resting.keys().any(|it| matches!(it, Chore::HandOver(_)));
        let is_yielding = chores.iter().any(|it| matches!(it, Chore::HandOver(_)));
        self.yielding_since = is_yielding.then(|| self.yielding_since.unwrap_or_else(Instant::now));
        // The heir knows nothing of half-moved slots, and would send their clients back to the giver.
        let awaits_slots = !sight.nodes.me.receiving.is_empty()
            && self.yielding_since.is_some_and(|since| since.elapsed() < ARRIVAL);
        let must_wait = |chore: &Chore| match chore {
            Chore::Send(_) => may_hand_over,
            Chore::HandOver(_) if awaits_slots => true,
            _ => self.resting.contains_key(chore),
        };
        chores.into_iter().filter(|chore| !must_wait(chore)).collect()
    }

    fn begin(&mut self, chore: &Chore) {
        let rest = match chore {
            Chore::Send(_) => return,
            // The engine gives up on one after 5 s, and asking again sooner would start it afresh.
            Chore::HandOver(_) => Duration::from_millis(5500),
            _ => Duration::from_millis(400),
        };
        self.resting.insert(chore.clone(), Instant::now() + rest);
    }
}

impl Redis {
    pub(super) async fn launch_node(&mut self, charter: Charter<'_>, context: &Context) -> Result<Outcome> {
        let saved = Nodes::parse(&self.restore_nodes()?);
        // The record may not know yet that it was elected. Its replicas would copy whatever it has lost.
        let owned_in = saved.filter(|it| !it.me.slots.is_empty()).map(|it| it.me.epoch);
        let is_in_doubt = self.memo.reign.is_none_or(|reign| !reign.is_whole)
            && charter.assignment.members.len() > 1
            && !(charter.assignment.office == Office::Vacant && charter.is_heir());
        if let Some(epoch) = owned_in.filter(|_| is_in_doubt)
            && !self.has_successor(epoch, charter).await
        {
            return Ok(Outcome::Waiting("it did not stop cleanly, and no other member leads yet".into()));
        }
        // It may take writes, and crash, before the first look.
        self.note(|memo| memo.reign = memo.reign.map(|reign| Reign { is_whole: false, ..reign }))?;
        self.start(None, Stance::default(), context).await.map(|()| Outcome::Done)
    }

    /// An owner of an earlier epoch is a predecessor that has not heard the news, and would be outbid.
    async fn has_successor(&self, epoch: u64, charter: Charter<'_>) -> bool {
        let own = &charter.circle.own;
        let others = own.members.values().filter(|it| it.incarnation != *charter.me).filter_map(bus_address);
        let owns_slots = async |bus: Bus| {
            let nodes = self.remotes.with(&bus.address, &own.password, async |it| Nodes::ask(it).await).await;
            nodes.is_ok_and(|nodes| !nodes.me.slots.is_empty() && nodes.me.epoch >= epoch)
        };
        join_all(others.map(owns_slots)).await.contains(&true)
    }

    pub(super) async fn cluster_health(&mut self, info: &Info, charter: Charter<'_>) -> Result<Health> {
        let client = self.client().await?;
        let nodes = Nodes::ask(&client).await?;
        let is_up = client.ask::<String>(&["CLUSTER", "INFO"]).await?.contains("cluster_state:ok");
        let sight = Sight { charter, nodes: &nodes, info };
        self.gate_failover(&client, &sight).await?;
        self.life.errands.place = sight.place();
        let has_chores = !self.life.errands.due(&sight).is_empty();
        let mut peer = sight.peer(is_up, self.life.has_synced);
        if let Some((name, why)) = self.life.errands.unreached.first_key_value() {
            peer.waits_for = Some(format!("it cannot reach {name}: {why}"));
        }
        // The engine replaces no primary that owns nothing, so that one need not wait for a successor.
        let reign = Reign { term: peer.term, is_whole: nodes.me.slots.is_empty() };
        let is_leader = peer.role == Some(Role::Primary);
        self.keep_nodes();
        self.note_if_possible(|memo| {
            (memo.has_data, memo.reign) = (memo.has_data || is_leader, is_leader.then_some(reign))
        });
        Ok(Health::Peer {
            peer,
            has_followers: info.has_followers() && !nodes.me.slots.is_empty(),
            has_chores,
        })
    }

    pub(super) async fn attend_cluster(&mut self, charter: Charter<'_>, context: &Context) -> Result<()> {
        let (info, client) = (self.info().await?, self.client().await?);
        let nodes = Nodes::ask(&client).await?;
        let sight = Sight { charter, nodes: &nodes, info: &info };
        let mut outcome = Ok(());
        for chore in self.life.errands.due(&sight) {
            tracing::info!(?chore, "attending");
            self.life.errands.begin(&chore);
            outcome = outcome.and(self.carry_out(&chore, &client, &sight, context).await);
        }
        outcome
    }

    async fn carry_out(
        &mut self,
        chore: &Chore,
        client: &Client,
        sight: &Sight<'_>,
        context: &Context,
    ) -> Result<()> {
        match chore {
            Chore::Meet(name) => {
                let failure = meet(name, client, sight).await.err();
                self.life.errands.unreached.remove(name);
                self.life.errands.unreached.extend(failure.map(|error| (name.clone(), error.to_string())));
                Ok(())
            }
            Chore::Forget(id) => client.tell(&["CLUSTER", "FORGET", id]).await,
            Chore::Replicate(id) => {
                // It is refused while any key is left, such as those of slots that have moved on without it.
                if sight.nodes.me.is_primary && sight.nodes.by_id(id).is_some_and(|it| !it.slots.is_empty()) {
                    client.tell(&["FLUSHALL", "ASYNC"]).await?;
                }
                client.tell(&["CLUSTER", "REPLICATE", id]).await
            }
            Chore::HandOver(heir) => reach(heir, sight).await?.0.tell(&["CLUSTER", "FAILOVER"]).await,
            Chore::Takeover => self.take_over(client, sight).await,
            Chore::BecomeEmptyPrimary => match client.ask::<u64>(&["DBSIZE"]).await? {
                0 => client.tell(&["CLUSTER", "RESET", "SOFT"]).await,
                _ if sight.charter.assignment.office == Office::Vacant => {
                    self.restart_as_primary(context).await
                }
                _ => Err(Error::Unexpected("its shard's first slots are still on their way".into())),
            },
            Chore::Claim => claim(&sight.claimable(), client, sight.nodes).await,
            Chore::Send(_) => self.send_slots(client, sight).await,
        }
    }

    /// Any command for this would drop the keys that have arrived for the shard's first slots.
    async fn restart_as_primary(&mut self, context: &Context) -> Result<()> {
        self.stop(Shutdown::Clean).await?;
        files::write(&self.layout.nodes(), nodes::as_primary(&self.restore_nodes()?))?;
        self.start(None, Stance::default(), context).await
    }
}

/// Another node may have a member's old address. The bus has no password, and would merge that into the cluster.
async fn reach(name: &MemberName, sight: &Sight<'_>) -> Result<(Client, Bus)> {
    let found = sight.contacts().find(|(it, ..)| *it == name);
    let Some((bus, contact, roster)) = found.and_then(|(_, it, roster)| Some((bus_address(it)?, it, roster)))
    else {
        return Err(Error::Unexpected(format!("{name} has no address")));
    };
    let client = Client::remote(&bus.address, &roster.password).await?;
    if client.ask::<String>(&["CLUSTER", "MYID"]).await? != node_id(&contact.incarnation) {
        return Err(Error::Unexpected(format!("another node answers at {}", bus.address)));
    }
    Ok((client, bus))
}

async fn meet(name: &MemberName, client: &Client, sight: &Sight<'_>) -> Result<()> {
    let (_, Bus { address, port, .. }) = reach(name, sight).await?;
    client.tell(&["CLUSTER", "MEET", &address.host, &address.port.to_string(), &port.to_string()]).await
}

async fn claim(slots: &Slots, client: &Client, nodes: &Nodes) -> Result<()> {
    let mut pipeline = redis::pipe();
    let orphaned = slots.among(&Slots::union(nodes.all().map(|node| &node.slots)));
    for (command, slots) in [("DELSLOTSRANGE", &orphaned), ("ADDSLOTSRANGE", slots)] {
        for range in slots.ranges() {
            pipeline.cmd("CLUSTER").arg(command).arg(range.start()).arg(range.end());
        }
    }
    // So that the claim outranks that of a shard whose every volume was lost.
    client.ask_all(pipeline.cmd("CLUSTER").arg("BUMPEPOCH")).await
}
