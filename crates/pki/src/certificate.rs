//! Reading certificates.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

use crate::Error;

/// Certificates are dated back by this much, for clocks that are behind.
pub(crate) const SKEW: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Certificate {
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    /// Host names and addresses.
    pub names: Vec<String>,
    pub(crate) der: Vec<u8>,
    pub(crate) public_key: Vec<u8>,
}

impl Certificate {
    /// In the order of the text, which must hold at least one.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, Error> {
        let all =
            CertificateDer::pem_slice_iter(text.as_bytes()).map(|der| Self::parse(&der.map_err(Error::of)?));
        let all: Vec<Self> = all.collect::<Result<_, _>>()?;
        if all.is_empty() { Err(Error::of("it holds no certificate in PEM form")) } else { Ok(all) }
    }

    pub fn parse(der: &[u8]) -> Result<Self, Error> {
        let (_, parsed) = parse_x509_certificate(der).map_err(Error::of)?;
        let name = |name: &GeneralName| match *name {
            GeneralName::DNSName(host) => Some(host.to_owned()),
            GeneralName::IPAddress(bytes) => {
                let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                Some(v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_string())
            }
            _ => None,
        };
        let names = parsed.subject_alternative_name().map_err(Error::of)?;
        let time = |time: x509_parser::time::ASN1Time| {
            Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX)
        };
        Ok(Self {
            not_before: time(parsed.validity().not_before),
            not_after: time(parsed.validity().not_after),
            names: names.iter().flat_map(|it| &it.value.general_names).filter_map(name).collect(),
            public_key: parsed.public_key().raw.to_vec(),
            der: der.to_vec(),
        })
    }

    pub fn is_valid_at(&self, now: Timestamp) -> bool {
        (self.not_before..self.not_after).contains(&now)
    }

    /// Of one that Ballast issued: halfway through its life, or through `lifetime` if that is shorter.
    pub fn due_at(&self, lifetime: SignedDuration) -> Timestamp {
        let issued = self.not_before.saturating_add(SKEW).unwrap_or(self.not_before);
        issued.saturating_add(lifetime.min(self.not_after.duration_since(issued)) / 2).unwrap_or(issued)
    }

    pub fn is_issued_by(&self, issuer: &Self) -> bool {
        let (Ok((_, own)), Ok((_, issuer))) =
            (parse_x509_certificate(&self.der), parse_x509_certificate(&issuer.der))
        else {
            return false;
        };
        own.issuer() == issuer.subject() && own.verify_signature(Some(issuer.public_key())).is_ok()
    }

    pub fn covers(&self, host: &str) -> bool {
        let wildcard = host.split_once('.').map(|(_, parent)| format!("*.{parent}"));
        self.names.iter().any(|name| name == host || Some(name) == wildcard.as_ref())
    }
}

/// The first of `authorities` that the chain leads to, from its leaf upwards.
pub fn anchor<'a>(chain: &[Certificate], authorities: &'a [Certificate]) -> Option<&'a Certificate> {
    let (first, rest) = chain.split_first()?;
    let direct = authorities.iter().find(|authority| first.is_issued_by(authority));
    direct.or_else(|| {
        anchor(rest, authorities).filter(|_| rest.first().is_some_and(|next| first.is_issued_by(next)))
    })
}

pub fn bundle<'a>(certificates: impl IntoIterator<Item = &'a Certificate>) -> String {
    certificates.into_iter().map(|it| encode("CERTIFICATE", &it.der)).collect()
}

pub(crate) fn encode(label: &str, der: &[u8]) -> String {
    pem::encode_config(
        &pem::Pem::new(label, der),
        pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF),
    )
}
