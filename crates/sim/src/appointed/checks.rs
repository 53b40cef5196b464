//! What must hold of an appointed group after every step, and in the end.

use std::collections::BTreeMap;

use ballast_model::Durability;
use ballast_protocol::{Assignment, GroupPhase, MemberState, Record, member::Step};

use crate::{
    Violation,
    network::node_at,
    volume::Entry,
    world::{NODES, Server, World},
};

#[derive(Default)]
pub struct Promise {
    /// The last acknowledged write and its offset. A log that has it has all the earlier ones.
    last: Option<(usize, Entry)>,
    /// The last write that a deposed primary acknowledged after its successor had begun to.
    late: Option<(usize, Entry)>,
    /// The source's log that each of these entries has imported, by the entry's id.
    pub imports: BTreeMap<u64, Vec<Entry>>,
}

impl Promise {
    /// The user has accepted loss.
    pub fn waive(&mut self) {
        (self.last, self.late) = (None, None);
    }

    fn is_in(&self, (offset, entry): (usize, Entry), log: &[Entry]) -> bool {
        let imported = || log.iter().rev().find_map(|it| self.imports.get(&it.id));
        log.get(offset - 1) == Some(&entry)
            || (!self.imports.is_empty() && imported().is_some_and(|it| self.is_in((offset, entry), it)))
    }
}

impl World {
    pub fn acknowledged(&mut self, index: usize, offset: usize) {
        let held = self.nodes[index].volume.as_ref().and_then(|volume| volume.assignment.as_ref());
        let recorded = self.stored.record.as_ref().map(|record| &record.assignment);
        let is_async = held
            .into_iter()
            .chain(recorded)
            .filter_map(Assignment::appointed)
            .any(|it| it.is_async() || !it.leaseholders.is_empty());
        let Some(entry) = self.log(index).map(|log| log[offset - 1]) else { return };
        // A deposed primary may yet hear of a copy made before it was fenced. That write is then older.
        let is_latest = self
            .promise
            .last
            .is_none_or(|(last_offset, last)| (last.epoch, last_offset) <= (entry.epoch, offset));
        let forced = self.stored.spec.requests.force_promotion.as_ref().filter(|_| self.tally.forced > 0);
        let is_forced_out = forced.is_some_and(|it| entry.epoch <= it.epoch);
        if self.stored.spec.durability != Durability::Async && !is_async && !is_forced_out {
            self.promise.late = (!is_latest).then_some((offset, entry)).or(self.promise.late);
            self.promise.last = is_latest.then_some((offset, entry)).or(self.promise.last);
        }
    }

    fn holds_promise(&self, index: usize) -> bool {
        let has = |write: &(usize, Entry)| self.log(index).is_some_and(|log| self.promise.is_in(*write, log));
        self.promise.last.iter().chain(&self.promise.late).all(has)
    }

    fn promise_survives(&self) -> bool {
        (0..NODES).any(|index| self.holds_promise(index))
    }

    /// Whether a new write could be acknowledged here, were the network to allow it.
    fn can_acknowledge(&self, index: usize) -> bool {
        let Server::Primary(primary) = &self.nodes[index].server else { return false };
        let counts = |node: &&crate::world::Node| {
            let follows = matches!(&node.server, Server::Standby(Some(it)) if it.epoch == primary.acks.epoch && node_at(it.address) == index);
            follows
                && node.volume.as_ref().is_some_and(|volume| primary.acks.from.contains(&volume.incarnation))
        };
        primary.open
            && !self.is_frozen(index)
            && self.nodes.iter().filter(counts).count() >= primary.acks.copies
    }

    pub fn check_writers(&mut self) -> Result<(), Violation> {
        let mut writers = (0..NODES).filter(|&index| self.can_acknowledge(index));
        let (first, second) = (writers.next(), writers.next());
        if let (Some(first), Some(second), None) = (first, second, self.options.sabotage) {
            return Err(Violation::TwoPrimaries(format!("m{first} and m{second}")));
        }
        let Some(writer) = first.into_iter().chain(second).find(|&writer| !self.holds_promise(writer)) else {
            return Ok(());
        };
        // With the record and every copy both gone, nothing is left that knows of the write.
        if self.losses.of_record && !self.promise_survives() {
            self.promise.waive();
            return Ok(());
        }
        Err(Violation::LostWrite(format!("m{writer} takes writes and lacks {:?}", self.promise.last)))
    }

    /// Erases what a step replaces, and returns whether the step could begin.
    pub fn erase_for(&mut self, index: usize, step: &Step) -> Result<bool, Violation> {
        self.begin_upgrade_step(index, step)?;
        let survived = self.promise_survives();
        let began = self.try_erase_for(index, step);
        if survived && !self.promise_survives() {
            return Err(Violation::LostWrite(format!(
                "m{index} erased the last copy of {:?}",
                self.promise.last
            )));
        }
        Ok(began)
    }

    pub fn why_appointed_not_whole(&self, record: &Record) -> Option<&'static str> {
        if self.stored.spec.is_standby {
            return self.why_standby_not_whole(record);
        }
        let (assignment, replicas) = (&record.assignment, self.stored.spec.replicas);
        let Some(state) = assignment.appointed() else { return Some("it is not bootstrapped") };
        let states =
            self.nodes[..replicas].iter().filter_map(|node| Some(&node.agent.as_ref()?.report.state));
        let working = states.filter(|state| {
            matches!(state, MemberState::Primary(_) | MemberState::Standby { streaming: true, open: true })
        });
        let is_async = self.stored.spec.durability == Durability::Async && replicas > 1;
        match () {
            () if assignment.phase() != GroupPhase::Serving
                || !(0..replicas).any(|it| self.can_acknowledge(it)) =>
            {
                Some("nobody takes writes")
            }
            () if working.count() != replicas => Some("a member does not follow"),

            () if !state.outgoing.is_empty() => Some("the quorum is changing"),
            () if state.quorum.members.len() != (replicas - 1).max(1) => {
                Some("a replica is not in the quorum")
            }
            () if state.quorum.is_async() != is_async => Some("it has another durability"),

            () => self.why_upgrade_not_over(record),
        }
    }
}
