//! Copying logical slots from the primary. A server reads them only as it starts.

use std::{collections::BTreeSet, path::Path};

use ballast_protocol::appointed::Upstream;
use tokio::time::Instant;

use super::{Continuity, catalog, folder};
use crate::{
    Context, blocking, files,
    postgresql::{
        Error, Postgresql, Result,
        control::Control,
        layout::Layout,
        session::Session,
        upstream::replication_password,
        wal::{self, SEGMENT},
    },
};

pub struct Attempt {
    pub at: Instant,
    pub failure: Option<String>,
}

/// A slot's file, as `ReplicationSlotOnDisk` lays it out.
struct State(Vec<u8>);

impl State {
    const CHECKSUM: usize = 4;
    const VERSION: usize = 8;
    const RESTART_LSN: usize = 96;
    const SYNCED: usize = 193;
    /// That of PostgreSQL 17 and 18.
    const VERSION_WITH_SYNCED: u32 = 5;

    fn field<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        self.0.get(offset..)?.first_chunk().copied()
    }

    fn restart_lsn(&self) -> Option<u64> {
        self.field(Self::RESTART_LSN).map(u64::from_ne_bytes)
    }

    /// A slot that the server once copied itself stays marked so after a promotion.
    fn unsynced(mut self) -> Option<Vec<u8>> {
        if u32::from_ne_bytes(self.field(Self::VERSION)?) == Self::VERSION_WITH_SYNCED {
            *self.0.get_mut(Self::SYNCED)? = 0;
            let checksum = crc32c::crc32c(&self.0[Self::VERSION..]);
            self.0[Self::CHECKSUM..Self::VERSION].copy_from_slice(&checksum.to_ne_bytes());
        }
        Some(self.0)
    }
}

impl Postgresql {
    /// On a standby whose server is stopped.
    pub(in crate::postgresql) async fn copy_slots(
        &mut self,
        upstream: &Upstream,
        context: &Context,
    ) -> Result<()> {
        let password = replication_password(context)?;
        let primary = Session::remote(upstream.address, password, context.primary_has_tls).await?;
        let (theirs, data) = (catalog::read_valid(&primary).await?, self.layout.data.clone());
        for name in self.logical.saved.slots.keys().filter(|it| !theirs.contains_key(*it)) {
            files::remove_tree(&folder(&data, name))?;
        }
        let (kept, lacking): (Vec<_>, Vec<_>) =
            theirs.into_keys().partition(|it| self.logical.has_proven(&data, it));
        let kept = kept.into_iter().map(|it| (it, Continuity::Proven));
        self.note_slots(kept.chain(lacking.iter().map(|it| (it.clone(), Continuity::Unproven))).collect())?;
        for name in lacking {
            let failure = copy(&primary, &self.layout, &name).await.err().map(|it| it.to_string());
            self.logical.attempts.insert(name, Attempt { at: Instant::now(), failure });
        }
        Ok(())
    }
}

/// With all that decoding from the slot's position reads, which may be far older than this member.
async fn copy(primary: &Session, layout: &Layout, slot: &str) -> Result<()> {
    let broken = || Error::Unexpected("the primary has no whole file for it".into());
    let state = State(read(primary, &format!("pg_replslot/{slot}/state")).await?.ok_or_else(broken)?);
    let restart = state.restart_lsn().ok_or_else(broken)?;
    // There is none if no transaction was open at that position.
    let snapshot = format!("pg_logical/snapshots/{:X}-{:X}.snap", restart >> 32, restart as u32);
    let mut paths = vec![snapshot];
    paths.extend(
        lacking(primary, &layout.data, "pg_logical/mappings")
            .await?
            .into_iter()
            .map(|it| format!("pg_logical/mappings/{it}")),
    );
    for path in paths {
        if let Some(bytes) = read(primary, &path).await? {
            write(&layout.data, &path, bytes).await?;
        }
    }
    let needed =
        restart - restart % SEGMENT..Control::read(&layout.data)?.checkpoint.saturating_sub(SEGMENT - 1);
    let is_needed =
        |name: &&String| name.len() == 24 && wal::segment_start(name).is_some_and(|it| needed.contains(&it));
    for name in lacking(primary, &layout.data, "pg_wal").await?.iter().filter(is_needed) {
        let path = format!("pg_wal/{name}");
        write(&layout.data, &path, read(primary, &path).await?.ok_or_else(broken)?).await?;
    }
    // The server clears a folder of this name away, if the copy is cut short.
    let (draft, target) = (folder(&layout.data, &format!("{slot}.tmp")), folder(&layout.data, slot));
    files::create_dir(&draft)?;
    files::write(&draft.join("state"), state.unsynced().ok_or_else(broken)?)?;
    files::remove_tree(&target)?;
    Ok(std::fs::rename(&draft, &target).map_err(files::naming(&target))?)
}

/// The names in one of the primary's folders that this member's lacks.
async fn lacking(primary: &Session, data: &Path, folder: &str) -> Result<Vec<String>> {
    let own = BTreeSet::from_iter(files::names_in(&data.join(folder))?);
    let theirs: Vec<String> = primary.column("SELECT pg_ls_dir($1, true, false)", &[folder]).await?;
    Ok(theirs.into_iter().filter(|it| !own.contains(it)).collect())
}

async fn read(primary: &Session, path: &str) -> Result<Option<Vec<u8>>> {
    primary.value("SELECT pg_read_binary_file($1, 0, (pg_stat_file($1, true)).size, true)", &[path]).await
}

async fn write(data: &Path, path: &str, bytes: Vec<u8>) -> Result<()> {
    let path = data.join(path);
    Ok(blocking(move || files::write(&path, bytes)).await?)
}
