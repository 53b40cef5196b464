//! What the lab's two small controllers share: caches, and a wake-up whenever one changes.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::reflector::{self, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

/// How soon a failed step is tried again if nothing changes.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Changes(Arc<Notify>);

impl Changes {
    pub fn cache<K>(&self, client: &Client) -> Store<K>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    {
        let (store, writer) = reflector::store();
        let mut events =
            watcher(Api::<K>::all(client.clone()), watcher::Config::default()).reflect(writer).boxed();
        let changed = self.0.clone();
        tokio::spawn(async move {
            while let Some(event) = events.next().await {
                match event {
                    Ok(_) => changed.notify_one(),
                    // No growing back-off: work must resume as soon as an API outage ends.
                    Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
                }
            }
        });
        store
    }

    pub async fn next(&self) {
        // Running out of time is the retry.
        let _ = tokio::time::timeout(RETRY_INTERVAL, self.0.notified()).await;
    }
}
