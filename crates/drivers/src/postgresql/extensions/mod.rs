//! Extensions that the server's image lacks, or that only a superuser could create.
//!
//! An init container runs `copy` in an image that has them. In the server's own container, `link` then builds a second
//! installation out of links to both. PostgreSQL finds its files relative to its program, so a copy of the program there
//! sees them all, on every major and with any build. `settings` has the server load those that need it.

mod copy;
mod link;
mod settings;

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::Output,
};

use ballast_model::pod::EXTENSIONS_DIR;
use tokio::{process::Command, time::timeout};

pub(super) use self::settings::{Preloaded, while_open};
pub use self::{copy::copy, link::link};
use super::session::DEADLINE;

/// Folders of data that PostGIS's libraries read, each with the variables that say where it is.
const DATA: [(&str, &[&str]); 2] = [("proj", &["PROJ_DATA", "PROJ_LIB"]), ("gdal", &["GDAL_DATA"])];

/// The copies that this server cannot load, by the name of their file, each with a symbol that it lacks.
/// A module may need one that a later patch of PostgreSQL added.
pub type Unloadable = BTreeMap<String, String>;

/// The volume that the two containers share.
#[derive(Clone)]
pub struct Volume(pub PathBuf);

impl Default for Volume {
    fn default() -> Self {
        Self(EXTENSIONS_DIR.into())
    }
}

impl Volume {
    fn copied(&self, folder: &str) -> PathBuf {
        self.0.join("copied").join(folder)
    }

    /// Where a path of the server's image is in the second installation.
    fn linked(&self, path: &Path) -> PathBuf {
        self.0.join("linked").join(path.strip_prefix("/").unwrap_or(path))
    }

    /// The system libraries that the extensions need and that the server's image lacks.
    fn missing_libraries(&self) -> PathBuf {
        self.linked("missing".as_ref())
    }

    /// The system libraries of a server that was itself copied from another image.
    pub(super) fn server_libraries(&self) -> PathBuf {
        self.0.join("libraries")
    }

    /// The program to run in place of the image's, if there is a second installation.
    pub(super) fn server(&self, postgres: &Path) -> Option<PathBuf> {
        Some(self.linked(postgres)).filter(|it| it.exists())
    }

    /// What the server needs in order to load the copies.
    pub(super) fn variables(&self) -> Vec<(&'static str, OsString)> {
        self.variables_with(self)
    }

    /// Likewise, for a program that also starts the server of another volume.
    pub(super) fn variables_with(&self, other: &Self) -> Vec<(&'static str, OsString)> {
        let data = DATA
            .into_iter()
            .flat_map(|(folder, names)| names.iter().map(move |it| (*it, self.copied(folder))));
        let data = data.filter(|(_, folder)| folder.exists()).map(|(name, folder)| (name, folder.into()));
        let mut folders = vec![self.server_libraries(), self.missing_libraries(), other.missing_libraries()];
        folders.retain(|it| it.exists());
        folders.dedup();
        data.chain((!folders.is_empty()).then(|| search_also(folders))).collect()
    }
}

/// An image may rely on a search path of its own.
fn search_also(folders: Vec<PathBuf>) -> (&'static str, OsString) {
    const NAME: &str = "LD_LIBRARY_PATH";
    let own = env::var_os(NAME).filter(|it| !it.is_empty());
    (NAME, Vec::from_iter(own.into_iter().chain(folders.into_iter().map(OsString::from))).join(":".as_ref()))
}

/// Where an image keeps one major's files.
pub(super) struct Installation {
    pub postgres: PathBuf,
    pub share: PathBuf,
    pub libraries: PathBuf,
}

impl Installation {
    pub async fn of(postgres: &Path) -> io::Result<Self> {
        let printed =
            output(Command::new(postgres.with_file_name("pg_config")).args(["--sharedir", "--pkglibdir"]))
                .await?;
        let printed = String::from_utf8_lossy(&printed.stdout);
        match printed.lines().collect::<Vec<_>>()[..] {
            [share, libraries] => {
                Ok(Self { postgres: postgres.into(), share: share.into(), libraries: libraries.into() })
            }
            _ => Err(io::Error::other(format!("pg_config names no two folders: {printed}"))),
        }
    }

    /// Asks the dynamic loader what the server would load together with these modules. Nothing of them is run.
    /// A library that it cannot find has no path.
    pub async fn dependencies(
        &self,
        modules: &[PathBuf],
        search: Option<&Volume>,
    ) -> io::Result<Vec<(String, Option<PathBuf>)>> {
        let printed = output(&mut self.trace(modules, search)?).await?.stdout;
        Ok(String::from_utf8_lossy(&printed).lines().filter_map(dependency).collect())
    }

    async fn unloadable(&self, modules: &[PathBuf], search: &Volume) -> io::Result<Unloadable> {
        let mut trace = self.trace(modules, Some(search))?;
        let printed = output(trace.env("LD_WARN", "1").env("LD_BIND_NOW", "1")).await?.stderr;
        let printed = String::from_utf8_lossy(&printed);
        let of_modules =
            printed.lines().filter_map(undefined).filter(|(file, _)| modules.iter().any(|it| it == file));
        Ok(of_modules
            .filter_map(|(file, symbol)| Some((file.file_name()?.to_str()?.into(), symbol.into())))
            .collect())
    }

    fn trace(&self, modules: &[PathBuf], search: Option<&Volume>) -> io::Result<Command> {
        let mut trace = Command::new(&self.postgres);
        trace.env("LD_PRELOAD", env::join_paths(modules).map_err(io::Error::other)?);
        // A loader that does not trace, as musl's, runs the program.
        trace
            .env("LD_TRACE_LOADED_OBJECTS", "1")
            .envs(search.into_iter().flat_map(Volume::variables))
            .arg("--version");
        Ok(trace)
    }
}

fn dependency(line: &str) -> Option<(String, Option<PathBuf>)> {
    let (name, found) = line.trim().split_once(" => ")?;
    Some((name.to_owned(), found.rsplit_once(" (").map(|(path, _)| path.into())))
}

/// The file, and the symbol that it lacks.
fn undefined(line: &str) -> Option<(&Path, &str)> {
    let (symbol, file) = line.strip_prefix("undefined symbol: ")?.split_once("\t(")?;
    Some((file.strip_suffix(')')?.as_ref(), symbol))
}

pub(super) async fn output(command: &mut Command) -> io::Result<Output> {
    let program = PathBuf::from(command.as_std().get_program());
    timeout(DEADLINE, command.kill_on_drop(true).output()).await?.map_err(crate::files::naming(&program))
}

#[test]
fn the_loaders_lines_say_what_is_missing() {
    let found = ("libz.so.1".to_owned(), Some("/lib/libz.so.1".into()));
    assert_eq!(dependency("\tlibz.so.1 => /lib/libz.so.1 (0x00007f)"), Some(found));
    assert_eq!(dependency("\tlibgeos_c.so.1 => not found"), Some(("libgeos_c.so.1".to_owned(), None)));
    assert_eq!(dependency("\tlinux-vdso.so.1 (0x00007f)"), None);
    assert_eq!(undefined("undefined symbol: ExecNew\t(/lib/a.so)"), Some(("/lib/a.so".as_ref(), "ExecNew")));
}
