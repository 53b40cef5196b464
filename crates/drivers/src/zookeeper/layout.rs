//! Where a member's files are.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use ballast_engines::zookeeper::{SERVER_LOG_VOLUME, TRANSACTIONS_VOLUME};

use crate::{Environment, files};

const TRANSACTIONS: &str = "transactions-";
pub const SNAPSHOT: &str = "snapshot.";
pub const LOG: &str = "log.";

#[derive(Clone)]
pub struct Layout {
    root: PathBuf,
    /// Named after the incarnation, so that it shows if only one of the two volumes was replaced.
    pub transactions: PathBuf,
    pub server_log: Option<PathBuf>,
}

/// The files whose names are `stem` and a hexadecimal number, lowest first.
pub fn numbered(folder: &Path, stem: &str) -> io::Result<Vec<(u64, PathBuf)>> {
    let file =
        |name: String| Some((u64::from_str_radix(name.strip_prefix(stem)?, 16).ok()?, folder.join(name)));
    let mut all: Vec<_> = files::names_in(folder)?.into_iter().filter_map(file).collect();
    all.sort();
    Ok(all)
}

impl Layout {
    pub fn new(environment: &Environment) -> Self {
        let extra = |name| {
            environment.extra_volumes.iter().find(|it| it.name == name).map(|it| PathBuf::from(&it.path))
        };
        let root = environment.volume.join("zookeeper");
        let transactions = extra(TRANSACTIONS_VOLUME).unwrap_or(root.clone());
        Self {
            transactions: transactions.join(format!("{TRANSACTIONS}{}", environment.incarnation)),
            server_log: extra(SERVER_LOG_VOLUME),
            root,
        }
    }

    pub fn data(&self) -> PathBuf {
        self.root.join("data")
    }

    /// The server keeps its member list there, so it has to last.
    pub fn config(&self) -> PathBuf {
        self.root.join("conf")
    }

    pub fn snapshots(&self) -> PathBuf {
        self.data().join("version-2")
    }

    pub fn logs(&self) -> PathBuf {
        self.transactions.join("version-2")
    }

    /// A young server may have only one of the two kinds of file.
    pub fn has_data(&self) -> io::Result<bool> {
        let has = |folder: PathBuf, stem| {
            Ok::<_, io::Error>(files::names_in(&folder)?.iter().any(|it| it.starts_with(stem)))
        };
        let is_whole = self.snapshots().try_exists()? && self.logs().try_exists()?;
        Ok(is_whole && (has(self.snapshots(), SNAPSHOT)? || has(self.logs(), LOG)?))
    }

    pub fn erase(&self) -> io::Result<()> {
        let volume = self.transactions.parent().unwrap_or(&self.root);
        for name in files::names_in(volume)?.iter().filter(|name| name.starts_with(TRANSACTIONS)) {
            files::remove_tree(&volume.join(name))?;
        }
        files::remove_tree(&self.root)
    }

    pub fn create(&self) -> io::Result<()> {
        let folders = [
            self.root.clone(),
            self.config(),
            self.data(),
            self.snapshots(),
            self.transactions.clone(),
            self.logs(),
        ];
        folders.iter().try_for_each(|folder| files::create_dir(folder))
    }

    pub fn flush(&self) -> io::Result<()> {
        [&self.root, &self.transactions]
            .into_iter()
            .try_for_each(|it| Ok(rustix::fs::syncfs(File::open(it)?)?))
    }
}

#[cfg(test)]
pub mod tests {
    use ballast_model::ExtraVolume;

    use super::*;

    pub fn on(folder: &Path, incarnation: &str) -> Layout {
        let path = folder.join("second").to_str().unwrap().to_owned();
        Layout::new(&Environment {
            volume: folder.join("first"),
            extra_volumes: vec![ExtraVolume { name: TRANSACTIONS_VOLUME.into(), path, holds_data: true }],
            incarnation: incarnation.into(),
            is_foreign: false,
        })
    }

    #[test]
    fn data_is_whole_only_with_both_of_its_own_volumes() {
        for lost in ["first", "second"] {
            let folder = tempfile::tempdir().unwrap();
            let layout = on(folder.path(), "a");
            layout.create().unwrap();
            assert!(!layout.has_data().unwrap());
            files::write(&layout.snapshots().join("snapshot.0"), "").unwrap();
            files::write(&layout.logs().join("log.1"), "").unwrap();
            assert!(layout.has_data().unwrap() && !on(folder.path(), "b").has_data().unwrap());
            files::remove_tree(&folder.path().join(lost)).unwrap();
            assert!(!layout.has_data().unwrap());
        }
    }
}
