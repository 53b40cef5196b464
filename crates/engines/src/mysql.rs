//! MySQL's versions, images, ports, Services and accounts.

use std::collections::BTreeMap;

use ballast_model::backup::Rules;
use ballast_model::{
    AccountDefinition, Definition, Engine, Port, Privilege, Release, Replication, Reserved, Role,
    ServiceDefinition, TlsRules, TlsScope, Topology, Unsupported, UserRules, Version,
};

use crate::{MIB, reserved, words};

pub const LOWER_CASE_TABLE_NAMES: &str = "lower_case_table_names";
/// It admits the agent and the other members even when clients are kept out.
pub const ADMIN_PORT: u16 = 3307;
const NAME: &str = "mysql";
const SOCKET_PATH: &str = "/var/run/mysqld";

/// The versions that KubeBlocks manifests name, and the long-term series of 9.
const PATCHES: [([u32; 2], &[u32]); 3] = [
    ([8, 0], &[33, 34, 35, 36, 37, 38, 39, 41, 44, 45, 46]),
    ([8, 4], &[0, 1, 2, 3, 7, 9, 10]),
    ([9, 7], &[1]),
];

const ACCOUNTS: [(&str, Privilege); 7] = [
    ("root", Privilege::Administer),
    ("kbadmin", Privilege::Administer),
    ("kbdataprotection", Privilege::Administer),
    ("kbprobe", Privilege::Monitor),
    ("kbmonitoring", Privilege::Monitor),
    ("kbreplicator", Privilege::Replicate),
    ("proxysql", Privilege::Monitor),
];

pub(crate) fn release(version @ [major, minor, patch]: [u32; 3]) -> Option<Release> {
    let series = match version {
        [8, 0, (33..)] | [8, 4, _] => format!("{NAME}-8.{minor}"),
        [9, ..] => format!("{NAME}-9"),
        _ => return None,
    };
    Some(Release {
        version: Version::new(&version),
        series,
        data_format: format!("MySQL {major}.{minor}"),
        registry: "docker.io".into(),
        image: format!("library/mysql:{major}.{minor}.{patch}"),
        is_opt_in: major == 9,
        ..Release::default()
    })
}

/// Options that a series no longer has. A server that is given one does not start.
const REMOVED_OPTIONS: [([u32; 2], &str); 2] = [
    (
        [8, 4],
        "abort_slave_event_count avoid_temporal_upgrade binlog_transaction_dependency_tracking \
         character_set_client_handshake skip_character_set_client_handshake default_authentication_plugin \
         disconnect_slave_event_count expire_logs_days language log_bin_use_v1_row_events new no_dd_upgrade old \
         old_style_user_limits show_old_temporals slave_rows_search_algorithms ssl skip_ssl \
         transaction_write_set_extraction",
    ),
    (
        [9, 0],
        "innodb_log_file_size innodb_log_files_in_group innodb_undo_tablespaces mysql_native_password \
         mysql_native_password_proxy_users replica_parallel_type slave_parallel_type temptable_use_mmap",
    ),
];

pub fn has_removed(version: &Version, option: &str) -> bool {
    let option = option.to_lowercase().replace('-', "_");
    let mut removals = REMOVED_OPTIONS.iter().filter(|(since, _)| *version >= Version::new(since));
    removals.any(|(_, names)| names.split_whitespace().any(|it| it == option))
}

/// MySQL opens the data of its own series and of the one before.
pub fn can_upgrade(from: &Release, to: &Release) -> bool {
    from.version < to.version && (from.version >= Version::new(&[8, 4]) || to.version < Version::new(&[9]))
}

/// The driver refuses their other spellings, such as with dashes.
fn reserved_parameters() -> Vec<Reserved> {
    let (on, off) = ("on 1 true", "off 0 false");
    let replication = "replication and failover rest on it";
    vec![
        reserved("rpl_semi_sync_*", "", "Ballast picks the synchronous replicas; set durability instead"),
        reserved(
            "sync_binlog sync_relay_log innodb_flush_log_at_trx_commit",
            "1",
            "no acknowledged write may be lost",
        ),
        reserved("innodb_force_recovery", "0", "no acknowledged write may be lost"),
        reserved("binlog_error_action", "abort_server", "no acknowledged write may be lost"),
        reserved("binlog_format", "row", "replicas must have the primary's data"),
        reserved(
            "replicate_* binlog_do_db binlog_ignore_db replica_skip_errors slave_skip_errors replica_exec_mode \
             slave_exec_mode sql_replica_skip_counter sql_slave_skip_counter init_replica init_slave",
            "",
            "replicas must have the primary's data",
        ),
        reserved(
            "gtid_mode enforce_gtid_consistency log_replica_updates log_slave_updates binlog_order_commits \
             replica_preserve_commit_order slave_preserve_commit_order skip_replica_start skip_slave_start \
             relay_log_purge",
            on,
            replication,
        ),
        reserved(
            "relay_log_recovery binlog_encryption replication_sender_observe_commit_only \
             replica_compressed_protocol slave_compressed_protocol",
            off,
            replication,
        ),
        reserved(
            "server_id server_id_bits log_bin log_bin_index relay_log relay_log_index report_* gtid_purged \
             replica_net_timeout slave_net_timeout master_info_* relay_log_info_* group_replication_* \
             clone_valid_donor_list",
            "",
            replication,
        ),
        reserved(
            "read_only super_read_only offline_mode transaction_read_only innodb_read_only",
            "",
            "it follows the member's role",
        ),
        reserved("port", "3306", "Services and the other members expect it"),
        reserved("bind_address", "*", "Services and the other members expect it"),
        reserved("skip_name_resolve", on, "a login may not wait for DNS"),
        reserved(
            "admin_* socket skip_networking skip_grant_tables require_secure_transport mysqlx* \
             caching_sha2_password_*",
            "",
            "the agent and the other members have to be able to connect",
        ),
        reserved(
            "datadir basedir tmpdir pid_file init_file secure_file_priv plugin_dir plugin_load plugin_load_add \
             early_plugin_load persisted_globals_load defaults_* innodb_data_home_dir innodb_log_group_home_dir \
             innodb_undo_directory user chroot daemonize initialize* upgrade help version validate_config",
            "",
            "the agent lays out the server's files and starts it",
        ),
        reserved("performance_schema_show_processlist", off, "the agent has to see every session"),
        reserved("log_error log_error_services", "", "status quotes the server's log"),
    ]
}

