//! PostgreSQL, laid out as in the upstream `postgres:<version>-bookworm` image.

use anyhow::Result;

use super::catalog::{EngineImage, Recipe};
use super::conda::Environment;
use super::layer::Layer;
use super::oci::{Empty, Runtime};
use crate::shell::SYSTEM_PATH;

const POSTGRES: u64 = 999;

pub const RECIPE: Recipe = Recipe {
    source: include_str!("postgresql.rs"),
    account: Some(["postgres:x:999:999::/var/lib/postgresql:/bin/bash", "postgres:x:999:"]),
    fill,
    runtime,
};

fn fill(image: &EngineImage, layer: &mut Layer) -> Result<()> {
    let environment =
        Environment::create(image.package, &[], &format!("usr/lib/postgresql/{}", major(image)))?;
    environment.edit("share/postgresql.conf.sample", |sample| {
        sample.replace("#listen_addresses = 'localhost'", "listen_addresses = '*'")
    })?;
    environment.copy_into(layer, &["postgresql", "libpq", "tzdata"], |_| true)?;

    layer.folder("run/postgresql", 0o3777, POSTGRES)?;
    layer.folder("var/lib/postgresql", 0o1777, POSTGRES)?;
    if !has_versioned_data_folder(image) {
        layer.folder("var/lib/postgresql/data", 0o1777, POSTGRES)?;
    }
    Ok(())
}

fn runtime(image: &EngineImage) -> Runtime {
    let major = major(image);
    let (data, volume) = if has_versioned_data_folder(image) {
        (format!("/var/lib/postgresql/{major}/docker"), "/var/lib/postgresql")
    } else {
        ("/var/lib/postgresql/data".to_owned(), "/var/lib/postgresql/data")
    };
    Runtime {
        env: vec![
            format!("PATH={SYSTEM_PATH}:/usr/lib/postgresql/{major}/bin"),
            "LANG=en_US.utf8".to_owned(),
            format!("PG_MAJOR={major}"),
            format!("PG_VERSION={}", image.package.version),
            format!("PGDATA={data}"),
        ],
        cmd: vec!["postgres"],
        volumes: [(volume, Empty {})].into(),
        stop_signal: Some("SIGINT"),
        ..Runtime::default()
    }
}

fn has_versioned_data_folder(image: &EngineImage) -> bool {
    major(image).parse().is_ok_and(|major: u32| major >= 18)
}

fn major(image: &EngineImage) -> &str {
    image.series.split_once('.').map_or(image.series, |(major, _)| major)
}
