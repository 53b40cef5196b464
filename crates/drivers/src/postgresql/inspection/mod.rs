//! The dry run on a volume that another operator left. It only reads.

mod catalog;
mod shadow;

use std::{fs, io, os::unix::fs::MetadataExt};

use ballast_model::{Concern, InheritedData, Inspection};
use rustix::process::getuid;

use super::{control::Control, layout::Layout, wal};
use crate::files::{self, naming};

pub async fn inspect(layout: &Layout) -> Inspection {
    let mut inspection = Inspection::default();
    match inherited(layout).await {
        Err(why) => inspection.objections.push((Concern::Volume, why.to_string())),
        Ok(None) => {}
        Ok(Some((data, control))) => {
            let outcome = match (data.was_primary, control.is_shut_down) {
                (false, _) => Ok(()),
                (true, false) => {
                    Err("it was not shut down cleanly; start it under its old operator, and stop it again"
                        .to_owned())
                }
                (true, true) => {
                    catalog::judge(layout, &control, &mut inspection).await.map_err(|it| it.to_string())
                }
            };
            inspection.objections.extend(outcome.err().map(|why| (Concern::Catalog, why)));
            inspection.data = Some(data);
        }
    }
    inspection
}

/// Nothing, for an empty volume.
async fn inherited(layout: &Layout) -> io::Result<Option<(InheritedData, Control)>> {
    let refuse = |why: String| Err(io::Error::other(why));
    let folder = match fs::metadata(&layout.data) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let mut names = files::names_in(layout.root.parent().unwrap_or(&layout.root))?;
            names.retain(|name| name != "lost+found" && !name.starts_with('.'));
            return if names.is_empty() {
                Ok(None)
            } else {
                refuse(format!("it has no pgroot/data, but holds {}", names.join(", ")))
            };
        }
        found => found.or_else(|_| fs::metadata(&layout.root)).map_err(naming(&layout.data))?,
    };
    if folder.uid() != getuid().as_raw() {
        return refuse(format!(
            "its files belong to user {} and group {}, and the pod runs as {}; set spiloRunAsUser, or on a Cluster the annotation ballast.dev/run-as",
            folder.uid(),
            folder.gid(),
            getuid().as_raw()
        ));
    }
    let version = layout.data.join("PG_VERSION");
    let (theirs, ours) = (fs::read_to_string(&version).map_err(naming(&version))?, layout.major().await?);
    if theirs.trim() != ours {
        return refuse(format!("its data is of PostgreSQL {}, and the manifest says {ours}", theirs.trim()));
    }
    if layout.wal.is_symlink() || !files::names_in(&layout.data.join("pg_tblspc"))?.is_empty() {
        return refuse("it has tablespaces or a log outside its data folder".into());
    }
    if layout.incomplete.exists() || layout.data.join("backup_label").exists() {
        return refuse("it is a copy that was never finished; delete its claim".into());
    }
    wal::check_segment_size(&layout.wal)?;
    let control = Control::read(&layout.data)?;
    let data = InheritedData {
        system: control.system_identifier.to_string(),
        end: wal::end_of_log(&layout.wal, control.checkpoint)?,
        was_primary: !control.is_in_recovery,
    };
    Ok(Some((data, control)))
}
