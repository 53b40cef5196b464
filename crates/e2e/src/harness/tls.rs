//! Clients that check a server's authority and its name.

use anyhow::Result;
use ballast_pki::Certificate;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};

use super::Site;

pub fn verifying(authorities: &str) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authorities.as_bytes()).flatten());
    #[expect(deprecated, reason = "ring is the provider that kube uses")]
    let provider = rustls::crypto::ring::default_provider();
    let builder =
        ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

impl Site {
    pub fn host(&self, service: &str) -> String {
        format!("{service}.{}.svc", self.namespace)
    }

    pub async fn authorities(&self, secret: &str) -> Result<Vec<Certificate>> {
        Ok(Certificate::parse_all(&self.secret(secret, "ca.pem").await?)?)
    }
}
