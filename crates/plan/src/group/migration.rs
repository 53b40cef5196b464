//! Whether a claim is to be replaced by one of another StorageClass or a smaller size. [`super::rebuild`] does that.
//!
//! Only an edit of the template asks for it, and each claim notes the template that it last agreed with. So a claim that
//! somebody has grown by hand, or that came from another operator, stays as it is.

use ballast_api::{ClaimTemplate, Quantity, labels};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use super::claim_sizes::asked_size;

/// A volume that is fuller than this gets a warning at once.
const FULLEST_PERCENT: u64 = 75;

pub fn has_other_class(template: &ClaimTemplate, claim: &PersistentVolumeClaim) -> bool {
    let has = claim.spec.as_ref().and_then(|it| it.storage_class_name.as_ref());
    template.storage_class_name.as_ref().is_some_and(|wanted| Some(wanted) != has)
}

fn is_larger(template: &ClaimTemplate, claim: &PersistentVolumeClaim) -> bool {
    asked_size(claim).and_then(|it| it.bytes()) > template.size.bytes()
}

pub fn was_lowered(template: &ClaimTemplate, claim: &PersistentVolumeClaim) -> bool {
    let noted = claim.annotations().get(labels::STORAGE_SIZE);
    noted.and_then(|it| Quantity::from(it.as_str()).bytes()) > template.size.bytes()
        && is_larger(template, claim)
}

pub fn is_asked(template: &ClaimTemplate, claim: &PersistentVolumeClaim) -> bool {
    let noted = |key| claim.annotations().get(key);
    let is_bound = claim.spec.as_ref().is_some_and(|it| it.volume_name.is_some());
    // A claim without the size has yet to note any template.
    let was_renamed = noted(labels::STORAGE_SIZE).is_some()
        && noted(labels::STORAGE_CLASS) != template.storage_class_name.as_ref();
    is_bound && (was_lowered(template, claim) || (was_renamed && has_other_class(template, claim)))
}

/// `used_bytes` is of the member's volume.
pub fn fits(
    template: &ClaimTemplate,
    claim: &PersistentVolumeClaim,
    used_bytes: Option<u64>,
) -> Result<(), String> {
    let most = template.limit.as_ref().unwrap_or(&template.size);
    match used_bytes {
        _ if !is_larger(template, claim) => Ok(()),
        None => Err("its agent has not said how much data it has".into()),
        Some(used) if Some(room_for(used)) <= most.bytes() => Ok(()),
        Some(used) => {
            Err(format!("it holds about {} MiB, which is over {FULLEST_PERCENT}% of {most}", used >> 20))
        }
    }
}

/// The size of a volume that has room for this much.
pub fn room_for(used_bytes: u64) -> u64 {
    used_bytes / FULLEST_PERCENT * 100
}
