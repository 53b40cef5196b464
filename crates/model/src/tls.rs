//! Certificates and keys, on their way to a server.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Parameters, Password};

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
pub struct TlsDigests {
    pub trusts: String,
    pub serves: String,
}

impl Tls {
    pub fn digests(&self) -> TlsDigests {
        let digest = |text: &str| format!("{:.16x}", Sha256::digest(text));
        TlsDigests { trusts: digest(&self.authorities), serves: digest(&self.certificate) }
    }
}

/// Which of a group's connections have TLS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TlsScope {
    #[default]
    All,
    /// Clients connect as they would to a group without it.
    Members,
}

impl TlsScope {
    pub fn is_all(&self) -> bool {
        *self == Self::All
    }

    /// In annotations and variables.
    pub fn word(self) -> &'static str {
        match self {
            Self::All => "true",
            Self::Members => "members",
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is no scope of TLS")]
pub struct UnknownScope(String);

impl FromStr for TlsScope {
    type Err = UnknownScope;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        [Self::All, Self::Members]
            .into_iter()
            .find(|it| it.word() == word)
            .ok_or_else(|| UnknownScope(word.into()))
    }
}

/// What an engine can do about TLS.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TlsRules {
    /// What a new group gets if its manifest does not say. It must keep no plaintext client out.
    pub by_default: Option<TlsScope>,
    /// The parameters with which a manifest sets TLS up itself, and so declines that default.
    pub own_parameters: Vec<String>,
    /// The parameters that turn TLS off when they are empty, which declines the default too.
    pub version_parameters: Vec<String>,
    /// Where members reach each other under [`TlsScope::Members`], if they would otherwise use the clients' port.
    pub members_port: Option<crate::Port>,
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

impl ClientCertificates {
    /// Nothing, if these do not say. The value may be in any of Go's spellings.
    pub fn are_required_by(&self, parameters: &Parameters) -> Option<bool> {
        let value = parameters.get(&self.switch)?.trim_matches(['"', '\'']);
        Some(["1", "t", "true"].iter().any(|it| value.eq_ignore_ascii_case(it)))
    }
}
