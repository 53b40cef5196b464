//! The text of the configuration files.

use std::{fmt::Write, net::IpAddr, path::Path};

use ballast_engines::postgresql::ACCESS_PARAMETER;
use ballast_model::{Epoch, Incarnation, Parameters, Password, Source};
use ballast_protocol::appointed::{Acks, Upstream};

use super::{
    accounts::{AGENT, REPLICATOR},
    layout::{Layout, PORT, SOCKET_DIR},
    tuning::{CAPACITIES, Values},
};
use crate::tls;

pub const SLOT_PREFIX: &str = "ballast_";

/// `ALTER SYSTEM` outranks the configuration file, so these are struck from its file.
const ROLE_SETTINGS: [&str; 4] =
    ["synchronous_standby_names", "primary_conninfo", "primary_slot_name", "recovery_min_apply_delay"];

/// The part of the configuration that follows the member's role.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// `None` on a standby.
    pub acks: Option<Acks>,
    pub upstream: Option<Upstream>,
    pub upstream_has_tls: bool,
    /// In a standby cluster.
    pub source: Option<Source>,
    pub open: bool,
}

/// A follower's name holds the epoch, so no earlier primary can count it by mistake.
pub fn follower_name(epoch: Epoch, follower: &Incarnation) -> String {
    format!("ballast_{epoch}_{follower}")
}

pub fn follower_of(name: &str, epoch: Epoch) -> Option<Incarnation> {
    name.strip_prefix(&follower_name(epoch, &"".into())).map(Incarnation::from)
}

pub fn slot_name(follower: &Incarnation) -> String {
    format!("{SLOT_PREFIX}{follower}")
}

/// With keepalives, so that a silent primary ends a copy instead of hanging it.
const PATIENCE: &str = "connect_timeout=10 keepalives_idle=5 keepalives_interval=5 tcp_user_timeout=30000";
/// `md5` takes SCRAM wherever a role has that, and keeps out no role that was made before it.
const USUAL_ACCESS: &str = "host all all all md5\nhost replication all all md5";

/// Members reach each other by address, so the name in a certificate is not checked.
pub fn conninfo(address: IpAddr, has_tls: bool) -> String {
    let security = match tls::authorities() {
        Some(file) if has_tls => format!(" sslmode=verify-ca sslrootcert={file}"),
        None if has_tls => " sslmode=require".to_owned(),
        _ => String::new(),
    };
    format!("hostaddr={address} port={PORT} user={REPLICATOR} dbname=postgres {PATIENCE}{security}")
}

/// As a value in a connection string.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'"))
}

pub fn source_conninfo(Source { host, port, user, .. }: &Source) -> String {
    format!("host={} port={port} user={} {PATIENCE}", quoted(host), quoted(user))
}

pub fn passfile(password: &Password) -> String {
    format!("*:*:*:*:{}\n", password.expose().replace('\\', r"\\").replace(':', r"\:"))
}

impl Settings {
    /// A standby carries a list that nobody matches, so that commits wait from the instant of its promotion.
    pub fn standby_names(&self) -> String {
        match &self.acks {
            Some(acks) if acks.copies == 0 => String::new(),
            Some(acks) if !acks.from.is_empty() => {
                let names: Vec<String> =
                    acks.from.iter().map(|follower| follower_name(acks.epoch, follower)).collect();
                format!("ANY {} ({})", acks.copies, names.join(", "))
            }
            _ => "ANY 1 (ballast_nobody)".to_owned(),
        }
    }

    pub fn main(&self, values: &Values, me: &Incarnation, layout: &Layout) -> String {
        let upstream = self.upstream.as_ref().map(|upstream| {
            let (name, passfile) = (follower_name(upstream.epoch, me), layout.passfile());
            format!(
                "{} application_name={name} passfile={}",
                conninfo(upstream.address, self.upstream_has_tls),
                passfile.display()
            )
        });
        let outside = self
            .source
            .as_ref()
            .map(|it| format!("{} passfile={}", source_conninfo(it), layout.passfile().display()));
        let slot = self.source.as_ref().map_or(slot_name(me), |it| it.slot.clone().unwrap_or_default());
        // Otherwise a source that refuses would be asked ten times a second.
        let pace = self.source.as_ref().map(|_| ("wal_retrieve_retry_interval", "2s".to_owned()));
        let role = [
            ("synchronous_standby_names", self.standby_names()),
            ("primary_conninfo", upstream.or(outside).unwrap_or_default()),
            ("primary_slot_name", slot),
        ];
        text(values, role.into_iter().chain(pace))
    }

