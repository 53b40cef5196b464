//! The way back for a group that has lost its data.

use ballast_model::Blocker;
use ballast_protocol::list;

use crate::group::Group;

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
