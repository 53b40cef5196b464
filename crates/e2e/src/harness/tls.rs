//! Clients that check a server's authority and its name.

use std::sync::Arc;

use anyhow::{Result, ensure};
use ballast_pki::Certificate;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{Site, eventually};

pub fn verifying(authorities: &str) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authorities.as_bytes()).flatten());
    #[expect(deprecated, reason = "ring is the provider that kube uses")]
    let provider = rustls::crypto::ring::default_provider();
    let builder =
        ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// Waits until a handshake shows a certificate for `host` from these authorities.
pub async fn presents_certificate(host: &str, port: u16, authorities: &str) -> Result<()> {
    let connector = TlsConnector::from(Arc::new(verifying(authorities)?));
    eventually(&format!("TLS at {host}:{port}"), async || {
        let socket = TcpStream::connect((host, port)).await?;
        let stream = connector.connect(host.to_owned().try_into()?, socket).await?;
        ensure!(stream.get_ref().1.peer_certificates().is_some(), "it shows no certificate");
        Ok(())
    })
    .await
}

/// A client's certificate, with its key.
#[derive(Clone)]
pub struct Identity(Arc<CertifiedKey>);

impl Identity {
    pub fn parse(chain: &[u8], key: &[u8]) -> Result<Self> {
        let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?;
        let provider = verifying("")?.crypto_provider().clone();
        Ok(Self(CertifiedKey::from_der(chain, PrivateKeyDer::from_pem_slice(key)?, &provider)?.into()))
    }

    pub fn shown_by(&self, mut client: ClientConfig) -> ClientConfig {
        client.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(self.0.clone()));
        client
    }
}

impl Site {
    pub async fn identity(&self, secret: &str) -> Result<Identity> {
        let (chain, key) = (self.secret(secret, "cert.pem").await?, self.secret(secret, "key.pem").await?);
        Identity::parse(chain.as_bytes(), key.as_bytes())
    }

    pub fn host(&self, service: &str) -> String {
        format!("{service}.{}.svc", self.namespace)
    }

    pub async fn authorities(&self, secret: &str) -> Result<Vec<Certificate>> {
        Ok(Certificate::parse_all(&self.secret(secret, "ca.pem").await?)?)
    }
}
