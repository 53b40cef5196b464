//! Reading, judging and issuing certificates. The time is always an argument.
//!
//! `key` holds private keys, `certificate` reads and checks certificates, and `authority` issues them.
//! `client` checks a server's.

mod authority;
mod certificate;
mod client;
mod key;

pub use authority::Authority;
pub use certificate::{Certificate, anchor, bundle};
pub use client::client_for_any_name;
pub use key::{fresh_key, key_for};

/// It never quotes a key.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    fn of(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}
