//! The server's certificate files, and connections to other members that rest on them.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use ballast_model::{
    Tls, TlsScope,
    pod::{AUTHORITIES_FILE, SERVER_TLS_DIR},
};
use ballast_pki::{Certificate, bundle};
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

use crate::files;

/// Present if only members use TLS. It is a file so that the agent's other commands see it too.
const MEMBERS_ONLY: &str = "members-only";

fn file(name: &str) -> PathBuf {
    Path::new(SERVER_TLS_DIR).join(name)
}

/// Nothing, if peers cannot be verified.
pub fn authorities() -> Option<String> {
    let path = file(AUTHORITIES_FILE);
    (is_on() && path.metadata().is_ok_and(|it| it.len() > 0)).then(|| path.display().to_string())
}

/// The key and the chain in one file, so that no server can read one that is new and one that is old.
pub fn pair() -> String {
    file("pair.pem").display().to_string()
}

/// The authorities with any intermediates, for a server that checks its own certificate and overlooks its chain.
pub fn issuers() -> String {
    file("issuers.pem").display().to_string()
}

pub fn is_on() -> bool {
    Path::new(&pair()).exists()
}

pub fn scope() -> Option<TlsScope> {
    is_on().then(|| if file(MEMBERS_ONLY).exists() { TlsScope::Members } else { TlsScope::All })
}

pub fn is_for_clients() -> bool {
    scope() == Some(TlsScope::All)
}

pub fn note_scope(scope: TlsScope) -> io::Result<()> {
    match scope {
        TlsScope::All => Ok(()),
        TlsScope::Members => files::write(&file(MEMBERS_ONLY), ""),
    }
}

pub fn write(tls: &Tls) -> io::Result<()> {
    files::write(&file(AUTHORITIES_FILE), &tls.authorities)?;
    let [chain, roots] =
        [&tls.certificate, &tls.authorities].map(|it| Certificate::parse_all(it).unwrap_or_default());
    let intermediates =
        chain.windows(2).take_while(|pair| !roots.iter().any(|root| pair[0].is_issued_by(root)));
    files::write(issuers().as_ref(), bundle(roots.iter().chain(intermediates.map(|pair| &pair[1]))))?;
    // For people's own clients, under the names that they know.
    files::write(&file("cert.pem"), &tls.certificate)?;
    files::write(&file("key.pem"), tls.key.expose())?;
    files::write(pair().as_ref(), [tls.key.expose(), &tls.certificate].concat())
}

/// Members reach each other by address, so it checks the authority and not the name.
pub fn client() -> io::Result<ClientConfig> {
    #[expect(deprecated, reason = "ring links statically without a C build system")]
    let provider = rustls::crypto::ring::default_provider();
    let mut roots = RootCertStore::empty();
    if let Some(path) = authorities() {
        roots.add_parsable_certificates(
            CertificateDer::pem_file_iter(path).map_err(io::Error::other)?.flatten(),
        );
    }
    let verifier = Arc::new(AnyName { roots, algorithms: provider.signature_verification_algorithms });
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    Ok(builder
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth())
}

#[derive(Debug)]
struct AnyName {
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if authorities().is_some() {
            verify_server_cert_signed_by_trust_anchor(
                &ParsedCertificate::try_from(leaf)?,
                &self.roots,
                chain,
                now,
                self.algorithms.all,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
