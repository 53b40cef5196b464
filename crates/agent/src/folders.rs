//! Finding out what fills a volume.

use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use ballast_backup::aside;
use ballast_drivers::task::Task;
use ballast_model::LargestFolders;
use tokio::{
    sync::{Notify, mpsc},
    time::{sleep, timeout},
};
use walkdir::WalkDir;

use crate::input::{Input, Space};

/// It is less than what a warning takes.
const FROM_PERCENT: u64 = 65;
/// Deep enough to tell PostgreSQL's tables from its log, and MySQL's databases from each other.
const DEPTH: usize = 3;
/// A volume with many files is read for at most one part in this many of the time.
const REST_FACTOR: u32 = 200;
const LEAST_REST: Duration = Duration::from_secs(2);
const FIRST_MEASURE: Duration = Duration::from_millis(500);
const BLOCK_BYTES: u64 = 512;

pub struct Folders {
    volume: PathBuf,
    inputs: mpsc::Sender<Input>,
    /// Present while the volume is filling.
    watcher: Option<Task>,
}

impl Folders {
    pub fn new(volume: PathBuf, inputs: mpsc::Sender<Input>) -> Self {
        Self { volume, inputs, watcher: None }
    }

    /// When the volume begins to fill, this waits a moment for the first measure, so that the first warning has it.
    pub async fn note(&mut self, space: Space) {
        if space.free_bytes * 100 >= space.total_bytes * (100 - FROM_PERCENT) {
            self.watcher = None;
        } else if self.watcher.is_none() {
            let measured = Arc::new(Notify::new());
            let watching = watch(self.volume.clone(), self.inputs.clone(), measured.clone());
            self.watcher = Some(Task::spawn(async { _ = watching.await }));
            let _ = timeout(FIRST_MEASURE, measured.notified()).await;
        }
    }
}

async fn watch(volume: PathBuf, inputs: mpsc::Sender<Input>, measured: Arc<Notify>) -> Option<()> {
    loop {
        let (volume, started) = (volume.clone(), Instant::now());
        let measure = move || Ok(LargestFolders::of(sizes(&volume), Space::of(&volume)?.total_bytes));
        inputs.send(Input::Folders(aside(measure).await.unwrap_or_default())).await.ok()?;
        measured.notify_one();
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
