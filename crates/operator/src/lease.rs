//! Picks the one replica that acts. Safety rests on the record, never on this, so the lease is short.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{self, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube::{Api, Client, Config, api::PostParams};
use tokio::{
    runtime,
    time::{sleep, sleep_until},
};

use crate::{
    api::{Error, call},
    cache::lock,
};

const NAME: &str = ballast_api::labels::OPERATOR_LEASE;
const DURATION_SECONDS: u8 = 4;
const DURATION: Duration = Duration::from_secs(DURATION_SECONDS as u64);
const RENEW_EVERY: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// An operator that has no heartbeat for this long is hung and not merely busy, so its lease is left to lapse.
const HUNG_AFTER: Duration = Duration::from_secs(20);

pub struct Lease {
    namespace: String,
    holder: String,
    /// Counted from when the last renewal was sent.
    held_until: Mutex<Option<Instant>>,
    heartbeat: Mutex<Instant>,
    /// Whether the API server answered the last attempt.
    pub is_reachable: Arc<AtomicBool>,
}

struct Contender<'a> {
    api: Api<v1::Lease>,
    holder: &'a str,
    /// What this replica last wrote. A renewal starts from it, and so takes one call.
    written: Option<v1::Lease>,
    /// A version of the lease, and when this replica first saw it. Other machines' clocks are never compared.
    sighting: Option<(Option<String>, Instant)>,
}

impl Lease {
    pub fn new(namespace: &str, holder: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            holder: holder.to_owned(),
            held_until: Mutex::default(),
            heartbeat: Mutex::new(Instant::now()),
            is_reachable: Arc::new(true.into()),
        }
    }

    /// To be run beside the operator's work, on the same runtime.
    pub async fn beat(&self) -> ! {
        loop {
            *lock(&self.heartbeat) = Instant::now();
            sleep(RENEW_EVERY).await;
        }
    }

    pub fn is_held(&self) -> bool {
        lock(&self.held_until).is_some_and(|until| Instant::now() < until)
    }

    /// Contends until `stop` ends, and then lets the other replica take over at once. Calls `acquired` each time the
    /// lease is held again after a gap.
    ///
    /// It blocks, and has a runtime and a connection of its own. A new leader plans every object, and a renewal that
    /// queued behind those passes would come too late, which would start them all again.
    pub fn hold(&self, config: Config, acquired: impl Fn(), stop: impl Future) -> anyhow::Result<()> {
        runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let api = Api::namespaced(Client::try_from(config)?, &self.namespace);
            let mut contender = Contender { api, holder: &self.holder, written: None, sighting: None };
            tokio::select! {
                never = self.contend(&mut contender, acquired) => never,
                _ = stop => *lock(&self.held_until) = None,
            }
            if let Err(error) = contender.release().await {
                tracing::warn!(%error, "could not release the lease");
            }
            Ok(())
        })
    }

    async fn contend(&self, contender: &mut Contender<'_>, acquired: impl Fn()) -> ! {
        loop {
            let sent = Instant::now();
            let is_hung = lock(&self.heartbeat).elapsed() > HUNG_AFTER;
            let outcome = if is_hung { Ok(false) } else { contender.attempt().await };
            self.is_reachable.store(outcome.as_ref().err().is_none_or(Error::is_stale), Relaxed);
            match outcome {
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
            sleep_until((sent + if self.is_held() { RENEW_EVERY } else { LOOK_EVERY }).into()).await;
        }
    }
}

impl Contender<'_> {
    /// Says whether this replica now holds the lease.
    async fn attempt(&mut self) -> Result<bool, Error> {
        let known = match self.written.take() {
            Some(lease) => Some(lease),
            None => call(self.api.get_opt(NAME)).await?,
        };
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.holder.to_owned()),
            lease_duration_seconds: Some(DURATION_SECONDS.into()),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let params = PostParams::default();
        self.written = match known {
            Some(lease) if self.is_held_by_another(&lease) => None,
            // It carries the version that was read, so of two contenders only one succeeds.
            Some(lease) => Some(call(self.api.replace(NAME, &params, &v1::Lease { spec, ..lease })).await?),
            None => {
                let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
                Some(call(self.api.create(&params, &v1::Lease { metadata, spec })).await?)
            }
        };
        Ok(self.written.is_some())
    }

    fn is_held_by_another(&mut self, lease: &v1::Lease) -> bool {
        let version = &lease.metadata.resource_version;
        self.sighting.take_if(|(seen, _)| seen != version);
        let (_, first_seen) = self.sighting.get_or_insert((version.clone(), Instant::now()));
        let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref());
        holder.is_some_and(|holder| holder != self.holder) && first_seen.elapsed() < DURATION
    }

    async fn release(&self) -> Result<(), Error> {
        let mut lease = call(self.api.get(NAME)).await?;
        // The time of the last renewal stays, for whoever asks when an operator last worked.
        let holder = lease.spec.as_mut().and_then(|spec| spec.holder_identity.take());
        if holder.as_deref() == Some(self.holder) {
            call(self.api.replace(NAME, &PostParams::default(), &lease)).await?;
        }
        Ok(())
    }
}
