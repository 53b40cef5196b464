//! The driver of one shard's server, as in Redis Cluster. The shard owns all of its slots or none.

use ballast_member::Outcome;
use ballast_model::{Assignment, MemberId, Office, Peer, Reign, Role, Slots};

use super::{SUSPICION, voters::Verdict};
use crate::{
    Sabotage,
    world::{NODES, World},
};

enum Chore {
    Replicate(MemberId),
    /// From the primary on this node.
    Failover(usize),
    /// Outbid the last owner that it knows of, with no vote.
    Seize,
    BecomeEmptyPrimary,
}

impl World {
    pub(super) fn owns_slots(&self, index: usize) -> bool {
        self.seats[index].known.named.as_ref().is_some_and(|owner| self.is(index, owner))
    }

    /// A server that has just started gives the others time to tell it that it is deposed.
    pub(super) fn is_in_majority(&self, index: usize) -> bool {
        let life = &self.seats[index].life;
        self.now >= life.started + SUSPICION
            && life.accompanied_at.is_some_and(|at| self.now < at + SUSPICION)
    }

    pub(super) fn gossip(&mut self, index: usize) {
        let hears_voters = self.hears_voters(index);
        if hears_voters {
            self.seats[index].life.accompanied_at = Some(self.now);
            if self.seats[index].known > self.voters.verdict {
                self.name(self.seats[index].known.clone());
            }
        }
        // The replica of a replica moves up to that one's primary.
        let followed = self.seats[index].follows.as_ref().and_then(|it| self.find(index, it));
        if let Some(top) =
            followed.and_then(|it| self.seats[it].follows.clone()).filter(|it| !self.is(index, it))
        {
            self.follow(index, Some(top));
        }
        let others = (0..NODES).filter(|&it| self.runs(it) && self.connects(index, it));
        let heard =
            others.map(|it| &self.seats[it].known).chain(hears_voters.then_some(&self.voters.verdict));
        let Some(latest) = heard.max().filter(|it| **it > self.seats[index].known).cloned() else { return };
        if self.owns_slots(index) || self.seats[index].follows.is_some() {
            self.follow(index, latest.named.clone());
        }
        self.seats[index].known = latest;
    }

    pub(super) fn launch_shard(&mut self, index: usize, orders: &Assignment) -> Outcome {
        let has_crashed = self.owns_slots(index) && self.seats[index].reign.is_none_or(|it| !it.is_whole);
        let is_nominated = orders.office == Office::Vacant && self.is(index, orders.rightful());
        let term = self.seats[index].known.term;
        let mut others = orders.member_ids().filter_map(|it| self.find(index, &it));
        let is_led = others.any(|it| self.owns_slots(it) && self.seats[it].known.term >= term);
        let asks = self.options.sabotage != Some(Sabotage::AskingWhoLeads) && orders.members.len() > 1;
        if asks && has_crashed && !is_nominated && !is_led {
            return Outcome::Waiting("it did not stop cleanly, and no other member leads yet".into());
        }
        self.seats[index].reign.iter_mut().for_each(|reign| reign.is_whole = false);
        self.start(index)
    }

    fn is_leader(&self, index: usize, orders: &Assignment) -> bool {
        let seat = &self.seats[index];
        let is_unrivalled = seat.known.named.as_ref().is_none_or(|owner| !orders.is_member(owner));
        let is_meant =
            self.id(index).is_some_and(|me| me == *orders.rightful() || orders.is_heir(&me.incarnation));
        seat.follows.is_none() && (self.owns_slots(index) || (is_unrivalled && is_meant))
    }

    fn shard_chore(&self, index: usize, orders: &Assignment) -> Option<Chore> {
        let (seat, me) = (&self.seats[index], self.id(index)?);
        let is_failing = |member: &MemberId| self.find(index, member).is_none();
        if self.is_leader(index, orders) {
            let is_given = self.now >= self.voters.slots_from
                && self.stored.record.as_ref().is_some_and(|it| it.assignment.primary == me);
            let is_gone = |it: &MemberId| is_failing(it) && !orders.is_member(it) && it != orders.rightful();
            let is_abreast = self.hears_voters(index) && seat.known == self.voters.verdict;
            return (is_given && is_abreast && seat.known.named.as_ref().is_none_or(is_gone))
                .then_some(Chore::Seize);
        }
        let is_empty =
            |it: &MemberId| orders.office == Office::Vacant && seat.known.named.as_ref() != Some(it);
        let former =
            seat.follows.as_ref().filter(|it| **it == orders.primary || is_failing(it) || is_empty(it));
        match (former.filter(|_| orders.is_heir(&me.incarnation)), orders.office) {
            (Some(former), _) if seat.known.named.as_ref() != Some(former) => {
                return Some(Chore::BecomeEmptyPrimary);
            }
            (Some(_), Office::Yielding) if self.is_linked(index) => {
                return self.upstream(index).map(Chore::Failover);
            }
            (Some(_), Office::Vacant) if !self.is_linked(index) => return Some(Chore::Seize),
            _ => {}
        }
        let rightful = Some(orders.rightful()).filter(|it| self.find_primary(index, it).is_some());
        let leader = seat.known.named.as_ref().filter(|it| orders.is_member(it)).or(rightful)?;
        let is_astray = *leader != me && seat.follows.as_ref() != Some(leader);
        (is_astray && (!is_failing(leader) || seat.follows.is_none()))
            .then(|| Chore::Replicate(leader.clone()))
    }

    pub(super) fn attend_shard(&mut self, index: usize, orders: &Assignment) {
        match self.shard_chore(index, orders) {
            Some(Chore::Replicate(primary)) => self.follow(index, Some(primary)),
            Some(Chore::BecomeEmptyPrimary) => self.follow(index, None),
            Some(Chore::Failover(primary)) => {
                let gets_votes = self.hears_voters(index) && self.is_named(primary) && !self.mishap(4);
                if gets_votes {
                    self.hand_over(primary, index);
                }
            }
            Some(Chore::Seize) => {
                self.follow(index, None);
                self.seats[index].known =
                    Verdict { term: self.seats[index].known.term + 1, named: self.id(index) };
            }
            None => {}
        }
    }

    pub(super) fn look_at_shard(&mut self, index: usize, orders: &Assignment) -> (Peer, bool) {
        let (is_leader, owns, seat) =
            (self.is_leader(index, orders), self.owns_slots(index), &self.seats[index]);
        let (is_replica, is_up) = (seat.follows.is_some(), self.is_in_majority(index));
        let is_served = seat.known.named.as_ref().is_some_and(|owner| self.find(index, owner).is_some());
        let peer = Peer {
            conduct: None,
            role: if is_leader { Some(Role::Primary) } else { is_replica.then_some(Role::Secondary) },
            term: if owns { seat.known.term } else { 0 },
            is_working: if is_leader { is_up || !owns } else { self.is_linked(index) },
            is_electable: is_replica && seat.life.synced_at.is_some(),
            slots: is_leader.then(|| if owns { Slots::all() } else { Slots::default() }),
            waits_for: (!is_up || !is_served).then(|| "some slots are not served".into()),
            sitting: None,
            hushed: None,
        };
        self.seats[index].reign = is_leader.then_some(Reign { term: peer.term, is_whole: !owns });
        if is_leader && self.log(index).is_none() {
            self.set_log(index, Some(Vec::new()));
        }
        (peer, self.shard_chore(index, orders).is_some())
    }
}
