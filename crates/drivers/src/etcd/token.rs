//! The agent's way in while authentication is on.
//!
//! The server takes any JSON Web Token that is signed with its key, so the agent signs its own. Unlike a login, that
//! needs no quorum, works on a learner, and goes on working whatever becomes of root's password.

use std::{io, path::Path, time::Duration};

use ballast_engines::etcd::ROOT;
use ballast_model::{Password, pod::SCRATCH_DIR};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use ring::hmac;
use serde_json::json;

use crate::files;

/// Clients' tokens last as long.
const LIFETIME: Duration = Duration::from_secs(3600);

/// Every member derives the same one, so a client's token is good on all of them, and outlasts restarts.
#[derive(Clone, PartialEq, Eq)]
pub struct SigningKey(Password);

fn signature(key: &Password, text: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, key.expose().as_bytes());
    BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&key, text.as_bytes()))
}

impl SigningKey {
    pub fn derive(replication_password: &Password) -> Self {
        Self(Password::new(signature(replication_password, "etcd auth-token")))
    }

    /// Writes it to a file, and returns the flag that names that.
    pub fn install(&self) -> io::Result<String> {
        let path = Path::new(SCRATCH_DIR).join("etcd-token.key");
        files::write(&path, self.0.expose())?;
        Ok(format!(
            "--auth-token=jwt,sign-method=HS256,priv-key={},ttl={}s",
            path.display(),
            LIFETIME.as_secs()
        ))
    }

    pub fn root_token(&self, now: Timestamp) -> Password {
        let expiry = now.as_second().saturating_add_unsigned(LIFETIME.as_secs());
        // etcd compares the revision only for access to keys, which the agent never needs.
        let claims = json!({"username": ROOT, "revision": 1, "exp": expiry});
        let parts = [json!({"alg": "HS256", "typ": "JWT"}), claims];
        let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        Password::new(format!("{signed}.{}", signature(&self.0, &signed)))
    }
}
