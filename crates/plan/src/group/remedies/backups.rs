//! The way back for a group that has lost its data.

use std::cmp::Reverse;

use ballast_api::{Component, dataprotection::Backup};
use ballast_model::Blocker;
use jiff::Timestamp;
use kube::ResourceExt;

use crate::{backup, group::Group, protocol::list};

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
            && backup::pieces(it).iter().any(|piece| Some(&piece.vault.folder) == folder.as_ref())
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

/// Puts a restore before the blocker's other remedies, which may give the data up.
pub fn offer(group: &Group, blocker: Blocker) -> Blocker {
    let (points, otherwise) = (&group.observed.backups, blocker.remedy.clone());
    let Some(newest) = points.first() else {
        return blocker.with_remedy(format!("It has no backup. {otherwise}"));
    };
    let named = list(points.iter().map(|it| format!("{} (up to {:.0})", it.backup, it.reaches)));
    blocker
        .with_remedy(format!("It can be restored from {named}. This makes a new cluster of the newest:"))
        .with_command(group.view.commands.restore(&newest.backup))
        .with_line(otherwise)
}
