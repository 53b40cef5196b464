//! The server's options: those that safety rests on, those that follow the pod's size, and the user's.

use std::{collections::BTreeMap, sync::LazyLock};

use ballast_engines::mysql::LOWER_CASE_TABLE_NAMES;
use ballast_model::{Definition, Engine, Parameters, Sizes};
use ballast_protocol::member::Configuration;

use super::query_log;
use crate::unquoted;

pub const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const ASSUMED_MEMORY: u64 = 512 * MIB;
/// What the server and the agent need besides the buffer pool, before any client connects.
const OVERHEAD: u64 = 320 * MIB;
const PERFORMANCE_SCHEMA_BYTES: u64 = 256 * MIB;
const PERFORMANCE_SCHEMA_FROM: u64 = 2 * GIB;
/// The server would read the rest of a longer line as another option.
const LONGEST_LINE: usize = 4000;

/// In milliseconds: 49 days, the most there is. Then it would go on without its replicas.
pub const ACK_TIMEOUT: u32 = u32::MAX;
pub const PLUGINS: &str = "--plugin-load-add=semisync_source.so;semisync_replica.so;mysql_clone.so";

/// Every server starts fenced. These are arguments, so nothing in the option file overrides them.
pub const FIXED: [&str; 21] = [
    PLUGINS,
    "--super-read-only=ON",
    "--offline-mode=ON",
    "--event-scheduler=OFF",
    "--skip-replica-start=ON",
    "--persisted-globals-load=OFF",
    "--gtid-mode=ON",
    "--enforce-gtid-consistency=ON",
    "--log-replica-updates=ON",
    "--replica-preserve-commit-order=ON",
    "--sync-binlog=1",
    "--innodb-flush-log-at-trx-commit=1",
    // A replica acknowledges what is in its relay log, so that has to outlive a power cut and a restart.
    "--sync-relay-log=1",
    "--relay-log-recovery=OFF",
    "--rpl-semi-sync-source-wait-point=AFTER_SYNC",
    "--replica-net-timeout=10",
    "--skip-name-resolve=ON",
    "--bind-address=*",
    "--loose-mysqlx=OFF",
    "--secure-file-priv=NULL",
    "--tmpdir=/tmp",
];

const DEFAULTS: [(&str, &str); 4] = [
    ("character_set_server", "utf8mb4"),
    ("event_scheduler", "ON"),
    // Otherwise only a superuser may create a trigger or a function, for fear of statements that the row format never logs.
    ("log_bin_trust_function_creators", "ON"),
    // MySQL's own, less NO_ENGINE_SUBSTITUTION, so that a table of a disabled engine is made with InnoDB and not refused.
    (
        "sql_mode",
        "ONLY_FULL_GROUP_BY,STRICT_TRANS_TABLES,NO_ZERO_IN_DATE,NO_ZERO_DATE,ERROR_FOR_DIVISION_BY_ZERO",
    ),
];

const DEFAULTS_AT_START: [(&str, &str); 4] = [
    // Otherwise 8.4 locks out the accounts that were made with it on 8.0. New accounts still get the default plugin.
    ("loose_mysql_native_password", "ON"),
    // Replicas of 8.0 then apply in parallel, as those of 8.4 always do.
    ("loose_binlog_transaction_dependency_tracking", "WRITESET"),
    // A synchronous replica syncs after each event.
    ("binlog_row_event_max_size", "1M"),
    // A clone leaves MyISAM tables empty. A restarted server logs the emptying of a MEMORY table, which is errant.
    ("disabled_storage_engines", "MyISAM,MEMORY"),
];

pub const PERFORMANCE_SCHEMA: &str = "performance_schema";
/// The agent needs the performance schema's list of sessions. With these at zero, that takes about 1 MiB and records nothing.
const PERFORMANCE_SCHEMA_SIZES: &str = "accounts_size digests_size error_size hosts_size users_size \
    events_stages_history_size events_stages_history_long_size events_statements_history_size \
    events_statements_history_long_size events_transactions_history_size events_transactions_history_long_size \
    events_waits_history_size events_waits_history_long_size max_cond_classes max_file_classes max_memory_classes \
    max_mutex_classes max_rwlock_classes max_socket_classes max_stage_classes max_statement_classes max_file_handles \
    max_metadata_locks max_prepared_statements_instances max_program_instances max_table_handles \
    max_table_instances max_digest_length max_sql_text_length session_connect_attrs_size";

