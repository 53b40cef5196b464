//! Pinned programs from conda-forge, installed into the cache on first use.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::paths;
use crate::shell::{Run, progress};

pub const KUBERNETES: Package = Package::new("kubernetes-server", "1.34.3");
pub const KUBECTL: Package = Package::new("kubernetes-client", KUBERNETES.version);
pub const HELM: Package = Package::new("kubernetes-helm", "3.19.0");
pub const ETCD: Package = Package::new("etcd", "3.4.16");
pub const COREDNS: Package = Package::new("coredns", "1.8.4");
pub const POSTGRESQL: Package = Package::new("postgresql", "18.6");
pub const MYSQL_CLIENT: Package = Package::new("mysql-client", "8.4.2");
pub const REDIS: Package = Package::new("redis-server", "7.2.11");
pub const MINIO: Package = Package::new("minio-server", "2025.01.20.14.49.07");
/// Debian's cannot find pods.
pub const PROMETHEUS: Package = Package::new("prometheus", "2.34.0");
pub const ACTIONLINT: Package = Package::new("actionlint", "1.7.12");
pub const SHELLCHECK: Package = Package::new("shellcheck", "0.11.0");

/// What the daemon runs.
pub(crate) const SERVERS: [Package; 3] = [KUBERNETES, ETCD, COREDNS];

/// What `lab env` puts on PATH.
pub(crate) const CLIENTS: [(Package, &[&str]); 4] = [
    (KUBECTL, &["kubectl"]),
    (HELM, &["helm"]),
    (POSTGRESQL, &["psql", "pgbench", "pg_isready", "pg_dump", "pg_dumpall", "pg_restore", "pg_basebackup"]),
    (REDIS, &["redis-cli", "redis-benchmark"]),
];

#[derive(Clone, Copy, Debug)]
pub struct Package {
    pub name: &'static str,
    pub version: &'static str,
}

impl Package {
    pub const fn new(name: &'static str, version: &'static str) -> Self {
        Self { name, version }
    }

    /// Where one of its programs is, once installed.
    pub fn program(self, name: &str) -> PathBuf {
        self.prefix().join("bin").join(name)
    }

    pub fn install(self) -> Result<Self> {
        let prefix = self.prefix();
        let finished = prefix.join(".installed");
        if !finished.exists() {
            progress(format_args!("Installing {} {}", self.name, self.version));
            if prefix.exists() {
                fs::remove_dir_all(&prefix)?;
            }
            self.create(&prefix)?.run()?;
            fs::write(finished, "")?;
        }
        Ok(self)
    }

    /// The command that installs the package and its dependencies in `prefix`.
    pub(crate) fn create(self, prefix: &Path) -> Result<Command> {
        require_micromamba()?;
        let root = paths::cache().join("mamba");
        fs::create_dir_all(&root)
            .with_context(|| format!("cannot create {}; run as root", root.display()))?;
        let mut command = Command::new("micromamba");
        command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]);
        command.arg("--root-prefix").arg(root).arg("--prefix").arg(prefix);
        command.arg(self.pin());
        Ok(command)
    }

    pub(crate) fn pin(&self) -> String {
        format!("{}=={}", self.name, self.version)
    }

    fn prefix(self) -> PathBuf {
        paths::cache().join("tools").join(format!("{}-{}", self.name, self.version))
    }
}

pub(crate) fn require_micromamba() -> Result<()> {
    Command::new("micromamba").arg("--version").run().context(
        "the lab needs micromamba on PATH. It is one file: see \
         https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html",
    )
}

/// Unpacked on first use. It is Debian 12's, since conda-forge's Prometheus comes without it.
pub fn promtool() -> Result<PathBuf> {
    Ok(crate::debian::extracted("bookworm", &["prometheus"])?.join("usr/bin/promtool"))
}

/// kubectl, aimed at the running lab.
pub fn kubectl() -> Command {
    let mut command = Command::new(KUBECTL.program("kubectl"));
    command.env("KUBECONFIG", paths::kubeconfig()).env("KUBECACHEDIR", paths::state().join("kubectl-cache"));
    command
}
