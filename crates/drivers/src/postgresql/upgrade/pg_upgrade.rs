//! Running `pg_upgrade`, and finding out why it failed.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use ballast_engines::postgresql::ACCESS_PARAMETER;
use tokio::{process::Command, time::timeout};
use walkdir::WalkDir;

use super::Staging;
use crate::{
    blocking, files,
    postgresql::{
        Error, Postgresql, Result,
        config::{self, FOR_RECOVERY},
        control::Control,
        extensions,
        layout::{Layout, PORT},
        session::{DEADLINE, Session},
        software::Software,
        tuning::Values,
    },
    process::{self, Line, Process},
};

/// They outrank the user's settings, which could end a long statement or give a logical slot up.
const WHILE_UPGRADING: [&str; 5] = [
    "max_slot_wal_keep_size=-1",
    "statement_timeout=0",
    "lock_timeout=0",
    "default_transaction_read_only=off",
    "default_transaction_isolation=read committed",
];
/// The old server still has its own while the new one is checked.
const PORT_OF_CHECK: u16 = 50432;
const MOST_LINES: usize = 12;
/// They send the reader to files which only the pod has.
const HINTS: [&str; 2] = ["Consult the last", "the probable cause of"];
/// Servers say these in a run that succeeds, too. `pg_upgrade` tries to start the old one to learn whether it runs.
const EXPECTED: [&str; 2] = ["the database system is", "lock file \"postmaster.pid\" already exists"];
/// From this major on, the agent can sync the volume in one call, where `pg_upgrade` would sync each file.
const CAN_SKIP_SYNC: u32 = 15;
/// From this major on, `initdb` turns checksums on unless it is told not to.
const HAS_CHECKSUMS_BY_DEFAULT: u32 = 18;

/// How the old data was created. The new must be created alike.
const CREATION: &str = "SELECT (SELECT rolname::text FROM pg_authid WHERE oid = 10), pg_encoding_to_char(encoding)::text, \
    datcollate::text, datctype::text, current_setting('data_checksums') = 'on' FROM pg_database WHERE datname = 'template0'";

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Check,
    Link,
}

pub struct PgUpgrade {
    pub old: Side,
    pub new: Side,
    pub staging: Staging,
}

pub struct Side {
    /// Its `config` is a folder of its own, which also has the socket of the server that `pg_upgrade` starts.
    pub layout: Layout,
    pub major: u32,
    values: Values,
}

impl Side {
    fn new(layout: &Layout, major: Option<u32>, mut values: Values) -> Self {
        let major = major.unwrap_or_default();
        let layout = Layout { config: layout.config.join(format!("upgrade-{major}")), ..layout.clone() };
        extensions::while_open(&mut values, false);
        values.insert("hba_file".into(), layout.hba().display().to_string());
        values.insert("max_wal_senders".into(), config::MAX_WAL_SENDERS.to_string());
        Self { layout, major, values }
    }

    fn write_config(&self) -> io::Result<()> {
        files::create_dir(&self.layout.config)?;
        // The user's lines admit nobody here, but a major that rejects one does not start.
        let own = self.values.get(ACCESS_PARAMETER).map_or("", String::as_str);
        files::write(&self.layout.hba(), format!("local all all trust\n{own}\n"))?;
        files::write(&self.layout.main_config(), config::text(&self.values, []))
    }

    pub fn settings(&self) -> Vec<String> {
        let fixed = WHILE_UPGRADING.into_iter().chain(FOR_RECOVERY).map(String::from);
        fixed.chain([format!("config_file={}", self.layout.main_config().display())]).collect()
    }

    /// `pg_upgrade` passes them to the server through `pg_ctl`, which splits them at spaces.
    fn options(&self) -> String {
        Vec::from_iter(self.settings().iter().map(|it| format!("-c {}", it.replace(' ', "\\ ")))).join(" ")
    }

    fn programs(&self) -> PathBuf {
        self.layout.postgres.with_file_name("")
    }
}

