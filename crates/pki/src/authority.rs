//! A certificate authority, which issues certificates and can be rotated.

use ballast_model::{Password, Tls};
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PublicKeyData,
};
use sha2::{Digest, Sha256};
use time::OffsetDateTime;

use crate::{Certificate, Error, bundle, certificate::SKEW};

/// A certificate authority, with what it keeps of those before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Authority {
    pub certificate: Certificate,
    key: Password,
    /// Its predecessors. Their keys are gone.
    former: Vec<Certificate>,
    /// Its own key signed by its predecessor, and so on. With these in a chain, whoever knows only an
    /// earlier authority still accepts it.
    bridges: Vec<Certificate>,
}

impl Authority {
    pub fn create(key: Password, now: Timestamp, lifetime: SignedDuration) -> Result<Self, Error> {
        let pair = pair(&key)?;
        let signed =
            dated(authority_of(&pair), now, now + lifetime)?.self_signed(&pair).map_err(Error::of)?;
        Ok(Self {
            certificate: Certificate::parse(signed.der())?,
            key,
            former: Vec::new(),
            bridges: Vec::new(),
        })
    }

    pub fn successor(&self, key: Password, now: Timestamp, lifetime: SignedDuration) -> Result<Self, Error> {
        let mut next = Self::create(key, now, lifetime)?;
        if self.certificate.is_valid_at(now) {
            let (pair, end) = (pair(&next.key)?, self.certificate.not_after.min(next.certificate.not_after));
            next.bridges = [self.sign(dated(authority_of(&pair), now, end)?, &pair)?]
                .into_iter()
                .chain(self.bridges.iter().filter(|it| it.is_valid_at(now)).cloned())
                .collect();
            next.former = self.trusted(now).take(next.bridges.len()).cloned().collect();
        }
        Ok(next)
    }

    /// From what [`Self::stored`] gave.
    pub fn restore(stored: &Tls) -> Result<Self, Error> {
        let mut bridges = Certificate::parse_all(&stored.certificate)?;
        let certificate = bridges.remove(0);
        let former = Certificate::parse_all(&stored.authorities)?
            .into_iter()
            .filter(|it| *it != certificate)
            .collect();
        Ok(Self { key: crate::key_for(&certificate, stored.key.expose())?, certificate, former, bridges })
    }

    pub fn stored(&self) -> Tls {
        Tls {
            authorities: bundle([&self.certificate].into_iter().chain(&self.former)),
            certificate: bundle([&self.certificate].into_iter().chain(&self.bridges)),
            key: self.key.clone(),
        }
    }

    /// Itself, and those of its predecessors that have not expired.
    pub fn trusted(&self, now: Timestamp) -> impl Iterator<Item = &Certificate> {
        [&self.certificate].into_iter().chain(self.former.iter().filter(move |it| it.is_valid_at(now)))
    }

    /// A chain for a server that is also its peers' client.
    pub fn issue(
        &self,
        names: &[String],
        key: Password,
        now: Timestamp,
        lifetime: SignedDuration,
    ) -> Result<Tls, Error> {
        let mut params = CertificateParams::new(names).map_err(Error::of)?;
        // etcd takes a client's common name for a user, and its HTTP API then turns the client away.
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "Ballast");
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let leaf = self.sign(dated(params, now, now + lifetime)?, &pair(&key)?)?;
        let chain = [&leaf].into_iter().chain(self.bridges.iter().filter(|it| it.is_valid_at(now)));
        Ok(Tls { authorities: bundle(self.trusted(now)), certificate: bundle(chain), key })
    }

    /// When a chain for these names is to be issued anew. Nothing, if this authority would not issue it so.
    pub fn serves_until(
        &self,
        chain: &[Certificate],
        names: &[String],
        lifetime: SignedDuration,
    ) -> Option<Timestamp> {
        let (leaf, bridges) = chain.split_first()?;
        let ends = bridges.iter().map(|bridge| bridge.not_after);
        (leaf.names == names && leaf.is_issued_by(&self.certificate))
            .then(|| ends.fold(leaf.due_at(lifetime), Ord::min))
    }

    fn sign(&self, mut params: CertificateParams, subject: &KeyPair) -> Result<Certificate, Error> {
        let own = pair(&self.key)?;
        params.use_authority_key_identifier_extension = true;
        let signed = params.signed_by(subject, &Issuer::new(authority_of(&own), own)).map_err(Error::of)?;
        Certificate::parse(signed.der())
    }
}

fn pair(key: &Password) -> Result<KeyPair, Error> {
    KeyPair::from_pem(key.expose()).map_err(Error::of)
}

/// A stored authority signs under the name that this gives its key, so that can never change.
fn authority_of(key: &KeyPair) -> CertificateParams {
    let mut params = CertificateParams::default();
    let name = format!("Ballast authority {:.12x}", Sha256::digest(key.der_bytes()));
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn dated(mut params: CertificateParams, now: Timestamp, end: Timestamp) -> Result<CertificateParams, Error> {
    let date = |time: Timestamp| OffsetDateTime::from_unix_timestamp(time.as_second()).map_err(Error::of);
    (params.not_before, params.not_after) = (date(now - SKEW)?, date(end)?);
    Ok(params)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{anchor, fresh_key};

    const DAY: SignedDuration = SignedDuration::from_hours(24);

    fn day(number: i32) -> Timestamp {
        Timestamp::constant(1_800_000_000, 0) + DAY * number
    }

    fn chain(authority: &Authority, on: i32) -> Vec<Certificate> {
        let issued = authority.issue(&["db".into()], fresh_key().unwrap(), day(on), DAY * 4).unwrap();
        Certificate::parse_all(&issued.certificate).unwrap()
    }

    #[test]
    fn a_successors_chain_leads_to_its_predecessor_for_as_long_as_that_lives() {
        let old = Authority::create(fresh_key().unwrap(), day(0), DAY * 10).unwrap();
        let new = old.successor(fresh_key().unwrap(), day(5), DAY * 10).unwrap();
        let new = Authority::restore(&new.stored()).unwrap();
        let only_old = [old.certificate];
        assert!(anchor(&chain(&new, 6), &only_old).is_some());
        assert!(anchor(&chain(&new, 11), &only_old).is_none());
        assert_eq!([6, 11].map(|on| new.trusted(day(on)).count()), [2, 1]);
    }

    #[test]
    fn a_chain_serves_until_half_its_life_is_over_or_anything_about_it_changes() {
        let authority = Authority::create(fresh_key().unwrap(), day(0), DAY * 100).unwrap();
        let (issued, names) = (chain(&authority, 1), ["db".to_owned()]);
        assert_eq!(authority.serves_until(&issued, &names, DAY * 4), Some(day(3)));
        assert_eq!(authority.serves_until(&issued, &names, DAY * 2), Some(day(2)));
        assert_eq!(authority.serves_until(&issued, &["other".into()], DAY * 4), None);
        let next = authority.successor(fresh_key().unwrap(), day(2), DAY * 100).unwrap();
        assert_eq!(next.serves_until(&issued, &names, DAY * 4), None);
    }

    #[test]
    fn a_key_is_refused_for_another_certificate() {
        let authority = Authority::create(fresh_key().unwrap(), day(0), DAY).unwrap();
        let error = crate::key_for(&authority.certificate, fresh_key().unwrap().expose()).unwrap_err();
        assert!(error.to_string().contains("does not go with"), "{error}");
    }
}
