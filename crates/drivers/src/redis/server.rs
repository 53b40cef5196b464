//! Starting, looking at and stopping the server's process.

use std::{io, path::Path, time::Duration};

use ballast_model::{Code, Engine, Epoch};
use ballast_protocol::{
    LastPrimacy,
    elected::redis::{Address, Info, watched::RoleConfig},
    member::{Health, Probe, Shutdown},
};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Error, Mode, Redis, Result, Runtime,
    accounts::provisioning,
    client::{Client, DEADLINE},
    config,
    liveness::Heard,
};
use crate::{
    Context, Server, files,
    process::{self, Line, Process},
};

/// For the replicas to catch up. A save gets this long again whenever it has advanced.
const SHUTDOWN: Duration = Duration::from_secs(25);
/// A primary that was just elected may have writes before its replicas are back, and any of them may be elected next.
const REATTACH: Duration = Duration::from_secs(3);
const LONGEST_SAVE: Duration = Duration::from_secs(3600);
const BETWEEN_TRIES: Duration = Duration::from_millis(500);
const GLANCE: Duration = Duration::from_millis(5);

impl Redis {
    pub(super) fn create_data(&mut self, context: &Context) -> io::Result<()> {
        let last_primacy = match self.mode(context) {
            Mode::Sentinel => None,
            mode => Some(LastPrimacy { term: u64::from(mode == Mode::Appointed), stopped_cleanly: true }),
        };
        self.note(|saved_state| {
            (saved_state.has_data, saved_state.epoch, saved_state.last_primacy) =
                (true, Epoch(1), last_primacy)
        })
    }

    pub(super) async fn start(
        &mut self,
        primary: Option<&Address>,
        role_config: RoleConfig,
        context: &Context,
    ) -> Result<()> {
        self.kill().await?;
        let mode = self.mode(context);
        self.configuration = context.configuration.clone();
        self.runtime.role_config = role_config;
        self.runtime.aligned = self.aligned(context);
        self.runtime.tuned = config::tuned(&self.configuration, context, mode);
        self.runtime.saved_at = self.layout.saved_at();
        let has_files = self.runtime.saved_at.is_some() || self.layout.data.join("appendonlydir").exists();
        if has_files {
            self.runtime
                .tuned
                .insert("appendonly".into(), if self.saved_state.loads_log { "yes" } else { "no" }.into());
        }
        let loads_log = self.runtime.tuned.get("appendonly").is_some_and(|it| it.eq_ignore_ascii_case("yes"));
        self.note(|saved_state| {
            (saved_state.loads_log, saved_state.final_offset) = (loads_log, 0);
            saved_state.last_primacy = saved_state.last_primacy.filter(|_| primary.is_none());
        })?;
        let mut file = self.server_file(mode);
        primary.inspect(|it| _ = file.line(["replicaof", &it.host, &it.port.to_string()]));
        let path = self.layout.run.join("redis.conf");
        files::write(&path, file.0)?;
        Ok(self.spawn(&path, &[], context)?)
    }

    pub(super) fn spawn(&mut self, config: &Path, arguments: &[&str], context: &Context) -> io::Result<()> {
        (self.runtime.rules, self.runtime.listed) = (self.write_users(context)?, None);
        self.runtime.server =
            Some(Process::spawn(self.layout.command(config).args(arguments), sort_log_line)?);
        Ok(())
    }

    /// Call it before the server can take a write.
    pub(super) fn note_primacy(&mut self, term: u64) -> io::Result<()> {
        self.note(|saved_state| {
            (saved_state.has_data, saved_state.last_primacy) =
                (true, Some(LastPrimacy { term, stopped_cleanly: false }))
        })
    }

    pub(super) async fn client(&mut self) -> Result<Client> {
        Ok(match &mut self.runtime.client {
            Some(client) => client.clone(),
            slot => slot.insert(Client::local(&self.layout.socket(), &self.password).await?).clone(),
        })
    }

