//! One shard's node in Redis Cluster. The decisions are the shipped ones, and this is their I/O and the cluster bus.
//! The shard owns all of its slots or none.

use std::collections::{BTreeMap, BTreeSet};

use ballast_model::{MemberId, Slots};
use ballast_protocol::elected::{
    Launch, Peer,
    redis::{
        cluster::{Observation, Remediation, awaited_epoch, is_successor},
        node_id,
        nodes::{Node, Nodes, PodPorts},
    },
};

use super::{
    SUSPICION,
    redis::{Orders, PORT},
    voters::ElectionResult,
};
use crate::{
    Sabotage,
    world::{NODES, World},
};

const PORTS: PodPorts = PodPorts { clients: PORT, members: PORT, bus: PORT + 10_000 };

impl World {
    pub(super) fn owns_slots(&self, index: usize) -> bool {
        self.peers[index].known.named.as_ref().is_some_and(|owner| self.is(index, owner))
    }

    /// A server that has just started gives the others time to tell it that it is deposed.
    pub(super) fn is_in_majority(&self, index: usize) -> bool {
        let runtime = &self.peers[index].runtime;
        self.now >= runtime.started + SUSPICION
            && runtime.accompanied_at.is_some_and(|at| self.now < at + SUSPICION)
    }

    pub(super) fn gossip(&mut self, index: usize) {
        let hears_voters = self.hears_voters(index);
        if hears_voters {
            self.peers[index].runtime.accompanied_at = Some(self.now);
            if self.peers[index].known > self.voters.result {
                self.name(self.peers[index].known.clone());
            }
        }
        // The replica of a replica moves up to that one's primary.
        let followed = self.peers[index].follows.as_ref().and_then(|it| self.find(index, it));
        if let Some(top) =
            followed.and_then(|it| self.peers[it].follows.clone()).filter(|it| !self.is(index, it))
        {
            self.follow(index, Some(top));
        }
        let others = (0..NODES).filter(|&it| self.runs(it) && self.connects(index, it));
        let heard = others.map(|it| &self.peers[it].known).chain(hears_voters.then_some(&self.voters.result));
        let Some(latest) = heard.max().filter(|it| **it > self.peers[index].known).cloned() else { return };
        if self.owns_slots(index) || self.peers[index].follows.is_some() {
            self.follow(index, latest.named.clone());
        }
        self.peers[index].known = latest;
    }

    /// The cluster planner gives a shard's primary the slots that no other shard knows a living owner of.
    pub(super) fn is_given_slots(&self, index: usize) -> bool {
        let primary = self.stored.record.as_ref().and_then(|it| it.assignment.primary());
        self.now >= self.voters.slots_from
            && primary.is_some_and(|it| self.is(index, it))
            && self.hears_voters(index)
            && self.peers[index].known == self.voters.result
    }

    /// The members, and whoever else the node follows or takes for the owner.
    fn acquaintances(&self, index: usize, orders: &Orders) -> BTreeSet<MemberId> {
        let peer = &self.peers[index];
        orders.assignment.member_ids().chain(peer.follows.clone()).chain(peer.known.named.clone()).collect()
    }

    /// A line of `CLUSTER NODES` on the node `index`.
    fn cluster_node(&self, index: usize, member: &MemberId) -> Node {
        let (known, is_myself) = (&self.peers[index].known, self.is(index, member));
        let is_owner = known.named.as_ref() == Some(member);
        let found = if is_myself { Some(index) } else { self.find(index, member) };
        let follows = found.and_then(|it| self.peers[it].follows.as_ref());
        Node {
            id: node_id(&member.incarnation),
            bus: None,
            is_myself,
            is_primary: if found.is_some() { follows.is_none() } else { is_owner },
            is_failing: found.is_none(),
            is_silent: found.is_none(),
            may_fail_over: true,
            follows: follows.map(|it| node_id(&it.incarnation)),
            epoch: if is_owner { known.term } else { 0 },
            slots: if is_owner { Slots::all() } else { Slots::default() },
            sending: BTreeMap::new(),
            receiving: BTreeMap::new(),
        }
    }

    fn cluster_nodes(&self, index: usize, orders: &Orders) -> Nodes {
        let others = self.acquaintances(index, orders).into_iter().filter(|it| *it != orders.me);
        Nodes {
            me: self.cluster_node(index, &orders.me),
            others: others.map(|it| self.cluster_node(index, &it)).collect(),
        }
    }

    pub(super) fn launch_shard(&mut self, index: usize, orders: &Orders) -> Launch {
        let saved = self.cluster_nodes(index, orders);
        let has_successor = |epoch| {
            let succeeds = |member| {
                self.find(index, &member)
                    .is_some_and(|it| is_successor(&self.cluster_node(it, &member), epoch))
            };
            orders.assignment.member_ids().any(succeeds)
        };
        if self.options.sabotage != Some(Sabotage::AskingWhoLeads)
            && let Some(epoch) = awaited_epoch(&saved, self.peers[index].last_primacy, orders.membership())
            && !has_successor(epoch)
        {
            return Launch::Waiting("it did not stop cleanly, and no other member leads yet".into());
        }
        self.peers[index].last_primacy.iter_mut().for_each(|it| it.stopped_cleanly = false);
        self.start(index)
    }

    pub(super) fn reconcile_shard(&mut self, index: usize, orders: &Orders) {
        let (nodes, info) = (&self.cluster_nodes(index, orders), &self.info(index));
        for remediation in
            (Observation { membership: orders.membership(), nodes, info, ports: PORTS }).remediations()
        {
            match remediation {
                Remediation::Replicate(id) => {
                    let mut known = self.acquaintances(index, orders).into_iter();
                    self.follow(index, known.find(|it| node_id(&it.incarnation) == id));
                }
                Remediation::BecomeEmptyPrimary => self.follow(index, None),
                Remediation::SwitchOver(name) => {
                    let candidate = self.followers(index).into_iter().find(|&it| self.nodes[it].name == name);
                    if let Some(candidate) =
                        candidate.filter(|&it| self.hears_voters(it) && self.is_named(index))
                        && !self.mishap(4)
                    {
                        self.switch_over(index, candidate);
                    }
                }
                // Either outbids the last owner that the node knows of, with no vote.
                Remediation::Takeover | Remediation::AddSlots => {
                    self.follow(index, None);
                    let known = &mut self.peers[index].known;
                    *known = ElectionResult { term: known.term + 1, named: Some(orders.me.clone()) };
                }
                Remediation::Meet(_) | Remediation::Forget(_) | Remediation::Send(_) => {
                    unreachable!("the model's nodes know all members, and no other shard: {remediation:?}")
                }
            }
        }
    }

    pub(super) fn look_at_shard(&mut self, index: usize, orders: &Orders) -> (Peer, bool) {
        let (nodes, info) = (&self.cluster_nodes(index, orders), &self.info(index));
        let observation = Observation { membership: orders.membership(), nodes, info, ports: PORTS };
        let peer =
            observation.peer(self.is_in_majority(index), self.peers[index].runtime.synced_at.is_some());
        self.peers[index].last_primacy = observation.primacy();
        if peer.is_primary() && self.log(index).is_none() {
            self.set_log(index, Some(Vec::new()));
        }
        (peer, !observation.remediations().is_empty())
    }
}
