//! A Sentinel. It knows members only by address and never forgets one, so the agent keeps it up to
//! date as pods come and go. It never touches the epochs: a real failover outranks whatever it does.

pub mod chores;
pub mod verdict;

use std::{fs, io, time::Duration};

use ballast_member::{CERTIFICATES, Configuration, Health, Outcome};
use ballast_model::{Contact, Outstanding, Peer, TlsStamp, Uptake};
use tokio::time::Instant;

use self::{
    chores::{Chore, addresses, chore, quorum, rightful},
    verdict::{Reply, Verdict},
};
use super::{
    Charter, Error, Redis, Result,
    accounts::PEER,
    client::Address,
    config::{self, File, Values},
    is_at,
    layout::SENTINEL_PORT,
    liveness::{self, PATIENCE},
    node_id,
};
use crate::{Context, files};

const DOWN_AFTER: &str = "down-after-milliseconds";
/// Time to find the members again, after it has been made to forget them all.
const BETWEEN_RESETS: Duration = Duration::from_secs(3);
/// By default it finds a new replica in 10 s, and does nothing for 30 s after it has been starved of CPU.
const PACE: [&str; 10] = [
    "INFO-PERIOD",
    "1000",
    "PING-PERIOD",
    "500",
    "ASK-PERIOD",
    "500",
    "PUBLISH-PERIOD",
    "1000",
    "TILT-PERIOD",
    "5000",
];

#[derive(Default)]
pub struct Post {
    /// What only a restart changes.
    started_as: Option<Identity>,
    reset_at: Option<Instant>,
    certified: Option<TlsStamp>,
}

#[derive(Clone, PartialEq)]
struct Identity {
    name: String,
    address: Address,
    passwords: [ballast_model::Password; 2],
}

fn identity(charter: Charter) -> Option<Identity> {
    let (own, watched) = (&charter.circle.own, charter.circle.linked.first()?);
    let passwords = [own.password.clone(), watched.password.clone()];
    Some(Identity { name: watched.known_as.clone(), address: charter.endpoint()?.into(), passwords })
}

fn watched_at<'a>(address: &Address, charter: Charter<'a>) -> Option<&'a Contact> {
    charter.circle.linked.first()?.members.values().find(|contact| is_at(address, contact))
}

/// What Sentinel has saved that must outlive it.
#[derive(Debug, Default, PartialEq)]
struct Saved {
    primary: Option<Address>,
    current_epoch: u64,
    config_epoch: u64,
    leader_epoch: u64,
}

impl Saved {
    fn parse(text: &str) -> Self {
        let mut saved = Self::default();
        for line in text.lines() {
            let words: Vec<&str> = line.split(' ').map(|word| word.trim_matches('"')).collect();
            let last = words.last().and_then(|it| it.parse().ok()).unwrap_or(0);
            match words[..] {
                ["sentinel", "monitor", .., host, port, _] => {
                    saved.primary = port.parse().ok().map(|port| Address { host: host.into(), port });
                }
                ["sentinel", "current-epoch", ..] => saved.current_epoch = last,
                ["sentinel", "config-epoch", ..] => saved.config_epoch = last,
                ["sentinel", "leader-epoch", ..] => saved.leader_epoch = last,
                _ => {}
            }
        }
        saved
    }
}

fn describe(file: &mut File, charter: Charter, identity: &Identity, saved: &Saved, primary: &Address) {
    let (name, own) = (identity.name.as_str(), &charter.circle.own);
    let mut line = |words: &[&str]| _ = file.line(["sentinel"].into_iter().chain(words.iter().copied()));
    line(&["myid", &node_id(charter.me)]);
    line(&["resolve-hostnames", "yes"]);
    line(&["announce-hostnames", "yes"]);
    line(&["announce-ip", &identity.address.host]);
    line(&["announce-port", &identity.address.port.to_string()]);
    line(&["sentinel-user", PEER]);
    line(&["sentinel-pass", identity.passwords[0].expose()]);
    line(&["monitor", name, &primary.host, &primary.port.to_string(), &quorum(own).to_string()]);
    line(&["auth-user", name, PEER]);
    line(&["auth-pass", name, identity.passwords[1].expose()]);
    line(&["current-epoch", &saved.current_epoch.to_string()]);
    line(&["config-epoch", name, &saved.config_epoch.to_string()]);
    line(&["leader-epoch", name, &saved.leader_epoch.to_string()]);
    for replica in charter.circle.linked.iter().flat_map(addresses).filter(|it| it != primary) {
        line(&["known-replica", name, &replica.host, &replica.port.to_string()]);
    }
    for other in own.members.values().filter(|it| it.incarnation != *charter.me) {
        if let Some(at) = &other.endpoint {
            line(&["known-sentinel", name, &at.host, &at.port().to_string(), &node_id(&other.incarnation)]);
        }
    }
}

