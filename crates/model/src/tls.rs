//! Certificates and keys, on their way to a server.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Password;

/// PEM texts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tls {
    /// Whom peers must be signed by. If it is empty, traffic is encrypted and nobody is verified.
    pub authorities: String,
    /// The leaf comes first.
    pub certificate: String,
    pub key: Password,
}

/// Digests of the authorities and of the certificate that a server has loaded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct TlsStamp {
    pub trusts: String,
    pub serves: String,
}

impl Tls {
    pub fn stamp(&self) -> TlsStamp {
        let digest = |text: &str| format!("{:.16x}", Sha256::digest(text));
        TlsStamp { trusts: digest(&self.authorities), serves: digest(&self.certificate) }
    }
}

/// What an engine can do about TLS.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TlsRules {
    /// Members with and without it can work together, so it can be rolled out and back.
    pub can_be_switched: bool,
    /// Members check each other's host names, and not only the authority.
    pub checks_peer_names: bool,
    /// The first version that has it.
    pub since: Option<crate::Version>,
    /// What leads the engine's own client to the plain port that is then left inside the pod.
    pub client_arguments: Vec<String>,
    /// Present if new groups with TLS demand certificates of their clients.
    pub client_certificates: Option<ClientCertificates>,
}

/// The two parameters that have a server demand certificates. Each can also be given as a variable.
#[derive(Clone, Debug, PartialEq)]
pub struct ClientCertificates {
    /// It takes `true` or `false`.
    pub switch: String,
    /// It names the file of the authorities.
    pub authorities: String,
    pub variables: Vec<String>,
}