    /// Sentinel ends every connection when it changes a server's role.
    pub(super) async fn info(&mut self) -> Result<Info> {
        let ask =
            async |it: &mut Self| it.client().await?.info().await.inspect_err(|_| it.runtime.client = None);
        let info = match ask(self).await {
            Err(Error::Redis(_) | Error::Io(_)) => ask(self).await,
            answer => answer,
        }?;
        self.runtime.heard = Heard::at(Instant::now());
        Ok(info)
    }

    pub(super) fn is_running(&mut self) -> bool {
        self.runtime.server.as_mut().is_some_and(|server| server.status().is_none())
    }

    /// There is no deadline while it answers: the data may be of any size.
    pub(super) async fn loaded(&mut self) -> Result<Info> {
        loop {
            if !self.is_running() {
                return Err(Error::Unexpected(self.bury().await));
            }
            match self.info().await {
                Ok(info) if !info.is_loading => return Ok(info),
                Err(error) if self.runtime.heard.is_overdue(Instant::now()) => return Err(error),
                _ => sleep(GLANCE).await,
            }
        }
    }

    pub(super) async fn look(&mut self, context: &Context) -> Probe {
        if !self.is_running() {
            return Health::Exited(self.bury().await).into();
        }
        let heard = self.runtime.heard;
        let probe = match self.try_probe(context).await {
            Err(error)
                if error.is_denial() && !context.is_paused() && self.regain_access(context).await.is_ok() =>
            {
                self.try_probe(context).await
            }
            probe => probe,
        };
        match probe {
            Ok(probe) => probe,
            Err(_) if !self.is_running() => Health::Exited(self.bury().await).into(),
            Err(error) => {
                let now = Instant::now();
                self.runtime.heard = if error.is_busy() { heard.busy_at(now) } else { heard };
                match self.runtime.heard.is_overdue(now) {
                    true => Health::Unresponsive(error.to_string()).into(),
                    false => Health::Starting.into(),
                }
            }
        }
    }

    async fn try_probe(&mut self, context: &Context) -> Result<Probe> {
        let info = self.info().await?;
        if info.is_loading {
            return Ok(Health::Starting.into());
        }
        self.note_progress(&info);
        let elected = context.assignment.as_ref().filter(|it| it.elected().is_some());
        self.runtime.successors = elected.map_or(0, |it| it.members.len().saturating_sub(1));
        let accounts_drifted = self.accounts_drifted(context).await?;
        let health = self.health(&info, context).await?;
        self.runtime.is_working = is_working(&health);
        self.offset.note(&info, self.runtime.is_working);
        let difference = self.share_users(&info, context);
        Ok(Probe {
            blockers: difference.map(|evidence| (Code::SettingsDiffer, evidence)).into_iter().collect(),
            provisioning: context.declared.as_deref().filter(|_| !accounts_drifted).map(provisioning),
            version: Some(info.version),
            drifted: self.has_drifted(context),
            accounts_drifted,
            ..health.into()
        })
    }

    pub(super) async fn stop_server(&mut self, shutdown: Shutdown) -> Result<()> {
        if shutdown == Shutdown::Clean && self.is_running() {
            let layout = self.layout.clone();
            let outcome = tokio::select! {
            outcome = self.shut_down() => outcome,
            () = stalled(|| layout.unfinished_bytes()) => Err(Error::Unexpected("it makes no progress".into())),
            };
            if let Err(error) = outcome {
                tracing::warn!(%error, "the server did not shut down cleanly, and is killed");
            }
        }
        self.kill().await
    }