impl Redis {
    pub(super) async fn launch_sentinel(
        &mut self,
        charter: Charter<'_>,
        context: &Context,
    ) -> Result<Outcome> {
        let waiting = || Ok(Outcome::Waiting("the group that it is to watch has no primary yet".into()));
        let Some((identity, watched)) = identity(charter).zip(charter.circle.linked.first()) else {
            return waiting();
        };
        self.kill().await?;
        let path = self.layout.data.join("sentinel.conf");
        let saved = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Saved::default(),
            bytes => Saved::parse(&String::from_utf8_lossy(&bytes.map_err(files::naming(&path))?)),
        };
        let (remotes, password) = (&self.remotes, &watched.password);
        let primary = match (saved.primary.clone(), rightful(watched)) {
            (Some(known), Some(now)) if remotes.is_same_primary(&known, &now, password).await => Some(now),
            (Some(known), _) if remotes.is_primary(&known, password).await => Some(known),
            (known, now) => now.or(known),
        };
        let Some(primary) = primary else { return waiting() };
        let mut file = self.common_file(SENTINEL_PORT);
        describe(&mut file, charter, &identity, &saved, &primary);
        self.note(|memo| memo.has_data = true)?;
        files::write(&path, file.0)?;
        self.spawn(&path, &["--sentinel"], context)?;
        self.life.post.started_as = Some(identity);
        self.life.post.certified.clone_from(&context.configuration.tls);
        Ok(Outcome::Done)
    }

    async fn review(&mut self, charter: Charter<'_>) -> Result<(Verdict, Option<Chore>)> {
        let started_as = self.life.post.started_as.clone();
        let verdict = Verdict::ask(&self.client().await?, &self.watched_name()).await?;
        let Some(watched) = charter.circle.linked.first() else { return Ok((verdict, None)) };
        let may_reset = self.life.post.reset_at.is_none_or(|at| at.elapsed() > BETWEEN_RESETS);
        let chore = match chore(&verdict, charter, watched, may_reset) {
            _ if identity(charter).is_some_and(|it| Some(it) != started_as) => Some(Chore::Restart),
            Some(Chore::Repoint(to)) if !self.remotes.is_primary(&to, &watched.password).await => None,
            Some(Chore::Rename(to))
                if !self.remotes.is_same_primary(&verdict.primary, &to, &watched.password).await =>
            {
                None
            }
            chore => chore,
        };
        Ok((verdict, chore))
    }

    fn watched_name(&self) -> String {
        self.life.post.started_as.as_ref().map(|it| it.name.clone()).unwrap_or_default()
    }

    /// Sentinel cannot tell a busy primary from a dead one, so it is quick to give up only on one that the agent finds gone.
    /// This is part of a probe and not a chore, so that a group fails over while it is paused too.
    async fn set_down_after(&mut self, verdict: &Verdict, charter: Charter<'_>) -> Result<()> {
        if verdict.is_failing_over || config::parameters(&self.configuration).contains_key(DOWN_AFTER) {
            return Ok(());
        }
        let is_gone = match verdict.reply {
            Reply::AsPrimary => false,
            Reply::AsReplica => true,
            Reply::Pending => liveness::is_gone(watched_at(&verdict.primary, charter)).await,
        };
        let quick = charter.assignment.suspect_after();
        let wanted = if is_gone { quick } else { quick.max(PATIENCE) }.as_millis();
        if wanted != u128::from(verdict.down_after_ms) {
            tracing::info!(is_gone, "setting {DOWN_AFTER} to {wanted}");
            let name = self.watched_name();
            self.client().await?.tell(&["SENTINEL", "SET", &name, DOWN_AFTER, &wanted.to_string()]).await?;
        }
        Ok(())
    }

    pub(super) async fn sentinel_health(&mut self, charter: Charter<'_>) -> Result<Health> {
        let (verdict, chore) = self.review(charter).await?;
        self.set_down_after(&verdict, charter).await?;
        let is_known = |id: String| verdict.sentinels.iter().any(|it| it.id == id && it.is_up);
        let mut others = charter.circle.own.members.iter().filter(|(_, it)| it.incarnation != *charter.me);
        let unheard = others.find(|(_, it)| !is_known(node_id(&it.incarnation))).map(|(name, _)| name);
        let has_ghost = verdict.sentinels.len() >= charter.circle.own.members.len() && !verdict.is_down;
        let waits_for = match unheard {
            Some(name) => Some(format!("it does not hear the Sentinel {name}")),
            None => has_ghost.then(|| "it has yet to forget a Sentinel that has left".to_owned()),
        };
        let peer = Peer { is_working: !self.life.tuned.is_empty(), waits_for, ..Peer::default() };
        Ok(Health::Peer { peer, has_followers: false, has_chores: chore.is_some() })
    }

    pub(super) async fn attend_sentinel(&mut self, charter: Charter<'_>, context: &Context) -> Result<()> {
        let Some(chore) = self.review(charter).await?.1 else { return Ok(()) };
        tracing::info!(?chore, "attending");
        let (client, name) = (self.client().await?, self.watched_name());
        match chore {
            // Any command for this would set the epoch back to zero.
            Chore::Repoint(_) | Chore::Rename(_) | Chore::Restart => {
                self.launch_sentinel(charter, context).await?;
                self.loaded().await.map(drop)
            }
            Chore::Forget => {
                self.life.post.reset_at = Some(Instant::now());
                client.tell(&["SENTINEL", "RESET", "*"]).await
            }
            Chore::SetQuorum(quorum) => {
                client.tell(&["SENTINEL", "SET", &name, "quorum", &quorum.to_string()]).await
            }
        }
    }

    pub(super) fn sentinel_values(&self, configuration: &Configuration, context: &Context) -> Values {
        let suspect_after = context.assignment.as_ref().map_or(0, |it| it.suspect_after_ms);
        // After a tie, Sentinels wait twice the timeout to vote again.
        let defaults = [
            ("failover-timeout", suspect_after / 2 * 3),
            ("parallel-syncs", 1),
            ("master-reboot-down-after-period", 0),
        ];
        let defaults = defaults.into_iter().map(|(name, value)| (name.to_owned(), value.to_string()));
        defaults.chain(config::parameters(configuration)).collect()
    }

    pub(super) async fn configure_sentinel(
        &mut self,
        configuration: &Configuration,
        context: &Context,
    ) -> Result<Uptake> {
        let (client, name) = (self.client().await?, self.watched_name());
        let set = async |values: &Values| {
            let pairs = values.iter().flat_map(|(name, value)| [name.as_str(), value]);
            client.tell(&["SENTINEL", "SET", &name].into_iter().chain(pairs).collect::<Vec<_>>()).await
        };
        client.tell(&[&["SENTINEL", "DEBUG"], &PACE[..]].concat()).await?;
        let wanted = self.sentinel_values(configuration, context);
        match set(&wanted).await {
            Err(Error::Redis(refusal)) if refusal.code().is_some() => {
                set(&self.sentinel_values(&self.configuration, context)).await?;
                return Ok(Uptake::Refused(refusal.detail().unwrap_or_default().to_owned()));
            }
            outcome => outcome?,
        }
        (self.configuration, self.life.tuned) = (configuration.clone(), wanted);
        // It has no command that would read them again.
        Ok(match configuration.tls == self.life.post.certified {
            true => Uptake::InForce,
            false => Uptake::NeedsRestart(Outstanding { names: vec![CERTIFICATES.into()], in_place: false }),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn epochs_are_read_from_the_agents_file_and_from_sentinels_own() {
        let text = "\"sentinel\" \"monitor\" \"shop\" \"fd00::2\" \"6379\" \"2\"\n\
                    sentinel config-epoch shop 4\nsentinel leader-epoch shop 5\nsentinel current-epoch 6\n";
        let primary = Some(Address { host: "fd00::2".into(), port: 6379 });
        assert_eq!(Saved::parse(text), Saved { primary, current_epoch: 6, config_epoch: 4, leader_epoch: 5 });
    }

    proptest::proptest! {
        #[test]
        fn a_saved_primary_is_found_under_any_name(name in "[ -~]{1,20}", port: u16, epoch: u64) {
            let saved = Saved::parse(&format!("sentinel monitor \"{name}\" fd00::1 {port} 2\nsentinel config-epoch \"{name}\" {epoch}\n"));
            assert_eq!((saved.primary, saved.config_epoch), (Some(Address { host: "fd00::1".into(), port }), epoch));
        }
    }
}
