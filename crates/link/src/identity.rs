//! Who is at each end of a connection. An address proves nothing; only a certificate does.

use std::{fs, io, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use ballast_model::{Password, Tls};
use ballast_pki::Certificate;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::{NoServerSessionStorage, WebPkiClientVerifier},
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::{Error, Wire};

const CONNECT: Duration = Duration::from_secs(2);
/// Generous, because the other end may have a tenth of a core.
const HANDSHAKE: Duration = Duration::from_secs(10);
const OWNER_DOMAIN: &str = ".owner.ballast.internal";

#[expect(
    deprecated,
    reason = "ring is the provider that kube uses, and it links statically without a C build system"
)]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

#[derive(Clone, Copy, Debug)]
pub enum Peer<'a> {
    Operator,
    /// Of this repository.
    Gateway(&'a str),
    /// Any agent of this Component.
    Agent {
        namespace: &'a str,
        component: &'a str,
    },
}

impl Peer<'_> {
    /// The name in its certificate.
    pub fn dns_name(self) -> String {
        match self {
            Self::Operator => "operator.ballast.internal".to_owned(),
            Self::Gateway(repo) => format!("{repo}.gateway.ballast.internal"),
            Self::Agent { namespace, component } => format!("{component}.{namespace}.agent.ballast.internal"),
        }
    }

    pub(crate) fn server_name(self) -> Result<ServerName<'static>, Error> {
        ServerName::try_from(self.dns_name()).map_err(Error::certificate)
    }
}

/// The second name in an agent's certificate. The UID of its cluster tells that from a later one of the same name.
pub fn owner_name(uid: &str) -> String {
    format!("{uid}{OWNER_DOMAIN}")
}

/// Nothing, for a certificate that is no agent's or that the first release issued.
pub(crate) fn owner_of(certificate: &CertificateDer) -> Option<String> {
    let names = Certificate::parse(certificate).ok()?.names;
    names.iter().find_map(|name| name.strip_suffix(OWNER_DOMAIN)).map(String::from)
}

/// What a caller wants of a port that serves two things. It is agreed on in the handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Usual,
    /// To ask another member about its log.
    Log,
}

impl Purpose {
    pub(crate) const LOG_PROTOCOL: &[u8] = b"ballast-log";
}

#[derive(Clone)]
pub struct Identity(pub Tls);

impl Identity {
    /// Read it for each connection: the kubelet replaces the files when the Secret changes.
    pub fn mounted(folder: &Path, [authorities, certificate, key]: [&str; 3]) -> io::Result<Self> {
        let read = |name| {
            let path = folder.join(name);
            fs::read_to_string(&path)
                .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
        };
        Ok(Self(Tls {
            authorities: read(authorities)?,
            certificate: read(certificate)?,
            key: Password::new(read(key)?),
        }))
    }

    pub async fn dial<Out, In>(&self, address: SocketAddr, peer: Peer<'_>) -> Result<Wire<Out, In>, Error> {
        self.dial_for(Purpose::Usual, address, peer).await
    }

    /// Ask [`Wire::purpose`] whether the other end knows of it.
    pub async fn dial_for<Out, In>(
        &self,
        purpose: Purpose,
        address: SocketAddr,
        peer: Peer<'_>,
    ) -> Result<Wire<Out, In>, Error> {
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.roots()?)
            .with_client_auth_cert(self.chain()?, self.private_key()?)?;
        config.alpn_protocols.extend((purpose == Purpose::Log).then(|| Purpose::LOG_PROTOCOL.to_vec()));
        let socket = timeout(CONNECT, TcpStream::connect(address)).await??;
        socket.set_nodelay(true)?;
        let handshake = TlsConnector::from(Arc::new(config)).connect(peer.server_name()?, socket);
        Ok(Wire::new(timeout(HANDSHAKE, handshake).await??.into()))
    }

    pub async fn accept<Out, In>(&self, socket: TcpStream) -> Result<Wire<Out, In>, Error> {
        self.acceptor()?.accept(socket).await
    }

    pub fn acceptor(&self) -> Result<Acceptor, Error> {
        let verifier = WebPkiClientVerifier::builder_with_provider(self.roots()?, provider());
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier.build().map_err(Error::certificate)?)
            .with_single_cert(self.chain()?, self.private_key()?)?;
        config.alpn_protocols = vec![Purpose::LOG_PROTOCOL.to_vec()];
        config.send_tls13_tickets = 0;
        config.session_storage = Arc::new(NoServerSessionStorage {});
        Ok(Acceptor(Arc::new(config).into()))
    }

    /// The UID of the cluster that it was issued for.
    pub fn owner(&self) -> Option<String> {
        owner_of(self.chain().ok()?.first()?)
    }

    fn roots(&self) -> Result<Arc<RootCertStore>, Error> {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(self.0.authorities.as_bytes()) {
            roots.add(certificate.map_err(Error::certificate)?)?;
        }
        Ok(roots.into())
    }

    fn chain(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        CertificateDer::pem_slice_iter(self.0.certificate.as_bytes())
            .collect::<Result<_, _>>()
            .map_err(Error::certificate)
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>, Error> {
        PrivateKeyDer::from_pem_slice(self.0.key.expose().as_bytes()).map_err(Error::certificate)
    }
}

/// An identity that is ready for many callers.
pub struct Acceptor(TlsAcceptor);

impl Acceptor {
    /// Admits any certificate of the authority. Ask [`Wire::check_peer`] whose it is.
    pub async fn accept<Out, In>(&self, socket: TcpStream) -> Result<Wire<Out, In>, Error> {
        socket.set_nodelay(true)?;
        Ok(Wire::new(timeout(HANDSHAKE, self.0.accept(socket)).await??.into()))
    }
}