/// By names in lower case, with underscores.
pub type Values = BTreeMap<String, String>;

fn memory(sizes: Sizes) -> u64 {
    sizes.memory_bytes.unwrap_or(ASSUMED_MEMORY)
}

pub fn is_small(sizes: Sizes) -> bool {
    memory(sizes) < PERFORMANCE_SCHEMA_FROM
}

pub fn log_file_bytes(sizes: Sizes) -> u64 {
    (sizes.volume_bytes / 64 / MIB).clamp(8, 256) * MIB
}

/// A running server follows these when the pod is resized.
fn sized(sizes: Sizes) -> [(&'static str, u64); 7] {
    let memory = memory(sizes);
    let overhead = OVERHEAD + if is_small(sizes) { 0 } else { PERFORMANCE_SCHEMA_BYTES };
    let whole = |bytes: u64, grain: u64| (bytes / grain).max(1) * grain;
    [
        ("innodb_buffer_pool_size", whole(memory.saturating_sub(overhead) / 10 * 7, 32 * MIB)),
        ("innodb_redo_log_capacity", whole((sizes.volume_bytes / 16).min(memory / 4).min(8 * GIB), 32 * MIB)),
        ("max_binlog_size", log_file_bytes(sizes)),
        ("max_connections", (memory / (4 * MIB)).clamp(100, 5000)),
        ("table_open_cache", (memory / MIB).clamp(400, 4000)),
        ("temptable_max_ram", whole((memory / 32).min(4 * GIB), MIB)),
        ("replica_pending_jobs_size_max", whole((memory / 32).min(GIB), MIB)),
    ]
}

/// These are not worth a restart, and wait for the next.
fn sized_at_start(sizes: Sizes) -> [(&'static str, u64); 3] {
    let is_large = memory(sizes) >= 16 * GIB;
    [
        ("innodb_log_buffer_size", if is_small(sizes) { 8 * MIB } else { 32 * MIB }),
        // The pool is rounded up to a multiple of their product.
        ("innodb_buffer_pool_chunk_size", if is_large { 128 * MIB } else { 32 * MIB }),
        ("innodb_buffer_pool_instances", if is_large { 8 } else { 1 }),
    ]
}

/// The one spelling of an option's many.
pub fn canonical(name: &str) -> String {
    let name = name.to_lowercase().replace('-', "_");
    match name.trim_start_matches("loose_") {
        "time_zone" => "default_time_zone".to_owned(),
        name => name.to_owned(),
    }
}

/// The operator refuses reserved parameters, but does not know all the ways to spell them.
pub fn objection_to(name: &str, value: &str) -> Option<String> {
    static DEFINITION: LazyLock<Option<Definition>> =
        LazyLock::new(|| ballast_engines::definitions().into_iter().find(|it| it.engine == Engine::Mysql));
    let mut stem = canonical(name);
    loop {
        if let Some(reserved) = DEFINITION.as_ref()?.reserved_parameter(&stem) {
            return Some(format!("Ballast sets {name} itself: {}", reserved.why));
        }
        match stem.split_once('_') {
            Some(("skip" | "enable" | "disable" | "maximum" | "loose", rest)) => stem = rest.to_owned(),
            _ => return (line(name, value).len() > LONGEST_LINE).then(|| format!("{name} is too long")),
        }
    }
}

pub fn objection(configuration: &Configuration) -> Option<String> {
    let pool = values(configuration).get("innodb_buffer_pool_size").and_then(|it| number(it));
    if pool.zip(configuration.sizes.memory_bytes).is_some_and(|(pool, limit)| pool >= limit) {
        return Some("innodb_buffer_pool_size is not below the memory limit".to_owned());
    }
    configuration.parameters.iter().find_map(|(name, value)| objection_to(name, value))
}

pub fn users(parameters: &Parameters) -> Values {
    let allowed = parameters.iter().filter(|(name, value)| objection_to(name, value).is_none());
    let values = allowed.map(|(name, value)| (canonical(name), unquoted(value).to_owned()));
    // The data decides that one.
    values.filter(|(name, _)| name != LOWER_CASE_TABLE_NAMES).collect()
}

pub fn values(configuration: &Configuration) -> Values {
    let defaults =
        DEFAULTS.into_iter().chain(query_log::FILES).map(|(name, value)| (name.to_owned(), value.to_owned()));
    let sized = sized(configuration.sizes).map(|(name, value)| (name.to_owned(), value.to_string()));
    defaults.chain(sized).chain(users(&configuration.parameters)).collect()
}

pub fn file(values: &Values, sizes: Sizes) -> String {
    let at_start = sized_at_start(sizes).map(|(name, value)| line(name, &value.to_string()));
    let lines = at_start.into_iter().chain(values.iter().map(|(name, value)| line(name, value)));
    let defaults = DEFAULTS_AT_START.map(|(name, value)| line(name, value)).concat();
    let instruments = values.get(PERFORMANCE_SCHEMA).and_then(|it| flag(it)).unwrap_or(!is_small(sizes));
    let idle = PERFORMANCE_SCHEMA_SIZES
        .split_whitespace()
        .map(|name| line(&format!("{PERFORMANCE_SCHEMA}_{name}"), "0"));
    let idle = idle.chain([line("performance_schema_instrument", "%=OFF")]).filter(|_| !instruments);
    format!("[mysqld]\n{defaults}{}{}", idle.chain(lines).collect::<String>(), line(PERFORMANCE_SCHEMA, "ON"))
}

pub fn flag(value: &str) -> Option<bool> {
    match value.to_lowercase().as_str() {
        "on" | "1" | "true" => Some(true),
        "off" | "0" | "false" => Some(false),
        _ => None,
    }
}

pub fn line(name: &str, value: &str) -> String {
    let escaped = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('\r', "\\r");
    format!("{name}=\"{escaped}\"\n")
}

/// As an option file has them, such as `64M`.
pub fn number(value: &str) -> Option<u64> {
    let unit = "KMGT".chars().position(|unit| value.to_ascii_uppercase().ends_with(unit));
    match unit {
        Some(power) => value[..value.len() - 1].parse::<u64>().ok()?.checked_mul(1 << (10 * (power + 1))),
        None => value.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(memory: u64, parameters: &[(&str, &str)]) -> Configuration {
        Configuration {
            parameters: parameters.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect(),
            sizes: Sizes { memory_bytes: Some(memory), volume_bytes: 20 * GIB },
            refuses_writes: false,
            tls: None,
        }
    }

    #[test]
    fn memory_follows_the_limit_unless_the_user_sets_it() {
        let pool = |it: Configuration| number(&values(&it)["innodb_buffer_pool_size"]).unwrap() / MIB;
        assert_eq!([384 * MIB, 512 * MIB, 8 * GIB].map(|memory| pool(with(memory, &[]))), [32, 128, 5312]);
        assert_eq!(pool(with(GIB, &[("Loose-InnoDB-buffer_pool_size", "'200m'")])), 200);
        assert!(objection(&with(GIB, &[("innodb_buffer_pool_size", "1G")])).is_some());
    }

    #[test]
    fn no_spelling_of_a_reserved_option_reaches_the_server() {
        for name in ["sync-binlog", "loose_replicate-do_db", "skip_log_bin", "disable-loose-log-bin"] {
            let configuration = with(GIB, &[(name, "1")]);
            assert!(
                objection(&configuration).is_some() && users(&configuration.parameters).is_empty(),
                "{name}"
            );
        }
        assert_eq!(objection(&with(GIB, &[("log_bin_trust_function_creators", "1")])), None);
    }

    #[test]
    fn every_fixed_option_is_reserved() {
        for option in FIXED.iter().filter(|it| !it.contains("event-scheduler")) {
            let name = option.trim_start_matches('-').split('=').next().unwrap();
            assert!(objection_to(name, "").is_some(), "{name}");
        }
    }

    #[test]
    fn a_value_stays_on_its_line() {
        assert_eq!(line("a", "x\"\nsync_binlog=0\\"), "a=\"x\\\"\\nsync_binlog=0\\\\\"\n");
        assert!(objection_to("init_connect", &"x".repeat(LONGEST_LINE)).is_some());
    }
}