    /// The server itself waits for its replicas to have everything.
    async fn shut_down(&mut self) -> Result<()> {
        let info = loop {
            match self.info().await {
                Err(error) if error.is_busy() || matches!(error, Error::Timeout(_)) => {
                    sleep(BETWEEN_TRIES).await
                }
                answer => break answer?,
            }
        };
        let client = self.client().await?.within(LONGEST_SAVE);
        if let Err(error) = client.tell(&["ACL", "SAVE"]).await {
            tracing::warn!(%error, "could not save the users");
        }
        let has_log = self.saved_state.loads_log && info.keeps_log;
        let saves = !has_log && !info.is_loading && self.engine != Engine::RedisSentinel;
        let offset = loop {
            if info.primary.is_none() && (!info.replicas.is_empty() || self.runtime.has_synced) {
                client.tell(&["CLIENT", "PAUSE", &SHUTDOWN.as_millis().to_string(), "WRITE"]).await?;
                let _ = timeout(REATTACH, until_followed(&client, self.runtime.successors.max(1))).await;
            }
            let last = client.info().await?;
            self.offset.note(&last, false);
            self.offset.flush().await;
            // It refuses while it writes its first append-only file. Otherwise it just hangs up.
            match client.tell(&["SHUTDOWN", if saves { "SAVE" } else { "NOSAVE" }]).await {
                Err(Error::Redis(refusal)) if refusal.code().is_some() => sleep(BETWEEN_TRIES).await,
                _ => break last.offset,
            }
        };
        self.exited().await;
        match self.runtime.server.as_mut().and_then(Process::status) {
            Some(status) if status.success() => Ok(self.note(|saved_state| {
                saved_state.loads_log &= !saves;
                saved_state.last_primacy = saved_state
                    .last_primacy
                    .map(|last_primacy| LastPrimacy { stopped_cleanly: true, ..last_primacy });
                saved_state.final_offset = saved_state.last_primacy.map_or(0, |_| offset);
            })?),
            _ => Err(Error::Unexpected(self.bury().await)),
        }
    }

    pub(super) async fn kill(&mut self) -> Result<()> {
        self.runtime = Runtime::default();
        Ok(timeout(DEADLINE, process::kill_all(&self.layout.program)).await??)
    }

    /// Clears up after a server that ended by itself, and says how it did.
    async fn bury(&mut self) -> String {
        let server = self.runtime.server.take();
        if let Err(error) = self.kill().await {
            tracing::warn!(%error, "the server's children have not all ended");
        }
        process::last_words(server).await
    }
}

fn is_working(health: &Health) -> bool {
    match health {
        Health::Primary { .. } => true,
        Health::Standby { streaming, .. } => *streaming,
        Health::Peer { peer, .. } => peer.is_working,
        Health::Exited(_) | Health::Starting | Health::Unresponsive(_) => false,
    }
}

async fn until_followed(client: &Client, replicas: usize) -> Result<()> {
    while client.info().await?.replicas.iter().filter(|replica| replica.is_online).count() < replicas {
        sleep(GLANCE).await;
    }
    Ok(())
}

/// A save that fails and begins again is no progress.
async fn stalled(mut unfinished_bytes: impl FnMut() -> u64) {
    // What a background save has written so far is no measure: the server drops that, and begins again.
    let mut most = 0;
    loop {
        sleep(SHUTDOWN).await;
        match unfinished_bytes() {
            bytes if bytes > most => most = bytes,
            _ => return,
        }
    }
}

/// Status may quote warnings and complaints about the file. A crash report holds users' commands.
fn sort_log_line(line: &str) -> Line {
    let is_warning = line.contains(" # ") && !line.contains("argv[") && !line.contains("WARNING");
    let is_about_file = !line.starts_with(|first: char| first.is_ascii_digit()) && !line.is_empty();
    match () {
        () if line.contains("masterauth") || line.contains("-pass") && line.starts_with(">>>") => Line::Drop,
        () if is_warning || (is_about_file && !line.contains(':') || line.starts_with(">>>")) => {
            Line::Evidence
        }
        () => Line::Log,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_save_is_awaited_while_it_grows_also_in_place_of_a_larger_one() {
        const MEGABYTE: u64 = 1 << 20;
        let (start, length) = (Instant::now(), 600);
        let bytes = || match start.elapsed().as_secs() {
            0 => 500 * MEGABYTE,
            second => second.min(length) * MEGABYTE,
        };
        stalled(bytes).await;
        assert!(start.elapsed().as_secs() > length);
    }
}
