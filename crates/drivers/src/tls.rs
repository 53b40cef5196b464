//! The server's certificate files, and connections to other members that rest on them.

use std::{
    io,
    path::{Path, PathBuf},
};

use ballast_model::{
    Tls, TlsScope,
    pod::{AUTHORITIES_FILE, SERVER_TLS_DIR},
};
use ballast_pki::{Certificate, bundle, client_for_any_name};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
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
    let read = |path| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            CertificateDer::pem_file_iter(path).map_err(io::Error::other)?.flatten(),
        );
        io::Result::Ok(roots)
    };
    client_for_any_name(authorities().map(read).transpose()?).map_err(io::Error::other)
}
