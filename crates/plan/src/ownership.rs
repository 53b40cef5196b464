//! Whose an object is. Only the owner's UID counts, never a name.

use ballast_api::labels;
use ballast_model::{Blocker, Code};
use ballast_render::Owner;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::{Kind, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    Ours,
    /// Left behind, or handed over by a person, for whoever needs its name.
    Released,
    Foreign,
}

pub fn ownership(object: &ObjectMeta, owner: &Owner) -> Ownership {
    match object.labels.as_ref().and_then(|labels| labels.get(labels::OWNER)) {
        Some(uid) if *uid == owner.uid => Ownership::Ours,
        Some(uid) if uid == labels::RELEASED => Ownership::Released,
        _ => Ownership::Foreign,
    }
}

pub fn is_ours(object: &ObjectMeta, owner: &Owner) -> bool {
    ownership(object, owner) == Ownership::Ours
}

/// For an object that was found in the way of creating one of the same name.
pub fn obstacle(kind: Kind, object: &ObjectMeta, owner: &Owner) -> Option<Blocker> {
    // These are taken as they are, once they have been seen.
    let is_welcome = matches!(kind, Kind::Backup | Kind::BackupPolicy | Kind::BackupSchedule)
        || object.owner_references.iter().flatten().any(|it| it.uid == owner.uid);
    (!is_welcome && ownership(object, owner) == Ownership::Foreign).then(|| foreign(kind, object))
}

pub fn foreign(kind: Kind, object: &ObjectMeta) -> Blocker {
    let target = Target::new(kind, object);
    let label = |key| object.labels.as_ref().and_then(|labels| labels.get(key));
    let blocker = |evidence: String| Blocker::new(Code::ForeignObject, target.to_string(), evidence);
    match (label(labels::OWNER), label(labels::CLUSTER)) {
        (Some(uid), Some(cluster)) => blocker(format!(
            "{} belongs to another cluster: {cluster}, with the UID {uid}",
            target.name
        ))
        .with_remedy(
            "Give one of the clusters another name. If the other one no longer exists, delete the object, or \
                hand it to this one with the label ballast.dev/owner=released.",
        ),
        _ => blocker(format!("{} exists, and Ballast did not make it", target.name)),
    }
}
