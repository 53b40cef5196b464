//! How a node's view of the cluster differs from what it has been told. Forming a cluster, and
//! forming it again after every address has changed, is doing these chores until none is left.

use ballast_model::{Contact, MemberName, Office, Peer, Role, Roster, Slots};

use super::{
    bus_address,
    nodes::{Node, Nodes},
};
use crate::redis::{Charter, client::Address, info::Info, node_id, users::Place};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Chore {
    Meet(MemberName),
    Forget(String),
    Replicate(String),
    /// Has the heir ask for a failover: this primary pauses, the heir catches up, and the other primaries vote.
    HandOver(MemberName),
    Takeover,
    /// The engine has no failover for a shard that owns nothing.
    BecomeEmptyPrimary,
    Claim,
    /// To the shard of this name.
    Send(String),
}

#[derive(Clone, Copy)]
pub struct Sight<'a> {
    pub charter: Charter<'a>,
    pub nodes: &'a Nodes,
    pub info: &'a Info,
}

impl<'a> Sight<'a> {
    pub fn contacts(&self) -> impl Iterator<Item = (&'a MemberName, &'a Contact, &'a Roster)> + use<'a> {
        self.charter
            .circle
            .rosters()
            .flat_map(|roster| roster.members.iter().map(move |(name, it)| (name, it, roster)))
    }

    pub fn contact_of(&self, node: &Node) -> Option<&'a Contact> {
        self.contacts().map(|(_, contact, _)| contact).find(|it| node_id(&it.incarnation) == node.id)
    }

