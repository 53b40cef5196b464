//! Encryption with age. Streams are encrypted to a key, which is stored beside them under the passphrase. So the
//! slow step that guards a passphrase is taken once, and not for each segment of a log.
//!
//! No error of age's is shown: their texts are files, which a build without optimisations looks for on disk.

use std::io::{self, Read, Write};

use age::{
    DecryptError, Decryptor, Encryptor, scrypt,
    secrecy::{ExposeSecret, SecretString},
    stream::StreamWriter,
    x25519,
};
use ballast_model::{Password, backup::BackupLocation};

use crate::{Gateway, aside};

/// It takes 32 MiB, and is run in the database's own pod.
const WORK_FACTOR: u8 = 15;

/// Without any, nothing is encrypted.
#[derive(Clone, Default)]
pub struct Keys(Vec<x25519::Identity>);

impl Keys {
    /// The keys at `location` that one of the passphrases opens.
    pub async fn open(
        gateway: &Gateway,
        location: &BackupLocation,
        passphrases: &[Password],
    ) -> io::Result<Self> {
        let mut keys = Vec::new();
        for listed in if passphrases.is_empty() { Vec::new() } else { gateway.list(&location.keys()).await? }
        {
            let (locked, passphrases) =
                (gateway.get(&format!("{}/{}", location.keys(), listed.name)).await?, passphrases.to_vec());
            keys.extend(aside(move || Ok(passphrases.iter().find_map(|it| unlock(&locked, it)))).await?);
        }
        Ok(Self(keys))
    }

    /// A passphrase that is new to `location` gets a key of its own.
    pub async fn for_writing(
        gateway: &Gateway,
        location: &BackupLocation,
        passphrase: Option<&Password>,
    ) -> io::Result<Self> {
        let Some(passphrase) = passphrase.cloned() else { return Ok(Self::default()) };
        let found = Self::open(gateway, location, std::slice::from_ref(&passphrase)).await?;
        if found.encrypt() {
            return Ok(found);
        }
        let key = x25519::Identity::generate();
        let (name, own) = (format!("{}/{}.age", location.keys(), key.to_public()), key.clone());
        gateway.put(&name, aside(move || lock(&own, &passphrase)).await?).await?;
        Ok(Self(vec![key]))
    }

    pub fn encrypt(&self) -> bool {
        !self.0.is_empty()
    }

    pub(crate) fn seal<W: Write>(&self, output: W) -> io::Result<StreamWriter<W>> {
        let recipients: Vec<_> = self.0.iter().map(x25519::Identity::to_public).collect();
        let encryptor = Encryptor::with_recipients(recipients.iter().map(|it| it as _));
        encryptor.map_err(|_| io::Error::other("there is no key to encrypt to"))?.wrap_output(output)
    }

    pub(crate) fn unseal<R: Read>(&self, input: R, name: &str) -> io::Result<impl Read + use<R>> {
        Decryptor::new(input).and_then(|it| it.decrypt(self.0.iter().map(|it| it as _))).map_err(|error| {
            match error {
                DecryptError::Io(error) => error,
                _ => io::Error::other(format!("{name} is encrypted, and the passphrase opens no key for it")),
            }
        })
    }
}

fn lock(key: &x25519::Identity, passphrase: &Password) -> io::Result<Vec<u8>> {
    let mut recipient = scrypt::Recipient::new(SecretString::from(passphrase.expose()));
    recipient.set_work_factor(WORK_FACTOR);
    age::encrypt(&recipient, key.to_string().expose_secret().as_bytes())
        .map_err(|_| io::Error::other("the key cannot be encrypted"))
}

fn unlock(locked: &[u8], passphrase: &Password) -> Option<x25519::Identity> {
    let mut identity = scrypt::Identity::new(SecretString::from(passphrase.expose()));
    identity.set_max_work_factor(WORK_FACTOR);
    str::from_utf8(&age::decrypt(&identity, locked).ok()?).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_own_passphrase_opens_a_stream() {
        let (key, passphrase) = (x25519::Identity::generate(), Password::new("pass phrase é"));
        let locked = lock(&key, &passphrase).unwrap();
        assert!(unlock(&locked, &Password::new("another")).is_none());
        let mut writer = Keys(vec![key]).seal(Vec::new()).unwrap();
        writer.write_all(b"rows").unwrap();
        let sealed = writer.finish().unwrap();
        let keys = Keys(vec![unlock(&locked, &passphrase).unwrap()]);
        assert_eq!(io::read_to_string(keys.unseal(&sealed[..], "it").unwrap()).unwrap(), "rows");
        assert!(Keys::default().unseal(&sealed[..], "it").is_err());
    }
}
