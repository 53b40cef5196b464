//! Copying extensions out of the image that has them, with everything that they load.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use ballast_model::{Extensions, Version};

use super::{DATA, Installation, Volume};
use crate::{
    files::{self, naming},
    postgresql::layout::program_of,
};

/// One that the image lacks is passed over: it must hold up only itself, and the primary reports it.
pub async fn copy(extensions: &Extensions, version: &Version, volume: &Volume) -> io::Result<()> {
    let source = Installation::of(&program_of(version.major())?).await?;
    let scripts = source.share.join("extension");
    let names = with_requirements(&extensions.names, &scripts);
    let module = |name: &String| {
        Some(setting(&control(&scripts, name), "module_pathname")?.trim_start_matches("$libdir/").to_owned())
    };
    let stems: Vec<String> = names.iter().filter_map(module).collect();
    let is_script = |file: &str| {
        names.iter().any(|it| file == format!("{it}.control") || file.starts_with(&format!("{it}--")))
    };
    let is_module = |file: &str| names.iter().chain(&stems).any(|it| is_module_of(file, it));

    files::remove_tree(&volume.copied(""))?;
    let mut copier = Copier::default();
    copier.folder(&scripts, &volume.copied("extension"), is_script)?;
    let modules = copier.folder(&source.libraries, &volume.copied("lib"), is_module)?;
    for (name, path) in source.dependencies(&modules, None).await? {
        path.map(|path| copier.file(&path, &volume.copied("system").join(&name))).transpose()?;
        for (folder, _) in DATA.iter().filter(|(folder, _)| name.starts_with(&format!("lib{folder}."))) {
            copier.folder(&Path::new("/usr/share").join(folder), &volume.copied(folder), |_| true)?;
        }
    }
    Ok(())
}

fn control(scripts: &Path, name: &str) -> String {
    fs::read_to_string(scripts.join(format!("{name}.control"))).unwrap_or_default()
}

pub(super) fn with_requirements(names: &BTreeSet<String>, scripts: &Path) -> BTreeSet<String> {
    let (mut wanted, mut all) = (Vec::from_iter(names.clone()), BTreeSet::new());
    while let Some(name) = wanted.pop() {
        let control = control(scripts, &name);
        if all.insert(name) {
            let required = setting(&control, "requires").into_iter().flat_map(|it| it.split(','));
            wanted.extend(required.map(|it| it.trim().to_owned()));
        }
    }
    all
}

/// The value of one key of a control file.
fn setting<'a>(control: &'a str, key: &str) -> Option<&'a str> {
    let mut entries = control.lines().filter_map(|line| line.split_once('='));
    let value = entries.find(|(name, _)| name.trim() == key)?.1;
    value.split('#').next().map(|it| it.trim().trim_matches('\''))
}

/// A catalog may name any earlier version of a module, as TimescaleDB's do.
fn is_module_of(file: &str, stem: &str) -> bool {
    let rest = file.strip_suffix(".so").and_then(|it| it.strip_prefix(stem));
    rest.is_some_and(|it| {
        ["", "_bgw", "_lowlevel", "_output", "_triggers"].contains(&it) || it.starts_with('-')
    })
}

/// Copies each file once. PostGIS has a hundred names for one script of megabytes.
#[derive(Default)]
struct Copier(BTreeMap<PathBuf, PathBuf>);

impl Copier {
    /// Returns the originals.
    fn folder(
        &mut self,
        from: &Path,
        to: &Path,
        is_wanted: impl Fn(&str) -> bool,
    ) -> io::Result<Vec<PathBuf>> {
        let mut names = files::names_in(from)?;
        names.retain(|name| is_wanted(name) && from.join(name).is_file());
        names
            .iter()
            .map(|name| self.file(&from.join(name), &to.join(name)).map(|()| from.join(name)))
            .collect()
    }

    fn file(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let original = fs::canonicalize(from).map_err(naming(from))?;
        to.parent().map(fs::create_dir_all).transpose()?;
        match self.0.get(&original) {
            Some(first) => fs::hard_link(first, to),
            None => fs::copy(&original, to).map(|_| _ = self.0.insert(original, to.into())),
        }
        .map_err(naming(to))
    }
}

#[test]
fn an_extension_takes_its_own_modules_and_what_it_requires() {
    let control = "# requires = 'nothing'\nmodule_pathname = '$libdir/postgis_raster-3'\nrequires = 'postgis, hstore' # both\n";
    assert_eq!(setting(control, "requires"), Some("postgis, hstore"));
    let files = ["postgis.so", "postgis-3.so", "postgis_raster-3.so", "postgis_bgw.so", "postgis-3.bc"];
    assert_eq!(files.map(|it| is_module_of(it, "postgis")), [true, true, false, true, false]);
}
