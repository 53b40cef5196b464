//! What the group planner does for a shard. Its moves and its published slots are the shipped decisions.

use ballast_api::Component;
use ballast_model::Move;
use ballast_protocol::shards::Giver;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;

use super::{Sharding, operator::owner, servers::Server};
use crate::Sabotage;

/// The part of a shard's record that bears on slots.
#[derive(Clone, Default, PartialEq)]
pub struct ShardRecord {
    revision: u64,
    moves: Vec<Move>,
}

impl Sharding {
    /// One pass, which may be long in coming. A shard's claim has the shard's own name.
    pub(super) fn run_group(&mut self, name: &str) {
        let Some(component) = self.api.component(name).cloned() else { return };
        if self.mishap(2) {
            return;
        }
        if component.metadata.deletion_timestamp.is_some() {
            self.api.shard_records.remove(name);
            return self.api.objects.remove::<Component>(name);
        }
        if !self.servers.contains_key(name) {
            let metadata = owner().metadata(name, &component.spec, name);
            self.api
                .objects
                .create(PersistentVolumeClaim { metadata, ..Default::default() }, Timestamp::UNIX_EPOCH);
            self.servers.insert(name.to_owned(), Server::default());
            let (never_starts, down_until) = (self.mishap(8), self.round + self.rng.u64(..5));
            self.edit(name, |it| (it.never_starts, it.down_until) = (never_starts, down_until));
        }
        // Once slots are lost, only the shard itself can prove that it has none of them.
        let is_mended = self.calm && (!component.spec.is_leaving() || self.tally.forced > 0);
        self.edit(name, |it| it.never_starts &= !is_mended);
        if self.round >= self.servers[name].unheard_until {
            self.decide(name, &component);
        }
    }

    fn decide(&mut self, name: &str, live: &Component) {
        let source = if self.mishap(3) { &self.operators[self.rng.usize(..2)].cached } else { &self.api };
        // Orders go only to the pods of the Component that they were made for.
        let Some(seen) = source.component(name).filter(|it| it.metadata.uid == live.metadata.uid) else {
            return;
        };
        let is_current = seen.metadata.resource_version == live.metadata.resource_version;
        let (planned, others): (Vec<_>, _) =
            source.record().moves.into_iter().partition(|it| it.from.as_deref() == Some(name));
        let giver = Giver { planned, published: seen.status.as_ref().and_then(|it| it.slots.clone()) };
        let (server, stored) =
            (&self.servers[name], source.shard_records.get(name).cloned().unwrap_or_default());

        let owned = self.is_up(name).then_some(&server.owns);
        let moves = giver.moves(&stored.moves, owned);
        let record = ShardRecord { revision: stored.revision + u64::from(moves != stored.moves), moves };
        let slots = owned
            .and_then(|it| giver.slots(it, (server.revision == record.revision).then_some(&record.moves)));

        if record != stored && !is_current {
            return;
        }
        if is_current && (record != stored || slots != giver.published) {
            self.trace(format_args!("{name} reports {slots:?}, and may make {:?}", record.moves));
            self.api.shard_records.insert(name.to_owned(), record.clone());
            self.api.objects.edit(name, |it: &mut Component| it.status.get_or_insert_default().slots = slots);
        }
        let is_taken = record.revision >= self.servers[name].revision
            || self.options.sabotage == Some(Sabotage::OrderVersion);
        if is_taken && !self.mishap(4) {
            self.edit(name, |it| {
                (it.revision, it.orders) = (record.revision, [record.moves, others].concat())
            });
        }
    }
}
