//! The fields of a volume claim that both dialects have.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::findings::Findings;
use crate::{Opaque, Quantity, kubeblocks::malformed};

/// Less than this is a slip of the unit, such as `20` for `20Gi`.
const PLAUSIBLE: u64 = 1 << 20;

/// `least` is what the engine needs. The old operators pass any size on, so a smaller one is raised.
pub fn size(field: &str, typed: Option<Quantity>, least: u64, findings: &mut Findings) -> Option<Quantity> {
    let typed = typed.or_else(|| findings.give_up(field, "set a size, such as 20Gi"))?;
    let bytes = typed.bytes().or_else(|| findings.give_up(field, malformed(&typed)))?;
    let size = Quantity::from_bytes(bytes.max(least));
    if bytes < least.min(PLAUSIBLE) {
        return findings.give_up(field, format!("{typed} is too small to start; give it at least {size}"));
    } else if bytes < least {
        findings.ignore(field, format!("{typed} is too small to start, so the volume has {size}"));
    }
    Some(size)
}

pub fn selector(field: &str, written: &Opaque, findings: &mut Findings) -> Option<LabelSelector> {
    let read = serde_json::from_value(Some(written).filter(|it| !it.is_unset())?.0.clone());
    read.ok()
        .filter(|it| *it != LabelSelector::default())
        .or_else(|| findings.give_up(field, "write matchLabels with values in quotes, or matchExpressions"))
}

/// One that is not above the size leaves nothing to grow into.
pub fn limit(
    field: &str,
    typed: Option<Quantity>,
    size: &Quantity,
    findings: &mut Findings,
) -> Option<Quantity> {
    let typed = typed?;
    let Some(bytes) = typed.bytes() else {
        findings.ignore(field, malformed(&typed));
        return None;
    };
    if Some(bytes) < size.bytes() {
        findings.ignore(
            field,
            format!("{typed} is below the size, {size}, so the volumes do not grow by themselves"),
        );
    }
    (Some(bytes) > size.bytes()).then(|| Quantity::from_bytes(bytes))
}
