//! Restoring: the data is replayed by a closed standby, which starts none of a primary's side effects.

use std::{
    fs,
    time::{Duration, Instant},
};

use ballast_backup::Download;
use tokio::time::sleep;
use tokio_postgres::types::PgLsn;

use super::{
    Error, Postgresql, Result, config::Settings, control::Control, server::is_passing, staging::Staging,
    tablespaces, tuning::CAPACITIES, wal::SEGMENT,
};
use crate::{Context, backup, blocking, process};

/// How much log may wait for the server, so that a long replay does not fill the volume.
const AHEAD: u64 = 4 * SEGMENT;
/// With many subtransactions open, a standby that is consistent still takes no connection.
const SILENT_STANDBY: Duration = Duration::from_secs(30);

impl Postgresql {
    pub(super) async fn restore_backup(&mut self, from: &Download, context: &Context) -> Result<()> {
        self.configuration = context.configuration.clone();
        // A segment that is recycled could take the place of one that is handed over.
        self.configuration.parameters.insert("wal_recycle".into(), "off".into());
        let outcome = self.replay_backup(from).await;
        self.kill().await?;
        outcome?;
        self.disown()?;
        self.note_restored_settings()?;
        self.mark_whole().await
    }

    async fn replay_backup(&mut self, from: &Download) -> Result<()> {
        self.clear_data().await?;
        let (layout, base, until) = (self.layout.clone(), from.manifest.log.to, from.until);
        let mut staging = from
            .read_full(move |stream| {
                backup::unpack(stream, &layout.data)?;
                tablespaces::place(&layout.data)?;
                Staging::begin(&layout, base, until)
            })
            .await?;
        let (found, runs) =
            (fs::read_to_string(self.layout.data.join("PG_VERSION"))?, self.layout.major().await?);
        if found.trim() != runs {
            return Err(Error::Unexpected(format!(
                "it is of PostgreSQL {}, and the image has {runs}",
                found.trim()
            )));
        }
        self.disown()?;
        for segment in &from.log {
            let range = segment.range;
            staging =
                from.read(&segment.parts, move |stream| staging.add(range, stream).map(|()| staging)).await?;
            if staging.is_complete {
                break;
            }
            if staging.end > base.offset + 2 * AHEAD {
                self.replay_to(staging.end - AHEAD).await?;
            }
        }
        let end = blocking(move || staging.finish()).await?;
        self.replay_to(end.offset).await?;
        self.shut_down(&[]).await;
        self.kill().await?;
        match self.locate().await? {
            reached if reached == end => Ok(()),
            reached => Err(Error::Unexpected(format!("the log ends at {reached:?}, and not at {end:?}"))),
        }
    }

    async fn replay_to(&mut self, offset: u64) -> Result<()> {
        let mut silent_since = Instant::now();
        loop {
            // The log may raise the primary's capacities, and a standby stands still until it has as much.
            if self.server.is_none() || self.has_drifted() {
                self.keep_capacities();
                self.start(Settings::default()).await?;
            }
            let answers = match self.answers_within(Duration::from_secs(1)).await {
                // One that takes no connections yet exits instead.
                Err(_) if self.server.is_none() && (self.has_drifted() || self.has_new_tablespace) => {
                    continue;
                }
                outcome => outcome?,
            };
            if !answers {
                if Control::read(&self.layout.data)?.is_partial {
                    silent_since = Instant::now();
                } else if silent_since.elapsed() > SILENT_STANDBY {
                    return Ok(());
                }
                continue;
            }
            let replayed =
                async { self.session().await?.value("SELECT pg_last_wal_replay_lsn()", &[]).await };
            let replayed: Option<PgLsn> = match replayed.await {
                // The server is ending, and the next turn finds out why.
                Err(error) if is_passing(&error) => None,
                outcome => outcome?,
            };
            if replayed >= Some(offset.into()) {
                return Ok(());
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// A restart replays the log from further back, where the capacities may have been higher than they are now.
    fn keep_capacities(&mut self) {
        let mut values = self.values(&self.configuration);
        values.retain(|name, _| CAPACITIES.iter().any(|it| it.0 == name));
        self.configuration.parameters.retain(|name, _| !values.contains_key(&name.to_lowercase()));
        self.configuration.parameters.extend(values);
    }

    pub(super) async fn check_data(&mut self) -> Result<String> {
        self.replay_to(0).await?;
        let session = self.session().await?;
        let databases: i64 =
            session.value("SELECT count(*) FROM pg_database WHERE NOT datistemplate", &[]).await?;
        let has_checksums: bool =
            session.value("SELECT current_setting('data_checksums')::bool", &[]).await?;
        self.shut_down(&[]).await;
        let mut command = self.layout.command("pg_checksums");
        command.args(["--check", "--pgdata"]).arg(&self.layout.data);
        let pages = if has_checksums {
            process::verdict(command).await?
        } else {
            "its pages have no checksums".into()
        };
        Ok(format!("databases: {databases}\n{pages}"))
    }
}
