//! The images that the lab has. An engine needs a [`Recipe`], and a row here for each version.

use anyhow::{Context, Result};

use super::layer::{self, Layer};
use super::oci::{self, HOST_ARCHITECTURE, Runtime};
use super::{Digest, Store, addons, base, etcd, mysql, pgbouncer, postgresql, redis, registry, zookeeper};
use crate::shell::{SYSTEM_PATH, progress};
use crate::tools::{self, Package};

pub const ENGINE_IMAGES: [EngineImage; 22] = [
    postgres("13", "13.23"),
    postgres("14", "14.23"),
    postgres("15", "15.18"),
    postgres("16", "16.14"),
    // So that an upgrade goes from one real program to another. The longer prefix comes first.
    postgres("17.5", "17.5"),
    postgres("17", "17.10"),
    postgres("18", tools::POSTGRESQL.version),
    mysql("8.0", "8.0.33"),
    mysql("8.4.0", "8.4.0"),
    mysql("8.4", "8.4.2"),
    mysql("9", "9.6.0"),
    redis("7.2.4", "7.2.4"),
    redis("7", tools::REDIS.version),
    redis("8", "8.6.2"),
    EngineImage {
        engines: &["etcd"],
        repository: "etcd",
        series: "3",
        package: Package::new("etcd-server", "3.5.16"),
        recipe: etcd::RECIPE,
    },
    zookeeper("3.4", "3.4.13"),
    zookeeper("3.9", "3.9.3"),
    zookeeper("3", "3.8.0"),
    valkey("9.0", "9.0.3"),
    valkey("9.1", "9.1.0"),
    EngineImage {
        engines: &["mongodb"],
        repository: "mongo",
        series: "8",
        package: Package::new("mongodb", "8.0.23"),
        recipe: addons::MONGODB,
    },
    EngineImage {
        engines: &["pgbouncer"],
        repository: "pgbouncer",
        series: "1",
        package: Package::new("pgbouncer", "1.24.1"),
        recipe: pgbouncer::RECIPE,
    },
];

const fn postgres(series: &'static str, version: &'static str) -> EngineImage {
    let package = Package::new("postgresql", version);
    EngineImage {
        engines: &["postgresql"],
        repository: "postgres",
        series,
        package,
        recipe: postgresql::RECIPE,
    }
}

const fn mysql(series: &'static str, version: &'static str) -> EngineImage {
    let package = Package::new("mysql-server", version);
    EngineImage { engines: &["mysql"], repository: "mysql", series, package, recipe: mysql::RECIPE }
}

const fn redis(series: &'static str, version: &'static str) -> EngineImage {
    let (engines, package) =
        (&["redis", "redis-sentinel", "redis-cluster"], Package::new("redis-server", version));
    EngineImage { engines, repository: "redis", series, package, recipe: redis::RECIPE }
}

const fn valkey(series: &'static str, version: &'static str) -> EngineImage {
    EngineImage {
        engines: &["valkey"],
        repository: "valkey",
        series,
        package: Package::new("valkey-server", version),
        recipe: addons::VALKEY,
    }
}

const fn zookeeper(series: &'static str, version: &'static str) -> EngineImage {
    let package = Package::new("libzookeeper-java", version);
    EngineImage {
        engines: &["zookeeper"],
        repository: "zookeeper",
        series,
        package,
        recipe: zookeeper::RECIPE,
    }
}

pub struct EngineImage {
    /// Its keys in the chart's `engines.images`.
    pub engines: &'static [&'static str],
    repository: &'static str,
    /// The prefix of the versions that this image stands in for.
    pub series: &'static str,
    pub package: Package,
    recipe: Recipe,
}

/// How to make an engine's image.
pub struct Recipe {
    /// The recipe's own code, so that a change to it rebuilds the cached layers.
    pub source: &'static str,
    /// Lines for Debian's `/etc/passwd` and `/etc/group`. Without them, the image has no Debian.
    pub account: Option<[&'static str; 2]>,
    pub fill: fn(&EngineImage, &mut Layer) -> Result<()>,
    pub runtime: fn(&EngineImage) -> Runtime,
}

impl EngineImage {
    pub fn name(&self) -> String {
        format!("{}/{}:{}", registry::HOST, self.repository, self.package.version)
    }

