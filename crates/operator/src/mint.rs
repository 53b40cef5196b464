//! Passwords and certificates.

use anyhow::Context;
use ballast_api::{LetterCase, PasswordRecipe};
use ballast_link::{Authority, Peer};
use ballast_model::{Password, pod};
use ballast_plan::cluster::{self, Identity};
use ballast_render::secret;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{Api, Client, api::PostParams};
use rand::{
    distr::{Alphanumeric, SampleString},
    seq::{IteratorRandom, SliceRandom},
};

use crate::api::call;

const AUTHORITY_SECRET: &str = "ballast-authority";
const CHECK_EVERY: std::time::Duration = std::time::Duration::from_secs(30);
const PASSWORD_LENGTH: usize = 24;

pub struct Mint<'a>(pub &'a Authority);

impl cluster::Mint for Mint<'_> {
    /// Without a recipe, letters and digits only, so that it needs quoting nowhere.
    fn password(&mut self, recipe: Option<&PasswordRecipe>) -> Password {
        let rng = &mut rand::rng();
        let Some(recipe) = recipe else {
            return Password::new(Alphanumeric.sample_string(rng, PASSWORD_LENGTH));
        };
        let letters: String = match recipe.letter_case {
            LetterCase::MixedCases => ('a'..='z').chain('A'..='Z').collect(),
            LetterCase::UpperCases => ('A'..='Z').collect(),
            LetterCase::LowerCases => ('a'..='z').collect(),
        };
        let rest = recipe.length.saturating_sub(recipe.digits.saturating_add(recipe.symbols));
        let mut drawn = Vec::new();
        for (alphabet, count) in
            [("0123456789", recipe.digits), (&recipe.symbol_characters, recipe.symbols), (&letters, rest)]
        {
            drawn.extend((0..count).filter_map(|_| alphabet.chars().choose(rng)));
        }
        drawn.shuffle(rng);
        Password::new(String::from_iter(drawn))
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
    stored_or(client, namespace, &Authority::generate()?).await
}

/// Puts the Secret back if it is deleted. Returns if it holds another authority, because replicas
/// that disagreed would reissue every certificate at each change of leader.
pub async fn keep_authority(client: &Client, namespace: &str, ours: &Authority) {
    loop {
        tokio::time::sleep(CHECK_EVERY).await;
        if stored_or(client, namespace, ours)
            .await
            .is_ok_and(|stored| stored.certificate() != ours.certificate())
        {
            return;
        }
    }
}

async fn stored_or(client: &Client, namespace: &str, fresh: &Authority) -> anyhow::Result<Authority> {
    let api = Api::<Secret>::namespaced(client.clone(), namespace);
    let proposal = Secret {
        metadata: ObjectMeta { name: Some(AUTHORITY_SECRET.into()), ..ObjectMeta::default() },
        data: Some(secret::data([
            (pod::CERTIFICATE_FILE, fresh.certificate()),
            (pod::KEY_FILE, &fresh.key()),
        ])),
        ..Secret::default()
    };
    let stored = match call(api.get_opt(AUTHORITY_SECRET)).await? {
        Some(stored) => stored,
        None => match call(api.create(&PostParams::default(), &proposal)).await {
            Ok(created) => created,
            // The other replica may have been first.
            Err(refused) => call(api.get(AUTHORITY_SECRET))
                .await
                .with_context(|| format!("creating {AUTHORITY_SECRET}: {refused}"))?,
        },
    };
    let text = |key| {
        secret::text(&stored, key).with_context(|| format!("the Secret {AUTHORITY_SECRET} has no {key}"))
    };
    Ok(Authority::from_pem(text(pod::CERTIFICATE_FILE)?, text(pod::KEY_FILE)?)?)
}
