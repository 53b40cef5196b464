//! Passwords, keys and agents' certificates.

use ballast_api::{LetterCase, PasswordRecipe};
use ballast_link::{Peer, owner_name};
use ballast_model::{Password, Tls};
use ballast_pki::{Certificate, bundle, fresh_key};
use ballast_plan::cluster;
use ballast_render::Owner;
use jiff::Timestamp;
use rand::{
    distr::{Alphanumeric, SampleString},
    seq::{IteratorRandom, SliceRandom},
};

use crate::authority::Trust;

const PASSWORD_LENGTH: usize = 24;

pub struct SecretGenerator<'a>(pub &'a Trust);

impl cluster::SecretGenerator for SecretGenerator<'_> {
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

    fn key(&mut self) -> Result<Password, String> {
        fresh_key().map_err(|error| error.to_string())
    }

    fn identity(&mut self, owner: &Owner, component: &str, held: Option<Tls>) -> Result<Tls, String> {
        let agent = Peer::Agent { namespace: &owner.namespace, component };
        self.certify(&[agent.dns_name(), owner_name(&owner.uid)], held)
    }
}

impl SecretGenerator<'_> {
    /// A new chain leads to the old authority too, so the two ends of a connection can change in any order.
    pub fn certify(&mut self, names: &[String], held: Option<Tls>) -> Result<Tls, String> {
        let (Trust { authority, lifetimes, .. }, now) = (self.0, Timestamp::now());
        let is_good = |held: &Tls| {
            let chain = Certificate::parse_all(&held.certificate).unwrap_or_default();
            authority.serves_until(&chain, names, lifetimes.certificate).is_some_and(|due| now < due)
        };
        match held.filter(is_good) {
            Some(held) => Ok(Tls { authorities: bundle(authority.trusted(now)), ..held }),
            None => authority
                .issue(names, cluster::SecretGenerator::key(self)?, now, lifetimes.certificate)
                .map_err(|error| error.to_string()),
        }
    }
}