impl PgUpgrade {
    pub fn new(server: &Postgresql, target: &Software) -> Self {
        let staging = server.upgrades.staging.clone();
        let new_layout = Layout { data: staging.new_data(), ..target.layout.clone() };
        let values = server.values_with(&server.configuration, &target.preloaded, None);
        Self {
            old: Side::new(
                &server.layout,
                server.layout.data_major().ok(),
                server.values(&server.configuration),
            ),
            new: Side::new(&new_layout, target.major, values),
            staging,
        }
    }

    /// Makes the empty data of the new major. It keeps the name of the old data's first superuser for later runs.
    pub async fn create_data(&self, session: &Session) -> Result<()> {
        self.kill_new_server().await?;
        let (row, staging) = (session.row(CREATION, &[]).await?, self.staging.clone());
        blocking(move || staging.clear()).await?;
        files::create_dir(&self.staging.folder())?;
        let mut initdb = self.new.layout.command("initdb");
        initdb.arg("--pgdata").arg(&self.new.layout.data).envs(self.new.layout.passwd_entry()?);
        for (column, option) in ["username", "encoding", "lc-collate", "lc-ctype"].into_iter().enumerate() {
            initdb.arg(format!("--{option}={}", row.try_get::<_, &str>(column)?));
        }
        initdb.args(["--auth=reject", "--no-sync"]).args(match row.try_get(4)? {
            true => Some("--data-checksums"),
            false => (self.new.major >= HAS_CHECKSUMS_BY_DEFAULT).then_some("--no-data-checksums"),
        });
        Process::spawn(&mut initdb, |_| Line::Evidence)?.finish("").await?;
        Ok(files::write(&self.superuser_file(), row.try_get::<_, &str>(0)?)?)
    }

    /// Whether a check has left that data, and was not cut short while its server ran.
    pub async fn has_empty_data(&self) -> Result<bool> {
        self.kill_new_server().await?;
        Ok(self.superuser().is_ok() && Control::read(&self.new.layout.data).is_ok_and(|it| it.is_shut_down))
    }

    fn superuser_file(&self) -> PathBuf {
        self.staging.folder().join("superuser")
    }

    /// It fails unless [`Self::create_data`] has run to its end.
    pub fn superuser(&self) -> io::Result<String> {
        fs::read_to_string(self.superuser_file()).map_err(files::naming(&self.superuser_file()))
    }

    pub async fn kill_new_server(&self) -> Result<()> {
        timeout(DEADLINE, process::kill_all(&self.new.layout.postgres)).await??;
        Ok(files::remove(&self.new.layout.data.join("postmaster.pid"))?)
    }

    /// There is no deadline: its work grows with the number of tables.
    pub async fn run(&self, mode: Mode) -> Result<()> {
        let (old, new, logs) = (&self.old, &self.new, self.staging.folder().join("logs"));
        [old, new].into_iter().try_for_each(Side::write_config)?;
        for name in ["postgresql.auto.conf", "pg_ident.conf"] {
            let from = old.layout.data.join(name);
            fs::copy(&from, new.layout.data.join(name)).map_err(files::naming(&from))?;
        }
        files::create_dir(&logs)?;
        let mut command = self.command(mode)?;
        command.current_dir(&logs);
        let Err(error) = process::verdict(command).await else { return Ok(()) };
        let words = blocking(move || Ok(failure(&error.to_string(), logs.parent().unwrap_or(&logs)))).await?;
        Err(Error::Unexpected(words))
    }

