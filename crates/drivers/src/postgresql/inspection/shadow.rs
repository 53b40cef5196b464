//! A server on a scratch copy of a stopped database's catalogs. Only a server can read those, and it has to write.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use tempfile::TempDir;
use tokio::time::{Instant, sleep};
use tokio_postgres::types::FromSqlOwned;

use crate::{
    files::naming,
    postgresql::{
        Error, Result,
        accounts::OWNER,
        control::Control,
        layout::{Layout, PORT},
        server::is_passing,
        session::Session,
        wal,
    },
    process::{Line, Process},
};

/// Relations from this number on are the users', or catalogs that were rewritten.
const FIRST_USER_OBJECT: u32 = 16384;
const SMALL: u64 = 16 << 20;
const START: Duration = Duration::from_secs(120);
const SETTINGS: &str = "listen_addresses=''\nautovacuum=off\nfsync=off\nshared_buffers=4MB\nmax_connections=10\nhuge_pages=off\n\
    wal_level=logical\nlc_messages='C'\n";

pub struct Shadow {
    server: Option<Process>,
    original: PathBuf,
    folder: TempDir,
}

impl Shadow {
    pub async fn start(layout: &Layout, control: &Control) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let copy = folder.path().join("data");
        copy_tree(&layout.data, &copy, Path::new(""), control.checkpoint)?;
        fs::write(
            copy.join("postgresql.conf"),
            format!("{SETTINGS}port={PORT}\nunix_socket_directories='{}'\n", folder.path().display()),
        )?;
        fs::write(copy.join("pg_hba.conf"), "local all all trust\n")?;
        fs::write(copy.join("pg_ident.conf"), "")?;
        let server = Process::spawn(layout.command("postgres").arg("-D").arg(&copy), |_| Line::Evidence)?;
        Ok(Self { server: Some(server), original: layout.data.clone(), folder })
    }

    /// The first column. Any file that was left out is fetched when the server misses it.
    pub async fn ask<T: FromSqlOwned>(&mut self, database: &str, query: &str) -> Result<Vec<T>> {
        let started = Instant::now();
        loop {
            let answer =
                async { Session::at(self.folder.path(), OWNER, database).await?.column(query, &[]).await };
            let error = match answer.await {
                Ok(column) => return Ok(column),
                Err(error) => error,
            };
            if let Some(server) = self.server.take_if(|server| server.status().is_some()) {
                return Err(Error::Unexpected(server.exit_report().await));
            }
            let words = error.to_string();
            let missed = words.split_once("could not open file \"").and_then(|it| it.1.split('"').next());
            match missed.map(|file| (self.original.join(file), self.folder.path().join("data").join(file))) {
                Some((original, copy)) if !copy.exists() => {
                    _ = fs::copy(&original, copy).map_err(naming(&original))?
                }
                _ if is_passing(&error) && started.elapsed() < START => {
                    sleep(Duration::from_millis(50)).await
                }
                _ => return Err(error),
            }
        }
    }
}

fn copy_tree(from: &Path, to: &Path, folder: &Path, checkpoint: u64) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(to.join(folder))?;
    if ["pg_replslot", "pg_twophase", "log"].iter().any(|skipped| folder == Path::new(skipped)) {
        return Ok(());
    }
    for entry in fs::read_dir(from.join(folder)).map_err(naming(&from.join(folder)))? {
        let entry = entry?;
        let (name, metadata) = (entry.file_name().to_string_lossy().into_owned(), entry.metadata()?);
        if metadata.is_dir() {
            copy_tree(from, to, &folder.join(&name), checkpoint)?;
        } else if is_needed(folder, &name, metadata.len(), checkpoint) {
            fs::copy(entry.path(), to.join(folder).join(&name)).map_err(naming(&entry.path()))?;
        }
    }
    Ok(())
}

fn is_needed(folder: &Path, name: &str, bytes: u64, checkpoint: u64) -> bool {
    let relation = name.split(['_', '.']).next().and_then(|it| it.parse::<u32>().ok());
    match wal::segment_start(name) {
        _ if folder == Path::new("") => name == "PG_VERSION",
        _ if folder.starts_with("base") => {
            relation.is_none_or(|number| number < FIRST_USER_OBJECT && bytes <= SMALL)
        }
        Some(start) if folder == Path::new("pg_wal") => start.abs_diff(checkpoint) <= wal::SEGMENT,
        _ => true,
    }
}
