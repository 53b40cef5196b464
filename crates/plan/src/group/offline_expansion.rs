//! Volumes that grow only while no pod has them. Their pods are replaced in the usual order, once for each size.

use ballast_api::{labels, whole_seconds};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;

use super::{Note, claim_sizes::awaited_size};
use crate::{Action, Change, Edits, Kind, Target};

/// What Kubernetes' resizer says of such a driver. No field of a claim or of its class does.
const RESIZERS_WORDS: &str = "only supports offline expansion";
/// Twice the resizer's longest pause between attempts. No member is kept down for longer, whatever has become of the driver.
const LONGEST_UNMOUNT: SignedDuration = SignedDuration::from_mins(10);
/// A kubelet that can grow a mounted file system has done so by then.
const FOR_THE_KUBELET: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    AwaitingTurn,
    UnmountedSince(Timestamp),
}

/// Since when only the file system has been left to grow, which takes a pod.
pub fn awaits_file_system(claim: &PersistentVolumeClaim) -> Option<Timestamp> {
    let mut conditions = claim.status.as_ref()?.conditions.iter().flatten();
    let pending = conditions.find(|it| it.type_ == "FileSystemResizePending")?;
    Some(pending.last_transition_time.as_ref().map_or(Timestamp::MAX, |it| it.0))
}

fn stage(claim: &PersistentVolumeClaim) -> Option<Stage> {
    let size = awaited_size(claim).filter(|_| awaits_file_system(claim).is_none())?;
    match claim.annotations().get(labels::UNMOUNT_FOR)?.strip_prefix(&size.to_string())? {
        "" => Some(Stage::AwaitingTurn),
        rest => Some(Stage::UnmountedSince(rest.strip_prefix('@')?.parse().ok()?)),
    }
}

pub fn is_in_the_way(pod: &Pod, claim: &PersistentVolumeClaim, now: Timestamp) -> bool {
    let has_mounted_since = |since| pod.creation_timestamp().is_none_or(|it| it.0 >= since);
    stage(claim) == Some(Stage::AwaitingTurn)
        || awaits_file_system(claim)
            .is_some_and(|since| now.duration_since(since) > FOR_THE_KUBELET && !has_mounted_since(since))
}

/// Whether no new pod may take the claim yet. Only one member at a time is left without a pod for this.
pub fn keeps_unmounted(claim: &PersistentVolumeClaim, is_alone: bool, now: Timestamp) -> bool {
    match stage(claim) {
        Some(Stage::AwaitingTurn) => is_alone,
        Some(Stage::UnmountedSince(since)) => now.duration_since(since) < LONGEST_UNMOUNT,
        None => false,
    }
}

/// Notes the next stage on the claim, since the resizer's events come and go.
pub fn advance(
    claim: &PersistentVolumeClaim,
    note: Option<&Note>,
    (pod, is_alone): (Option<&Pod>, bool),
    now: Timestamp,
) -> Option<Action> {
    let size = awaited_size(claim).filter(|_| awaits_file_system(claim).is_none())?;
    let mark = match (stage(claim), pod) {
        (None, Some(_)) if note?.message.contains(RESIZERS_WORDS) => size.to_string(),
        (Some(Stage::AwaitingTurn), None) if is_alone => format!("{size}@{}", whole_seconds(now)),
        _ => return None,
    };
    let annotations = Edits::from([(labels::UNMOUNT_FOR.to_owned(), Some(mark))]);
    let change = Change::Metadata { labels: Edits::new(), annotations };
    Some(Action::Patch(Target::new(Kind::PersistentVolumeClaim, &claim.metadata), change))
}
