//! Passwords and certificates.

use anyhow::Context;
use ballast_link::{Authority, Peer};
use ballast_model::{Password, pod};
use ballast_plan::cluster::{self, Identity};
use ballast_render::secret;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{Api, Client, api::PostParams};
use rand::distr::{Alphanumeric, SampleString};

use crate::api::call;

const AUTHORITY_SECRET: &str = "ballast-authority";
const PASSWORD_LENGTH: usize = 24;

pub struct Mint<'a>(pub &'a Authority);

impl cluster::Mint for Mint<'_> {
    /// Letters and digits only, so that it needs quoting nowhere.
    fn password(&mut self) -> Password {
        Password::new(Alphanumeric.sample_string(&mut rand::rng(), PASSWORD_LENGTH))
    }

    fn authority(&self) -> &str {
        self.0.certificate()
    }

    fn identity(&mut self, namespace: &str, component: &str) -> Result<Identity, String> {
        let identity =
            self.0.issue(Peer::Agent { namespace, component }).map_err(|error| error.to_string())?;
        Ok(Identity { certificate: identity.certificate, key: Password::new(identity.key) })
    }
}

/// The first replica to start creates it. Helm does not own it, so it outlives an uninstall.
pub async fn load_authority(client: &Client, namespace: &str) -> anyhow::Result<Authority> {
    let api = Api::<Secret>::namespaced(client.clone(), namespace);
    let fresh = Authority::generate()?;
    let proposal = Secret {
        metadata: ObjectMeta { name: Some(AUTHORITY_SECRET.into()), ..ObjectMeta::default() },
        data: Some(secret::data([
            (pod::CERTIFICATE_FILE, fresh.certificate()),
            (pod::KEY_FILE, &fresh.key()),
        ])),
        ..Secret::default()
    };
    let stored = match call(api.create(&PostParams::default(), &proposal)).await {
        Ok(created) => created,
        Err(refused) => call(api.get(AUTHORITY_SECRET))
            .await
            .with_context(|| format!("creating {AUTHORITY_SECRET}: {refused}"))?,
    };
    let text = |key| {
        secret::text(&stored, key).with_context(|| format!("the Secret {AUTHORITY_SECRET} has no {key}"))
    };
    Ok(Authority::from_pem(text(pod::CERTIFICATE_FILE)?, text(pod::KEY_FILE)?)?)
}
