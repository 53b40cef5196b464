//! Private keys.

use ballast_model::Password;
use pkcs8::{PrivateKeyInfo, SubjectPublicKeyInfoRef, der::Encode};
use rustls::{
    pki_types::{PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

use crate::{Certificate, Error, certificate::encode};

pub fn fresh_key() -> Result<Password, Error> {
    Ok(Password::new(rcgen::KeyPair::generate().map_err(Error::of)?.serialize_pem()))
}

/// The key in `text`, if it is this certificate's, in the one form that every engine reads.
pub fn key_for(certificate: &Certificate, text: &str) -> Result<Password, Error> {
    let key = PrivateKeyDer::from_pem_slice(text.as_bytes())
        .map_err(|_| Error::of("it holds no unencrypted private key in PEM form"))?;
    #[expect(deprecated, reason = "ring is the provider that kube uses")]
    let provider = rustls::crypto::ring::default_provider();
    CertifiedKey::from_der(vec![certificate.der.clone().into()], key.clone_key(), &provider)
        .map_err(|error| Error(format!("it does not go with the certificate: {error}")))?;
    let der = match &key {
        PrivateKeyDer::Pkcs8(key) => key.secret_pkcs8_der().to_vec(),
        bare => {
            let public =
                SubjectPublicKeyInfoRef::try_from(certificate.public_key.as_slice()).map_err(Error::of)?;
            PrivateKeyInfo::new(public.algorithm, bare.secret_der()).to_der().map_err(Error::of)?
        }
    };
    Ok(Password::new(encode("PRIVATE KEY", &der)))
}
