//! The images of the add-ons in `addons/`, laid out as upstream's.

use std::path::Path;

use anyhow::Result;

use super::{
    catalog::{EngineImage, Recipe},
    conda::Environment,
    layer::Layer,
    oci::Runtime,
};
use crate::{shell::SYSTEM_PATH, tools::Package};

/// conda-forge has no mongosh. This is the last release that has the shell which came before it.
const SHELL: Package = Package::new("mongodb", "5.0.3");

pub const MONGODB: Recipe = Recipe {
    source: include_str!("addons.rs"),
    account: Some(["mongodb:x:999:999::/data/db:/bin/sh", "mongodb:x:999:"]),
    fill: mongodb,
    runtime,
};
pub const VALKEY: Recipe = Recipe {
    account: Some(["valkey:x:999:999::/home/valkey:/bin/sh", "valkey:x:999:"]),
    fill: valkey,
    ..MONGODB
};

fn mongodb(image: &EngineImage, layer: &mut Layer) -> Result<()> {
    for (package, prefix, program) in
        [(image.package, "usr/local", "bin/mongod"), (SHELL, "opt/shell", "bin/mongo")]
    {
        Environment::create(package, &[], prefix)?
            .copy_into(layer, &[package.name], |file| file == Path::new(program))?;
    }
    layer.link("usr/local/bin/mongosh", "/opt/shell/bin/mongo")
}

fn valkey(image: &EngineImage, layer: &mut Layer) -> Result<()> {
    Environment::create(image.package, &[], "usr/local")?
        .copy_into(layer, &[image.package.name], |file| !file.starts_with("etc"))
}

fn runtime(_: &EngineImage) -> Runtime {
    Runtime { env: vec![format!("PATH={SYSTEM_PATH}")], ..Runtime::default() }
}
