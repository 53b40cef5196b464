//! Picks the one replica that acts. Safety rests on the record, never on this, so the lease is short.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{self, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube::{Api, Client, api::PostParams};
use tokio::time::{sleep, timeout};

use crate::{
    api::{Error, call},
    cache::lock,
};

const NAME: &str = ballast_api::labels::OPERATOR_LEASE;
const DURATION_SECONDS: u8 = 4;
const DURATION: Duration = Duration::from_secs(DURATION_SECONDS as u64);
const RENEW_EVERY: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(500);
const ATTEMPT: Duration = Duration::from_secs(2);

pub struct Lease {
    api: Api<v1::Lease>,
    holder: String,
    /// Counted from when the last renewal was sent.
    held_until: Mutex<Option<Instant>>,
}

/// A version of the lease, and when this replica first saw it. Other machines' clocks are never compared.
type Sighting = Option<(Option<String>, Instant)>;

impl Lease {
    pub fn new(client: Client, namespace: &str, holder: &str) -> Self {
        Self {
            api: Api::namespaced(client, namespace),
            holder: holder.to_owned(),
            held_until: Mutex::default(),
        }
    }

    pub fn is_held(&self) -> bool {
        lock(&self.held_until).is_some_and(|until| Instant::now() < until)
    }

    /// Calls `acquired` each time the lease is held again after a gap.
    pub async fn contend(&self, acquired: impl Fn()) -> ! {
        let mut sighting = None;
        loop {
            let sent = Instant::now();
            match timeout(ATTEMPT, self.attempt(&mut sighting)).await.map_err(Error::from).flatten() {
                Ok(true) => {
                    let was_held = self.is_held();
                    *lock(&self.held_until) = Some(sent + DURATION);
                    if !was_held {
                        tracing::info!("leading");
                        acquired();
                    }
                }
                Ok(false) => *lock(&self.held_until) = None,
                Err(error) if error.is_stale() => {}
                Err(error) => tracing::warn!(%error, "could not reach the lease"),
            }
            sleep(if self.is_held() { RENEW_EVERY } else { LOOK_EVERY }).await;
        }
    }

    /// Lets the other replica take over at once.
    pub async fn release(&self) {
        let release = async {
            let mut lease = call(self.api.get(NAME)).await?;
            // The time of the last renewal stays, for whoever asks when an operator last worked.
            let holder = lease.spec.as_mut().and_then(|spec| spec.holder_identity.take());
            if holder.as_ref() == Some(&self.holder) {
                call(self.api.replace(NAME, &PostParams::default(), &lease)).await?;
            }
            Ok::<_, Error>(())
        };
        *lock(&self.held_until) = None;
        if let Err(error) = release.await {
            tracing::warn!(%error, "could not release the lease");
        }
    }

    async fn attempt(&self, sighting: &mut Sighting) -> Result<bool, Error> {
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.holder.clone()),
            lease_duration_seconds: Some(DURATION_SECONDS.into()),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let Some(lease) = call(self.api.get_opt(NAME)).await? else {
            let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
            return call(self.api.create(&PostParams::default(), &v1::Lease { metadata, spec }))
                .await
                .map(|_| true);
        };
        sighting.take_if(|(version, _)| *version != lease.metadata.resource_version);
        let (_, first_seen) =
            sighting.get_or_insert((lease.metadata.resource_version.clone(), Instant::now()));
        let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_ref());
        if holder.is_some_and(|holder| *holder != self.holder) && first_seen.elapsed() < DURATION {
            return Ok(false);
        }
        // It carries the version that was read, so of two contenders only one succeeds.
        call(self.api.replace(NAME, &PostParams::default(), &v1::Lease { spec, ..lease })).await.map(|_| true)
    }
}
