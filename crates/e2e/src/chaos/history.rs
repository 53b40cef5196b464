//! Every acknowledgement that a client received, and what must be true of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use anyhow::{Result, ensure};

use crate::harness::{Database, Sql};

#[derive(Clone, Debug)]
pub struct Acknowledged {
    pub id: u64,
    pub client: u32,
    pub epoch: u32,
    pub server: String,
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

    pub fn last_epoch(&self) -> u32 {
        self.0.last().map_or(0, |write| write.epoch)
    }

    pub fn changes_of_primary(&self) -> usize {
        let by_epoch: BTreeMap<u32, &str> =
            self.0.iter().map(|write| (write.epoch, write.server.as_str())).collect();
        by_epoch.values().zip(by_epoch.values().skip(1)).filter(|(before, after)| before != after).count()
    }

    pub async fn check(&self, db: &Database) -> Result<()> {
        self.check_one_primary()?;
        let has_all = async |sql: &Sql| {
            let rows = sql.column("SELECT id FROM history").await?;
            let present = rows.iter().map(|id| id.parse()).collect::<Result<BTreeSet<u64>, _>>()?;
            let lost: Vec<_> = self.0.iter().filter(|write| !present.contains(&write.id)).collect();
            ensure!(lost.is_empty(), "{} acknowledged writes are lost, first {:?}", lost.len(), lost.first());
            Ok(())
        };
        has_all(&db.connect().await?).await?;
        db.on_every_member(has_all).await
    }

    /// An acknowledgement may be slow to arrive, so a write counts against its primary only if it
    /// was sent after a successor had acknowledged another.
    fn check_one_primary(&self) -> Result<()> {
        let mut firsts = BTreeMap::<u32, &Acknowledged>::new();
        for write in &self.0 {
            let first = *firsts.entry(write.epoch).or_insert(write);
            ensure!(
                first.server == write.server,
                "two members acknowledged in one epoch: {first:?} and {write:?}"
            );
            let successor = firsts.range(write.epoch + 1..).find(|(_, first)| first.at < write.sent);
            ensure!(successor.is_none(), "a deposed primary acknowledged {write:?} after {successor:?}");
        }
        Ok(())
    }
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
            epoch,
            server: server.into(),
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
