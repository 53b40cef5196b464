//! Giving a replica the primary's upgraded data, without its tables.
//!
//! `pg_upgrade` writes new catalogs, and links the files of the tables. A replica that stopped at the same checkpoint has
//! the same tables, so it is sent the catalogs and makes the same links. This is what PostgreSQL's manual does with
//! `rsync --hard-links`. The stream is a line that names the checkpoint, and then a tar with paths below the volume.

use std::{
    collections::HashMap,
    fs::{self, DirBuilder, File},
    io::{self, BufRead, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, symlink},
    path::{Component, Path, PathBuf},
};

use tar::{EntryType, Header};
use walkdir::WalkDir;

use super::staging::{LastCheckpoint, Staging};
use crate::{
    backup,
    files::{self, naming},
    postgresql::tablespaces,
};

pub fn send(staging: &Staging, output: &mut dyn Write) -> io::Result<()> {
    writeln!(output, "{}", serde_json::to_string(&staging.made_from()?)?)?;
    let below_volume = |path: &Path| {
        let outside = |_| io::Error::other(format!("{} is not on the volume", path.display()));
        path.strip_prefix(&staging.volume).map(Path::to_owned).map_err(outside)
    };
    let mut linked = HashMap::new();
    for entry in entries(&staging.old_data())? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        if metadata.is_file() && metadata.nlink() > 1 {
            linked.insert(metadata.ino(), below_volume(entry.path())?);
        }
    }
    let mut archive = tar::Builder::new(output);
    for entry in entries(&staging.new_data())? {
        let entry = entry?;
        let (name, metadata) = (below_volume(entry.path())?, entry.metadata()?);
        match linked.get(&metadata.ino()) {
            Some(old) => archive.append_link(&mut header(EntryType::Link, 0), name, old)?,
            None if metadata.is_symlink() => {
                archive.append_link(&mut header(EntryType::Symlink, 0), name, fs::read_link(entry.path())?)?
            }
            None if metadata.is_dir() => {
                archive.append_data(&mut header(EntryType::Directory, 0), name, io::empty())?
            }
            None => archive.append_data(
                &mut header(EntryType::Regular, metadata.len()),
                name,
                File::open(entry.path())?,
            )?,
        }
    }
    archive.finish()
}

/// Of a data folder and of its major's part of each tablespace. A folder comes before what it holds.
fn entries(data: &Path) -> io::Result<impl Iterator<Item = walkdir::Result<walkdir::DirEntry>> + use<>> {
    Ok([data.to_owned()].into_iter().chain(tablespaces::own_folders(data)?).flat_map(WalkDir::new))
}

fn header(kind: EntryType, bytes: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(bytes);
    header
}

/// Nothing is synced.
pub fn receive(staging: &Staging, stream: &mut dyn BufRead) -> io::Result<()> {
    let mut line = String::new();
    stream.read_line(&mut line)?;
    let (theirs, ours): (LastCheckpoint, _) = (serde_json::from_str(&line)?, staging.made_from()?);
    if theirs != ours {
        return Err(io::Error::other(format!("it stopped at {ours:?}, and the primary at {theirs:?}")));
    }
    files::remove_tree(&staging.new_data())?;
    let on_volume = |name: &Path| match name.components().all(|it| matches!(it, Component::Normal(_))) {
        true => Ok(staging.volume.join(name)),
        false => Err(io::Error::other(format!("{} is not on the volume", name.display()))),
    };
    for entry in tar::Archive::new(stream).entries()? {
        let mut entry = entry?;
        let path = on_volume(&entry.path()?)?;
        let target = entry.link_name()?.map(PathBuf::from).unwrap_or_default();
        match entry.header().entry_type() {
            EntryType::Directory => DirBuilder::new().mode(0o700).create(&path).map_err(naming(&path))?,
            EntryType::Symlink => symlink(target, &path).map_err(naming(&path))?,
            EntryType::Link => link(&on_volume(&target)?, &path)?,
            _ => backup::save(&mut entry, &path)?,
        }
    }
    Ok(())
}

fn link(old: &Path, new: &Path) -> io::Result<()> {
    match fs::hard_link(old, new) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && replica_may_lack(old) => Ok(()),
        outcome => outcome.map_err(naming(old)),
    }
}

/// A replica has no file of an unlogged table. It also need not have a table's maps, or a segment of empty pages.
fn replica_may_lack(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name.contains(['_', '.']) || file.with_file_name(format!("{name}_init")).exists()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A stopped member whose last checkpoint is at `offset`, with these files in its one database.
    fn member(offset: u64, tables: &[(&str, &str)]) -> (tempfile::TempDir, Staging) {
        let volume = tempfile::tempdir().unwrap();
        let (mut staging, mut control) = (Staging::on(volume.path()), [0; 512]);
        control[16..20].copy_from_slice(&1u32.to_ne_bytes());
        control[32..40].copy_from_slice(&offset.to_ne_bytes());
        let data = staging.old_data();
        ["global", "base/5"].iter().for_each(|it| fs::create_dir_all(data.join(it)).unwrap());
        fs::write(data.join("global/pg_control"), control).unwrap();
        fs::write(data.join("PG_VERSION"), "13").unwrap();
        tables
            .iter()
            .for_each(|(name, contents)| fs::write(data.join("base/5").join(name), contents).unwrap());
        staging.begin(&"new".into()).unwrap();
        (volume, staging)
    }

    fn sent() -> Vec<u8> {
        let linked = ["100", "100_fsm", "200"];
        let (_volume, primary) = member(7, &linked.map(|it| (it, "the primary's rows")));
        let (old, new) = (primary.old_data().join("base/5"), primary.new_data().join("base/6"));
        fs::create_dir_all(&new).unwrap();
        fs::write(primary.new_data().join("PG_VERSION"), "18").unwrap();
        fs::write(new.join("1259"), "a new catalog").unwrap();
        linked.iter().for_each(|it| fs::hard_link(old.join(it), new.join(format!("9{it}"))).unwrap());
        let mut stream = Vec::new();
        send(&primary, &mut stream).unwrap();
        stream
    }

    #[test]
    fn a_replica_gets_the_catalogs_and_links_its_own_tables() {
        let stream = sent();
        assert!(!String::from_utf8_lossy(&stream).contains("the primary's rows"));
        let (_volume, replica) = member(7, &[("100", "its own rows"), ("200_init", "")]);
        receive(&replica, &mut &stream[..]).unwrap();
        let folder = replica.new_data().join("base/6");
        let mut names = files::names_in(&folder).unwrap();
        names.sort();
        assert_eq!(names, ["1259", "9100"]);
        let contents = names.iter().map(|it| fs::read_to_string(folder.join(it)).unwrap());
        assert_eq!(Vec::from_iter(contents), ["a new catalog", "its own rows"]);
    }

    #[test]
    fn a_replica_at_another_checkpoint_or_without_a_table_is_refused() {
        for (offset, tables, words) in
            [(6, &[("100", ""), ("200", "")][..], "it stopped at"), (7, &[("100", "")], "200")]
        {
            let (_volume, replica) = member(offset, tables);
            let error = receive(&replica, &mut &sent()[..]).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
