//! Taking from a conda package just what an image needs.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use tempfile::TempDir;

use super::layer::Layer;
use crate::paths;
use crate::shell::{Run, system};
use crate::tools::Package;

/// Manuals, and what only a compiler reads.
const LEFT_OUT: [&str; 7] =
    ["doc", "include", "lib/bitcode", "lib/pgxs", "lib/pkgconfig", "share/doc", "share/man"];

/// A package installed aside, with the paths inside its files already set for `prefix`.
pub struct Environment {
    folder: TempDir,
    prefix: PathBuf,
}

#[derive(Deserialize)]
struct Record {
    name: String,
    files: Vec<PathBuf>,
}

impl Environment {
    pub fn create(package: Package, companions: &[Package], prefix: &str) -> Result<Self> {
        let environment = Self { folder: tempfile::tempdir_in(paths::cache())?, prefix: prefix.into() };
        package
            .create(&environment.root())?
            .args(companions.iter().map(Package::pin))
            .arg("--relocate-prefix")
            .arg(Path::new("/").join(prefix))
            .run()?;
        Ok(environment)
    }

    /// Replaces a file, which may be a hard link into the package cache, with an edited copy.
    pub fn edit(&self, file: &str, change: impl FnOnce(String) -> String) -> Result<()> {
        let path = self.root().join(file);
        let text = fs::read_to_string(&path)?;
        fs::remove_file(&path)?;
        Ok(fs::write(path, change(text))?)
    }

    /// Copies the wanted files of these packages, and of all the others only the libraries that they load.
    pub fn copy_into(
        &self,
        layer: &mut Layer,
        packages: &[&str],
        is_wanted: impl Fn(&Path) -> bool,
    ) -> Result<()> {
        let mut files = self.files_of(packages)?;
        files.retain(|file| is_wanted(file));
        files.extend(self.libraries_of(&files)?);
        files.iter().try_for_each(|file| layer.copy(self.prefix.join(file), &self.root().join(file)))
    }

    fn root(&self) -> PathBuf {
        self.folder.path().join("root")
    }

    fn files_of(&self, packages: &[&str]) -> Result<BTreeSet<PathBuf>> {
        let mut files = BTreeSet::new();
        for entry in fs::read_dir(self.root().join("conda-meta"))? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "json") {
                let record: Record = serde_json::from_slice(&fs::read(path)?)?;
                if packages.contains(&record.name.as_str()) {
                    files.extend(record.files.into_iter().filter(|file| is_needed_to_run(file)));
                }
            }
        }
        Ok(files)
    }

    fn libraries_of(&self, files: &BTreeSet<PathBuf>) -> Result<BTreeSet<PathBuf>> {
        let root = self.root().canonicalize()?;
        let programs = files.iter().map(|file| root.join(file)).filter(|path| is_elf(path));
        let report = system("ldd").env_remove("LD_LIBRARY_PATH").args(programs).read()?;
        let loaded = report.lines().filter_map(|line| line.split_once(" => ")?.1.split(' ').next());

        let mut libraries = BTreeSet::new();
        for library in loaded.map(Path::new).filter(|path| path.starts_with(&root)) {
            // The name that is loaded is usually a link, or a chain of them, to a file beside it.
            let mut name = library.file_name().map(PathBuf::from);
            while let Some(link) = name {
                let file = Path::new("lib").join(link);
                name = fs::read_link(root.join(&file)).ok();
                libraries.insert(file);
            }
        }
        Ok(libraries)
    }
}

fn is_needed_to_run(file: &Path) -> bool {
    file.extension().is_none_or(|extension| extension != "a")
        && !LEFT_OUT.iter().any(|each| file.starts_with(each))
}

fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && &magic == b"\x7fELF"
}
