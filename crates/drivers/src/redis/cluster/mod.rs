//! A node of Redis Cluster.

mod failover;
mod migration;

mod saved;

use std::{collections::BTreeMap, time::Duration};

use ballast_model::{MemberName, Slots};
use ballast_protocol::{
    GroupMembers, GroupPhase, LastPrimacy,
    elected::{
        Launch,
        redis::{
            Info, Membership,
            cluster::{Observation, Remediation, awaited_epoch, is_successor},
            node_id,
            nodes::{self, Bus, Nodes},
            watched::RoleConfig,
        },
    },
    member::{Health, Shutdown},
};
use futures::future::join_all;
use tokio::time::Instant;

use super::{
    Error, Redis, Result,
    client::{Client, pod_ports},
    users::Place,
};
use crate::{Context, files};

/// How long a switchover waits for slots that are on their way here. The shard that sends them may be gone.
const ARRIVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct NodeState {
    /// Whom it shares users with, as a primary.
    pub place: Place,
    switching_over_since: Option<Instant>,
    primary_failing_since: Option<Instant>,
    /// Remediations that take a while to show, and when each may be done again.
    resting: BTreeMap<Remediation, Instant>,
    /// Why a member could not be met.
    unreached: BTreeMap<MemberName, String>,
}

impl NodeState {
    fn due(&mut self, observation: &Observation) -> Vec<Remediation> {
        let remediations = observation.remediations();
        self.resting.retain(|_, until| *until > Instant::now());
        self.unreached.retain(|name, _| remediations.contains(&Remediation::Meet(name.clone())));
        let may_be_switching_over = self.resting.keys().any(|it| matches!(it, Remediation::SwitchOver(_)));
        let is_switching_over = remediations.iter().any(|it| matches!(it, Remediation::SwitchOver(_)));
        self.switching_over_since =
            is_switching_over.then(|| self.switching_over_since.unwrap_or_else(Instant::now));
        // The candidate knows nothing of half-moved slots, and would send their clients back to the source shard.
        let awaits_slots = !observation.nodes.me.receiving.is_empty()
            && self.switching_over_since.is_some_and(|since| since.elapsed() < ARRIVAL);
        let must_wait = |remediation: &Remediation| match remediation {
            Remediation::Send(_) => may_be_switching_over,
            Remediation::SwitchOver(_) if awaits_slots => true,
            _ => self.resting.contains_key(remediation),
        };
        remediations.into_iter().filter(|remediation| !must_wait(remediation)).collect()
    }

    fn begin(&mut self, remediation: &Remediation) {
        let rest = match remediation {
            Remediation::Send(_) => return,
            // The engine gives up on one after 5 s, and asking again sooner would start it afresh.
            Remediation::SwitchOver(_) => Duration::from_millis(5500),
            _ => Duration::from_millis(400),
        };
        self.resting.insert(remediation.clone(), Instant::now() + rest);
    }
}

impl Redis {
    pub(super) async fn launch_node(
        &mut self,
        membership: Membership<'_>,
        context: &Context,
    ) -> Result<Launch> {
        let saved = Nodes::parse(&self.restore_nodes()?);
        if let Some(epoch) =
            saved.and_then(|saved| awaited_epoch(&saved, self.saved_state.last_primacy, membership))
            && !self.has_successor(epoch, membership).await
        {
            return Ok(Launch::Waiting("it did not stop cleanly, and no other member leads yet".into()));
        }
        // It may take writes, and crash, before the first look.
        self.note(|saved_state| {
            saved_state.last_primacy = saved_state
                .last_primacy
                .map(|last_primacy| LastPrimacy { stopped_cleanly: false, ..last_primacy })
        })?;
        self.start(None, RoleConfig::default(), context).await.map(|()| Launch::Started)
    }

    async fn has_successor(&self, epoch: u64, membership: Membership<'_>) -> bool {
        let own = &membership.address_book.own;
        let others = own
            .members
            .values()
            .filter(|it| it.incarnation != *membership.me)
            .filter_map(|it| pod_ports().bus(it));
        let owns_slots = async |bus: Bus| {
            let nodes = self.remotes.with(&bus.address, &own.password, async |it| ask_nodes(it).await).await;
            nodes.is_ok_and(|nodes| is_successor(&nodes.me, epoch))
        };
        join_all(others.map(owns_slots)).await.contains(&true)
    }

    pub(super) async fn cluster_health(&mut self, info: &Info, membership: Membership<'_>) -> Result<Health> {
        let client = self.client().await?;
        let nodes = ask_nodes(&client).await?;
        let is_up = client.ask::<String>(&["CLUSTER", "INFO"]).await?.contains("cluster_state:ok");
        let observation = Observation { membership, nodes: &nodes, info, ports: pod_ports() };
        self.gate_failover(&client, &observation).await?;
        self.runtime.node_state.place = place(&observation);
        let needs_reconcile = !self.runtime.node_state.due(&observation).is_empty();
        let mut peer = observation.peer(is_up, self.runtime.has_synced);
        if let Some((name, why)) = self.runtime.node_state.unreached.first_key_value() {
            peer.waits_for = Some(format!("it cannot reach {name}: {why}"));
        }
        let primacy = observation.primacy();
        self.keep_nodes();
        self.note_if_possible(|saved_state| {
            (saved_state.has_data, saved_state.last_primacy) =
                (saved_state.has_data || primacy.is_some(), primacy)
        });
        Ok(Health::Peer {
            peer,
            has_followers: info.has_followers() && !nodes.me.slots.is_empty(),
            needs_reconcile,
        })
    }

