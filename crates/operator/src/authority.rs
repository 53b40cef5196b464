//! The authority that signs for agents and for the operator, and its renewal.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use ballast_api::Lifetimes;
use ballast_link::{Acceptor, Identity, Peer};
use ballast_pki::{Authority, fresh_key};
use ballast_render::secret;
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use tokio::sync::watch;

use crate::api::call;

/// Helm does not own it, so it outlives an uninstall.
const SECRET: &str = "ballast-authority";
const CHECK_EVERY: Duration = Duration::from_secs(15);

pub struct Trust {
    pub authority: Authority,
    /// This replica's own.
    pub identity: Identity,
    pub acceptor: Acceptor,
    pub lifetimes: Lifetimes,
    identity_is_due: Timestamp,
}

pub struct Rotator {
    secrets: Api<Secret>,
    current: watch::Sender<Arc<Trust>>,
}

impl Trust {
    fn new(authority: Authority, lifetimes: Lifetimes) -> anyhow::Result<Arc<Self>> {
        let (now, names) = (Timestamp::now(), [Peer::Operator.dns_name()]);
        let tls = authority.issue(&names, fresh_key()?, now, lifetimes.certificate)?;
        let chain = ballast_pki::Certificate::parse_all(&tls.certificate)?;
        let identity_is_due = authority.serves_until(&chain, &names, lifetimes.certificate).unwrap_or(now);
        let identity = Identity(tls);
        Ok(Arc::new(Self { authority, acceptor: identity.acceptor()?, identity, lifetimes, identity_is_due }))
    }
}

impl Rotator {
    /// The first replica to start bootstraps it.
    pub async fn load(client: &Client, namespace: &str, lifetimes: Lifetimes) -> anyhow::Result<Self> {
        let secrets = Api::namespaced(client.clone(), namespace);
        let fresh = Authority::create(fresh_key()?, Timestamp::now(), lifetimes.authority)?;
        let authority = match stored(&secrets, &fresh, lifetimes).await {
            Ok(authority) => authority,
            // The other replica may have been first.
            Err(_) => stored(&secrets, &fresh, lifetimes).await?,
        };
        Ok(Self { secrets, current: watch::Sender::new(Trust::new(authority, lifetimes)?) })
    }

    pub fn current(&self) -> Arc<Trust> {
        self.current.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Trust>> {
        self.current.subscribe()
    }

    /// Renews the Secret when it is due, puts it back if it is deleted, and follows whatever it holds.
    pub async fn keep(&self, changed: impl Fn()) -> ! {
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            let held = self.current();
            let check = async {
                let authority = stored(&self.secrets, &held.authority, held.lifetimes).await?;
                if authority != held.authority || Timestamp::now() >= held.identity_is_due {
                    self.current.send_replace(Trust::new(authority, held.lifetimes)?);
                    changed();
                }
                anyhow::Ok(())
            };
            if let Err(error) = check.await {
                tracing::warn!(%error, "could not look after the certificate authority");
            }
        }
    }
}

async fn stored(secrets: &Api<Secret>, known: &Authority, lifetimes: Lifetimes) -> anyhow::Result<Authority> {
    let data = |authority: &Authority| Some(secret::tls_data(&authority.stored(), secret::AGENT_FILES));
    let found =
        match call(secrets.get_opt(SECRET)).await? {
            Some(found) => found,
            None => {
                let metadata = ObjectMeta { name: Some(SECRET.into()), ..ObjectMeta::default() };
                call(secrets.create(
                    &PostParams::default(),
                    &Secret { metadata, data: data(known), ..Secret::default() },
                ))
                .await?
            }
        };
    let stored = secret::tls(&found, secret::AGENT_FILES)
        .with_context(|| format!("the Secret {SECRET} lacks one of its keys"))?;
    let (authority, now) =
        (Authority::restore(&stored).with_context(|| format!("the Secret {SECRET}"))?, Timestamp::now());
    if now < authority.certificate.due_at(lifetimes.authority) {
        return Ok(authority);
    }
    let successor = authority.successor(fresh_key()?, now, lifetimes.authority)?;
    // With the version that was read, so that of two replicas only one succeeds.
    let metadata = ObjectMeta { resource_version: found.metadata.resource_version, ..ObjectMeta::default() };
    let patch = Patch::Merge(Secret { metadata, data: data(&successor), ..Secret::default() });
    call(secrets.patch(SECRET, &PatchParams::default(), &patch)).await?;
    tracing::info!("renewed the certificate authority");
    Ok(successor)
}
