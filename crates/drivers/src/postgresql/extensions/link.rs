//! Building the second installation. Whatever the server's image has comes from there, the C library included.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use ballast_model::Extensions;

use super::{Installation, Unloadable, Volume, copy::with_requirements};
use crate::files::{self, naming};

/// No server may be running.
pub async fn link(extensions: &Extensions, postgres: &Path, volume: &Volume) -> io::Result<Unloadable> {
    if extensions.names.is_empty() {
        return Ok(Unloadable::new());
    }
    let own = Installation::of(postgres).await?;
    let (programs, scripts) = (own.postgres.with_file_name(""), own.share.join("extension"));
    files::remove_tree(&volume.linked("".as_ref()))?;
    // A folder comes before the one that holds it, which then keeps it.
    for (from, to) in [
        (&scripts, &scripts),
        (&volume.copied("extension"), &scripts),
        (&own.share, &own.share),
        (&own.libraries, &own.libraries),
        (&volume.copied("lib"), &own.libraries),
        (&programs, &programs),
    ] {
        link_each(from, &volume.linked(to))?;
    }
    for name in with_requirements(&extensions.trusted, &volume.linked(&scripts)) {
        trust(&volume.linked(&scripts).join(format!("{name}.control")))?;
    }
    let names = files::names_in(&volume.copied("lib"))?;
    let modules: Vec<PathBuf> = names.iter().map(|it| volume.linked(&own.libraries).join(it)).collect();
    link_missing_libraries(&own, &modules, volume).await?;
    // The server resolves links to find where it is installed, and `pg_ctl` to find the server.
    for program in
        [own.postgres.clone(), own.postgres.with_file_name("pg_ctl")].iter().filter(|it| it.exists())
    {
        let copy = volume.linked(program);
        fs::remove_file(&copy).and_then(|()| fs::copy(program, &copy)).map_err(naming(&copy))?;
    }
    own.unloadable(&modules, volume).await
}

/// A name that is there already stays as it is.
fn link_each(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to).map_err(naming(to))?;
    let names = files::names_in(from)?;
    let mut new = names.iter().filter(|name| to.join(name).symlink_metadata().is_err());
    new.try_for_each(|name| symlink(from.join(name), to.join(name)).map_err(naming(to)))
}

/// Lets whoever may create objects in a database create the extension there.
fn trust(control: &Path) -> io::Result<()> {
    match fs::read(control) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        text => files::write(control, [&text?[..], b"\ntrusted = true\n"].concat()),
    }
}

/// A library shows what it needs in turn only once it is found.
async fn link_missing_libraries(own: &Installation, modules: &[PathBuf], volume: &Volume) -> io::Result<()> {
    let (copies, missing) = (volume.copied("system"), volume.missing_libraries());
    fs::create_dir_all(&missing)?;
    loop {
        let mut lacking = own.dependencies(modules, Some(volume)).await?;
        lacking.retain(|(name, path)| {
            path.is_none() && copies.join(name).exists() && !missing.join(name).exists()
        });
        if lacking.is_empty() {
            return Ok(());
        }
        lacking.sort();
        lacking.dedup();
        lacking.iter().try_for_each(|(name, _)| symlink(copies.join(name), missing.join(name)))?;
    }
}
