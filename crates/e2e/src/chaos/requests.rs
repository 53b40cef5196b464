//! The requests that are made while faults last.

use anyhow::{Result, ensure};
use ballast_api::operations::OpsPhase;
use rand::{rngs::StdRng, seq::IndexedRandom};
use serde_json::json;

use crate::harness::{Database, Engine, Operation, Request, Setting};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Restart,
    Switchover,
    Reconfigure,
    Resize,
    Expand,
}

impl Kind {
    pub fn draw<E: Engine>(rng: &mut StdRng) -> Self {
        let mut all = vec![Self::Restart, Self::Reconfigure, Self::Resize, Self::Expand];
        all.extend(E::HANDS_OVER.then_some(Self::Switchover));
        *all.choose(rng).unwrap_or(&Self::Restart)
    }

    /// `earlier` is how many of this kind the cluster has had, so that each one changes something.
    pub async fn request<E: Engine>(self, group: &Database<E>, earlier: usize) -> Result<Request> {
        let Setting { name, .. } = E::RELOADED;
        Ok(match self {
            Self::Restart => Request::restart(),
            Self::Switchover => {
                Request::switch_over(&group.primary().await?, &group.replicas().await?.remove(0))
            }
            Self::Reconfigure if earlier.is_multiple_of(2) => Request::configure(&E::RELOADED),
            Self::Reconfigure => Request::reset(name),
            Self::Resize => Request::resize(json!({"limits": {"cpu": format!("{}m", 1050 + 50 * earlier)}})),
            Self::Expand => Request::expand(&format!("{}Gi", 3 + earlier)),
        })
    }

    /// Once its fault is over, a request must succeed. Only a switchover can have been overtaken by a failover.
    pub async fn ends(self, operation: &Operation) -> Result<()> {
        let status = operation.end().await?;
        let may_fail = self == Self::Switchover && status.message.is_some();
        ensure!(
            status.phase == OpsPhase::Succeed || may_fail,
            "{} ended as {:?}: {:?}",
            operation.name,
            status.phase,
            status.message
        );
        Ok(())
    }
}
