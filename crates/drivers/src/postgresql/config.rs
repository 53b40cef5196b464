//! The text of the configuration files.

use std::{fmt::Write, net::IpAddr, path::Path};

use ballast_member::{Acks, Upstream};
use ballast_model::{Epoch, Incarnation, Password};

use super::{
    accounts::{AGENT, REPLICATOR},
    layout::{Layout, PORT, SOCKET_DIR},
};
use crate::Environment;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const ASSUMED_MEMORY: u64 = 512 * MIB;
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
pub fn conninfo(address: IpAddr) -> String {
    format!(
        "hostaddr={address} port={PORT} user={REPLICATOR} dbname=postgres connect_timeout=10 \
         keepalives_idle=5 keepalives_interval=5 tcp_user_timeout=30000"
    )
}

pub fn passfile(password: &Password) -> String {
    format!("*:*:*:{REPLICATOR}:{}\n", password.expose().replace('\\', r"\\").replace(':', r"\:"))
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

    pub fn main(&self, environment: &Environment, layout: &Layout) -> String {
        let me = &environment.incarnation;
        let upstream = self.upstream.as_ref().map(|upstream| {
            let (name, passfile) = (follower_name(upstream.epoch, me), layout.passfile());
            format!("{} application_name={name} passfile={}", conninfo(upstream.address), passfile.display())
        });
        let role = [
            ("synchronous_standby_names", self.standby_names()),
            ("primary_conninfo", upstream.unwrap_or_default()),
            ("primary_slot_name", slot_name(me)),
        ];
        let all = DEFAULTS
            .map(|(name, value)| (name, value.to_owned()))
            .into_iter()
            .chain(sized(environment))
            .chain(role);
        all.fold(
            "# Written by Ballast's agent. Edits are overwritten.\n".to_owned(),
            |mut text, (name, value)| {
                let _ = writeln!(text, "{name} = '{}'", value.replace('\\', r"\\").replace('\'', "''"));
                text
            },
        )
    }

    /// The socket is in the pod's own memory, so reaching it takes the right to exec there.
    pub fn hba(&self) -> String {
        let (local, remote) = if self.open { ("all", "all") } else { (AGENT, REPLICATOR) };
        format!(
            "local all {local} trust\nhost all {remote} all scram-sha-256\nhost replication {remote} all scram-sha-256\n"
        )
    }
}

const DEFAULTS: [(&str, &str); 15] = [
    ("superuser_reserved_connections", "5"),
    ("password_encryption", "scram-sha-256"),
    ("wal_compression", "on"),
    // After a crash or a copy: one call for the volume, not one for each file.
    ("recovery_init_sync_method", "syncfs"),
    ("wal_sender_timeout", "15s"),
    ("wal_receiver_timeout", "15s"),
    // The default of 5 s would be most of a failover.
    ("wal_retrieve_retry_interval", "100ms"),
    // A container is offered the node's huge pages, and is killed when it touches one.
    ("huge_pages", "off"),
    ("tcp_keepalives_idle", "60"),
    ("tcp_keepalives_interval", "10"),
    ("log_line_prefix", "%m [%p] %q%u@%d "),
    ("log_timezone", "UTC"),
    ("timezone", "UTC"),
    ("lc_messages", "C"),
    ("default_text_search_config", "pg_catalog.english"),
];

/// Recovery fails without these, if there are logical slots or prepared transactions.
pub const FOR_RECOVERY: [&str; 3] =
    ["wal_level=logical", "max_replication_slots=40", "max_prepared_transactions=100"];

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
        // A standby may not have less of these than its primary, so they are the same on every member.
        "max_connections=200".into(),
        "max_wal_senders=40".into(),
        "max_worker_processes=16".into(),
        "max_locks_per_transaction=128".into(),
        "fsync=on".into(),
        "full_page_writes=on".into(),
        // A restart that the agent did not order would open with nobody's leave.
        "restart_after_crash=off".into(),
    ]
    .into_iter()
    .chain(FOR_RECOVERY.map(String::from))
    .collect()
}

fn sized(environment: &Environment) -> [(&'static str, String); 8] {
    let (memory, disk) = (environment.memory_bytes.unwrap_or(ASSUMED_MEMORY), environment.volume_bytes);
    [
        ("shared_buffers", memory / 4),
        ("effective_cache_size", memory / 4 * 3),
        ("maintenance_work_mem", (memory / 16).min(GIB)),
        ("work_mem", (memory / 256).clamp(MIB, 64 * MIB)),
        ("min_wal_size", (disk / 50).clamp(32 * MIB, GIB)),
        ("max_wal_size", (disk / 8).clamp(32 * MIB, 8 * GIB)),
        // A new primary has no slots yet for the members that are behind it.
        ("wal_keep_size", (disk / 20).min(GIB)),
        // A member that stays away is copied afresh, and does not fill the primary's disk.
        ("max_slot_wal_keep_size", disk / 4),
    ]
    .map(|(name, bytes)| (name, format!("{}MB", bytes / MIB)))
}

/// `postgresql.auto.conf` without the settings that are the agent's.
pub fn without_role_settings(text: &str) -> String {
    let name = |line: &str| {
        line.split(['=', ' ', '\t']).find(|word| !word.is_empty()).unwrap_or_default().to_lowercase()
    };
    text.split_inclusive('\n').filter(|line| !ROLE_SETTINGS.contains(&name(line).as_str())).collect()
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
    fn memory_and_log_sizes_follow_the_limits() {
        let environment = Environment {
            volume: "/v".into(),
            incarnation: "a1".into(),
            memory_bytes: Some(2 * GIB),
            volume_bytes: 20 * GIB,
        };
        let sizes = std::collections::BTreeMap::from(sized(&environment));
        assert_eq!(sizes["shared_buffers"], "512MB");
        assert_eq!(sizes["max_slot_wal_keep_size"], "5120MB");
    }

    #[test]
    fn alter_system_keeps_everything_but_the_role_settings() {
        let text = "# note\nwork_mem = '9MB'\nSynchronous_Standby_Names = ''\n  primary_conninfo='x'\n";
        assert_eq!(without_role_settings(text), "# note\nwork_mem = '9MB'\n");
    }
}
