//! Finding out what fills a volume.

use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use ballast_backup::aside;
use ballast_model::LargestFolders;
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};
use walkdir::WalkDir;

use crate::input::{Input, Space};

/// Before the volume is worth a warning, so that the first one has the answer.
const FROM_PERCENT: u64 = 65;
/// Deep enough to tell PostgreSQL's tables from its log, and MySQL's databases from each other.
const DEPTH: usize = 3;
/// A volume with many files is read for at most one part in this many of the time.
const REST_FACTOR: u32 = 200;
const LEAST_REST: Duration = Duration::from_secs(2);
const BLOCK_BYTES: u64 = 512;

pub async fn watch(
    volume: PathBuf,
    mut space: watch::Receiver<Option<Space>>,
    inputs: mpsc::Sender<Input>,
) -> Option<()> {
    let is_filling =
        |it: &Option<Space>| it.is_some_and(|it| it.free_bytes * 100 < it.total_bytes * (100 - FROM_PERCENT));
    loop {
        space.wait_for(is_filling).await.ok()?;
        let (volume, started) = (volume.clone(), Instant::now());
        let measure =
            move || Ok(LargestFolders::of(sizes(&volume), crate::disk::space(&volume)?.total_bytes));
        inputs.send(Input::Folders(aside(measure).await.unwrap_or_default())).await.ok()?;
        sleep((started.elapsed() * REST_FACTOR).max(LEAST_REST)).await;
    }
}

/// A file that goes meanwhile is passed over.
fn sizes(volume: &Path) -> BTreeMap<String, u64> {
    let mut sizes = BTreeMap::new();
    for entry in WalkDir::new(volume).into_iter().flatten().filter(|it| it.file_type().is_file()) {
        let folder = entry.path().parent().and_then(|it| it.strip_prefix(volume).ok());
        let name = PathBuf::from_iter(folder.into_iter().flatten().take(DEPTH)).display().to_string();
        *sizes.entry(format!("./{name}")).or_default() +=
            entry.metadata().map_or(0, |it| it.blocks() * BLOCK_BYTES);
    }
    sizes
}