    pub(super) async fn reconcile_cluster(
        &mut self,
        membership: Membership<'_>,
        context: &Context,
    ) -> Result<()> {
        let (info, client) = (self.info().await?, self.client().await?);
        let nodes = ask_nodes(&client).await?;
        let observation = Observation { membership, nodes: &nodes, info: &info, ports: pod_ports() };
        let mut outcome = Ok(());
        for remediation in self.runtime.node_state.due(&observation) {
            tracing::info!(?remediation, "reconciling");
            self.runtime.node_state.begin(&remediation);
            outcome = outcome.and(self.carry_out(&remediation, &client, &observation, context).await);
        }
        outcome
    }

    async fn carry_out(
        &mut self,
        remediation: &Remediation,
        client: &Client,
        observation: &Observation<'_>,
        context: &Context,
    ) -> Result<()> {
        match remediation {
            Remediation::Meet(name) => {
                let failure = meet(name, client, observation).await.err();
                self.runtime.node_state.unreached.remove(name);
                self.runtime
                    .node_state
                    .unreached
                    .extend(failure.map(|error| (name.clone(), error.to_string())));
                Ok(())
            }
            Remediation::Forget(id) => client.tell(&["CLUSTER", "FORGET", id]).await,
            Remediation::Replicate(id) => {
                // It is refused while any key is left, such as those of slots that have moved on without it.
                if observation.nodes.me.is_primary
                    && observation.nodes.by_id(id).is_some_and(|it| !it.slots.is_empty())
                {
                    client.tell(&["FLUSHALL", "ASYNC"]).await?;
                }
                client.tell(&["CLUSTER", "REPLICATE", id]).await
            }
            Remediation::SwitchOver(candidate) => {
                reach(candidate, observation).await?.0.tell(&["CLUSTER", "FAILOVER"]).await
            }
            Remediation::Takeover => self.take_over(client, observation).await,
            Remediation::BecomeEmptyPrimary => match client.ask::<u64>(&["DBSIZE"]).await? {
                0 => client.tell(&["CLUSTER", "RESET", "SOFT"]).await,
                _ if observation.membership.assignment.phase() == GroupPhase::Electing => {
                    self.restart_as_primary(context).await
                }
                _ => Err(Error::Unexpected("its shard's first slots are still on their way".into())),
            },
            Remediation::AddSlots => add_slots(&observation.unassigned(), client, observation.nodes).await,
            Remediation::Send(_) => self.send_slots(client, observation).await,
        }
    }

    /// Any command for this would drop the keys that have arrived for the shard's first slots.
    async fn restart_as_primary(&mut self, context: &Context) -> Result<()> {
        self.stop_server(Shutdown::Clean).await?;
        files::write(&self.layout.nodes(), nodes::as_primary(&self.restore_nodes()?))?;
        self.start(None, RoleConfig::default(), context).await
    }
}

pub async fn ask_nodes(client: &Client) -> Result<Nodes> {
    let text: String = client.ask(&["CLUSTER", "NODES"]).await?;
    Nodes::parse(&text).ok_or_else(|| Error::Unexpected("CLUSTER NODES does not list the node itself".into()))
}

/// Whom a primary shares its users with. Every node knows who has slot 0, also while no operator runs.
fn place(observation: &Observation) -> Place {
    let owns_first = |group: &&GroupMembers| observation.leader(group).is_some_and(|it| it.slots.contains(0));
    let parent =
        |group: &GroupMembers| Some(Place::Under(observation.primary_of(group)?.1, group.password.clone()));
    match observation.nodes.me.slots.contains(0) {
        true => Place::Root,
        false => observation
            .membership
            .address_book
            .linked
            .iter()
            .find(owns_first)
            .and_then(parent)
            .unwrap_or_default(),
    }
}

/// Another node may have a member's old address. The bus has no password, and would merge that into the cluster.
async fn reach(name: &MemberName, observation: &Observation<'_>) -> Result<(Client, Bus)> {
    let found = observation.contacts().find(|(it, ..)| *it == name);
    let Some((bus, contact, group)) =
        found.and_then(|(_, it, group)| Some((observation.ports.bus(it)?, it, group)))
    else {
        return Err(Error::Unexpected(format!("{name} has no address")));
    };
    let client = Client::remote(&bus.address, &group.password).await?;
    if client.ask::<String>(&["CLUSTER", "MYID"]).await? != node_id(&contact.incarnation) {
        return Err(Error::Unexpected(format!("another node answers at {}", bus.address)));
    }
    Ok((client, bus))
}

async fn meet(name: &MemberName, client: &Client, observation: &Observation<'_>) -> Result<()> {
    let (_, Bus { address, port, .. }) = reach(name, observation).await?;
    client.tell(&["CLUSTER", "MEET", &address.host, &address.port.to_string(), &port.to_string()]).await
}

async fn add_slots(slots: &Slots, client: &Client, nodes: &Nodes) -> Result<()> {
    let mut pipeline = redis::pipe();
    let orphaned = slots.among(&Slots::union(nodes.all().map(|node| &node.slots)));
    for (command, slots) in [("DELSLOTSRANGE", &orphaned), ("ADDSLOTSRANGE", slots)] {
        for range in slots.ranges() {
            pipeline.cmd("CLUSTER").arg(command).arg(range.start()).arg(range.end());
        }
    }
    // The new epoch makes this node outrank a shard whose every volume was lost.
    client.ask_all(pipeline.cmd("CLUSTER").arg("BUMPEPOCH")).await
}
