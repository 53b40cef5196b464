//! How a node's view of Redis Cluster differs from what its agent has been told.

use ballast_model::{MemberName, Role, Slots};

use super::{
    membership::node_id,
    nodes::{Node, Nodes, PodPorts},
};
use crate::{
    Contact, GroupMembers, LastPrimacy,
    elected::{
        ElectedState, Peer, PeerDetails,
        redis::{Address, Info, Membership},
    },
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remediation {
    Meet(MemberName),
    Forget(String),
    Replicate(String),
    /// Has the candidate ask for a failover: this primary pauses, the candidate catches up, and the other primaries vote.
    SwitchOver(MemberName),
    Takeover,
    /// The engine has no failover for a shard that owns no slot.
    BecomeEmptyPrimary,
    /// Take the [slots that are given to this shard](Observation::unassigned).
    AddSlots,
    /// Move slots to the shard of this name.
    Send(String),
}

#[derive(Clone, Copy)]
pub struct Observation<'a> {
    pub membership: Membership<'a>,
    pub nodes: &'a Nodes,
    pub info: &'a Info,
    pub ports: PodPorts,
}

/// Whether a stopped node has to wait for a successor, and if so the epoch that the successor must have reached.
///
/// A node that owned slots when it crashed may have lost writes, and its replicas would copy that loss. Its own `saved`
/// view decides, because the record may not know yet that it was elected.
pub fn awaited_epoch(
    saved: &Nodes,
    last_primacy: Option<LastPrimacy>,
    membership: Membership,
) -> Option<u64> {
    let is_in_doubt = last_primacy.is_none_or(|it| !it.stopped_cleanly)
        && membership.assignment.members.len() > 1
        && !membership.is_nominee();
    (is_in_doubt && !saved.me.slots.is_empty()).then_some(saved.me.epoch)
}

/// An owner of an earlier epoch is a predecessor that has not heard the news, and would be outbid.
pub fn is_successor(other: &Node, awaited_epoch: u64) -> bool {
    !other.slots.is_empty() && other.epoch >= awaited_epoch
}

impl<'a> Observation<'a> {
    pub fn contacts(
        &self,
    ) -> impl Iterator<Item = (&'a MemberName, &'a Contact, &'a GroupMembers)> + use<'a> {
        self.membership
            .address_book
            .groups()
            .flat_map(|group| group.members.iter().map(move |(name, it)| (name, it, group)))
    }

    pub fn contact_of(&self, node: &Node) -> Option<&'a Contact> {
        self.contacts().map(|(_, contact, _)| contact).find(|it| node_id(&it.incarnation) == node.id)
    }

