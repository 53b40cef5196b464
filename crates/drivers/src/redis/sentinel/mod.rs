//! A Sentinel. It knows members only by address and never forgets one, so the agent keeps it up to
//! date as pods come and go. It never touches the epochs: a real failover outranks whatever it does.

pub mod view;

use std::{fs, io, time::Duration};

use ballast_model::TlsDigests;
use ballast_protocol::{
    ConfigStatus, Contact, Outstanding,
    elected::{
        Launch, Peer,
        redis::{
            Address, Membership, Reply, SentinelView, node_id,
            sentinel::{Remediation, addresses, expected_primary, quorum, remediation},
        },
    },
    member::{CERTIFICATES, Configuration, Health},
};
use tokio::time::Instant;

use super::{
    Error, Redis, Result,
    accounts::PEER,
    config::{self, File, Values},
    layout::SENTINEL_PORT,
    liveness::{self, PATIENCE},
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
pub struct SentinelState {
    /// What only a restart changes.
    started_as: Option<Identity>,
    reset_at: Option<Instant>,
    certified: Option<TlsDigests>,
}

#[derive(Clone, PartialEq)]
struct Identity {
    name: String,
    address: Address,
    passwords: [ballast_model::Password; 2],
}

fn identity(membership: Membership) -> Option<Identity> {
    let (own, watched) = (&membership.address_book.own, membership.address_book.linked.first()?);
    let passwords = [own.password.clone(), watched.password.clone()];
    Some(Identity { name: watched.known_as.clone(), address: membership.address()?, passwords })
}

fn watched_at<'a>(address: &Address, membership: Membership<'a>) -> Option<&'a Contact> {
    membership.address_book.linked.first()?.members.values().find(|contact| address.is_of(contact))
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

fn describe(file: &mut File, membership: Membership, identity: &Identity, saved: &Saved, primary: &Address) {
    let (name, own) = (identity.name.as_str(), &membership.address_book.own);
    let mut line = |words: &[&str]| _ = file.line(["sentinel"].into_iter().chain(words.iter().copied()));
    line(&["myid", &node_id(membership.me)]);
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
    for replica in membership.address_book.linked.iter().flat_map(addresses).filter(|it| it != primary) {
        line(&["known-replica", name, &replica.host, &replica.port.to_string()]);
    }
    for other in own.members.values().filter(|it| it.incarnation != *membership.me) {
        if let Some(at) = &other.endpoint {
            line(&["known-sentinel", name, &at.host, &at.port().to_string(), &node_id(&other.incarnation)]);
        }
    }
}

