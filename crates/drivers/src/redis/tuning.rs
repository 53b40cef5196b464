//! How a running server takes new settings on.
//!
//! A second server, with no data and no port, reads them first. That finds what is wrong in the
//! engine's own words, and tells what a parameter that was removed goes back to.

use std::time::Duration;

use ballast_protocol::{ConfigStatus, Outstanding, member::Configuration};
use tokio::time::{sleep, timeout};

use super::{
    Error, Mode, Redis, Result,
    accounts::AGENT,
    client::{Client, DEADLINE},
    config::{self, FENCE, File, Values},
};
use crate::{
    Context, files,
    process::{Line, Process},
};

impl Redis {
    pub(super) fn has_drifted(&self, context: &Context) -> bool {
        match self.mode(context) {
            Mode::Sentinel => self.runtime.tuned != self.sentinel_values(&self.configuration, context),
            mode => {
                self.runtime.tuned != config::tuned(&self.configuration, context, mode)
                    || self.runtime.aligned != self.aligned(context)
            }
        }
    }

    pub(super) async fn align(&mut self, context: &Context) -> Result<()> {
        let wanted = self.aligned(context);
        let changed = wanted.iter().filter(|(name, value)| self.runtime.aligned.get(*name) != Some(*value));
        let words: Vec<&str> = changed.flat_map(|(name, value)| [name.as_str(), value]).collect();
        if !words.is_empty() {
            self.client().await?.tell(&[&["CONFIG", "SET"], &words[..]].concat()).await?;
        }
        // A replica gives its address only when it connects.
        if words.iter().any(|it| it.starts_with("replica-announce-")) && !self.runtime.aligned.is_empty() {
            self.client().await?.tell(&["CLIENT", "KILL", "TYPE", "master"]).await?;
        }
        self.runtime.aligned = wanted;
        Ok(())
    }

    pub(super) async fn apply_settings(
        &mut self,
        configuration: &Configuration,
        context: &Context,
    ) -> Result<ConfigStatus> {
        let mode = self.mode(context);
        if mode == Mode::Sentinel {
            return self.configure_sentinel(configuration, context).await;
        }
        if configuration.tls != self.configuration.tls {
            // It reads the files again, though their names are the same.
            let files = config::tls_files();
            let words = files.iter().flat_map(|(name, value)| [name.as_str(), value]);
            self.client()
                .await?
                .tell(&["CONFIG", "SET"].into_iter().chain(words).collect::<Vec<_>>())
                .await?;
            self.configuration.tls.clone_from(&configuration.tls);
        }
        let wanted = config::tuned(configuration, context, mode);
        if wanted != self.runtime.tuned {
            let objection = match self.dry_run(&wanted).await? {
                Ok(target) => self.take_on(&target).await?,
                Err(objection) => Some(objection),
            };
            if let Some(objection) = objection {
                return Ok(ConfigStatus::Refused(objection));
            }
        }
        (self.configuration, self.runtime.tuned) = (configuration.clone(), wanted);
        self.align(context).await?;
        Ok(match self.runtime.outstanding.clone() {
            names if names.is_empty() => ConfigStatus::InForce,
            names => ConfigStatus::NeedsRestart(Outstanding { names, in_place: false }),
        })
    }

    /// The settings that change, as a server that started with `wanted` has them.
    async fn dry_run(&self, wanted: &Values) -> Result<std::result::Result<Values, String>> {
        let stage = self.layout.run.join("rehearsal");
        files::remove_tree(&stage)?;
        files::create_dir(&stage)?;
        let (path, socket) = (stage.join("redis.conf"), stage.join("redis.sock"));
        let mut file = File::default();
        file.modules(&self.layout.modules)
            .values(wanted)
            .line(["port", "0"])
            .line(["logfile", "/dev/stderr"]);
        file.path("dir", &stage).path("unixsocket", &socket);
        file.line(["user", AGENT, "on", "+@all", &format!(">{}", self.password.expose())]);
        files::write(&path, file.0)?;
        let mut understudy = Process::spawn(&mut self.layout.command(&path), |line| match line {
            _ if line.is_empty() || line.contains(" * ") || line.contains("WARNING") => Line::Drop,
            _ if line.starts_with("***") || line.starts_with("Reading the") => Line::Drop,
            _ => Line::Evidence,
        })?;
        let answer = async {
            loop {
                match Client::local(&socket, &self.password).await {
                    Ok(client) => return Some(client),
                    Err(_) if understudy.status().is_some() => return None,
                    Err(_) => sleep(Duration::from_millis(5)).await,
                }
            }
        };
        let Some(client) = timeout(DEADLINE, answer).await? else {
            let words = understudy.exit_report().await;
            return Ok(Err(words.split_once('\n').map_or(words.as_str(), |(_, said)| said).to_owned()));
        };
        let all = wanted.keys().chain(self.runtime.tuned.keys());
        let changed = all.filter(|name| {
            wanted.get(*name) != self.runtime.tuned.get(*name) && !FENCE.contains(&name.as_str())
        });
        Ok(Ok(read(&client, changed.chain(&self.runtime.outstanding)).await?))
    }

    /// Returns the server's objection, once it is back as it was.
    async fn take_on(&mut self, target: &Values) -> Result<Option<String>> {
        let client = self.client().await?;
        let before = read(&client, target.keys()).await?;
        let (mut outstanding, mut done) = (Vec::new(), Vec::new());
        for (name, value) in target.iter().filter(|(name, value)| before.get(*name) != Some(*value)) {
            match client.tell(&["CONFIG", "SET", name, value]).await {
                Ok(()) => done.extend(before.get_key_value(name)),
                Err(Error::Redis(refusal)) if refusal.code().is_some() => {
                    let words = refusal.detail().unwrap_or_default();
                    if words.contains("immutable") || words.contains("protected") {
                        outstanding.push(name.clone());
                        continue;
                    }
                    for (name, value) in done {
                        client.tell(&["CONFIG", "SET", name, value]).await?;
                    }
                    return Ok(Some(words.to_owned()));
                }
                Err(error) => return Err(error),
            }
        }
        // The log, which no longer grows, stays the file to load until there is a newer snapshot.
        if target.get("appendonly").is_some_and(|it| it == "no") {
            let _ = client.tell(&["BGSAVE", "SCHEDULE"]).await;
        }
        self.runtime.outstanding = outstanding;
        Ok(None)
    }
}

async fn read(client: &Client, names: impl Iterator<Item = &String>) -> Result<Values> {
    let names: Vec<&str> = names.map(String::as_str).collect();
    if names.is_empty() {
        Ok(Values::new())
    } else {
        client.ask(&[&["CONFIG", "GET"], &names[..]].concat()).await
    }
}
