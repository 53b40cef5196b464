//! Passwords as `caching_sha2_password` stores them. The server is sent only this form, so a
//! user's password is never SQL and can reach no log.

use ballast_model::Password;
use rand::distr::{Alphanumeric, SampleString};
use sha2::{Digest, Sha256};

pub const PLUGIN: &str = "caching_sha2_password";
const SALT_LENGTH: usize = 20;
const THOUSANDS_OF_ROUNDS: usize = 5;
/// The most that a replica can log in with.
const PEER_LENGTH: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hash(pub Vec<u8>);

impl Hash {
    pub fn new(password: &Password) -> Self {
        Self::salted(password, random_text(SALT_LENGTH).as_bytes(), THOUSANDS_OF_ROUNDS)
    }

    fn salted(password: &Password, salt: &[u8], thousands: usize) -> Self {
        let digest = sha256_crypt(password.expose().as_bytes(), salt, thousands * 1000);
        Self([format!("$A${thousands:03X}$").as_bytes(), salt, &encode(&digest)].concat())
    }

    pub fn is_of(&self, password: &Password) -> bool {
        let again = || {
            let thousands = usize::from_str_radix(str::from_utf8(self.0.get(3..6)?).ok()?, 16).ok()?;
            Some(Self::salted(password, self.0.get(7..7 + SALT_LENGTH)?, thousands))
        };
        again().is_some_and(|it| it == *self)
    }

    /// For `CREATE USER` and `ALTER USER`.
    pub fn clause(&self) -> String {
        format!("IDENTIFIED WITH {PLUGIN} AS 0x{}", hex(&self.0))
    }
}

/// What members log in to each other's servers with. Every member derives the same.
#[derive(Clone)]
pub struct PeerSecret {
    pub source: Password,
    /// Letters and digits only.
    pub password: Password,
    pub hash: Hash,
}

impl PeerSecret {
    pub fn derive(source: &Password) -> Self {
        let text = hex(&Sha256::digest(source.expose()));
        let (password, salt) = (Password::new(&text[..PEER_LENGTH]), &text[PEER_LENGTH..][..SALT_LENGTH]);
        let hash = Hash::salted(&password, salt.as_bytes(), THOUSANDS_OF_ROUNDS);
        Self { source: source.clone(), password, hash }
    }
}

pub fn random() -> Password {
    Password::new(random_text(PEER_LENGTH))
}

fn random_text(length: usize) -> String {
    Alphanumeric.sample_string(&mut rand::rng(), length)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Drepper's SHA-crypt. Libraries cut the salt to 16 bytes, as its specification says and MySQL does not.
fn sha256_crypt(password: &[u8], salt: &[u8], rounds: usize) -> [u8; 32] {
    let hash = |parts: &[&[u8]]| <[u8; 32]>::from(Sha256::digest(parts.concat()));
    let range = |digest: [u8; 32], length| digest.into_iter().cycle().take(length).collect::<Vec<u8>>();
    let alternate = hash(&[password, salt, password]);
    let mut first = [password, salt, &range(alternate, password.len())].concat();
    for bit in 0..usize::BITS - password.len().leading_zeros() {
        first.extend(if password.len() >> bit & 1 == 1 { &alternate } else { password });
    }
    let first = hash(&[&first]);
    let password = range(hash(&[&password.repeat(password.len())]), password.len());
    let salt = range(hash(&[&salt.repeat(16 + usize::from(first[0]))]), salt.len());
    (0..rounds).fold(first, |last, round| {
        let (head, tail) =
            if round % 2 == 1 { (&password[..], &last[..]) } else { (&last[..], &password[..]) };
        let salt: &[u8] = if round % 3 == 0 { &[] } else { &salt };
        hash(&[head, salt, if round % 7 == 0 { &[] } else { &password }, tail])
    })
}

fn encode(digest: &[u8; 32]) -> Vec<u8> {
    const ALPHABET: &[u8] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let triples = (0..10).map(|group| [0, 10, 20].map(|step| digest[(group * 21 + step) % 30]));
    let words =
        triples.chain([[0, digest[31], digest[30]]]).map(|[a, b, c]| u32::from_be_bytes([0, a, b, c]));
    words
        .flat_map(|word| (0..4).map(move |place| ALPHABET[(word >> (6 * place) & 63) as usize]))
        .take(43)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_that_the_server_made_is_recognised() {
        let made = Hash(
            b"$A$005$Zh\x15{2%\x13sOoi\\*aW\x11\x02U\x1eFZSZ7AO907r/.sJaNxGnhHlU0SQYWj6FxH/Sy9MfG544".into(),
        );
        assert!(made.is_of(&Password::new("p")));
        assert!(!made.is_of(&Password::new("q")) && !Hash(Vec::new()).is_of(&Password::new("")));
    }
}
