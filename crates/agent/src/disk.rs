//! Watching the volume itself. A server whose disk hangs still answers every probe, from memory.

use std::{
    fs::OpenOptions,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    pin::pin,
    time::Duration,
};

use tokio::{
    sync::mpsc,
    task::spawn_blocking,
    time::{sleep, timeout},
};

use crate::supervisor::Input;

const EVERY: Duration = Duration::from_secs(5);
/// Far longer than a busy disk takes.
const STALL: Duration = Duration::from_secs(20);

pub async fn watch(file: PathBuf, inputs: mpsc::Sender<Input>) -> Result<(), mpsc::error::SendError<Input>> {
    loop {
        sleep(EVERY).await;
        let file = file.clone();
        // An error is an answer. The server meets it too, and says more.
        let mut write = pin!(spawn_blocking(move || touch(&file)));
        if timeout(STALL, &mut write).await.is_err() {
            inputs.send(Input::VolumeStalled(true)).await?;
            let _ = write.await;
            inputs.send(Input::VolumeStalled(false)).await?;
        }
    }
}

fn touch(path: &Path) -> io::Result<()> {
    let file = OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
    file.write_all_at(b"\n", 0)?;
    file.sync_data()
}
