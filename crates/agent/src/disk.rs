//! Watching the volume itself. A server whose disk hangs still answers every probe, from memory.

use std::{
    fs::OpenOptions,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    pin::pin,
    time::Duration,
};

use rustix::fs::{FallocateFlags, fallocate};
use tokio::{
    sync::mpsc,
    task::spawn_blocking,
    time::{sleep, timeout},
};

use crate::{
    folders::Folders,
    input::{Input, Space},
};

const EVERY: Duration = Duration::from_secs(1);
const LOOKS_PER_WRITE: u32 = 5;
/// Far longer than a busy disk takes.
const STALL: Duration = Duration::from_secs(20);
/// Given up when the volume is too full for an assignment.
const RESERVE_BYTES: u64 = 1 << 20;

/// It reports the space of whichever is fullest, the reserve's volume or one of the others.
pub async fn watch(
    reserve: PathBuf,
    others: Vec<PathBuf>,
    inputs: mpsc::Sender<Input>,
    mut folders: Folders,
) -> Result<(), mpsc::error::SendError<Input>> {
    for turn in (0..LOOKS_PER_WRITE).cycle() {
        let (reserve, others) = (reserve.clone(), others.clone());
        let mut look = pin!(spawn_blocking(move || {
            // An error is an answer. The server meets it too, and says more.
            let _ = (turn == 0).then(|| touch(&reserve));
            let volumes = reserve.parent().into_iter().chain(others.iter().map(PathBuf::as_path));
            volumes
                .filter_map(|it| Space::of(it).ok())
                .min_by_key(|it| (it.free_bytes * 100).checked_div(it.total_bytes))
        }));
        match timeout(STALL, &mut look).await {
            Ok(Ok(Some(space))) => {
                folders.note(space).await;
                inputs.send(Input::Space(space)).await?
            }
            Ok(_) => {}
            Err(_) => {
                inputs.send(Input::VolumeStalled(true)).await?;
                let _ = look.await;
                inputs.send(Input::VolumeStalled(false)).await?;
            }
        }
        sleep(EVERY).await;
    }
    Ok(())
}

fn touch(path: &Path) -> io::Result<()> {
    let file = OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
    file.write_all_at(b"\n", 0)?;
    file.sync_data()?;
    Ok(fallocate(&file, FallocateFlags::empty(), 0, RESERVE_BYTES)?)
}
