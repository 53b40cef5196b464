//! Following a primary, and ceasing to.

use std::collections::BTreeSet;

use ballast_model::Position;
use ballast_protocol::appointed::Upstream;
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{sleep, timeout};
use tokio_postgres::types::PgLsn;

use super::{
    Postgresql, Result,
    config::{self, Settings},
    control::Control,
    session::{DEADLINE, POLL},
    slots::Primary,
    upstream::replication_password,
    wal,
};
use crate::{Context, blocking, files};

impl Postgresql {
    pub(super) async fn follow(&mut self, upstream: &Upstream, context: &Context) -> Result<()> {
        files::create_dir(&self.layout.config)?;
        files::write(&self.layout.passfile(), config::passfile(replication_password(context)?))?;
        let settings = Settings {
            upstream: Some(upstream.clone()),
            upstream_has_tls: context.primary_has_tls,
            open: self.settings.open,
            ..Settings::default()
        };
        if !self.is_running() || self.session().await.is_err() {
            self.kill().await?;
            // It follows all the same, and reports the slots that it lacks.
            if let Err(error) = self.copy_slots(upstream, context).await {
                tracing::warn!(%error, "could not copy the logical slots");
            }
            return self.start(settings).await;
        }
        self.reload(settings).await?;
        // It has slots if it was appointed and then passed over.
        if self.slots.is_empty() { Ok(()) } else { self.retain(&BTreeSet::new()).await }
    }

    /// The one that this standby follows.
    pub(super) fn primary(&self, context: &Context) -> Option<Primary> {
        let (address, password) =
            (self.settings.upstream.as_ref()?.address, context.replication_password.clone()?);
        Some(Primary { address, password, has_tls: context.primary_has_tls })
    }

    /// A reload is no fence. Without its password no new receiver can log in, and the old one is seen to end.
    pub(super) async fn detach(&mut self) -> Result<()> {
        self.provisioning = None;
        self.logical.stop();
        files::remove(&self.layout.passfile())?;
        self.reload(Settings { upstream: None, ..self.settings.clone() }).await?;
        let session = self.session().await?;
        let end_receivers = async {
            loop {
                let pids: Vec<i32> = session
                    .column("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walreceiver'", &[])
                    .await?;
                if pids.is_empty() {
                    return Ok(());
                }
                for pid in pids.into_iter().filter_map(Pid::from_raw) {
                    let _ = kill_process(pid, Signal::TERM);
                }
                sleep(POLL).await;
            }
        };
        timeout(DEADLINE, end_receivers).await?
    }

    pub(super) async fn locate(&mut self) -> Result<Position> {
        let replayed: Option<PgLsn> = match self.session.as_ref().filter(|session| !session.is_closed()) {
            Some(session) => session.value("SELECT pg_last_wal_replay_lsn()", &[]).await?,
            None => None,
        };
        let from = match replayed {
            Some(replayed) => replayed.into(),
            None => Control::read(&self.layout.data)?.checkpoint,
        };
        let folder = self.layout.wal.clone();
        let end = blocking(move || wal::end_of_log(&folder, from)).await?;
        if replayed.is_none() && end.offset == from {
            return Err(super::Error::Unexpected(format!(
                "the log lacks its checkpoint at {}",
                PgLsn::from(from)
            )));
        }
        Ok(end)
    }
}
