//! An add-on's scripts and config files.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use ballast_model::{
    Parameters, Password,
    addon::{FILES_DIR, Program, SEED_FILE, Seed},
    pod::TLS_DIR,
};
use tempfile::NamedTempFile;

use crate::files;

pub fn seed() -> io::Result<Seed> {
    let path = Path::new(TLS_DIR).join(SEED_FILE);
    files::read_json(&path)?.ok_or_else(|| files::naming(&path)(io::ErrorKind::NotFound.into()))
}

/// Makes each volume of this pod hold exactly its files. A volume that the definition has added since needs a new pod.
pub fn write(program: &Program, settings: &Parameters) -> io::Result<()> {
    for (name, volume) in program.volumes.iter().filter(|(name, _)| Path::new(FILES_DIR).join(name).exists())
    {
        let (folder, stem) = (Path::new(FILES_DIR).join(name), format!("{name}/"));
        let all = program.scripts.iter().chain(settings);
        let wanted: BTreeMap<&str, &String> =
            all.filter_map(|(key, text)| Some((key.strip_prefix(&stem)?, text))).collect();
        for stray in files::names_in(&folder)?.iter().filter(|it| !wanted.contains_key(it.as_str())) {
            files::remove(&folder.join(stray))?;
        }
        for (file, text) in wanted {
            // Renamed into place, since the old one may be running.
            let mut draft = NamedTempFile::new_in(&folder).map_err(files::naming(&folder))?;
            draft.write_all(text.as_bytes())?;
            fs::set_permissions(&draft, Permissions::from_mode(volume.mode))?;
            draft.persist(folder.join(file))?;
        }
    }
    Ok(())
}

/// The variables of `reconfigure`. Each lists paths.
pub fn differences(old: &Parameters, new: &Parameters) -> Vec<(String, Password)> {
    let changed = crate::changed(new, old);
    [("CREATED", (false, true)), ("REMOVED", (true, false)), ("UPDATED", (true, true))]
        .map(|(what, presence)| {
            let keys =
                changed.iter().filter(|key| (old.contains_key(*key), new.contains_key(*key)) == presence);
            (
                format!("KB_CONFIG_FILES_{what}"),
                Password::new(keys.map(|key| format!("{FILES_DIR}/{key}")).collect::<Vec<_>>().join(",")),
            )
        })
        .into()
}
