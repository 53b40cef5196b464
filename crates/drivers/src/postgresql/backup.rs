//! Full backups: `pg_basebackup`'s tar, with the log that it needs inside.

use std::{path::Path, sync::mpsc};

use ballast_backup::{Upload, Writer};
use ballast_model::backup::Extent;
use tokio_postgres::types::PgLsn;

use super::{
    Error, Result, base_backup,
    layout::{Layout, PORT, SOCKET_DIR},
    session::Session,
    timelines::Timelines,
};
use crate::{
    backup, files,
    process::{Line, Process},
};

#[derive(Clone)]
pub struct BackupSource {
    pub(super) layout: Layout,
    pub(crate) logged: u64,
}

impl BackupSource {
    pub(super) async fn session(&self) -> Result<Session> {
        Session::local(self.layout.agent()).await
    }

    pub(crate) async fn applied(&self) -> Result<u64> {
        let position = "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END";
        Ok(self.session().await?.value::<PgLsn>(position, &[]).await?.into())
    }

    pub(crate) async fn back_up(&self, upload: &mut Upload) -> Result<Extent> {
        // The log goes last, and this keeps it until then. The slot ends with the session.
        let session = self.session().await?;
        session.execute("SELECT pg_create_physical_replication_slot('ballastbackup_' || pg_backend_pid(), true, true)").await?;
        catch_up(&session).await?;
        let size =
            session.value::<i64>("SELECT sum(pg_database_size(oid))::int8 FROM pg_database", &[]).await;
        let size = size.map_or(0, i64::cast_unsigned);
        let [start, end] = match files::names_in(&self.layout.data.join("pg_tblspc"))?.is_empty() {
            true => self.run_pg_basebackup(&session, size, upload).await?,
            false => self.merge_tablespaces(size, upload).await?,
        };
        let position = Timelines::read(&self.layout.wal)?.position(end.into());
        Ok(Extent {
            from: position,
            to: position,
            words: format!("{start} to {end} on timeline {}", position.epoch),
        })
    }

    async fn merge_tablespaces(&self, size: u64, upload: &mut Upload) -> Result<[PgLsn; 2]> {
        let (socket, user, major) = (
            Path::new(SOCKET_DIR).join(format!(".s.PGSQL.{PORT}")),
            self.layout.agent(),
            self.layout.data_major()?,
        );
        Ok(upload
            .write(size, Box::new(move |output| base_backup::write(&socket, user, major, output)))
            .await?)
    }

    /// Returns where the backup's log begins and ends.
    async fn run_pg_basebackup(
        &self,
        session: &Session,
        size: u64,
        upload: &mut Upload,
    ) -> Result<[PgLsn; 2]> {
        let mut command = self.layout.command("pg_basebackup");
        command.args([
            "--host",
            SOCKET_DIR,
            "--port",
            &PORT.to_string(),
            "--username",
            self.layout.agent(),
            "--no-password",
        ]);
        command.args([
            "--pgdata=-",
            "--format=tar",
            "--wal-method=fetch",
            "--checkpoint=fast",
            "--no-manifest",
            "--verbose",
        ]);
        // Then the data is neither copied through two more processes, nor read and compressed by turns.
        let compresses = "SELECT 'zstd' = ANY(enumvals) FROM pg_settings WHERE name = 'wal_compression' AND vartype = 'enum'";
        let compresses = session.column::<bool>(compresses, &[]).await? == [true];
        command.args(
            ["--compress=server-zstd:level=1,workers=2", "--progress"].into_iter().filter(|_| compresses),
        );
        let ((sender, points), meter) = (mpsc::channel(), upload.meter());
        let sort = move |line: &str| {
            if let Some(progress) = super::rejoin::parse_progress(line) {
                meter(progress);
                return Line::Drop;
            }
            let point =
                line.split_once(" point: ").and_then(|it| it.1.split(' ').next()?.parse::<PgLsn>().ok());
            point.map_or(Line::Evidence, |point| sender.send(point).map_or(Line::Log, |()| Line::Log))
        };
        let (process, tar) = Process::printing(command, sort)?;
        let write: Writer<u64> = Box::new(|output| backup::copy(tar, output));
        if compresses {
            upload.write_zstd(write).await?
        } else {
            upload.write(size, write).await?
        };
        process.finish("").await?;

        let points: Vec<PgLsn> = crate::blocking(move || Ok(points.iter().collect())).await?;
        points
            .try_into()
            .map_err(|_| Error::Unexpected("pg_basebackup did not say where its log ends".into()))
    }
}

/// A standby's backup ends where it last wrote a page, which can be long before its last commit.
/// A checkpoint with nothing else to do moves that point up.
async fn catch_up(session: &Session) -> Result<()> {
    let replayed = "SELECT pg_last_wal_replay_lsn()::text WHERE pg_is_in_recovery()";
    let Some(replayed) = session.column::<String>(replayed, &[]).await?.pop() else { return Ok(()) };
    let is_behind =
        "SELECT pg_is_in_recovery() AND min_recovery_end_lsn < $1::pg_lsn FROM pg_control_recovery()";
    while session.value(is_behind, &[&replayed]).await? {
        session.execute_patiently("CHECKPOINT; SELECT pg_sleep(0.1)").await?;
    }
    Ok(())
}
