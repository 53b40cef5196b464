//! Changes to files that are whole, and survive a power cut, once they return.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

/// Only the owner may read the file.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let write = || {
        let mut file = NamedTempFile::new_in(parent(path))?;
        file.write_all(contents.as_ref())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        sync_parent(path)
    };
    write().map_err(naming(path))
}

/// Nothing, if there is no such file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => bytes.and_then(|it| Ok(Some(serde_json::from_slice(&it)?))).map_err(naming(path)),
    }
}

/// The names in a folder, and none if it is missing.
pub fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries.and_then(|it| it.map(name).collect()).map_err(naming(folder)),
    }
}

/// It is no error if there is no such file.
pub fn remove(path: &Path) -> io::Result<()> {
    unless_missing(fs::remove_file(path).and_then(|()| sync_parent(path))).map_err(naming(path))
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to).and_then(|()| sync_parent(from)).and_then(|()| sync_parent(to)).map_err(naming(from))
}

pub fn remove_tree(path: &Path) -> io::Result<()> {
    unless_missing(fs::remove_dir_all(path)).map_err(naming(path))
}

pub fn create_dir(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path).and_then(|()| sync_parent(path)).map_err(naming(path))
}

/// The standard library's errors do not say which file they are about.
pub fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(parent(path))?.sync_all()
}
