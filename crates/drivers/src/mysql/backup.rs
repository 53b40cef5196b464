//! Full backups: a tar of a local clone, the only physical copy that the upstream image can make.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use ballast_backup::{Upload, Writer, fresh_run_id};
use ballast_model::backup::Extent;
use rustix::process::Pid;
use tokio::sync::{Mutex, MutexGuard};

use super::{
    Mysql, Result, archive::Bookmark, config::MIB, contact::Login, gtid::Gtids, history::Markers,
    layout::Layout, logs, server::Role, session::literal, set_persist, table_names::TableNames, unexpected,
};
use crate::{Context, blocking, files};

#[derive(Clone)]
pub struct BackupSource {
    pub(super) layout: Layout,
    pub(super) login: Login,
    pub(super) markers: Markers,
    pub(super) bookmark: Bookmark,
    /// On a primary: see [`super::load::Loads::logged`].
    pub(super) known: Option<Gtids>,
    pub(crate) logged: u64,
    pub(crate) server: Option<Pid>,
}

impl Mysql {
    pub(super) fn make_backup_source(&self, context: &Context) -> Option<BackupSource> {
        let (server, markers) = (self.server.as_ref()?, Markers::of(&context.assignment.as_ref()?.lineage));
        Some(BackupSource {
            layout: self.layout.clone(),
            login: server.login.clone(),
            markers,
            bookmark: server.bookmark.clone(),
            known: if let Role::Primary(primary_state) = &server.role {
                primary_state.loads.logged()
            } else {
                None
            },
            logged: context
                .unstored
                .as_ref()
                .map_or(0, |_| logs::logged(&self.layout.logs, context.configuration.sizes)),
            server: server.process.pid(),
        })
    }
}

/// Each clone begins by removing what earlier ones have left.
static TURN: Mutex<()> = Mutex::const_new(());

/// Dropping it ends the clone and removes it.
pub struct LocalClone {
    _turn: MutexGuard<'static, ()>,
    bytes: u64,
    folder: PathBuf,
    login: Login,
    connection: u64,
}

impl LocalClone {
    /// As a tar.
    pub fn writer(&self) -> Writer<()> {
        let folder = self.folder.clone();
        Box::new(move |output: &mut dyn io::Write| {
            let mut archive = tar::Builder::new(output);
            archive.sparse(false);
            archive.append_dir_all(".", folder).and_then(|()| archive.finish())
        })
    }
}

impl Drop for LocalClone {
    fn drop(&mut self) {
        let (folder, login, connection) = (self.folder.clone(), self.login.clone(), self.connection);
        tokio::spawn(async move {
            // It fails if the statement has ended already.
            let _ = async { login.session().await?.run([format!("KILL QUERY {connection}")]).await }.await;
            blocking(move || files::remove_tree(&folder))
                .await
                .inspect_err(|error| tracing::warn!(%error, "could not remove a clone"))
        });
    }
}

impl BackupSource {
    pub(crate) async fn applied(&self) -> Result<u64> {
        Ok(self.markers.archived(&self.login.session().await?.value("@@global.gtid_executed").await?).offset)
    }

    pub(crate) async fn local_clone(&self) -> Result<LocalClone> {
        let turn = TURN.lock().await;
        let layout = self.layout.clone();
        let size = blocking(move || files::remove_tree(&layout.scratch).and_then(|()| size_of(&layout.data)))
            .await?;
        self.check_room(size)?;
        files::create_dir(&self.layout.scratch)?;
        let (session, folder) = (self.login.session().await?, self.layout.scratch.join(fresh_run_id()));
        let clone = LocalClone {
            _turn: turn,
            bytes: size,
            folder: folder.clone(),
            login: self.login.clone(),
            connection: session.value("CONNECTION_ID()").await?,
        };

        // There is no deadline: this is a copy of any size.
        session
            .send(vec![format!("CLONE LOCAL DATA DIRECTORY = {}", literal(&folder.to_string_lossy()))])
            .await?;
        TableNames::of(&self.layout.data).note_in(&folder)?;
        set_persist::copy_file(&self.layout.data, &folder)?;
        Ok(clone)
    }

    pub(crate) async fn back_up(&self, upload: &mut Upload) -> Result<Extent> {
        let before: Gtids = self.login.session().await?.value("@@global.gtid_executed").await?;
        let clone = self.local_clone().await?;
        let after = super::primary::written(&self.login.session().await?).await?;
        upload.write(clone.bytes, clone.writer()).await?;
        Ok(Extent {
            from: self.markers.archived(&before),
            to: self.markers.archived(&after),
            words: after.to_string(),
        })
    }

    /// The server refuses writes when its volume is nearly full, so a tenth of that has to stay free.
    fn check_room(&self, size: u64) -> Result<()> {
        let blocks = rustix::fs::statvfs(&self.layout.root).map_err(io::Error::from)?;
        let (free, needed) =
            (blocks.f_bavail * blocks.f_frsize, size + blocks.f_blocks * blocks.f_frsize / 10);
        if free >= needed {
            return Ok(());
        }
        Err(unexpected(format!(
            "a clone needs {} MiB free on the volume, which has {}; raise its size",
            needed / MIB,
            free / MIB
        )))
    }
}

/// A file that goes meanwhile counts for nothing.
fn size_of(folder: &Path) -> io::Result<u64> {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(found) if found.is_dir() => size_of(&entry.path()).unwrap_or(0),
        found => found.map_or(0, |it| it.len()),
    };
    Ok(fs::read_dir(folder)?.flatten().map(size).sum())
}
