//! Epochs and positions, read from sets of GTIDs.
//!
//! A primary begins its epoch with an empty transaction, the marker, whose UUID says which group,
//! epoch and server that is. Replicas receive the log in order, so whoever holds a marker holds all
//! that came before it.

use ballast_model::{Epoch, Lineage, Position, backup::Coverage};
use ballast_protocol::appointed::History;
use sha2::{Digest, Sha256};

use super::gtid::{Gtids, Uuid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Marker {
    pub epoch: Epoch,
    /// The lower half of its server's UUID.
    writer: u64,
}

impl Marker {
    pub fn new(epoch: Epoch, server: Uuid) -> Self {
        Self { epoch, writer: server.0 as u64 }
    }

    fn is_by(self, server: Uuid) -> bool {
        self.writer == server.0 as u64
    }
}

/// Those of one group. A dump that is loaded from another brings that one's along.
#[derive(Clone, Copy)]
pub struct Markers(u32);

impl Markers {
    pub fn of(lineage: &Lineage) -> Self {
        let digest = Sha256::digest(lineage.as_str());
        Self(u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]))
    }

    pub fn uuid(self, marker: Marker) -> Uuid {
        Uuid(u128::from(self.0) << 96 | u128::from(marker.epoch.0) << 64 | u128::from(marker.writer))
    }

    fn read(self, uuid: Uuid) -> Option<Marker> {
        ((uuid.0 >> 96) as u32 == self.0).then(|| Marker::new(Epoch((uuid.0 >> 64) as u32), uuid))
    }

    pub fn latest(self, held: &Gtids) -> Option<Marker> {
        held.sources().filter_map(|source| self.read(source)).max()
    }

    /// In the archive, where every transaction counts.
    pub fn archived(self, held: &Gtids) -> Position {
        Position {
            epoch: self.latest(held).map(|it| it.epoch).unwrap_or_default(),
            offset: held.count(|_| true),
        }
    }

    /// How much of the history that `held` is from the archive has.
    pub fn archived_end(self, archived: &Coverage, held: &Gtids) -> Position {
        archived
            .end_within(|epoch| held.sources().any(|it| self.begun_by(it) == Some(epoch)))
            .unwrap_or_default()
    }

    /// The epoch that a transaction from this source begins.
    pub fn begun_by(self, source: Uuid) -> Option<Epoch> {
        self.read(source).map(|it| it.epoch)
    }

    /// What a replica wrote itself must not win it an election, so its own UUID does not count.
    /// It may have been primary before, so for all to count alike no former primary's does.
    pub fn position(self, held: &Gtids, own: Uuid) -> Position {
        let Some(latest) = self.latest(held) else { return Position::default() };
        let markers: Vec<Marker> = held.sources().filter_map(|source| self.read(source)).collect();
        let counts =
            |source| latest.is_by(source) || (source != own && !markers.iter().any(|it| it.is_by(source)));
        Position { epoch: latest.epoch, offset: held.count(counts) }
    }

    /// `purged` is what the primary holds but can no longer send.
    pub fn compare(self, ours: &Gtids, theirs: &Gtids, purged: &Gtids) -> History {
        let Some(latest) = self.latest(ours) else { return History::Diverged };
        let extra = ours.without(theirs);
        let is_of_this_epoch = self.latest(theirs).is_none_or(|it| it.epoch <= latest.epoch);
        match () {
            () if is_of_this_epoch && extra.sources().any(|source| latest.is_by(source)) => History::Ahead,
            () if !extra.is_empty() => History::Diverged,
            () if !ours.contains(purged) => History::TooOld,
            () => History::Continues,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: Uuid = Uuid(0xa);
    const B: Uuid = Uuid(0xb);

    fn markers() -> Markers {
        Markers::of(&"ours".into())
    }

    fn held(primaries: &[(u32, Uuid)], rest: &str) -> Gtids {
        let marker =
            |(epoch, by): &(u32, Uuid)| format!("{}:99,", markers().uuid(Marker::new(Epoch(*epoch), *by)));
        (primaries.iter().map(marker).collect::<String>() + rest).parse().unwrap()
    }

    #[test]
    fn a_later_epoch_outranks_a_longer_log() {
        let position = |set: Gtids| markers().position(&set, Uuid(0xc));
        assert!(position(held(&[(1, A), (2, B)], "a:1-5")) > position(held(&[(1, A)], "a:1-500")));
        assert!(position(held(&[(1, A)], "a:1-5,f:1")) > position(held(&[(1, A)], "a:1-5")));
    }

    #[test]
    fn errant_transactions_do_not_lengthen_a_log() {
        let primaries = [(1, B), (2, A)];
        let errant = markers().position(&held(&primaries, "a:1-5,b:1-900"), B);
        assert_eq!(errant, markers().position(&held(&primaries, "a:1-5,b:1-3"), Uuid(0xc)));
        assert!(errant < markers().position(&held(&primaries, "a:1-6,b:1-3"), A));
    }

    #[test]
    fn another_groups_markers_mean_nothing() {
        let foreign = Markers::of(&"theirs".into()).uuid(Marker::new(Epoch(70), B));
        assert_eq!(markers().position(&held(&[(1, A)], &format!("{foreign}:1")), A).epoch, Epoch(1));
    }

    #[test]
    fn histories_are_compared_by_inclusion() {
        let (first, both) = ([(1, A)], [(1, A), (2, B)]);
        let compare = |ours| markers().compare(&ours, &held(&both, "a:1-9,b:1-5"), &held(&first, "a:1-4"));
        assert_eq!(compare(held(&first, "a:1-7")), History::Continues);
        assert_eq!(compare(held(&first, "a:1-3")), History::TooOld);
        assert_eq!(compare(held(&first, "a:1-10")), History::Diverged);
        assert_eq!(compare(held(&both, "a:1-9,b:1-5,c:1")), History::Diverged);
        assert_eq!(compare(held(&both, "a:1-9,b:1-6")), History::Ahead);
        assert_eq!(compare(held(&[], "")), History::Diverged);
    }
}
