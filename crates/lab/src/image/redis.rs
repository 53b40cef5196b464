//! Redis, laid out as in the upstream `redis:<version>` image.

use anyhow::Result;

use super::catalog::{EngineImage, Recipe};
use super::conda::Environment;
use super::layer::Layer;
use super::oci::{Empty, Runtime};
use crate::shell::SYSTEM_PATH;

const REDIS: u64 = 999;

pub const RECIPE: Recipe = Recipe {
    source: include_str!("redis.rs"),
    account: Some(["redis:x:999:999::/home/redis:/bin/sh", "redis:x:999:"]),
    fill,
    runtime,
};

fn fill(image: &EngineImage, layer: &mut Layer) -> Result<()> {
    let environment = Environment::create(image.package, &[], "usr/local")?;
    // Upstream ships no configuration file.
    environment.copy_into(layer, &[image.package.name], |file| !file.starts_with("etc"))?;
    layer.folder("data", 0o755, REDIS)
}

fn runtime(image: &EngineImage) -> Runtime {
    let version = image.package.version;
    Runtime {
        env: vec![format!("PATH={SYSTEM_PATH}"), format!("REDIS_VERSION={version}")],
        cmd: vec!["redis-server"],
        working_dir: Some("/data"),
        volumes: version.starts_with("7.").then_some(("/data", Empty {})).into_iter().collect(),
        ..Runtime::default()
    }
}
