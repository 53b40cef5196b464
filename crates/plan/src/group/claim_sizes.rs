//! What a claim asks for, and what it has.

use ballast_api::Quantity;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;

pub fn asked_size(claim: &PersistentVolumeClaim) -> Option<Quantity> {
    Some(claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")?.into())
}

pub fn capacity(claim: &PersistentVolumeClaim) -> Option<Quantity> {
    Some(claim.status.as_ref()?.capacity.as_ref()?.get("storage")?.into())
}

/// The size that a bound claim asks for, if it has less.
pub fn awaited_size(claim: &PersistentVolumeClaim) -> Option<Quantity> {
    let has = capacity(claim)?;
    asked_size(claim).filter(|asked| has.bytes() < asked.bytes())
}
