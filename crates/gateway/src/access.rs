//! The gateway's copy of its access list.

use std::time::Duration;

use ballast_model::backup::{
    access::{AccessList, Agent},
    gateway::Request,
};
use object_store::{Error, Result};
use tokio::{sync::RwLock, time::Instant};

use crate::objects::Objects;

/// A right that is taken away ends after this long.
const BEFORE_ALLOWING: Duration = Duration::from_secs(10);
/// A right that is given begins after this long.
const BEFORE_REFUSING: Duration = Duration::from_millis(500);

pub struct Guard {
    key: String,
    /// With the time of the last reading.
    list: RwLock<(AccessList, Option<Instant>)>,
}

impl Guard {
    pub fn new(key: String) -> Self {
        Self { key, list: RwLock::default() }
    }

    pub async fn allows(&self, objects: &Objects, agent: &Agent, request: &Request) -> Result<bool> {
        let (is_allowed, read_at) = {
            let (list, read_at) = &*self.list.read().await;
            (list.allows(agent, request), *read_at)
        };
        let most_age = if is_allowed { BEFORE_ALLOWING } else { BEFORE_REFUSING };
        if read_at.is_some_and(|it| it.elapsed() < most_age) {
            return Ok(is_allowed);
        }
        // No lock is held meanwhile, or callers would queue up behind a store that hangs.
        let found = match objects.get(&self.key).await {
            Ok(text) => serde_json::from_slice(&text).ok(),
            // The store was emptied, and the operator is about to write the list again.
            Err(Error::NotFound { .. }) => None,
            Err(error) => return Err(error),
        };
        let (list, read_at) = &mut *self.list.write().await;
        *read_at = Some(Instant::now());
        if let Some(found) = found {
            *list = found;
        }
        Ok(list.allows(agent, request))
    }
}