    pub(super) fn layers(&self, store: &Store, debian: &Digest) -> Result<Vec<Digest>> {
        let software = self.software_layer(store)?;
        Ok(match self.recipe.account {
            Some(lines) => vec![debian.clone(), Self::accounts_layer(store, debian, lines)?, software],
            None => vec![software],
        })
    }

    pub(super) fn runtime(&self) -> Runtime {
        (self.recipe.runtime)(self)
    }

    pub(super) fn software_layer(&self, store: &Store) -> Result<Digest> {
        let name = self.name();
        store.remember(&[&name, self.recipe.source, include_str!("conda.rs")].concat(), || {
            progress(format_args!("Building {name}"));
            let mut layer = Layer::new(store)?;
            (self.recipe.fill)(self, &mut layer)?;
            layer.finish()
        })
    }

    fn accounts_layer(store: &Store, debian: &Digest, [user, group]: [&str; 2]) -> Result<Digest> {
        let mut layer = Layer::new(store)?;
        for (file, line) in [("etc/passwd", user), ("etc/group", group)] {
            layer.text(file, &format!("{}{line}\n", layer::read_text(store, debian, file)?))?;
        }
        layer.finish()
    }
}

pub fn base_name() -> String {
    format!("{}/debian:{}", registry::HOST, base::SUITE)
}

pub fn find(engine: &str, version: &str) -> Result<&'static EngineImage> {
    let in_series = |image: &EngineImage| format!("{version}.").starts_with(&format!("{}.", image.series));
    let found = ENGINE_IMAGES.iter().find(|image| image.engines.contains(&engine) && in_series(image));
    found.with_context(|| format!("the lab has no image for {engine} {version}"))
}

/// Which engines' images to build.
#[derive(Clone, Copy)]
pub enum Engines {
    All,
    One { engine: &'static str, version: &'static str },
}

/// Builds whatever the cache lacks, and returns the name and manifest of every image.
pub fn build(engines: Engines) -> Result<Vec<(String, Digest)>> {
    let store = Store::cached();
    let wanted = match engines {
        Engines::All => &ENGINE_IMAGES,
        Engines::One { engine, version } => std::slice::from_ref(find(engine, version)?),
    };
    let (debian, software) = std::thread::scope(|scope| {
        let debian = scope.spawn(|| base::debian_layer(&store));
        let software = wanted.iter().try_for_each(|image| image.software_layer(&store).map(drop));
        (debian.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), software)
    });
    let debian = debian?;
    software?;
    let assemble = |layers: &[Digest], runtime| oci::assemble(&store, HOST_ARCHITECTURE, layers, &runtime);

    let pause = Runtime { user: Some("65535:65535"), entrypoint: vec!["/pause", "-P"], ..Runtime::default() };
    let shell = Runtime { env: vec![format!("PATH={SYSTEM_PATH}")], cmd: vec!["bash"], ..Runtime::default() };
    let mut images = vec![
        (registry::PAUSE_IMAGE.to_owned(), assemble(&[base::pause_layer(&store)?], pause)?),
        (base_name(), assemble(std::slice::from_ref(&debian), shell)?),
    ];
    for image in wanted {
        images.push((image.name(), assemble(&image.layers(&store, &debian)?, image.runtime())?));
    }
    Ok(images)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_finds_the_image_of_its_series() {
        for version in ["16", "16.4", "16.4.0"] {
            assert_eq!(find("postgresql", version).unwrap().series, "16");
        }
        assert_eq!(find("postgresql", "17.5.0").unwrap().package.version, "17.5");
        assert_eq!(find("mysql", "8.4.0").unwrap().package.version, "8.4.0");
        assert_eq!(find("redis-cluster", "7.2.10").unwrap().package.version, "7.2.11");
        assert!(find("postgresql", "160").is_err());
        assert!(find("mysql", "16").is_err());
    }
}