    fn roster_of(&self, id: &str) -> Option<&'a Roster> {
        let is_it = |incarnation| node_id(incarnation) == id;
        self.charter.circle.rosters().find(|roster| {
            is_it(&roster.primary.incarnation) || roster.members.values().any(|it| is_it(&it.incarnation))
        })
    }

    fn unmet(&self) -> impl Iterator<Item = &'a MemberName> {
        let is_elsewhere = |contact: &Contact| {
            bus_address(contact).is_some_and(|bus| !self.nodes.of(contact).is_some_and(|it| it.is_at(&bus)))
        };
        self.contacts()
            .filter(move |(_, it, _)| it.incarnation != *self.charter.me && is_elsewhere(it))
            .map(|(name, ..)| name)
    }

    fn strangers(&self) -> impl Iterator<Item = &'a Node> {
        self.nodes.others.iter().filter(|node| self.roster_of(&node.id).is_none())
    }

    /// The member of a shard that owns its slots, or else the one that the record names.
    pub fn leader(&self, roster: &Roster) -> Option<&'a Node> {
        let owners =
            roster.members.values().filter_map(|it| self.nodes.of(it)).filter(|it| !it.slots.is_empty());
        owners
            .max_by_key(|node| node.epoch)
            .or_else(|| self.nodes.of(roster.primary_contact()?).filter(|it| it.is_primary))
    }

    /// A shard's primary, at its pod's own address.
    pub fn primary_of(&self, roster: &Roster) -> Option<(&'a Contact, Address)> {
        let contact = self.contact_of(self.leader(roster)?)?;
        Some((contact, Address::of_pod(contact.address?)))
    }

    /// Every node knows who has slot 0, also while no operator runs.
    pub fn place(&self) -> Place {
        let owns_first = |roster: &&Roster| self.leader(roster).is_some_and(|it| it.slots.contains(0));
        let parent =
            |roster: &Roster| Some(Place::Under(self.primary_of(roster)?.1, roster.password.clone()));
        match self.nodes.me.slots.contains(0) {
            true => Place::Root,
            false => self.charter.circle.linked.iter().find(owns_first).and_then(parent).unwrap_or_default(),
        }
    }

    fn is_leader(&self) -> bool {
        let (me, leader) = (&self.nodes.me, self.leader(&self.charter.circle.own));
        let is_unrivalled = leader.is_none_or(|leader| leader.slots.is_empty());
        me.is_primary
            && (!me.slots.is_empty()
                || (is_unrivalled && (self.charter.is_rightful() || self.charter.is_heir())))
    }

    /// What this shard has been given, and no living member owns.
    pub fn claimable(&self) -> Slots {
        let own = &self.charter.circle.own.component;
        let given = self.charter.circle.moves.iter().filter(|it| it.from.is_none() && it.to == *own);
        let owners = self.nodes.all().filter(|node| !node.is_failing || self.roster_of(&node.id).is_some());
        Slots::union(given.map(|it| &it.slots)).without(&Slots::union(owners.map(|node| &node.slots)))
    }

    /// Half-moved slots go first, and to where their keys have begun to go, whatever the plan is now.
    pub fn outbound(&self) -> Option<(&'a Roster, Slots)> {
        let (circle, me) = (self.charter.circle, &self.nodes.me);
        let planned = || circle.moves.iter().filter(|it| it.from.as_ref() == Some(&circle.own.component));
        let shard = |name: &str| circle.linked.iter().find(|roster| roster.component == name);
        if let Some((slot, id)) = me.sending.first_key_value() {
            let taker =
                self.roster_of(id).or_else(|| shard(&planned().find(|it| it.slots.contains(*slot))?.to))?;
            return Some((
                taker,
                me.sending.iter().filter(|(_, to)| *to == id).map(|(slot, _)| *slot).collect(),
            ));
        }
        planned().find_map(|it| {
            Some((shard(&it.to)?, it.slots.among(&me.slots))).filter(|(_, left)| !left.is_empty())
        })
    }

    fn role_chore(&self) -> Option<Chore> {
        let (me, assignment) = (&self.nodes.me, self.charter.assignment);
        if self.is_leader() {
            // A replica knows nothing of half-moved slots, and would take their moved keys for missing.
            if let Some(heir) = assignment
                .heir
                .as_ref()
                .filter(|_| assignment.office == Office::Yielding && me.sending.is_empty())
            {
                let is_due = assignment.primary.incarnation == *self.charter.me && !me.slots.is_empty();
                return is_due.then(|| Chore::HandOver(heir.member.name.clone()));
            }
            let can_take = |taker: &Roster| {
                self.leader(taker).is_some_and(|it| !it.is_failing)
                    && !(taker.is_yielding && me.sending.is_empty())
            };
            let send = self
                .outbound()
                .filter(|(taker, _)| can_take(taker))
                .map(|(taker, _)| Chore::Send(taker.component.clone()));
            return (!self.claimable().is_empty()).then_some(Chore::Claim).or(send);
        }
        // Orders can be late, so the heir acts only against the primary that they are about.
        let is_empty = |it: &Node| assignment.office == Office::Vacant && it.slots.is_empty();
        let is_meant =
            |it: &&Node| it.id == node_id(&assignment.primary.incarnation) || it.is_failing || is_empty(it);
        let former = self.nodes.my_primary().filter(is_meant);
        match (former.filter(|_| self.charter.is_heir()), assignment.office) {
            (Some(former), _) if former.slots.is_empty() => return Some(Chore::BecomeEmptyPrimary),

            (Some(_), Office::Vacant) if !self.info.is_linked => return Some(Chore::Takeover),
            _ => {}
        }
        let leader = self.leader(&self.charter.circle.own).filter(|it| !it.is_myself)?;
        (me.follows.as_ref() != Some(&leader.id) && (!leader.is_failing || me.is_primary))
            .then(|| Chore::Replicate(leader.id.clone()))
    }

    pub fn chores(&self) -> Vec<Chore> {
        // Its orders may be old, so it forgets only a node that is dead and owns nothing.
        let is_gone = |node: &&Node| {
            node.is_failing && node.slots.is_empty() && self.nodes.me.follows.as_ref() != Some(&node.id)
        };
        let ghosts = self.strangers().filter(is_gone).map(|node| Chore::Forget(node.id.clone()));
        self.role_chore().into_iter().chain(self.unmet().cloned().map(Chore::Meet)).chain(ghosts).collect()
    }

    pub fn peer(&self, is_up: bool, has_synced: bool) -> Peer {
        let (me, is_leader) = (&self.nodes.me, self.is_leader());
        Peer {
            conduct: None,
            role: if is_leader { Some(Role::Primary) } else { (!me.is_primary).then_some(Role::Secondary) },
            term: if is_leader { me.epoch } else { 0 },
            is_working: if is_leader { is_up || me.slots.is_empty() } else { self.info.is_linked },
            is_electable: !me.is_primary && has_synced,
            // After a lost record, nothing may be planned or deleted until these have arrived.
            slots: (is_leader && me.sending.keys().all(|slot| self.is_planned(*slot)))
                .then(|| me.slots.clone()),
            waits_for: self.waits_for(is_up),
            sitting: None,
            hushed: None,
        }
    }

    fn is_planned(&self, slot: u16) -> bool {
        self.charter.circle.moves.iter().any(|it| it.slots.contains(slot))
    }

    fn waits_for(&self, is_up: bool) -> Option<String> {
        let served = Slots::union(self.nodes.all().filter(|node| !node.is_failing).map(|node| &node.slots));
        let is_misplaced = |(_, contact, roster): &(_, &Contact, &Roster)| {
            let pair = self.nodes.of(contact).filter(|it| !it.is_failing).zip(self.leader(roster));
            pair.is_some_and(|(node, leader)| {
                node.id != leader.id && node.follows.as_ref() != Some(&leader.id)
            })
        };

        (self.unmet().next().map(|name| format!("it has yet to meet {name}")))
            .or_else(|| self.info.sync_progress())
            .or_else(|| {
                Some(format!(
                    "it does not see {} follow its shard's primary",
                    self.contacts().find(is_misplaced)?.0
                ))
            })
            .or_else(|| {
                (served.len() < Slots::COUNT)
                    .then(|| format!("{} slots are not served", Slots::COUNT - served.len()))
            })
            .or_else(|| (!is_up).then(|| "cluster_state is fail: it does not hear most primaries".to_owned()))
            .or_else(|| {
                Some(format!("it knows the node {}, which is no member", self.strangers().next()?.id))
            })
            .or_else(|| {
                Some(format!(
                    "the slot {} is half moved to it",
                    self.nodes.me.receiving.keys().find(|it| !self.is_planned(**it))?
                ))
            })
    }
}