impl Redis {
    pub(super) async fn launch_sentinel(
        &mut self,
        membership: Membership<'_>,
        context: &Context,
    ) -> Result<Launch> {
        let waiting = || Ok(Launch::Waiting("the group that it is to watch has no primary yet".into()));
        let Some((identity, watched)) = identity(membership).zip(membership.address_book.linked.first())
        else {
            return waiting();
        };
        self.kill().await?;
        let path = self.layout.data.join("sentinel.conf");
        let saved = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Saved::default(),
            bytes => Saved::parse(&String::from_utf8_lossy(&bytes.map_err(files::naming(&path))?)),
        };
        let (remotes, password) = (&self.remotes, &watched.password);
        let primary = match (saved.primary.clone(), expected_primary(watched)) {
            (Some(known), Some(now)) if remotes.is_same_primary(&known, &now, password).await => Some(now),
            (Some(known), _) if remotes.is_primary(&known, password).await => Some(known),
            (known, now) => now.or(known),
        };
        let Some(primary) = primary else { return waiting() };
        let mut file = self.common_file(SENTINEL_PORT);
        describe(&mut file, membership, &identity, &saved, &primary);
        self.note(|saved_state| saved_state.has_data = true)?;
        files::write(&path, file.0)?;
        self.spawn(&path, &["--sentinel"], context)?;
        self.runtime.sentinel_state.started_as = Some(identity);
        self.runtime.sentinel_state.certified.clone_from(&context.configuration.tls);
        Ok(Launch::Started)
    }

    async fn review(&mut self, membership: Membership<'_>) -> Result<(SentinelView, Option<Remediation>)> {
        let started_as = self.runtime.sentinel_state.started_as.clone();
        let view = view::ask(&self.client().await?, &self.watched_name()).await?;
        let Some(watched) = membership.address_book.linked.first() else { return Ok((view, None)) };
        let may_reset = self.runtime.sentinel_state.reset_at.is_none_or(|at| at.elapsed() > BETWEEN_RESETS);
        let remediation = match remediation(&view, membership, watched, may_reset) {
            _ if identity(membership).is_some_and(|it| Some(it) != started_as) => Some(Remediation::Restart),
            Some(Remediation::Repoint(to)) if !self.remotes.is_primary(&to, &watched.password).await => None,
            Some(Remediation::Rename(to))
                if !self.remotes.is_same_primary(&view.primary, &to, &watched.password).await =>
            {
                None
            }
            remediation => remediation,
        };
        Ok((view, remediation))
    }

    fn watched_name(&self) -> String {
        self.runtime.sentinel_state.started_as.as_ref().map(|it| it.name.clone()).unwrap_or_default()
    }

    /// Sentinel cannot tell a busy primary from a dead one, so it is quick to give up only on one that the agent finds gone.
    /// This is part of a probe and not a remediation, so that a group fails over while it is paused too.
    async fn set_down_after(&mut self, view: &SentinelView, membership: Membership<'_>) -> Result<()> {
        if view.is_failing_over || config::parameters(&self.configuration).contains_key(DOWN_AFTER) {
            return Ok(());
        }
        let is_gone = match view.reply {
            Reply::AsPrimary => false,
            Reply::AsReplica => true,
            Reply::Pending => liveness::is_gone(watched_at(&view.primary, membership)).await,
        };
        let quick = membership.assignment.suspect_after();
        let wanted = if is_gone { quick } else { quick.max(PATIENCE) }.as_millis();
        if wanted != u128::from(view.down_after_ms) {
            tracing::info!(is_gone, "setting {DOWN_AFTER} to {wanted}");
            let name = self.watched_name();
            self.client().await?.tell(&["SENTINEL", "SET", &name, DOWN_AFTER, &wanted.to_string()]).await?;
        }
        Ok(())
    }

    pub(super) async fn sentinel_health(&mut self, membership: Membership<'_>) -> Result<Health> {
        let (view, remediation) = self.review(membership).await?;
        self.set_down_after(&view, membership).await?;
        let is_known = |id: String| view.sentinels.iter().any(|it| it.id == id && it.is_up);
        let mut others =
            membership.address_book.own.members.iter().filter(|(_, it)| it.incarnation != *membership.me);
        let unheard = others.find(|(_, it)| !is_known(node_id(&it.incarnation))).map(|(name, _)| name);
        let has_ghost = view.sentinels.len() >= membership.address_book.own.members.len() && !view.is_down;
        let waits_for = match unheard {
            Some(name) => Some(format!("it does not hear the Sentinel {name}")),
            None => has_ghost.then(|| "it has yet to forget a Sentinel that has left".to_owned()),
        };
        let peer = Peer { is_working: !self.runtime.tuned.is_empty(), waits_for, ..Peer::default() };
        Ok(Health::Peer { peer, has_followers: false, needs_reconcile: remediation.is_some() })
    }

    pub(super) async fn reconcile_sentinel(
        &mut self,
        membership: Membership<'_>,
        context: &Context,
    ) -> Result<()> {
        let Some(remediation) = self.review(membership).await?.1 else { return Ok(()) };
        tracing::info!(?remediation, "reconciling");
        let (client, name) = (self.client().await?, self.watched_name());
        match remediation {
            // Any command for this would set the epoch back to zero.
            Remediation::Repoint(_) | Remediation::Rename(_) | Remediation::Restart => {
                self.launch_sentinel(membership, context).await?;
                self.loaded().await.map(drop)
            }
            Remediation::Forget => {
                self.runtime.sentinel_state.reset_at = Some(Instant::now());
                client.tell(&["SENTINEL", "RESET", "*"]).await
            }
            Remediation::SetQuorum(quorum) => {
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
    ) -> Result<ConfigStatus> {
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
                return Ok(ConfigStatus::Refused(refusal.detail().unwrap_or_default().to_owned()));
            }
            outcome => outcome?,
        }
        (self.configuration, self.runtime.tuned) = (configuration.clone(), wanted);
        // It has no command that would read them again.
        Ok(match configuration.tls == self.runtime.sentinel_state.certified {
            true => ConfigStatus::InForce,
            false => {
                ConfigStatus::NeedsRestart(Outstanding { names: vec![CERTIFICATES.into()], in_place: false })
            }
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
