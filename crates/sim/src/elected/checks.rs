//! What must hold of a self-electing group. Its engine may lose a crashed primary's last writes, so
//! these are about what Ballast adds to that.

use std::time::Duration;

use ballast_model::{Role, Severity};
use ballast_protocol::{
    Cause, GroupPhase, MemberState, Record, View,
    elected::{ElectedPhase, ElectedState},
};

use super::Mode;
use crate::{
    Violation,
    engine::Engine,
    recovery::NEWS_TRAVELS,
    volume::{Entry, is_prefix},
    world::{NODES, World},
};

const TIME_TO_FAIL_OVER: Duration = Duration::from_secs(45);

#[derive(Default)]
pub struct Ledger {
    /// No server crashes and no link is cut, so no write may be lost.
    pub is_gentle: bool,
    pub(super) last_write: Option<(usize, Entry)>,
    /// The replicas whose data the last nomination could not, or was told not to, take into account.
    overlooked: [bool; NODES],
    /// The latest term that this record has followed.
    followed_term: Option<u64>,
}

/// Of a server that started as a primary, with nobody's vote.
pub struct Comeback {
    /// How long its log was.
    length: usize,
    /// The replicas that were in sync then, and that it must not take anything from.
    owed: [bool; NODES],
}

impl World {
    fn is_in_sync(&self, index: usize) -> bool {
        self.peers[index].runtime.synced_at.is_some_and(|at| self.now > at + NEWS_TRAVELS)
    }

    pub(super) fn note_comeback(&mut self, index: usize) {
        let (Some(assignment), Some(me)) = (self.assignment(index), self.id(index)) else { return };
        let owed = std::array::from_fn(|it| {
            let is_overlooked = assignment.elected().is_some_and(|it| it.is_candidate(&me.incarnation))
                && self.ledger.overlooked[it];
            // What a deposed primary wrote is forfeit by the engine's own rules.
            let is_replica = self.peers[it].follows.is_some() && !self.peers[it].runtime.has_own_writes;
            is_replica
                && self.is_in_sync(it)
                && self.id(it).is_some_and(|it| assignment.is_member(&it))
                && !is_overlooked
        });
        let (length, state) = (self.log(index).map_or(0, <[_]>::len), &mut self.peers[index]);
        state.runtime.comeback = state.follows.is_none().then_some(Comeback { length, owed });
    }

    /// Called when a replica is about to give up writes that its primary lacks.
    pub(super) fn check_erasure(&self, index: usize, source: usize) -> Result<(), Violation> {
        let Some(Comeback { length, owed }) = &self.peers[source].runtime.comeback else { return Ok(()) };
        let (ours, theirs) = (self.log(index).unwrap_or_default(), self.log(source).unwrap_or_default());
        let holds_more = ours.len() > *length && theirs.get(..*length).is_some_and(|it| is_prefix(it, ours));
        // Once the engine has a successor, every replica gives up what that one lacks.
        let is_succeeded = (0..NODES).any(|it| it != source && self.is_named(it) && self.runs(it));
        if owed[index] && self.is_in_sync(index) && holds_more && !is_succeeded {
            let detail =
                format!("m{source} came back with {length} writes, over m{index} with {}", ours.len());
            return Err(Violation::LostWrite(detail));
        }
        Ok(())
    }

    pub(super) fn check_writer(&self, index: usize) -> Result<(), Violation> {
        let lacks = |(offset, entry): &(usize, Entry)| {
            self.log(index).and_then(|it| it.get(offset - 1)) != Some(entry)
        };
        match self.ledger.last_write.filter(|it| self.ledger.is_gentle && lacks(it)) {
            Some(write) => {
                Err(Violation::LostWrite(format!("nothing crashed, and m{index} lacks {write:?}")))
            }
            None => Ok(()),
        }
    }

    /// A member that works is restarted for its settings only while all the others work.
    pub fn check_restarts(&self, before: Option<&Record>, view: &View) -> Result<(), Violation> {
        let order = |record: &Record| record.assignment.settings.restart.clone();
        let new = self
            .stored
            .record
            .as_deref()
            .and_then(order)
            .filter(|it| before.and_then(order).as_ref() != Some(it));
        let Some(restarted) = new.and_then(|it| self.index_of(&it.member)) else { return Ok(()) };
        // The operator cannot know of a server that has stopped since its last report.
        let is_starting = |&it: &usize| {
            let is_known = view
                .live(&self.nodes[it].name)
                .zip(self.nodes[it].agent.as_ref())
                .is_some_and(|(heard, agent)| heard.run == agent.member.report(self.now).run);
            it != restarted && is_known && self.runs(it) && !self.has_warmed_up(it)
        };
        match self.stored.spec.wanted().find(is_starting).filter(|_| self.ledger.is_gentle) {
            Some(other) => {
                Err(Violation::Misapplied(format!("m{restarted} is restarted while m{other} starts")))
            }
            None => Ok(()),
        }
    }

    pub fn check_election(&mut self, before: Option<&Record>, view: &View) -> Result<(), Violation> {
        let Some(record) = self.stored.record.clone() else { return Ok(()) };
        let is_same_record = before.is_some_and(|it| {
            it.assignment.record_epoch().created == record.assignment.record_epoch().created
        });
        self.ledger.followed_term =
            self.ledger.followed_term.filter(|_| is_same_record).max(record.engine_term);
        let earlier = before
            .and_then(|it| Some(&it.assignment.elected()?.phase).filter(|it| **it != ElectedPhase::Serving));
        if is_same_record && record.assignment.elected().map(|it| &it.phase) != earlier {
            self.check_nomination(&record, view)?;
        }
        if is_same_record && !record.assignment.paused { self.check_route(&record, view) } else { Ok(()) }
    }

