//! What the engines' backups have in common.

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter, Read, Write},
    path::{Component, Path},
};

use ballast_backup::{Upload, Writer};
use ballast_model::backup::{Coverage, Extent, LogRange};

use crate::{etcd, files::naming, mysql, postgresql, redis, throttle, zookeeper};

/// The standard library's 8 KiB would make system calls most of the work.
const BUFFER: usize = 256 << 10;
const WRITE_BEHIND: u64 = 16 << 20;

#[derive(Clone)]
pub enum BackupSource {
    Postgresql(postgresql::BackupSource),
    Mysql(mysql::BackupSource),
    Redis(redis::BackupSource),
    Etcd(etcd::BackupSource),
    ZooKeeper(zookeeper::BackupSource),
}

/// The next segment of a log to archive. It is empty if the archive already has the whole log.
pub struct Cut {
    pub range: LogRange,
    /// About how many bytes of log come after it.
    pub backlog: u64,
    pub write: Writer<()>,
}

impl Cut {
    pub(crate) fn empty(range: LogRange) -> Self {
        Self { range, backlog: 0, write: Box::new(|_| Ok(())) }
    }

    pub fn has_log_before(&self, offset: u64) -> bool {
        self.range.from != self.range.to && self.range.from.offset < offset
    }
}

/// The log that the archive lacks.
#[derive(Clone)]
pub struct Unstored {
    pub after: Coverage,
    /// The store works, so it is only a matter of time.
    pub is_draining: bool,
}

impl BackupSource {
    pub async fn back_up(&self, upload: &mut Upload) -> io::Result<Extent> {
        match self {
            Self::Postgresql(backup_source) => backup_source.back_up(upload).await.map_err(words),
            Self::Mysql(backup_source) => backup_source.back_up(upload).await.map_err(words),
            Self::Redis(backup_source) => backup_source.back_up(upload).await.map_err(words),
            Self::Etcd(backup_source) => backup_source.back_up(upload).await.map_err(words),
            Self::ZooKeeper(backup_source) => backup_source.back_up(upload).await,
        }
    }

    /// For a replica that cannot clone this server over the network.
    pub async fn local_clone(&self) -> io::Result<mysql::LocalClone> {
        let Self::Mysql(backup_source) = self else { return Err(io::Error::other("it is no MySQL")) };
        backup_source.local_clone().await.map_err(words)
    }

    /// Keeps the log that the archive lacks. Without an archive, it keeps none.
    pub async fn hold(&self, archived: Option<&Coverage>) -> io::Result<()> {
        match self {
            Self::Postgresql(backup_source) => backup_source.hold(archived).await.map_err(words),
            // MySQL's driver purges the log itself, and goes by [`Unstored`].
            _ => Ok(()),
        }
    }

    /// How far in the group's log its server's data is.
    pub async fn applied(&self) -> io::Result<u64> {
        match self {
            Self::Postgresql(backup_source) => backup_source.applied().await.map_err(words),
            Self::Mysql(backup_source) => backup_source.applied().await.map_err(words),
            Self::Redis(backup_source) => backup_source.applied().await.map_err(words),
            Self::Etcd(backup_source) => backup_source.applied().await.map_err(words),
            Self::ZooKeeper(backup_source) => backup_source.applied().await,
        }
    }

    /// A number that grows by about the bytes that are logged, as of the last look. It asks the server nothing.
    pub fn logged(&self) -> u64 {
        match self {
            Self::Postgresql(backup_source) => backup_source.logged,
            Self::Mysql(backup_source) => backup_source.logged,
            _ => 0,
        }
    }

    /// For as long as this is awaited.
    pub async fn slow_writers(&self) -> ! {
        throttle::slow(|| async {
            match self {
                Self::Postgresql(backup_source) => backup_source.writers().await.unwrap_or_default(),
                Self::Mysql(backup_source) => Vec::from_iter(backup_source.server),
                _ => Vec::new(),
            }
        })
        .await
    }

    /// MySQL's writers are threads, so the whole server is slowed with them.
    pub fn answers_while_slowed(&self) -> bool {
        !matches!(self, Self::Mysql(_))
    }

    /// Only of a primary. Nothing, while the log does not say all that the server holds.
    pub async fn cut(&self, archived: &Coverage) -> io::Result<Option<Cut>> {
        match self {
            Self::Postgresql(backup_source) => backup_source.cut(archived).await.map(Some).map_err(words),
            Self::Mysql(backup_source) => backup_source.cut(archived).await.map_err(words),
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

pub fn words(error: impl ToString) -> io::Error {
    io::Error::other(error.to_string())
}

pub fn copy(from: impl Read, to: &mut dyn Write) -> io::Result<u64> {
    io::copy(&mut BufReader::with_capacity(BUFFER, from), to)
}

/// It is not synced, but the disk is kept busy meanwhile, so that a sync finds little left to do.
pub fn save(from: &mut dyn Read, path: &Path) -> io::Result<()> {
    let mut write = || {
        let mut file = BufWriter::with_capacity(BUFFER, File::create(path)?);
        while io::copy(&mut from.take(WRITE_BEHIND), &mut file)? == WRITE_BEHIND {
            // Linux begins to write what it is told to drop.
            rustix::fs::fadvise(file.get_ref(), 0, None, rustix::fs::Advice::DontNeed)?;
        }
        file.flush()
    };
    write().map_err(naming(path))
}

/// Fails if `contents` has fewer than `bytes`.
pub fn pack(
    archive: &mut tar::Builder<&mut dyn Write>,
    name: &str,
    contents: impl Read,
    bytes: u64,
) -> io::Result<()> {
    let (mut header, mut contents) = (tar::Header::new_gnu(), contents.take(bytes));
    header.set_size(bytes);
    header.set_mode(0o600);
    archive.append_data(&mut header, name, &mut contents)?;
    if contents.limit() == 0 { Ok(()) } else { Err(io::Error::other(format!("{name} was cut short"))) }
}

/// Takes only files and folders, and so writes nowhere but in `folder`. Nothing is synced.
pub fn unpack(stream: &mut dyn Read, folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder).map_err(naming(folder))?;
    for entry in tar::Archive::new(stream).entries()? {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        let is_inside = name.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir));
        match entry.header().entry_type() {
            tar::EntryType::Directory if is_inside => fs::create_dir_all(folder.join(name))?,
            tar::EntryType::Regular if is_inside => save(&mut entry, &folder.join(name))?,
            _ => return Err(io::Error::other(format!("{} in the backup is no plain file", name.display()))),
        }
    }
    Ok(())
}

pub fn sync_volume(folder: &Path) -> io::Result<()> {
    Ok(rustix::fs::syncfs(File::open(folder).map_err(naming(folder))?)?)
}
