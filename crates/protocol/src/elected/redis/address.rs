//! Where a Redis server or a Sentinel listens.

use std::fmt;

use crate::{Contact, Endpoint};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// A member announces itself only as it connects, which may have been before it knew its Service. So its pod's
    /// address counts too.
    pub fn is_of(&self, contact: &Contact) -> bool {
        contact.endpoint.as_ref().is_some_and(|endpoint| *self == endpoint.into())
            || contact.address.is_some_and(|pod| pod.to_string() == self.host)
    }
}

impl From<&Endpoint> for Address {
    fn from(endpoint: &Endpoint) -> Self {
        Self { host: endpoint.host.clone(), port: endpoint.port() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Endpoint { host: self.host.clone(), ports: vec![self.port] }.fmt(formatter)
    }
}
