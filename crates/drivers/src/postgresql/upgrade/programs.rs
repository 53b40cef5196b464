//! Copying a major's programs out of its image, to run on the image of an earlier one.
//!
//! PostgreSQL finds its files relative to its programs, so the copy keeps their paths. It also gets every library that
//! they load, but for the C library, which only works with the image's own loader.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use ballast_model::{
    Version,
    pod::{PROGRAMS_FOLDER, UPGRADE_DIR},
};
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use walkdir::WalkDir;

use crate::{
    files::{self, naming},
    postgresql::{
        extensions::{Installation, Volume, output},
        layout::program_of,
    },
};

const OF_THE_C_LIBRARY: [&str; 8] =
    ["ld-", "libc.", "libm.", "libdl.", "libpthread.", "librt.", "libresolv.", "libutil."];

/// The libraries that decide how text sorts.
#[derive(Serialize, Deserialize)]
pub(super) struct Libraries {
    c: String,
    pub icu: String,
}

/// What the init container leaves for the agent.
#[derive(Serialize, Deserialize)]
struct Copied {
    postgres: PathBuf,
    libraries: Libraries,
}

pub fn volume() -> Volume {
    Volume(UPGRADE_DIR.into())
}

fn copied() -> io::Result<Copied> {
    files::read_json(&volume().0.join("programs.json"))?
        .ok_or_else(|| io::Error::other("no programs were copied"))
}

/// The copy of the server's program. It is refused if it was made for another C library, which it may not even run on.
pub(in crate::postgresql) async fn postgres() -> io::Result<PathBuf> {
    let (old, Copied { postgres, libraries: Libraries { c: new, .. } }) = (c_library().await, copied()?);
    if old != new {
        let why =
            format!("the old image has {old} and the new one {new}, under which text may sort differently");
        return Err(io::Error::other(why));
    }
    Ok(postgres)
}

async fn c_library() -> String {
    let asked = output(Command::new("getconf").arg("GNU_LIBC_VERSION")).await;
    let answer = asked.ok().filter(|it| it.status.success());
    answer.map_or("no glibc".into(), |it| String::from_utf8_lossy(&it.stdout).trim().to_owned())
}

impl Libraries {
    pub async fn of_image(postgres: &Path) -> io::Result<Self> {
        let mut loaded =
            Installation::of(postgres).await?.dependencies(&[], None).await?.into_iter().map(|it| it.0);
        Ok(Self {
            c: c_library().await,
            icu: loaded.find(|it| it.starts_with("libicui18n.")).unwrap_or("no ICU".into()),
        })
    }

    pub fn of_copy() -> io::Result<Self> {
        Ok(copied()?.libraries)
    }
}

/// Runs in the new major's image.
pub async fn copy(version: &Version) -> io::Result<()> {
    let (source, volume) = (Installation::of(&program_of(version.major())?).await?, volume());
    let (root, system) = (volume.0.join(PROGRAMS_FOLDER), volume.server_libraries());
    let place = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    [&root, &system]
        .into_iter()
        .try_for_each(|it| files::remove_tree(it).and_then(|()| files::create_dir(it)))?;
    for folder in [&source.postgres.with_file_name(""), &source.share, &source.libraries] {
        for entry in WalkDir::new(folder) {
            let entry = entry?;
            copy_entry(entry.path(), &place(entry.path()), folder).map_err(naming(entry.path()))?;
        }
    }
    let mut modules = files::names_in(&source.libraries)?;
    modules.retain(|it| it.ends_with(".so") && !it.starts_with("lib"));
    let modules = Vec::from_iter(modules.iter().map(|it| source.libraries.join(it)));
    let mut loaded = source.dependencies(&modules, None).await?;
    for client in ["psql", "pg_dump"].map(|it| source.postgres.with_file_name(it)) {
        loaded.extend(Installation::of(&client).await?.dependencies(&[], None).await?);
    }
    loaded.retain(|(name, _)| !OF_THE_C_LIBRARY.iter().any(|it| name.starts_with(it)));
    for (name, path) in loaded.iter().filter_map(|(name, path)| Some((name, path.as_ref()?))) {
        if !system.join(name).exists() && !place(path).exists() {
            fs::copy(path, system.join(name)).map_err(naming(path))?;
        }
    }
    let copied =
        Copied { postgres: place(&source.postgres), libraries: Libraries::of_image(&source.postgres).await? };
    files::write(&volume.0.join("programs.json"), serde_json::to_vec(&copied)?)
}

/// A link that leads out of `folder` is replaced by what it leads to, which the other image may lack.
fn copy_entry(from: &Path, to: &Path, folder: &Path) -> io::Result<()> {
    if from.is_dir() && !from.is_symlink() {
        return fs::create_dir_all(to);
    }
    let target = fs::read_link(from).ok();
    let leads_out = |target: &PathBuf| {
        target.is_absolute() || fs::canonicalize(from).is_ok_and(|it| !it.starts_with(folder))
    };
    match target {
        _ if to.symlink_metadata().is_ok() => Ok(()),
        Some(target) if !(from.is_file() && leads_out(&target)) => symlink(target, to),
        _ => fs::copy(from, to).map(drop),
    }
}