    /// The socket is in the pod's own memory, so reaching it takes the right to exec there.
    /// A closed server has the clients' lines too, where nobody reaches them, so that it judges them.
    pub fn hba(&self, parameters: &Parameters, agent: &str) -> String {
        let own = format!(
            "local all,replication {AGENT},{agent} trust\nhost all,replication {REPLICATOR} all scram-sha-256\n"
        );
        let gate = if self.open {
            "local all all trust\n"
        } else {
            "local all,replication all reject\nhost all,replication all all reject\n"
        };
        format!("{own}{gate}{}\n", parameters.get(ACCESS_PARAMETER).map_or(USUAL_ACCESS, String::as_str))
    }
}

/// Of `postgresql.conf`.
pub fn text(values: &Values, more: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let mut text = "# Written by Ballast's agent. Edits are overwritten.\n".to_owned();
    let mut add = |name: &str, value: &str| {
        let escaped =
            value.replace('\\', r"\\").replace('\'', "''").replace('\n', r"\n").replace('\r', r"\r");
        let _ = writeln!(text, "{name} = '{escaped}'");
    };
    values.iter().filter(|(name, _)| *name != ACCESS_PARAMETER).for_each(|(name, value)| add(name, value));
    more.into_iter().for_each(|(name, value)| add(name, &value));
    text
}

pub const MAX_WAL_SENDERS: u32 = 40;
/// Recovery fails without the first two if there are logical slots, and a rewind without the last if there are no checksums.
pub const FOR_RECOVERY: [&str; 3] = ["wal_level=logical", "max_replication_slots=40", "wal_log_hints=on"];

/// What the agent rests on. The command line outranks even `ALTER SYSTEM`.
pub fn fixed(layout: &Layout) -> Vec<String> {
    let path = |name: &str, path: &Path| format!("{name}={}", path.display());
    [
        path("config_file", &layout.main_config()),
        path("hba_file", &layout.hba()),
        path("ident_file", &layout.data.join("pg_ident.conf")),
        path("unix_socket_directories", SOCKET_DIR.as_ref()),
        format!("port={PORT}"),
        "listen_addresses=*".into(),
        "hot_standby=on".into(),
        format!("max_wal_senders={MAX_WAL_SENDERS}"),
        "fsync=on".into(),
        "full_page_writes=on".into(),
        // A restart that the agent did not order would open with nobody's leave.
        "restart_after_crash=off".into(),
    ]
    .into_iter()
    .chain(FOR_RECOVERY.map(String::from))
    .collect()
}

/// `postgresql.auto.conf` without the settings that are the agent's or the spec's.
pub fn without_own_settings(text: &str, parameters: &Parameters) -> String {
    let own = || {
        ROLE_SETTINGS
            .into_iter()
            .chain(CAPACITIES.map(|(name, _)| name))
            .chain(parameters.keys().map(String::as_str))
    };
    without(text, |name| own().any(|own| own.eq_ignore_ascii_case(name)))
}

pub fn without(text: &str, is_struck: impl Fn(&str) -> bool) -> String {
    let is_kept = |line: &&str| {
        !is_struck(line.split(['=', ' ', '\t']).find(|word| !word.is_empty()).unwrap_or_default())
    };
    text.split_inclusive('\n').filter(is_kept).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leading(from: &[&str], copies: usize) -> Settings {
        let acks = Acks { epoch: Epoch(4), from: from.iter().map(|&it| it.into()).collect(), copies };
        Settings { acks: Some(acks), ..Settings::default() }
    }

    #[test]
    fn only_a_primary_that_is_to_wait_for_nobody_has_an_empty_list() {
        assert_eq!(leading(&[], 0).standby_names(), "");
        assert_eq!(leading(&["a1", "b2"], 1).standby_names(), "ANY 1 (ballast_4_a1, ballast_4_b2)");
        assert_eq!(leading(&[], 1).standby_names(), "ANY 1 (ballast_nobody)");
        assert_eq!(Settings::default().standby_names(), "ANY 1 (ballast_nobody)");
    }

    #[test]
    fn a_follower_of_another_epoch_is_not_recognised() {
        let name = follower_name(Epoch(14), &"a1".into());
        assert_eq!(follower_of(&name, Epoch(14)), Some("a1".into()));
        assert_eq!(follower_of(&name, Epoch(1)), None);
    }

    #[test]
    fn alter_system_keeps_everything_but_the_role_settings() {
        let text = "# note\nwork_mem = '9MB'\nSynchronous_Standby_Names = ''\n  primary_conninfo='x'\n";
        assert_eq!(without_own_settings(text, &Parameters::new()), "# note\nwork_mem = '9MB'\n");
    }
}
