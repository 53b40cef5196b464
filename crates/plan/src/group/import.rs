//! A group that is deleted during an import. Its pods stay until the primary has cleaned up the source.

use std::time::Duration;

use ballast_model::{Blocker, Code};
use ballast_protocol::appointed::ImportStatus;

use super::Group;

/// A source that is gone must not keep the cluster from being deleted.
const PATIENCE: Duration = Duration::from_secs(60);

/// What the deletion waits for, if anything.
pub fn awaited_clean_up(group: &Group) -> Option<Blocker> {
    let deleted_at = group.observed.component.metadata.deletion_timestamp.as_ref()?.0;
    let assignment = group.assignment().filter(|it| it.import.is_some())?;
    let primary = group.instances.iter().find(|it| Some(&it.name) == assignment.primary_name())?;
    primary.staying_pod().filter(|_| group.view.since(deleted_at) < PATIENCE)?;
    let detail = match group.view.live(&primary.name).and_then(|it| it.import.as_ref()) {
        Some(ImportStatus::Released) => return None,
        Some(ImportStatus::Obstructed(why)) => format!(": {why}"),
        _ => String::new(),
    };
    let evidence = format!("it cleans up the import's source before it goes{detail}");
    Some(Blocker::on_pod(Code::PodTerminating, &primary.name, evidence))
}
