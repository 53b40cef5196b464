//! When a replica may stand for election.
//!
//! The nodes flag a primary as failed whenever it is slow or has started late, and keep the flag for some seconds in which
//! it takes writes. So a replica has `cluster-replica-no-failover` until its agent finds that the primary is gone.

use tokio::time::Instant;

use super::chores::Sight;
use crate::redis::{
    Redis, Result,
    client::Client,
    config::NO_FAILOVER,
    liveness::{self, PATIENCE},
};

impl Redis {
    /// This is part of a probe and no chore, so that a cluster fails over while it is paused too.
    pub(super) async fn gate_failover(&mut self, client: &Client, sight: &Sight<'_>) -> Result<()> {
        let is_due = self.is_failover_due(sight).await;
        if is_due != sight.nodes.me.may_fail_over {
            tracing::info!(is_due, "changing whether it may stand for election");
            client.tell(&["CONFIG", "SET", NO_FAILOVER, if is_due { "no" } else { "yes" }]).await?;
        }
        Ok(())
    }

    async fn is_failover_due(&mut self, sight: &Sight<'_>) -> bool {
        let primary = sight.nodes.my_primary().filter(|_| self.life.has_synced);
        let since = &mut self.life.errands.primary_failing_since;
        *since = primary.filter(|it| it.is_failing).map(|_| since.unwrap_or_else(Instant::now));
        match primary {
            _ if since.is_some_and(|since| since.elapsed() > PATIENCE) => true,
            Some(primary) if primary.is_silent => liveness::is_gone(sight.contact_of(primary)).await,
            _ => false,
        }
    }
}
