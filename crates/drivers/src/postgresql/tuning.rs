//! The settings that follow the user's parameters and the pod's size, and how a running server takes them on.

use std::collections::BTreeMap;

use ballast_model::Sizes;
use ballast_protocol::{ConfigStatus, Outstanding, member::Configuration};
use tokio::time::timeout;
use tokio_postgres::error::SqlState;

use super::{
    Error, Postgresql, Result,
    control::Control,
    extensions::Preloaded,
    logical,
    session::{DEADLINE, Session},
};
use crate::{
    files,
    process::{Line, Process},
    tls,
};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const ASSUMED_MEMORY: u64 = 512 * MIB;

/// By names in lower case.
pub type Values = BTreeMap<String, String>;

/// A standby cannot run with less of these than its primary has. In the order of [`Control::capacities`].
pub const CAPACITIES: [(&str, u32); 4] = [
    ("max_connections", 200),
    ("max_worker_processes", 16),
    ("max_prepared_transactions", 100),
    ("max_locks_per_transaction", 128),
];

const DEFAULTS: [(&str, &str); 15] = [
    // An import takes one for each database.
    ("max_logical_replication_workers", "12"),
    ("superuser_reserved_connections", "5"),
    ("password_encryption", "scram-sha-256"),
    ("wal_compression", "on"),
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

fn sized(sizes: Sizes) -> [(&'static str, String); 8] {
    let (memory, disk) = (sizes.memory_bytes.unwrap_or(ASSUMED_MEMORY), sizes.volume_bytes);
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

/// Manifests often quote a value as the configuration file would.
fn unquoted(value: &str) -> String {
    let inner = value.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
    inner
        .filter(|inner| !inner.replace("''", "").contains('\''))
        .map_or(value.to_owned(), |inner| inner.replace("''", "'"))
}

/// `floors` are the primary's capacities, on a standby.
pub fn values(configuration: &Configuration, floors: Option<[u32; 4]>) -> Values {
    let defaults = DEFAULTS.map(|(name, value)| (name, value.to_owned())).into_iter();
    let defaults = defaults
        .chain(CAPACITIES.map(|(name, value)| (name, value.to_string())))
        .chain(sized(configuration.sizes));
    let mut values: Values = defaults.map(|(name, value)| (name.to_owned(), value)).collect();
    values
        .extend(configuration.parameters.iter().map(|(name, value)| (name.to_lowercase(), unquoted(value))));
    for ((name, _), floor) in CAPACITIES.into_iter().zip(floors.into_iter().flatten()) {
        if number(&values, name).is_some_and(|wanted| wanted < floor) {
            values.insert(name.into(), floor.to_string());
        }
    }
    if configuration.tls.is_some() {
        let files = [
            ("ssl", "on".to_owned()),
            ("ssl_cert_file", tls::pair()),
            ("ssl_key_file", tls::pair()),
            ("ssl_ca_file", tls::authorities().unwrap_or_default()),
        ];
        values.extend(files.map(|(name, value)| (name.to_owned(), value)));
    }
    if configuration.refuses_writes {
        values.insert("default_transaction_read_only".into(), "on".into());
    }
    values
}

fn number(values: &Values, name: &str) -> Option<u32> {
    values.get(name)?.trim().parse().ok()
}

impl Postgresql {
    pub(super) fn values(&self, configuration: &Configuration) -> Values {
        let control = self.settings.acks.is_none().then(|| Control::read(&self.layout.data).ok()).flatten();
        self.values_with(configuration, &self.preloaded, control.map(|control| control.capacities))
    }

    /// With those that depend on what this pod has installed.
    pub(super) fn values_with(
        &self,
        configuration: &Configuration,
        preloaded: &Preloaded,
        floors: Option<[u32; 4]>,
    ) -> Values {
        let mut values = values(configuration, floors);
        preloaded.add_to(&mut values);
        if self.layout.data_major().is_ok_and(|it| it >= 18) {
            // Earlier majors have as many as they have slots.
            values.entry("max_active_replication_origins".into()).or_insert("40".into());
        }
        if self.layout.has_syncfs() {
            // After a crash or a copy: one call for the volume, not one for each file.
            values.entry("recovery_init_sync_method".into()).or_insert("syncfs".into());
        }
        values
    }

    /// The primary's capacities have changed, or this server's role has, or the slots that it has to copy.
    pub(super) fn has_drifted(&self) -> bool {
        self.values(&self.configuration) != self.judged
            || self.logical.needs_restart() != self.logical.has_asked_for_restart
    }

    pub(super) async fn apply_settings(&mut self, configuration: &Configuration) -> Result<ConfigStatus> {
        let wanted = self.values(configuration);
        let mut suspects: Vec<String> = configuration.parameters.keys().map(|it| it.to_lowercase()).collect();
        suspects.retain(|name| !self.is_read_back || wanted.get(name) != self.judged.get(name));
        if wanted != self.judged || !suspects.is_empty() || configuration.tls != self.configuration.tls {
            if let Some(objection) = self.check(&wanted).await? {
                return Ok(ConfigStatus::Refused(objection));
            }
            self.check_upgrade_again();
            let last_good = std::mem::replace(&mut self.configuration, configuration.clone());
            self.reload(self.settings.clone()).await?;
            let objection = if suspects.is_empty() { None } else { self.read_back(&suspects).await? };
            if let Some(objection) = objection {
                self.is_read_back = true;
                self.configuration = last_good;
                self.reload(self.settings.clone()).await?;
                return Ok(ConfigStatus::Refused(objection));
            }
        }
        (self.configuration, self.judged, self.is_read_back) = (configuration.clone(), wanted, true);
        self.config_status().await
    }

    /// The server's own program reads a draft of the file.
    async fn check(&self, values: &Values) -> Result<Option<String>> {
        let draft = self.layout.config.join("draft.conf");
        files::write(&draft, self.settings.main(values, &self.environment.incarnation, &self.layout))?;
        let mut postgres = self.layout.command("postgres");
        postgres
            .args(["-C", "port", "-D"])
            .arg(&self.layout.data)
            .arg(format!("--config_file={}", draft.display()));
        let outcome =
            timeout(DEADLINE, Process::spawn(&mut postgres, |_| Line::Evidence)?.finish("")).await?;
        Ok(outcome.err().map(|words| objections(&words.to_string())))
    }

    /// Some values are wrong only for a running server, and some only for a new session.
    async fn read_back(&mut self, names: &[String]) -> Result<Option<String>> {
        match Session::local(self.layout.agent()).await {
            Err(Error::Sql(error))
                if error.code().is_some_and(|code| {
                    ![SqlState::TOO_MANY_CONNECTIONS, SqlState::CANNOT_CONNECT_NOW].contains(code)
                }) =>
            {
                return Ok(Some(format!("no session can start: {}", Error::Sql(error))));
            }
            _ => {}
        }
        let errors = "SELECT concat_ws(': ', file.name, file.error) FROM pg_file_settings file \
                      LEFT JOIN pg_settings known ON lower(known.name) = lower(file.name) \
                      WHERE file.error IS NOT NULL AND known.context IS DISTINCT FROM 'postmaster' \
            AND lower(file.name) = ANY (string_to_array($1, ' ')) \
            UNION ALL SELECT 'pg_hba: ' || error FROM pg_hba_file_rules WHERE error IS NOT NULL";
        let errors: Vec<String> = self.session().await?.column(errors, &[&names.join(" ")]).await?;
        Ok((!errors.is_empty()).then(|| errors.join("\n")))
    }

    async fn config_status(&mut self) -> Result<ConfigStatus> {
        let mut names = Vec::new();
        if self.judged != self.booted {
            names = self
                .session()
                .await?
                .column("SELECT lower(name) FROM pg_settings WHERE pending_restart", &[])
                .await?;
            // What somebody has changed with ALTER SYSTEM is theirs to restart for.
            names.retain(|name: &String| self.judged.get(name) != self.booted.get(name));
        }
        self.logical.has_asked_for_restart = self.logical.needs_restart();
        names.extend(self.logical.has_asked_for_restart.then(|| logical::COPIES.to_owned()));
        let in_place =
            CAPACITIES.iter().any(|(name, _)| number(&self.judged, name) < number(&self.booted, name));
        Ok(match () {
            () if !names.is_empty() => ConfigStatus::NeedsRestart(Outstanding { names, in_place }),
            () if self.judged != self.values_with(&self.configuration, &self.preloaded, None) => {
                ConfigStatus::AwaitsPrimary
            }
            () => ConfigStatus::InForce,
        })
    }
}

/// The lines that say what is wrong, without their times and the draft's name.
fn objections(words: &str) -> String {
    let messages = words.lines().filter_map(|line| Some(line.split_once(":  ")?.1));
    let kept = messages
        .filter(|it| !it.starts_with("configuration file"))
        .map(|it| it.split(" in file \"").next().unwrap_or(it));
    Some(kept.collect::<Vec<_>>().join("\n")).filter(|it| !it.is_empty()).unwrap_or(words.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(parameters: &[(&str, &str)]) -> Configuration {
        Configuration {
            parameters: parameters.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect(),
            sizes: Sizes { memory_bytes: Some(2 * GIB), volume_bytes: 20 * GIB },
            refuses_writes: false,
            tls: None,
        }
    }

    #[test]
    fn memory_and_log_sizes_follow_the_limits_unless_the_user_sets_them() {
        let values = values(&with(&[("Work_Mem", "'9MB'")]), None);
        assert_eq!(
            [&values["shared_buffers"], &values["max_slot_wal_keep_size"], &values["work_mem"]],
            ["512MB", "5120MB", "9MB"]
        );
    }

    #[test]
    fn a_standby_never_has_less_capacity_than_its_primary() {
        let values = values(
            &with(&[("max_connections", "50"), ("max_worker_processes", "32")]),
            Some([200, 16, 100, 128]),
        );
        assert_eq!([&values["max_connections"], &values["max_worker_processes"]], ["200", "32"]);
    }

    #[test]
    fn only_a_value_that_is_one_quoted_whole_loses_its_quotes() {
        assert_eq!(["'a b'", "'it''s'", "'a', 'b'", "'"].map(unquoted), ["a b", "it's", "'a', 'b'", "'"]);
    }
}