    fn group_of(&self, id: &str) -> Option<&'a GroupMembers> {
        let is_it = |incarnation| node_id(incarnation) == id;
        self.membership.address_book.groups().find(|group| {
            is_it(&group.primary.incarnation) || group.members.values().any(|it| is_it(&it.incarnation))
        })
    }

    /// The members that the node does not know, or knows at another address.
    fn unmet(&self) -> impl Iterator<Item = &'a MemberName> {
        let is_elsewhere = |contact: &Contact| {
            self.ports
                .bus(contact)
                .is_some_and(|bus| !self.nodes.of(contact).is_some_and(|it| it.is_at(&bus)))
        };
        self.contacts()
            .filter(move |(_, it, _)| it.incarnation != *self.membership.me && is_elsewhere(it))
            .map(|(name, ..)| name)
    }

    fn non_members(&self) -> impl Iterator<Item = &'a Node> {
        self.nodes.others.iter().filter(|node| self.group_of(&node.id).is_none())
    }

    /// The member of a shard that owns its slots, or else the one that the record names.
    pub fn leader(&self, group: &GroupMembers) -> Option<&'a Node> {
        let owners =
            group.members.values().filter_map(|it| self.nodes.of(it)).filter(|it| !it.slots.is_empty());
        owners
            .max_by_key(|node| node.epoch)
            .or_else(|| self.nodes.of(group.primary_contact()?).filter(|it| it.is_primary))
    }

    /// A shard's primary, at its pod's own address.
    pub fn primary_of(&self, group: &GroupMembers) -> Option<(&'a Contact, Address)> {
        let contact = self.contact_of(self.leader(group)?)?;
        Some((contact, self.ports.address(contact.address?)))
    }

    fn is_leader(&self) -> bool {
        let (me, leader) = (&self.nodes.me, self.leader(&self.membership.address_book.own));
        let is_unrivalled = leader.is_none_or(|leader| leader.slots.is_empty());
        let is_meant = self.membership.is_expected_primary() || self.membership.is_candidate();
        me.is_primary && (!me.slots.is_empty() || (is_unrivalled && is_meant))
    }

    /// The slots that this shard has been given, and that no living member owns.
    pub fn unassigned(&self) -> Slots {
        let address_book = self.membership.address_book;
        let given =
            address_book.moves.iter().filter(|it| it.from.is_none() && it.to == address_book.own.component);
        let owners = self.nodes.all().filter(|node| !node.is_failing || self.group_of(&node.id).is_some());
        Slots::union(given.map(|it| &it.slots)).without(&Slots::union(owners.map(|node| &node.slots)))
    }

    /// The slots to send next, and to whom. Half-moved slots go first, and to where their keys have begun to go,
    /// whatever the plan is now.
    pub fn outbound(&self) -> Option<(&'a GroupMembers, Slots)> {
        let (address_book, me) = (self.membership.address_book, &self.nodes.me);
        let planned =
            || address_book.moves.iter().filter(|it| it.from.as_ref() == Some(&address_book.own.component));
        let shard = |name: &str| address_book.linked.iter().find(|group| group.component == name);
        if let Some((slot, id)) = me.sending.first_key_value() {
            let target =
                self.group_of(id).or_else(|| shard(&planned().find(|it| it.slots.contains(*slot))?.to))?;
            return Some((
                target,
                me.sending.iter().filter(|(_, to)| *to == id).map(|(slot, _)| *slot).collect(),
            ));
        }
        planned().find_map(|it| {
            Some((shard(&it.to)?, it.slots.among(&me.slots))).filter(|(_, left)| !left.is_empty())
        })
    }

    fn as_leader(&self, leadership: &ElectedState) -> Option<Remediation> {
        let me = &self.nodes.me;
        // A replica knows nothing of half-moved slots, and would take their moved keys for missing.
        if let Some(candidate) = leadership.switchover_target().filter(|_| me.sending.is_empty()) {
            let is_due = leadership.primary.incarnation == *self.membership.me && !me.slots.is_empty();
            return is_due.then(|| Remediation::SwitchOver(candidate.name.clone()));
        }
        if !self.unassigned().is_empty() {
            return Some(Remediation::AddSlots);
        }
        let (target, _) = self.outbound()?;
        let can_receive = self.leader(target).is_some_and(|it| !it.is_failing)
            && !(target.is_switching_over && me.sending.is_empty());
        can_receive.then(|| Remediation::Send(target.component.clone()))
    }

    fn as_follower(&self, leadership: &ElectedState) -> Option<Remediation> {
        let (me, is_nominee) = (&self.nodes.me, self.membership.is_nominee());
        // An assignment can arrive late, so the candidate acts only against the primary that the assignment is about.
        let is_meant = |it: &&Node| {
            it.id == node_id(&leadership.primary.incarnation)
                || it.is_failing
                || (is_nominee && it.slots.is_empty())
        };
        match self.nodes.my_primary().filter(is_meant).filter(|_| self.membership.is_candidate()) {
            Some(former) if former.slots.is_empty() => return Some(Remediation::BecomeEmptyPrimary),
            Some(_) if is_nominee && !self.info.is_linked => return Some(Remediation::Takeover),
            _ => {}
        }
        let leader = self.leader(&self.membership.address_book.own).filter(|it| !it.is_myself)?;
        // A replica that learns its primary's new address by gossip goes on dialling the old one.
        let hosts = self.info.primary.as_ref().zip(leader.bus.as_ref());
        let dials_old_address =
            !self.info.is_linked && hosts.is_some_and(|(dialled, bus)| dialled.host != bus.address.host);
        let must_replicate = me.follows.as_ref() != Some(&leader.id) || dials_old_address;
        (must_replicate && (!leader.is_failing || me.is_primary))
            .then(|| Remediation::Replicate(leader.id.clone()))
    }

    pub fn remediations(&self) -> Vec<Remediation> {
        let of_role = self
            .membership
            .leadership()
            .and_then(|it| if self.is_leader() { self.as_leader(it) } else { self.as_follower(it) });
        // The address book may be old, so only a node that is dead and owns nothing is forgotten.
        let is_gone = |node: &&Node| {
            node.is_failing && node.slots.is_empty() && self.nodes.me.follows.as_ref() != Some(&node.id)
        };
        let forgotten = self.non_members().filter(is_gone).map(|node| Remediation::Forget(node.id.clone()));
        of_role.into_iter().chain(self.unmet().cloned().map(Remediation::Meet)).chain(forgotten).collect()
    }

    /// `is_up` is the node's `cluster_state`. `has_synced` says that it has had a primary's whole data since it started.
    pub fn peer(&self, is_up: bool, has_synced: bool) -> Peer {
        let (me, is_leader) = (&self.nodes.me, self.is_leader());
        // After a record is lost, nothing may be planned or deleted until the moves that it knew of have ended.
        let knows_slots = is_leader && me.sending.keys().all(|slot| self.is_planned(*slot));
        Peer {
            role: if is_leader { Some(Role::Primary) } else { (!me.is_primary).then_some(Role::Secondary) },
            term: if is_leader { me.epoch } else { 0 },
            is_working: if is_leader { is_up || me.slots.is_empty() } else { self.info.is_linked },
            is_electable: !me.is_primary && has_synced,
            waits_for: self.waits_for(is_up),
            details: knows_slots.then(|| PeerDetails::ShardPrimary(me.slots.clone())),
        }
    }

    /// What to remember in case the server crashes now. The engine replaces no primary that owns nothing, so such a
    /// primary need not wait for a successor.
    pub fn primacy(&self) -> Option<LastPrimacy> {
        let me = &self.nodes.me;
        self.is_leader().then(|| LastPrimacy { term: me.epoch, stopped_cleanly: me.slots.is_empty() })
    }

    fn is_planned(&self, slot: u16) -> bool {
        self.membership.address_book.moves.iter().any(|it| it.slots.contains(slot))
    }

    fn waits_for(&self, is_up: bool) -> Option<String> {
        let unserved = Slots::COUNT
            - Slots::union(self.nodes.all().filter(|node| !node.is_failing).map(|node| &node.slots)).len();
        let is_misplaced = |(_, contact, group): &(_, &Contact, &GroupMembers)| {
            let pair = self.nodes.of(contact).filter(|it| !it.is_failing).zip(self.leader(group));
            pair.is_some_and(|(node, leader)| {
                node.id != leader.id && node.follows.as_ref() != Some(&leader.id)
            })
        };
        let misplaced = || self.contacts().find(is_misplaced).map(|(name, ..)| name);
        let unplanned = || self.nodes.me.receiving.keys().find(|it| !self.is_planned(**it));
        (self.unmet().next().map(|name| format!("it has yet to meet {name}")))
            .or_else(|| self.info.sync_progress())
            .or_else(|| Some(format!("it does not see {} follow its shard's primary", misplaced()?)))
            .or_else(|| (unserved > 0).then(|| format!("{unserved} slots are not served")))
            .or_else(|| (!is_up).then(|| "cluster_state is fail: it does not hear most primaries".to_owned()))
            .or_else(|| {
                Some(format!("it knows the node {}, which is no member", self.non_members().next()?.id))
            })
            .or_else(|| Some(format!("the slot {} is half moved to it", unplanned()?)))
    }
}