    fn check_nomination(&mut self, record: &Record, view: &View) -> Result<(), Violation> {
        let Some(candidate) = record.assignment.elected().and_then(ElectedState::nominee) else {
            return Ok(());
        };
        let is_ordered = record.election.as_ref().is_some_and(|it| it.cause == Cause::Forced);
        self.tally.nominations += 1;
        self.ledger.overlooked = std::array::from_fn(|it| {
            is_ordered || view.live(&self.nodes[it].name).is_none() || !self.is_in_sync(it)
        });
        let serving = (0..NODES).find(|&it| {
            let is_settled =
                self.peers[it].runtime.serving_since.is_some_and(|at| self.now > at + NEWS_TRAVELS);
            // A member that was dismissed runs only until its pod is gone.
            let is_member = record.assignment.members.contains_key(&self.nodes[it].name);
            is_settled && is_member && self.takes_writes(it) && self.is_named(it) && !self.is(it, candidate)
        });
        // A former primary resumes in its own old term, which the engine does not let outbid a later one.
        let only_resumes = view.live(&candidate.name).is_some_and(|it| it.last_primacy.is_some());
        match serving.filter(|_| !is_ordered && !only_resumes) {
            Some(it) => Err(Violation::Misled(format!("{} is nominated while m{it} serves", candidate.name))),
            None => Ok(()),
        }
    }

    fn check_route(&self, record: &Record, view: &View) -> Result<(), Violation> {
        let claim = |index: usize| match &view.live_member(&self.id(index)?, &record.assignment)?.state {
            MemberState::Peer(peer) if peer.role == Some(Role::Primary) => {
                Some(peer.term).filter(|_| record.assignment.members.contains_key(&self.nodes[index].name))
            }
            _ => None,
        };
        let routed = ballast_protocol::planner::health(&record.assignment, view).primary;
        let Some(index) = (0..NODES).find(|&it| Some(&self.nodes[it].name) == routed.as_ref()) else {
            return Ok(());
        };
        let newest = (0..NODES).map(claim).max().flatten().max(self.ledger.followed_term);
        let was_elected = self.engine == Engine::Elected(Mode::Watched) || claim(index) > Some(0);
        // The later term's data is gone, or a person has given it up, and the voters are about to be told.
        let is_survivor = record
            .primary_changes
            .last()
            .is_some_and(|it| matches!(it.cause, Cause::VolumeLost | Cause::Forced));
        if was_elected && !is_survivor && !self.is_named(index) && claim(index) < newest {
            let detail = format!("it routes to m{index} of {:?}, having heard of {newest:?}", claim(index));
            return Err(Violation::Misled(detail));
        }
        Ok(())
    }

    fn is_served(&self) -> bool {
        let primary = self
            .stored
            .record
            .as_ref()
            .map(|it| &it.assignment)
            .filter(|it| it.phase() == GroupPhase::Serving);
        (0..NODES).any(|it| {
            self.takes_writes(it)
                && self.is_named(it)
                && primary.is_some_and(|held| self.is(it, held.primary_or_first_member()))
        })
    }

    pub fn why_elected_not_whole(&self, record: &Record, mode: Mode) -> Option<&'static str> {
        let (replicas, has_roles) = (self.stored.spec.replicas, mode != Mode::Leaderless);
        let works = |index: usize| {
            let is_placed = !has_roles || self.is_linked(index) || (self.is_named(index) && self.runs(index));
            let state = self.nodes[index].agent.as_ref().map(|agent| &agent.report.state);
            is_placed
                && matches!(state, Some(MemberState::Peer(peer)) if peer.is_working && peer.waits_for.is_none())
        };
        match () {
            () if has_roles && !self.is_served() => Some("the record names nobody who takes writes"),
            () if !(0..replicas).all(works) => Some("a member does not work"),

            () if record.election.is_some() => Some("an election is left over"),

            () => None,
        }
    }

    /// With one node off for as long as it takes, the rest serve, or name a fault whose remedy works.
    pub(super) fn outlast_a_node(&mut self) -> Result<(), Violation> {
        let lost = self.rng.usize(..self.stored.spec.replicas);
        self.trace(format_args!("m{lost} is lost"));
        self.power_off(lost, Duration::MAX);
        let mut give_up = self.now + TIME_TO_FAIL_OVER;
        let mut remedies = 0;
        while self.engine != Engine::Elected(Mode::Leaderless) && self.stored.spec.replicas > 1 {
            self.round()?;
            let is_bootstrapped =
                self.stored.record.as_ref().is_some_and(|it| it.assignment.is_bootstrapped());
            if (self.is_served() && self.now + TIME_TO_FAIL_OVER / 2 > give_up) || !is_bootstrapped {
                break;
            } else if self.now > give_up {
                let blockers = self.operators[0].blockers.clone();
                if remedies > 0 || blockers.iter().all(|it| it.severity() != Severity::Fault) {
                    return Err(Violation::Stuck(format!("without m{lost} nobody serves: {blockers:?}")));
                } else if !self.follow_remedy() {
                    break;
                }
                (give_up, remedies) = (self.now + TIME_TO_FAIL_OVER, remedies + 1);
            }
        }
        self.power_off(lost, self.now);
        self.nodes[lost].down_until = self.now;
        Ok(())
    }
}
