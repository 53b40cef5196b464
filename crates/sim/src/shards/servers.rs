//! Shards that move slots as the driver does: the keys first, then the taker owns, then the giver lets go.

use ballast_model::{Move, Slots};

use super::Sharding;
use crate::Violation;

#[derive(Default)]
pub struct Server {
    pub owns: Slots,
    pub keys: Slots,
    pub orders: Vec<Move>,
    /// Of the assignment that came with the orders.
    pub revision: u64,
    /// The batch that is half moved, and its taker.
    sending: Option<(String, Slots)>,
    /// It has no primary before this round.
    pub down_until: u64,
    pub never_starts: bool,
    /// Its status stays as it is, and it gets no orders.
    pub unheard_until: u64,
}

impl Sharding {
    pub(super) fn is_up(&self, name: &str) -> bool {
        self.api.component(name).is_some_and(|it| it.metadata.deletion_timestamp.is_none())
            && self.servers.get(name).is_some_and(|it| !it.never_starts && self.round >= it.down_until)
    }

    pub(super) fn run_server(&mut self, name: &str) -> Result<(), Violation> {
        if !self.is_up(name) {
            return Ok(());
        }
        let given = self.servers[name].orders.iter().filter(|it| it.from.is_none() && it.to == name);
        let owned = Slots::union(self.servers.values().map(|it| &it.owns));
        let claimed = Slots::union(given.map(|it| &it.slots)).without(&owned);
        self.written = self.written.with(&claimed);
        self.edit(name, |it| (it.owns, it.keys) = (it.owns.with(&claimed), it.keys.with(&claimed)));
        self.check_orders(name)?;
        self.send_batch(name);
        Ok(())
    }

    /// Nobody would finish a move that the sharding's record has dropped, if it were cut short.
    fn check_orders(&self, name: &str) -> Result<(), Violation> {
        let (server, planned) = (&self.servers[name], self.api.record().moves);
        let is_due =
            |it: &&Move| it.from.as_deref() == Some(name) && !it.slots.among(&server.owns).is_empty();
        match server.orders.iter().filter(is_due).find(|it| !planned.contains(it)) {
            Some(ended) => Err(Violation::Misapplied(format!("{name} would repeat {ended:?}"))),
            None => Ok(()),
        }
    }

    fn send_batch(&mut self, name: &str) {
        let (giver, size) = (&self.servers[name], self.rng.usize(200..1200));
        let mut planned = giver.orders.iter().filter(|it| it.from.as_deref() == Some(name));
        let next = || {
            let has_left = |it: &&Move| !it.slots.among(&giver.owns).is_empty();
            planned.find(has_left).map(|it| (it.to.clone(), it.slots.among(&giver.owns).lowest(size)))
        };
        let Some((taker, batch)) = giver.sending.clone().or_else(next).filter(|(taker, _)| self.is_up(taker))
        else {
            return;
        };
        let (unmoved, is_cut_short) = (batch.without(&self.servers[&taker].owns), self.mishap(3));
        let keys =
            self.servers[name].keys.among(&unmoved).lowest(if is_cut_short { size / 4 } else { usize::MAX });
        self.edit(name, |it| {
            (it.sending, it.keys) = (Some((taker.clone(), batch.clone())), it.keys.without(&keys))
        });
        self.edit(&taker, |it| it.keys = it.keys.with(&keys));
        if is_cut_short {
            return self.trace(format_args!("{name} has half sent {batch:?} to {taker}"));
        }
        self.edit(&taker, |it| it.owns = it.owns.with(&batch));
        self.tally.slots_moved += unmoved.len() as u64;
        self.trace(format_args!("{taker} takes {batch:?} from {name}"));
        if !self.mishap(6) {
            self.edit(name, |it| (it.sending, it.owns) = (None, it.owns.without(&batch)));
        }
    }

    /// A replica has its primary's keys and slots, but does not know which are half moved.
    pub(super) fn fail_over(&mut self, name: &str) {
        self.trace(format_args!("FAULT {name} fails over"));
        let until = self.round + self.rng.u64(..8);
        self.edit(name, |it| (it.sending, it.down_until) = (None, until));
        self.tally.promotions += 1;
    }

    /// Every volume of a shard is lost, and a person has it go on empty.
    pub(super) fn wipe(&mut self, name: &str) {
        let Some(server) = self.servers.get_mut(name) else { return };
        let lost = std::mem::take(&mut server.owns).with(&std::mem::take(&mut server.keys));
        self.written = self.written.without(&lost);
        self.servers.values_mut().for_each(|it| it.keys = it.keys.without(&lost));
        self.trace(format_args!("FAULT {name} is wiped"));
        self.fail_over(name);
        self.tally.forced += 1;
    }

    pub(super) fn check_spent(&self, name: &str) -> Result<(), Violation> {
        match self.servers.get(name).map(|it| it.owns.with(&it.keys)).filter(|it| !it.is_empty()) {
            Some(held) => Err(Violation::LostWrite(format!("{name} is deleted, and has {held:?}"))),
            None => Ok(()),
        }
    }

    pub(super) fn edit(&mut self, name: &str, change: impl FnOnce(&mut Server)) {
        self.servers.get_mut(name).map(change);
    }
}
