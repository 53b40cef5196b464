//! Patroni on the lab's newest PostgreSQL image: the peer that the benchmark measures.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::layer::Layer;
use super::oci::{self, HOST_ARCHITECTURE, Runtime};
use super::{Digest, Store, base, catalog, registry};
use crate::paths;
use crate::shell::{Run, progress};
use crate::tools::{POSTGRESQL, Package};

pub const VERSION: &str = "4.1.5";
const DRIVER: &str = "psycopg2-binary==2.9.13";
const PYTHON: Package = Package::new("python", "3.13.16");
const PREFIX: &str = "opt/patroni";
const LEFT_OUT: [&str; 4] = ["conda-meta", "include", "share/man", "share/terminfo"];

pub fn name() -> String {
    format!("{}/patroni:{VERSION}", registry::HOST)
}

/// Builds the image unless it is cached, and lets the running lab pull it.
pub fn publish() -> Result<()> {
    let store = Store::cached();
    let postgresql = catalog::find("postgresql", POSTGRESQL.version)?;
    let mut layers = postgresql.layers(&store, &base::debian_layer(&store)?)?;
    layers.push(store.remember(include_str!("patroni.rs"), || patroni_layer(&store))?);
    let runtime = Runtime {
        cmd: vec!["/opt/patroni/bin/python", "-m", "patroni"],
        stop_signal: None,
        ..postgresql.runtime()
    };
    registry::tag(&name(), &oci::assemble(&store, HOST_ARCHITECTURE, &layers, &runtime)?)
}

fn patroni_layer(store: &Store) -> Result<Digest> {
    progress(format_args!("Building {}", name()));
    let scratch = tempfile::tempdir_in(paths::cache())?;
    let root = scratch.path().join("root");
    PYTHON.create(&root)?.arg("--relocate-prefix").arg(Path::new("/").join(PREFIX)).arg("pip").run()?;
    let python = || Command::new(root.join("bin/python"));
    let patroni = format!("patroni[kubernetes]=={VERSION}");
    python().args(["-I", "-m", "pip", "install", "--no-compile", &patroni, DRIVER]).run()?;
    // A layer has no file times, so ordinary bytecode would look stale and be compiled at every start.
    let compile = ["-I", "-m", "compileall", "-q", "-f", "-j0", "--invalidation-mode=unchecked-hash"];
    python().args(compile).arg(root.join("lib")).run()?;

    let mut layer = Layer::new(store)?;
    copy_folder(&mut layer, &root, Path::new(""))?;
    layer.finish()
}

fn copy_folder(layer: &mut Layer, root: &Path, folder: &Path) -> Result<()> {
    let mut entries = fs::read_dir(root.join(folder))?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let path = folder.join(entry.file_name());
        if LEFT_OUT.iter().any(|each| path == Path::new(each)) {
            continue;
        }
        if entry.file_type()?.is_dir() {
            copy_folder(layer, root, &path)?;
        } else {
            layer.copy(Path::new(PREFIX).join(path), &entry.path())?;
        }
    }
    Ok(())
}
