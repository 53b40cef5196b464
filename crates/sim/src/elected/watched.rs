//! The driver of a server that watchers pick the primary for, as Sentinels do.

use ballast_member::Outcome;
use ballast_model::{Assignment, MemberId, Office, Peer, Reign, Role};

use super::SUSPICION;
use crate::world::World;

enum Chore {
    Follow(MemberId),
    /// Become a primary that takes no writes, for the voters to be pointed at.
    Stand,
    Fence(bool),
    HandOver(usize),
}

impl World {
    /// Another member that the voters name, and that answers as a primary.
    fn other_named(&self, index: usize, orders: &Assignment) -> Option<MemberId> {
        let named = self.voters.verdict.named.as_ref().filter(|it| orders.members.contains_key(&it.name))?;
        let is_sound = self.hears_voters(index) && !self.is_named_down() && !self.is_named(index);
        (is_sound && self.find_primary(index, named).is_some()).then(|| named.clone())
    }

    pub(super) fn launch_watched(&mut self, index: usize, orders: &Assignment) -> Outcome {
        let is_unsurpassed = |it: Reign| !self.hears_voters(index) || self.voters.verdict.term <= it.term;
        let may_resume = |it: Reign| orders.members.len() == 1 || (it.is_whole && is_unsurpassed(it));
        let me = self.id(index).filter(|me| me == orders.rightful());
        let resumes = me.is_some_and(|me| {
            orders.is_heir(&me.incarnation) || self.seats[index].reign.is_some_and(may_resume)
        });
        let other = self.other_named(index, orders);
        if other.is_none() && !resumes {
            return Outcome::Waiting("the voters have yet to name a primary for it to follow".into());
        }
        let is_primary = other.is_none();
        self.seats[index].reign.take_if(|_| !is_primary);
        self.follow(index, other);
        self.start(index);
        self.seats[index].life.is_fenced = is_primary;
        Outcome::Done
    }

    fn judge(&mut self, index: usize, orders: &Assignment) -> Option<Chore> {
        let (now, is_quorate) = (self.now, self.hears_voters(index));
        let is_confirmed = is_quorate && self.is_named(index);
        let is_alone = !is_quorate && self.followers(index).len() + 1 < orders.members.len();
        let seat = &mut self.seats[index];
        let (life, is_primary) = (&mut seat.life, seat.follows.is_none());
        life.confirmed =
            is_confirmed.then_some(self.voters.verdict.term).or(life.confirmed).filter(|_| is_primary);
        life.accompanied_at = life.accompanied_at.filter(|_| is_alone).or(Some(now));
        let is_isolated = life.accompanied_at.is_some_and(|at| now > at + SUSPICION);
        let (is_fenced, is_heir) = (life.is_fenced, orders.is_heir(&self.id(index)?.incarnation));
        let followed = self.seats[index].follows.as_ref().map(|it| &it.name);
        if let Some(other) = self.other_named(index, orders).filter(|it| Some(&it.name) != followed) {
            return Some(Chore::Follow(other));
        }
        if !is_primary && !self.is_linked(index) && orders.office == Office::Vacant && is_heir {
            return Some(Chore::Stand);
        }
        let needs_fence = is_primary && (is_isolated || (is_fenced && !is_confirmed));
        if needs_fence != is_fenced {
            return Some(Chore::Fence(needs_fence));
        }
        let heir = self.find(index, &orders.heir.as_ref()?.member)?;
        let is_ready = self.followers(index).contains(&heir) && self.hears_voters(heir);
        (is_confirmed && is_ready && orders.office == Office::Yielding).then_some(Chore::HandOver(heir))
    }

    fn note_reign(&mut self, index: usize) {
        let seat = &mut self.seats[index];
        let Some(term) = seat.life.confirmed else { return };
        seat.reign = Some(Reign { term, is_whole: false });
        self.nodes[index].volume.iter_mut().for_each(|volume| _ = volume.log.get_or_insert_default());
    }

    pub(super) fn attend_watched(&mut self, index: usize, orders: &Assignment) {
        match self.judge(index, orders) {
            Some(Chore::Follow(primary)) => self.follow(index, Some(primary)),
            Some(Chore::Stand) => {
                self.follow(index, None);
                self.seats[index].life.is_fenced = true;
            }
            Some(Chore::Fence(is_fenced)) => {
                self.note_reign(index);
                self.seats[index].life.is_fenced = is_fenced;
            }
            Some(Chore::HandOver(heir)) => {
                self.seats[index].life.is_fenced = true;
                if !self.mishap(4) {
                    self.hand_over(index, heir);
                }
            }
            None => {}
        }
    }

    pub(super) fn look_at_watched(&mut self, index: usize, orders: &Assignment) -> (Peer, bool) {
        let has_chores = self.judge(index, orders).is_some();
        if !self.seats[index].life.is_fenced {
            self.note_reign(index);
        }
        let (seat, life) = (&self.seats[index], &self.seats[index].life);
        let peer = match seat.follows {
            None => Peer {
                role: life.confirmed.map(|_| Role::Primary),
                term: life.confirmed.unwrap_or(0),
                is_working: life.confirmed.is_some() && !life.is_fenced,
                ..Peer::default()
            },
            Some(_) => Peer {
                role: life.synced_at.map(|_| Role::Secondary),
                is_working: self.is_linked(index),
                is_electable: life.synced_at.is_some(),
                ..Peer::default()
            },
        };
        let is_placed = peer.is_working && self.hears_voters(index);
        (
            Peer { waits_for: (!is_placed).then(|| "the voters have yet to name it".into()), ..peer },
            has_chores,
        )
    }
}
