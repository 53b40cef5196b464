//! Where things are, in the image and on the volume.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use tokio::process::Command;

pub const PORT: u16 = 6379;
pub const BUS_PORT: u16 = 16379;
pub const SENTINEL_PORT: u16 = 26379;
/// In memory, so that it can be written to when the volume is full.
pub const RUN_DIR: &str = "/var/run/redis";
/// The upstream image's entrypoint loads whatever is here.
const MODULES_DIR: &str = "/usr/local/lib/redis/modules";

#[derive(Clone)]
pub struct Layout {
    pub program: PathBuf,
    pub modules: Vec<PathBuf>,
    pub data: PathBuf,
    pub run: PathBuf,
}

impl Layout {
    pub fn find(volume: &Path) -> io::Result<Self> {
        Ok(Self {
            program: crate::process::program("redis-server")?,
            modules: modules(Path::new(MODULES_DIR)),
            data: volume.join("redis"),
            run: RUN_DIR.into(),
        })
    }

    #[cfg(test)]
    pub fn in_folder(folder: &Path) -> Self {
        Self { program: PathBuf::new(), modules: Vec::new(), data: folder.into(), run: folder.into() }
    }

    pub fn socket(&self) -> PathBuf {
        self.run.join("redis.sock")
    }

    pub fn users(&self) -> PathBuf {
        self.data.join("users.acl")
    }

    /// The users as they were when this member last agreed with another.
    pub fn baseline(&self) -> PathBuf {
        self.data.join("users.json")
    }

    pub fn nodes(&self) -> PathBuf {
        self.data.join("nodes.conf")
    }

    /// When the snapshot was last replaced.
    pub fn saved_at(&self) -> Option<SystemTime> {
        fs::metadata(self.data.join("dump.rdb")).and_then(|file| file.modified()).ok()
    }

    /// Grows while the server saves.
    pub fn unfinished_bytes(&self) -> u64 {
        let files = fs::read_dir(&self.data).into_iter().flatten().flatten();
        let unfinished = files.filter(|file| file.file_name().as_encoded_bytes().starts_with(b"temp-"));
        unfinished.filter_map(|file| Some(file.metadata().ok()?.len())).sum()
    }

    pub fn command(&self, config: &Path) -> Command {
        let mut command = Command::new(&self.program);
        // The server exits if this names a locale that the image lacks.
        command.arg(config).env("LC_ALL", "C").current_dir("/");
        command
    }
}

fn modules(folder: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut modules: Vec<PathBuf> =
        files.filter(|file| file.extension().is_some_and(|it| it == "so")).collect();
    modules.sort();
    modules
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_library_in_the_folder_is_a_module_and_there_may_be_no_folder() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["rejson.so", "README", "redisbloom.so"] {
            fs::write(folder.path().join(name), "").unwrap();
        }
        assert_eq!(modules(folder.path()), ["redisbloom.so", "rejson.so"].map(|it| folder.path().join(it)));
        assert!(modules(&folder.path().join("missing")).is_empty());
    }
}