    fn command(&self, mode: Mode) -> io::Result<Command> {
        let (old, new) = (&self.old, &self.new);
        let mut command = new.layout.command("pg_upgrade");
        command
            .envs(new.layout.extensions.variables_with(&old.layout.extensions))
            .envs(new.layout.passwd_entry()?);
        command.arg("--old-bindir").arg(old.programs()).arg("--new-bindir").arg(new.programs());
        command.arg("--old-datadir").arg(&old.layout.data).arg("--new-datadir").arg(&new.layout.data);
        command.arg("--old-options").arg(old.options()).arg("--new-options").arg(new.options());
        command.arg("--socketdir").arg(&new.layout.config).arg("--username").arg(self.superuser()?);
        command.args(["--link", "--jobs=2", &format!("--new-port={PORT_OF_CHECK}")]);
        command.args((new.major >= CAN_SKIP_SYNC).then_some("--no-sync"));
        if mode == Mode::Check {
            command.args(["--check", &format!("--old-port={PORT}")]);
        }
        Ok(command)
    }
}

/// It prints only that a check has failed. The objects at fault and the servers' words are in files below `folder`.
fn failure(printed: &str, folder: &Path) -> String {
    let is_output = |path: &Path| path.iter().any(|it| it == "logs" || it == "pg_upgrade_output.d");
    let entries = WalkDir::new(folder).max_depth(5).sort_by_file_name().into_iter().flatten();
    let mut lines = Vec::new();
    for path in entries.map(|it| it.into_path()).filter(|it| is_output(it.strip_prefix(folder).unwrap_or(it)))
    {
        let text = || fs::read(&path).map(|it| String::from_utf8_lossy(&it).into_owned()).unwrap_or_default();
        match path.extension().and_then(|it| it.to_str()) {
            Some("txt") => lines.extend(text().lines().map(String::from)),
            Some("log") if path.ends_with("pg_upgrade_internal.log") => {
                drop(lines.splice(..0, verdict(&text())))
            }
            // Their other lines repeat users' statements.
            Some("log") => lines.extend(text().lines().filter_map(complaint).map(String::from)),
            _ => {}
        }
    }
    lines.dedup();
    lines.truncate(MOST_LINES);
    if lines.is_empty() { printed.to_owned() } else { lines.join("\n") }
}

/// What `pg_upgrade` said after the last step that succeeded, without the names of its files.
fn verdict(log: &str) -> Option<String> {
    let last = log.lines().rev().take_while(|it| !it.ends_with(" ok") && !it.starts_with("---"));
    let points_to_a_file =
        |line: &str| line.trim_start().starts_with('/') || HINTS.iter().any(|it| line.contains(it));
    let mut lines = Vec::from_iter(last.filter(|it| !points_to_a_file(it)));
    lines.reverse();
    let words =
        Vec::from_iter(lines.iter().flat_map(|it| it.split_whitespace()).take_while(|it| *it != "command:"));
    (!words.is_empty()).then(|| words.join(" ").replace("*failure*", "failed:"))
}

fn complaint(line: &str) -> Option<&str> {
    let start = ["FATAL:  ", "ERROR:  ", "LOG:  unrecognized", "LOG:  invalid"]
        .iter()
        .find_map(|it| line.find(it))?;
    let words = line[start..].split(" at character ").next()?;
    Some(words).filter(|_| !EXPECTED.iter().any(|it| line.contains(it)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_told_once_and_without_the_names_of_files() {
        let folder = tempfile::tempdir().unwrap();
        let logs = folder.path().join("logs");
        fs::create_dir(&logs).unwrap();
        for (name, text) in [
            (
                "pg_upgrade_internal.log",
                "Creating dump     ok\nRestoring schemas\n*failure*\n\nConsult the last few lines of \"x.log\" for\n\
                 the probable cause of the failure.\nchild process exited\n",
            ),
            (
                "pg_upgrade_dump_1.log",
                "pg_restore: ERROR:  function f() does not exist\nCommand was: secret\n",
            ),
            (
                "pg_upgrade_server.log",
                "FATAL:  lock file \"postmaster.pid\" already exists\nERROR:  function f() does not exist at character 4\n",
            ),
        ] {
            fs::write(logs.join(name), text).unwrap();
        }
        assert_eq!(
            failure("", folder.path()),
            "Restoring schemas failed: child process exited\nERROR:  function f() does not exist"
        );
    }
}
