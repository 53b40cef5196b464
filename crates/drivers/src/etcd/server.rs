//! Starting, checking and stopping the server.

use std::time::Duration;

use ballast_protocol::{
    ConfigStatus, Outstanding,
    elected::Launch,
    ensemble::Start,
    member::{CERTIFICATES, Configuration, Shutdown},
};
use rustix::process::Signal;
use tokio::{
    process::Command,
    time::{Instant, timeout},
};

use super::{Error, Etcd, Result, Runtime, flags, gateway::Gateway, token::SigningKey};
use crate::{
    Context, changed,
    entry::Place,
    files,
    process::{Line, Process},
};

/// Every acknowledged write is in the log, so a kill after this loses nothing.
const CLEAN_STOP: Duration = Duration::from_secs(15);
const CHECK: Duration = Duration::from_secs(20);

/// A bad flag is named on the first line, and pages of usage follow.
fn sort_lines() -> impl FnMut(&str) -> Line + Send {
    let mut is_past_cause = false;
    move |line| {
        is_past_cause |= line.starts_with("Usage:") || line.starts_with("goroutine ");
        match line {
            _ if is_past_cause => Line::Log,
            _ if line.starts_with(r#"{"level":"info""#)
                || line.starts_with(r#"{"level":"warn""#) && !line.contains("failed to verify flags") =>
            {
                Line::Log
            }
            _ => Line::Evidence,
        }
    }
}

impl Etcd {
    fn has_log(&self) -> Result<bool> {
        Ok(files::names_in(&self.data.join("member/wal"))?.iter().any(|name| name.ends_with(".wal")))
    }

    pub(super) fn start_server(&mut self, context: &Context) -> Result<Launch> {
        let Some(place @ Place { assignment, ensemble, entry, holder }) =
            Place::of(&self.incarnation, context)
        else {
            return Ok(Launch::Waiting("it is not on the member list".into()));
        };
        let Some(key) = context.replication_password.as_ref().map(SigningKey::derive) else {
            return Ok(Launch::Waiting("it has not been given a password".into()));
        };
        let Some(start) = self.entry.start(place, self.has_log()?) else {
            return Ok(Launch::DataLost);
        };
        if matches!(start, Start::Bootstrap | Start::Join) {
            files::remove_tree(&self.data)?;
            files::create_dir(&self.data)?;
            self.entry.note(Some(holder.join_token), false)?;
        }
        tracing::info!(?start, "launching");
        let settings = flags::settings(&context.configuration);
        let mut command = Command::new(&self.program);
        command.args(flags::spelled(&settings)).args(flags::certificates()).arg("--data-dir").arg(&self.data);
        command.args(flags::identity(&entry.name, &self.peer_domain, &assignment.lineage, ensemble, start));
        // A Component of the first release may have this variable, and etcd refuses it beside the flag.
        command.arg(key.install()?).env_remove("ETCD_AUTH_TOKEN");
        self.gateway = Gateway::new(Some(key));
        if let Some(bytes) =
            context.configuration.sizes.memory_bytes.filter(|_| std::env::var_os("GOMEMLIMIT").is_none())
        {
            // Go does not see the container's limit. The rest is for the database's pages.
            command.env("GOMEMLIMIT", (bytes / 3 * 2).to_string());
        }
        self.runtime = Some(Runtime {
            server: Process::spawn(&mut command, sort_lines())?,
            join_token: holder.join_token,
            settings,
            answered_at: None,
            trusts: context.configuration.tls.as_ref().map(|it| it.trusts.clone()),
            remediation: None,
            rests_until: Instant::now(),
            obstacle: None,
            wrote_under: None,
            root: None,
            has_told_of_key: false,
        });
        Ok(Launch::Started)
    }

    pub(super) async fn stop_server(&mut self, shutdown: Shutdown) {
        if let Some(Runtime { server, .. }) = &mut self.runtime {
            if shutdown == Shutdown::Clean {
                server.signal(Signal::TERM);
                let _ = timeout(CLEAN_STOP, server.wait()).await;
            }
            server.signal(Signal::KILL);
            server.wait().await;
        }
        self.runtime = None;
    }

    /// The agents' Secret was made anew. Members that start from now on would refuse this one's clients' tokens.
    pub(super) fn has_former_key(&self, context: &Context) -> bool {
        context.replication_password.as_ref().map(SigningKey::derive).as_ref() != self.gateway.key()
    }

    /// etcd reads every setting at its start only.
    pub(super) async fn check_settings(
        &mut self,
        wanted: &Configuration,
        context: &Context,
    ) -> Result<ConfigStatus> {
        let has_former_key = self.has_former_key(context);
        let Some(runtime) = &mut self.runtime else { return Ok(ConfigStatus::Pending) };
        runtime.has_told_of_key = has_former_key;
        let is_distrustful = wanted.tls.as_ref().map(|it| &it.trusts) != runtime.trusts.as_ref();
        // It may be cut off for that very reason, and would then never get its turn to restart.
        if is_distrustful && self.gateway.status().await.is_ok_and(|status| status.leader.is_none()) {
            self.stop_server(Shutdown::Immediate).await;
            return Ok(ConfigStatus::Pending);
        }
        let wanted = flags::settings(wanted);
        let mut names = changed(&wanted, &runtime.settings);
        names.extend(is_distrustful.then(|| CERTIFICATES.to_owned()));
        names.extend(has_former_key.then(|| "auth-token".to_owned()));
        if names.is_empty() {
            return Ok(ConfigStatus::InForce);
        }
        let mut check = Command::new(&self.program);
        let check =
            Process::spawn(check.args(flags::spelled(&wanted)).arg("--version"), sort_lines())?.finish("");
        let verdict =
            timeout(CHECK, check).await.map_err(|_| Error::Unanswered("etcd --version hangs".into()))?;
        Ok(match verdict {
            Ok(()) => ConfigStatus::NeedsRestart(Outstanding { names, in_place: false }),
            Err(refusal) => ConfigStatus::Refused(refusal.to_string()),
        })
    }
}