pub fn definition() -> Definition {
    let releases = PATCHES
        .into_iter()
        .flat_map(|([major, minor], all)| all.iter().filter_map(move |it| release([major, minor, *it])));
    Definition {
        name: NAME.into(),
        engine: Engine::Mysql,
        releases: releases.collect(),
        replication: Replication::Appointed { can_be_synchronous: true },
        can_refuse_writes: true,
        role_names: ["primary".into(), "secondary".into()],

        can_undo_upgrade: false,

        is_internal: false,
        tls: TlsRules {
            by_default: Some(TlsScope::All),
            own_parameters: words("ssl skip_ssl ssl_cert"),
            version_parameters: words("tls_version"),
            can_be_switched: true,
            ..TlsRules::default()
        },
        users: Some(UserRules {
            trims_names: true,
            has_slots: false,
            longest_user: 32,
            longest_database: 64,
            flags: words("superuser createdb createrole replication login nologin"),
            reserved_prefixes: words("ballast_ bl_ mysql."),
        }),
        pooler: None,
        access_parameter: None,
        bootstrap_parameters: words(LOWER_CASE_TABLE_NAMES),
        can_move_in: false,
        backup: Some(Rules {
            log: Some(crate::method("binlog", "archive-binlog")),
            ..crate::full_backups("clone", "xtrabackup xtrabackup-inc volume-snapshot mydumper")
        }),
        container: NAME.into(),
        ports: vec![Port::new(NAME, 3306)],
        replication_port: Some(ADMIN_PORT),
        exporter: Some(Port::new("http-metrics", 9104)),
        uri_scheme: NAME.into(),
        default_database: String::new(),
        data_volume: "data".into(),
        data_path: "/var/lib/mysql".into(),
        extra_volumes: Vec::new(),
        scratch_paths: vec![SOCKET_PATH.into()],
        termination_grace_seconds: None,
        user_id: 999,
        min_memory_bytes: 384 * MIB,
        min_storage_bytes: 1024 * MIB,
        max_replicas: 16,
        services: vec![
            ServiceDefinition { suffix: String::new(), role: Some(Role::Primary) },
            ServiceDefinition { suffix: "ro".into(), role: Some(Role::Secondary) },
        ],
        optional_services: Vec::new(),
        announced_services: Vec::new(),
        known_as_env: None,
        accounts: ACCOUNTS.map(|(name, privilege)| AccountDefinition { name: name.into(), privilege }).into(),
        env: BTreeMap::from([
            // The agent keeps an option file with root's password there.
            ("MYSQL_HOME".into(), SOCKET_PATH.into()),
            ("MYSQL_HISTFILE".into(), "/tmp/mysql_history".into()),
        ]),
        inert_env: BTreeMap::new(),
        refused_env: BTreeMap::new(),
        reserved_parameters: reserved_parameters(),
        config_file: "my.cnf".into(),
        client: words("mysql"),
    }
}

pub fn topologies() -> Vec<Topology> {
    let components = BTreeMap::from([(NAME.into(), NAME.into())]);
    vec![Topology { engine: NAME.into(), name: "semisync".into(), components, ..Topology::default() }]
}

pub fn unsupported() -> Vec<Unsupported> {
    let refused = |what: &str, topologies, series, hint: &str| Unsupported {
        engine: NAME.into(),
        topologies: words(topologies),
        series: words(series),
        what: what.into(),
        instead: format!("use the topology semisync (componentDef mysql-8.0 or mysql-8.4), {hint}"),
    };
    vec![
        refused("Group Replication", "mgr mgr-proxysql", "mysql-mgr", "which also loses no commit"),
        refused("Orchestrator", "orc orc-proxysql", "mysql-orc orchestrator", "where Ballast fails over"),
        refused(
            "ProxySQL",
            "semisync-proxysql",
            "proxysql",
            "whose Services lead to the primary and replicas",
        ),
    ]
}
