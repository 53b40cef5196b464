//! Building the last release from the history, for the test of upgrades.

use std::{fs, process::Command};

use anyhow::{Context, Result};
use ballast_lab::shell::{Run, progress};
use ballast_released::{COMMIT, PRODUCT};

use crate::{cargo, root};

const PROGRAMS: [&str; 4] = ["ballast-operator", "ballast-agent", "ballast-gateway", "ballast"];

pub fn build() -> Result<()> {
    progress(format_args!("Building the release {COMMIT:.7}"));
    let product = root().join(PRODUCT);
    let (source, archive) = (product.with_file_name("source"), product.with_file_name("source.tar"));
    fs::create_dir_all(&product)?;
    fs::create_dir_all(&source)?;
    let mut git = Command::new("git");
    git.current_dir(root()).args(["archive", "--output"]).arg(&archive).arg(COMMIT);
    git.run().context("the release is not in this clone's history; run `git fetch --unshallow`")?;
    // Its files get the commit's time, so cargo finds an earlier build of them fresh.
    Command::new("tar").arg("-xf").arg(&archive).arg("-C").arg(&source).run()?;

    // In this tree's own folder, cargo would take its crates for those of the same names here.
    let places = [
        format!("--manifest-path={}", source.join("Cargo.toml").display()),
        format!("--target-dir={}", product.with_file_name("build").display()),
    ];
    let programs = PROGRAMS.into_iter().flat_map(|name| ["--bin", name]);
    let arguments =
        ["--locked", "--workspace"].into_iter().chain(programs).chain(places.iter().map(String::as_str));
    let binaries = cargo::build_only(arguments)?;
    for name in PROGRAMS {
        fs::copy(binaries.get(name)?, product.join(name))?;
    }
    Command::new("cp").args(["--recursive", "--dereference"]).arg(source.join("charts")).arg(&product).run()
}
