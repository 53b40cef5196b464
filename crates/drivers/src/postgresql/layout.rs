//! Where things are, in the image and on the volume.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use ballast_model::pod::MAJORS_DIR;
use rustix::process::{getgid, getuid};
use tokio::{process::Command, time::timeout};

use super::{
    accounts::{AGENT, OWNER},
    extensions,
    session::DEADLINE,
};
use crate::files;

pub const PORT: u16 = 5432;
pub const SOCKET_DIR: &str = "/var/run/postgresql";

/// Some images have several majors in Debian's layout, as Spilo's does, and only the newest on their PATH.
pub fn program_of(major: Option<u32>) -> io::Result<PathBuf> {
    let of_major = major.and_then(|it| fs::canonicalize(format!("{MAJORS_DIR}/{it}/bin/postgres")).ok());
    of_major.map_or_else(|| crate::process::program("postgres"), Ok)
}

#[derive(Clone)]
pub struct Layout {
    /// The real one: the `psql` and its kin that come first on Debian's PATH are wrappers.
    pub postgres: PathBuf,
    /// Where the extensions for that program are.
    pub extensions: extensions::Volume,
    pub root: PathBuf,
    pub data: PathBuf,
    pub wal: PathBuf,
    /// While this file exists, the data is from an initialisation, copy or rewind that did not finish.
    pub incomplete: PathBuf,
    /// While this file exists, the data may lack the agent's role: it is from elsewhere, or a user has dropped that.
    pub borrowed: PathBuf,
    /// In memory and outside the data, where copies and rewinds cannot change it.
    pub config: PathBuf,
}

impl Layout {
    pub fn new(volume: &Path, postgres: &Path, extensions: extensions::Volume) -> Self {
        let root = volume.join("pgroot");
        Self {
            postgres: extensions.server(postgres).unwrap_or(postgres.into()),
            extensions,
            data: root.join("data"),
            wal: root.join("data/pg_wal"),
            incomplete: root.join("incomplete"),
            borrowed: root.join("borrowed"),
            config: Path::new(SOCKET_DIR).join("ballast"),
            root,
        }
    }

    /// The role that the agent logs in as.
    pub fn agent(&self) -> &'static str {
        if self.borrowed.exists() { OWNER } else { AGENT }
    }

    pub fn main_config(&self) -> PathBuf {
        self.config.join("postgresql.conf")
    }

    /// The file of `ALTER SYSTEM`.
    pub fn altered(&self) -> PathBuf {
        self.data.join("postgresql.auto.conf")
    }

    pub fn hba(&self) -> PathBuf {
        self.config.join("pg_hba.conf")
    }

    pub fn passfile(&self) -> PathBuf {
        self.config.join("pgpass")
    }

    pub fn standby_signal(&self) -> PathBuf {
        self.data.join("standby.signal")
    }

    /// One of PostgreSQL's programs, free of the variables that would redirect its connections.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.postgres.with_file_name(program));
        let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        for name in names.filter(|name| name.starts_with("PG") && !name.starts_with("PG_")) {
            command.env_remove(name);
        }
        command.envs(self.extensions.variables());
        command.env("HOME", &self.config).env("LC_MESSAGES", "C").current_dir("/");
        command
    }

    pub fn data_major(&self) -> io::Result<u32> {
        let path = self.data.join("PG_VERSION");
        fs::read_to_string(&path)
            .and_then(|it| it.trim().parse().map_err(io::Error::other))
            .map_err(files::naming(&path))
    }

    /// Whether recovery can sync the whole volume in one call.
    pub fn has_syncfs(&self) -> bool {
        self.data_major().is_ok_and(|it| it >= 14)
    }

    /// Of the image's programs.
    pub async fn major(&self) -> io::Result<String> {
        let output = timeout(DEADLINE, self.command("postgres").arg("--version").kill_on_drop(true).output())
            .await??;
        if !output.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
        }
        let text = String::from_utf8_lossy(&output.stdout);
        Ok(text
            .split(|it: char| !it.is_ascii_digit())
            .find(|it| !it.is_empty())
            .unwrap_or_default()
            .to_owned())
    }

    /// `initdb` and single-user mode refuse a user id that has no name, and the platform may have picked any.
    pub fn passwd_entry(&self) -> io::Result<Vec<(&'static str, PathBuf)>> {
        let nested = fs::read_dir("/usr/lib").into_iter().flatten().flatten().map(|entry| entry.path());
        let mut candidates = [PathBuf::from("/usr/lib")]
            .into_iter()
            .chain(nested)
            .map(|folder| folder.join("libnss_wrapper.so"));
        let Some(library) = candidates.find(|library| library.exists()) else { return Ok(Vec::new()) };
        let (user, group) = (getuid().as_raw(), getgid().as_raw());
        let (passwd, groups) = (self.config.join("passwd"), self.config.join("group"));
        files::create_dir(&self.config)?;
        files::write(&passwd, format!("{OWNER}:x:{user}:{group}::/tmp:/bin/false\n"))?;
        files::write(&groups, format!("{OWNER}:x:{group}:\n"))?;
        Ok(vec![("LD_PRELOAD", library), ("NSS_WRAPPER_PASSWD", passwd), ("NSS_WRAPPER_GROUP", groups)])
    }

    /// Single-user mode, which reads SQL from its input and stops at the first error.
    pub fn single_user(&self, settings: &[&str]) -> Command {
        let mut command = self.command("postgres");
        command.arg("--single").arg("-D").arg(&self.data);
        // The data's own file may be another operator's, and name libraries that this image lacks.
        for setting in
            ["config_file=/dev/null", "exit_on_error=on", "log_min_error_statement=panic", "huge_pages=off"]
                .iter()
                .chain(settings)
        {
            command.args(["-c", setting]);
        }
        command.arg("postgres");
        command
    }
}
