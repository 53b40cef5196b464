//! MySQL, with the programs of the upstream `mysql:<version>` image at the same paths.

use std::path::Path;

use anyhow::Result;

use super::catalog::{EngineImage, Recipe};
use super::conda::Environment;
use super::layer::Layer;
use super::oci::{Empty, Runtime};
use crate::shell::SYSTEM_PATH;
use crate::tools::Package;

const MYSQL: u64 = 999;
/// Apart from Debian's own libraries, which its newer ones would replace.
const PREFIX: &str = "opt/mysql";
/// Upstream has no mysqlbinlog, mysqlcheck or mysqld_safe.
const CLIENTS: [&str; 4] = ["mysql", "mysqladmin", "mysqldump", "mysql_tzinfo_to_sql"];

/// As upstream's, so that whoever forgets to bypass it finds out here.
const MY_CNF: &str = "[mysqld]
skip-name-resolve
datadir=/var/lib/mysql
socket=/var/run/mysqld/mysqld.sock
secure-file-priv=/var/lib/mysql-files
user=mysql
pid-file=/var/run/mysqld/mysqld.pid
[client]
socket=/var/run/mysqld/mysqld.sock
!includedir /etc/mysql/conf.d/
";

pub const RECIPE: Recipe = Recipe {
    source: include_str!("mysql.rs"),
    account: Some(["mysql:x:999:999::/var/lib/mysql:/bin/bash", "mysql:x:999:"]),
    fill,
    runtime,
};

fn fill(image: &EngineImage, layer: &mut Layer) -> Result<()> {
    let client = Package::new("mysql-client", image.package.version);
    let environment = Environment::create(image.package, &[client], PREFIX)?;
    let is_upstream = |file: &Path| match file.strip_prefix("bin") {
        Ok(program) => CLIENTS.iter().chain(&["mysqld"]).any(|name| program == Path::new(name)),
        Err(_) => !file.starts_with("mysql"),
    };
    environment.copy_into(layer, &["mysql-server", "mysql-common", client.name], is_upstream)?;

    layer.link("usr/sbin/mysqld", format!("/{PREFIX}/bin/mysqld"))?;
    for program in CLIENTS {
        layer.link(format!("usr/bin/{program}"), format!("/{PREFIX}/bin/{program}"))?;
    }
    layer.link("usr/lib64/mysql/plugin", format!("/{PREFIX}/lib/plugin"))?;
    // The server looks for these relative to the path that it was started by.
    for folder in ["lib/plugin", "share/mysql"] {
        layer.link(format!("usr/{folder}"), format!("/{PREFIX}/{folder}"))?;
    }
    layer.text("etc/my.cnf", MY_CNF)?;
    layer.folder("etc/mysql/conf.d", 0o755, 0)?;
    layer.folder("run/mysqld", 0o1777, MYSQL)?;
    layer.folder("var/lib/mysql", 0o1777, MYSQL)?;
    layer.folder("var/lib/mysql-files", 0o750, MYSQL)
}

fn runtime(image: &EngineImage) -> Runtime {
    let version = image.package.version;
    let major = version.rsplit_once('.').map_or(version, |(major, _)| major);
    Runtime {
        env: vec![
            format!("PATH={SYSTEM_PATH}"),
            format!("MYSQL_MAJOR={major}"),
            format!("MYSQL_VERSION={version}"),
        ],
        cmd: vec!["mysqld"],
        volumes: [("/var/lib/mysql", Empty {})].into(),
        ..Runtime::default()
    }
}
