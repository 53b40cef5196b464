//! Tablespaces: folders outside the data directory, which every member has at the same paths.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use crate::files;

/// Such as `PG_17_202406281`, which the server makes inside a tablespace's folder.
fn is_servers_own(name: &str) -> bool {
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    matches!(name.split('_').collect::<Vec<_>>()[..], ["PG", major, catalog] if is_number(major) && catalog.len() == 9 && is_number(catalog))
}

/// Empties those below `folder`. A copy that was cut short has left files, and no link to them.
pub fn clear(folder: &Path) -> io::Result<()> {
    // A file system's `lost+found` may not be read.
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.file_type()?.is_dir() {
            true if is_servers_own(&entry.file_name().to_string_lossy()) => {
                files::remove_tree(&entry.path())?
            }
            true => clear(&entry.path())?,
            false => {}
        }
    }
    Ok(())
}

/// The folders in each tablespace of this data, with the major of each.
fn folders(data: &Path) -> io::Result<Vec<(PathBuf, String)>> {
    let (links, mut all) = (data.join("pg_tblspc"), Vec::new());
    for location in files::names_in(&links)?.iter().filter_map(|it| fs::read_link(links.join(it)).ok()) {
        let names = files::names_in(&location)?.into_iter().filter(|it| is_servers_own(it));
        all.extend(names.filter_map(|it| Some((location.join(&it), it.split('_').nth(1)?.to_owned()))));
    }
    Ok(all)
}

fn is_own_major(data: &Path, major: &str) -> bool {
    fs::read_to_string(data.join("PG_VERSION")).is_ok_and(|it| it.trim() == major)
}

/// During a major upgrade, each tablespace has a folder for each major.
pub fn own_folders(data: &Path) -> io::Result<Vec<PathBuf>> {
    Ok(folders(data)?.into_iter().filter(|(_, major)| is_own_major(data, major)).map(|it| it.0).collect())
}

/// Only a tablespace that is known to have the data's own folder is touched.
pub fn clear_other_majors(data: &Path) -> io::Result<()> {
    let own = own_folders(data)?;
    let is_beside_own =
        |folder: &PathBuf| !own.contains(folder) && own.iter().any(|it| it.parent() == folder.parent());
    folders(data)?.iter().filter(|it| is_beside_own(&it.0)).try_for_each(|it| files::remove_tree(&it.0))
}

/// Moves those of a backup that was just unpacked to where its map has them. The server then links them.
pub fn place(data: &Path) -> io::Result<()> {
    let map = data.join("tablespace_map");
    if !map.exists() {
        return Ok(());
    }
    for (oid, location) in fs::read_to_string(&map).map_err(files::naming(&map))?.lines().filter_map(entry) {
        let unpacked = data.join("pg_tblspc").join(oid);
        files::create_dir(&location)?;
        for name in files::names_in(&unpacked)? {
            fs::rename(unpacked.join(&name), location.join(&name)).map_err(files::naming(&location))?;
        }
        files::remove_tree(&unpacked)?;
    }
    Ok(())
}

fn entry(line: &str) -> Option<(&str, PathBuf)> {
    let (oid, location) = line.split_once(' ')?;
    Some((oid, location.replace(r"\\", r"\").into()))
}

/// A server that replays `CREATE TABLESPACE` stops if the folder is missing, which only the primary was given.
/// Makes the folder that these last words ask for, and returns whether there was one.
pub fn provide(last_words: &str) -> io::Result<bool> {
    let asked = last_words
        .lines()
        .find_map(|it| it.split_once("FATAL:  directory \"")?.1.strip_suffix("\" does not exist"));
    let missing = asked.map(Path::new).filter(|it| it.is_absolute() && !it.exists());
    missing.map(files::create_dir).transpose().map(|made| made.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backups_tablespace_goes_to_its_path_and_only_the_servers_files_are_cleared() {
        let volume = tempfile::tempdir().unwrap();
        let (data, location) = (volume.path().join("data"), volume.path().join("fast disk/a"));
        fs::create_dir_all(data.join("pg_tblspc/16384/PG_17_202406281/5")).unwrap();
        fs::write(data.join("tablespace_map"), format!("16384 {}\n", location.display())).unwrap();
        place(&data).unwrap();
        assert!(location.join("PG_17_202406281/5").exists() && !data.join("pg_tblspc/16384").exists());

        fs::create_dir(location.join("PG_notes")).unwrap();
        clear(volume.path()).unwrap();
        assert_eq!(files::names_in(&location).unwrap(), ["PG_notes"]);
    }
}
