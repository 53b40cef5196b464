//! Claims that grow by themselves, up to their template's limit. The members hold the same data, so all grow together.

use std::time::Duration;

use ballast_api::{ClaimTemplate, Quantity, labels};
use ballast_model::{Blocker, Code};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use super::{
    Group,
    claim_sizes::{asked_size, awaited_size, capacity},
    instance::Instance,
    migration,
};

const MIB: u64 = 1 << 20;
/// A file system has less than its volume. After a growth by half it has under this share until it has grown too.
const LEAST_SHARE_PERCENT: u64 = 70;
const NOTICE: Duration = Duration::from_secs(24 * 3600);

/// What a claim is to ask for, and why if that is more than any member has.
pub struct Size {
    pub quantity: Quantity,
    pub cause: Option<String>,
}

pub fn size(group: &Group, template: &ClaimTemplate) -> Size {
    let (Some(least), Some(limit)) =
        (template.size.bytes(), template.limit.as_ref().and_then(Quantity::bytes))
    else {
        return Size { quantity: template.size.clone(), cause: None };
    };
    let of_member = |instance: &Instance| {
        let claim = instance.volumes().find(|it| it.template == template)?.claim?;
        match migration::is_asked(template, claim) {
            true => Some((migration::room_for(group.view.live(&instance.name)?.used_bytes?), None)),
            false => outgrown(group, instance, claim).or(Some((asked_size(claim)?.bytes()?, None))),
        }
    };
    match group.wanted().chain(group.others).filter_map(of_member).max().filter(|(bytes, _)| *bytes > least) {
        Some((bytes, cause)) => {
            Size { quantity: Quantity::from_bytes(bytes.next_multiple_of(MIB).min(limit)), cause }
        }
        None => Size { quantity: template.size.clone(), cause: None },
    }
}

/// The next size of a claim that is filling, and what fills it.
fn outgrown(
    group: &Group,
    instance: &Instance,
    claim: &PersistentVolumeClaim,
) -> Option<(u64, Option<String>)> {
    let (report, has) = (group.view.live(&instance.name)?, capacity(claim)?.bytes()?);
    let is_of_claim = |total: u64| (has / 100 * LEAST_SHARE_PERCENT..=has + has / 4).contains(&total);
    let disk = report.disk.filter(|it| awaited_size(claim).is_none() && is_of_claim(it.total_bytes))?;
    let cause = format!("{:.0} on {}, {disk}{}", group.view.now, instance.name, report.largest_folders);
    Some((has + has / 2, Some(cause)))
}

/// Growth can hide a slot or an archive that is stuck, so it is shown for a while.
pub fn notice(group: &Group, template: &ClaimTemplate, claim: &PersistentVolumeClaim) -> Option<Blocker> {
    let cause = claim.annotations().get(labels::GROWN)?;
    let at: Timestamp = cause.split_once(' ')?.0.parse().ok()?;
    let (size, limit) = (asked_size(claim)?, template.limit.as_ref()?);
    let evidence = format!("it has grown to {size}, of at most {limit}: at {cause}");
    let object = format!("PersistentVolumeClaim/{}", claim.name_any());
    (group.view.since(at) < NOTICE && size.bytes() > template.size.bytes())
        .then(|| Blocker::new(Code::VolumeGrown, object, evidence))
}
