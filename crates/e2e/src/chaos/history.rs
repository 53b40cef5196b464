//! Every acknowledgement that a client received, and what must be true of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use anyhow::{Result, ensure};

use crate::harness::{Database, Engine, Signer};

#[derive(Clone, Debug)]
pub struct Acknowledged {
    pub id: u64,
    pub client: u32,
    pub signer: Option<Signer>,
    pub sent: Instant,
    pub at: Instant,
}

/// In the order of acknowledgement.
#[derive(Clone, Default)]
pub struct History(Vec<Acknowledged>);

impl History {
    pub fn push(&mut self, write: Acknowledged) {
        self.0.push(write);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn last_sent_by(&self, client: u32) -> Option<Instant> {
        self.0.iter().rfind(|write| write.client == client).map(|write| write.sent)
    }

    fn signed(&self) -> impl DoubleEndedIterator<Item = (&Signer, &Acknowledged)> {
        self.0.iter().filter_map(|write| Some((write.signer.as_ref()?, write)))
    }

    pub fn last_epoch(&self) -> Option<u32> {
        self.signed().next_back().map(|(signer, _)| signer.epoch)
    }

    /// Where servers do not sign, as the clients of single pods saw it.
    pub fn changes_of_primary(&self) -> usize {
        let by_epoch: BTreeMap<u32, &str> =
            self.signed().map(|(it, _)| (it.epoch, it.server.as_str())).collect();
        if by_epoch.is_empty() {
            let by_time: BTreeMap<Instant, u32> = self
                .0
                .iter()
                .filter(|write| write.client != 0)
                .map(|write| (write.sent, write.client))
                .collect();
            return changes(&by_time);
        }
        changes(&by_epoch)
    }

    /// Returns how many writes are lost, which only an asynchronous engine may do.
    pub async fn check<E: Engine>(&self, db: &Database<E>) -> Result<usize> {
        self.check_one_primary()?;
        let missing_from = async |session: &E| {
            let present = BTreeSet::from_iter(session.ledger().await?);
            anyhow::Ok(Vec::from_iter(self.0.iter().filter(|write| !present.contains(&write.id))))
        };
        if !E::IS_SYNCHRONOUS {
            db.members_agree().await?;
            return Ok(missing_from(&db.connect().await?).await?.len());
        }
        let has_all = async |session: &E| {
            let lost = missing_from(session).await?;
            ensure!(lost.is_empty(), "{} acknowledged writes are lost, first {:?}", lost.len(), lost.first());
            Ok(())
        };
        has_all(&db.connect().await?).await?;
        db.on_every_member(has_all).await.map(|()| 0)
    }

    /// An acknowledgement may be slow to arrive, so a write counts against its primary only if it
    /// was sent after a successor had acknowledged another.
    fn check_one_primary(&self) -> Result<()> {
        let mut firsts = BTreeMap::<u32, &Acknowledged>::new();
        for (signer, write) in self.signed() {
            let first = *firsts.entry(signer.epoch).or_insert(write);
            ensure!(
                first.signer.as_ref().is_some_and(|it| it.server == signer.server),
                "two members acknowledged in one epoch: {first:?} and {write:?}"
            );
            let successor = firsts.range(signer.epoch + 1..).find(|(_, first)| first.at < write.sent);
            ensure!(successor.is_none(), "a deposed primary acknowledged {write:?} after {successor:?}");
        }
        Ok(())
    }
}

fn changes<K, V: PartialEq>(ordered: &BTreeMap<K, V>) -> usize {
    ordered.values().zip(ordered.values().skip(1)).filter(|(before, after)| before != after).count()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn history(writes: &[(u32, &str, u64, u64)]) -> History {
        let start = Instant::now();
        let time = |seconds| start + Duration::from_secs(seconds);
        let write = |&(epoch, server, sent, at): &(u32, &str, u64, u64)| Acknowledged {
            id: 0,
            client: 0,
            signer: Some(Signer { epoch, server: server.into() }),
            sent: time(sent),
            at: time(at),
        };
        History(writes.iter().map(write).collect())
    }

    #[test]
    fn a_late_acknowledgement_is_no_second_primary() {
        assert!(history(&[(2, "b", 3, 4), (1, "a", 1, 5)]).check_one_primary().is_ok());
    }

    #[test]
    fn a_deposed_primary_that_takes_a_new_write_is_caught() {
        assert!(history(&[(2, "b", 3, 4), (1, "a", 5, 6)]).check_one_primary().is_err());
        assert!(history(&[(1, "a", 1, 2), (1, "b", 3, 4)]).check_one_primary().is_err());
    }
}
