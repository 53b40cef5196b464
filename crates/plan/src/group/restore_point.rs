//! What a group could be restored from.

use std::cmp::Reverse;

use ballast_api::{Component, dataprotection::Backup};
use jiff::Timestamp;
use kube::ResourceExt;

use crate::backup;

const MOST_NAMED: usize = 3;

/// A backup or an archive that can be restored.
#[derive(Clone, Debug, PartialEq)]
pub struct RestorePoint {
    pub backup: String,
    /// It holds what was committed until then.
    pub reaches: Timestamp,
}

/// The newest of a Component's, newest first.
pub fn restore_points<'a>(
    backups: impl Iterator<Item = &'a Backup>,
    component: &Component,
) -> Vec<RestorePoint> {
    let folder = backup::folder(component);
    let own = backups.filter(|it| {
        it.metadata.deletion_timestamp.is_none()
            && backup::group_backups(it)
                .iter()
                .any(|group_backup| Some(&group_backup.location.folder) == folder.as_ref())
    });
    let point = |it: &Backup| {
        let reaches = match it.is_archive() {
            true => it.status.as_ref()?.time_range?.end,
            false => backup::completed(it).filter(|_| backup::is_good(it))?,
        };
        Some(RestorePoint { backup: it.name_any(), reaches })
    };
    let mut points: Vec<RestorePoint> = own.filter_map(point).collect();
    points.sort_by_key(|it| Reverse(it.reaches));
    points.truncate(MOST_NAMED);
    points
}
