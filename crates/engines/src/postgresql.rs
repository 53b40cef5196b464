//! PostgreSQL's versions, images, ports, Services and accounts.

use std::collections::BTreeMap;

use ballast_model::backup::Rules;
use ballast_model::{
    AccountDefinition, Definition, Engine, Flag, Port, Privilege, Release, Replication, Reserved, Role,
    ServiceDefinition, TlsRules, TlsScope, Topology, UserRules, Version,
};

use crate::{MIB, reserved, words};

const NAME: &str = "postgresql";
/// The lines of `pg_hba.conf` that are for clients.
pub const ACCESS_PARAMETER: &str = "pg_hba";
/// The role with which members reach each other's servers.
pub const REPLICATOR: &str = "ballast_replicator";
pub(crate) const MODE_ENV: &str = "PG_MODE";
const DATA_PATH: &str = "/home/postgres/pgdata";
const SOCKET_PATH: &str = "/var/run/postgresql";

/// The versions that KubeBlocks manifests name. Their third part is not PostgreSQL's.
const VERSIONS: [[u32; 3]; 16] = [
    [13, 23, 0],
    [14, 7, 2],
    [14, 8, 0],
    [14, 18, 0],
    [14, 23, 0],
    [15, 7, 0],
    [15, 13, 0],
    [15, 18, 0],
    [16, 4, 0],
    [16, 9, 0],
    [16, 14, 0],
    [17, 5, 0],
    [17, 10, 0],
    [18, 1, 0],
    [18, 4, 0],
    [19, 0, 0],
];

const ACCOUNTS: [(&str, Privilege); 6] = [
    ("postgres", Privilege::Administer),
    ("kbadmin", Privilege::Administer),
    ("kbdataprotection", Privilege::Administer),
    ("kbprobe", Privilege::Monitor),
    ("kbmonitoring", Privilege::Monitor),
    ("kbreplicator", Privilege::Replicate),
];

const PATRONI_STORE_ENV: [&str; 6] =
    ["DCS_ENABLE_KUBERNETES_API", "ETCD_HOST", "ETCD_HOSTS", "ETCD3_HOST", "ETCD3_HOSTS", "ZOOKEEPER_HOSTS"];

pub(crate) fn release(version @ [major, minor, _]: [u32; 3]) -> Option<Release> {
    // Another C library may sort text differently and so break indexes. A bare tag's moves, so it is pinned.
    let debian = match (major, minor) {
        (13, 0..=4) => "buster",
        (13, 5..=10) | (14, 0..=8) | (15, 0..=2) => "bullseye",
        (13..=18, _) => "bookworm",
        (19, _) => "trixie",
        _ => return None,
    };
    Some(Release {
        version: Version::new(&version),
        series: format!("{NAME}-{major}"),
        data_format: format!("PostgreSQL {major} on Debian {debian}"),
        distribution: Some(debian),
        registry: "docker.io".into(),
        image: format!("library/postgres:{major}.{minor}-{debian}"),
        // Spilo's libraries need a C library at least as new as that of Debian 12.
        extensions_image: crate::extensions::spilo(major).filter(|_| debian == "bookworm"),
        is_opt_in: major == 19,
        is_past_end_of_life: major == 13,
        ..Release::default()
    })
}

fn reserved_parameters() -> Vec<Reserved> {
    vec![
        reserved(
            "synchronous_standby_names",
            "",
            "Ballast picks the synchronous replicas; set durability instead",
        ),
        Reserved {
            stronger: words("remote_apply"),
            ..reserved(
                "synchronous_commit",
                "on true",
                "no acknowledged write may be lost; set durability instead",
            )
        },
        reserved("fsync full_page_writes", "on true", "without it a power cut corrupts the data"),
        reserved("hot_standby", "on true", "the agent has to connect to replicas"),
        reserved("wal_level", "logical", "replication rests on it"),
        reserved("restart_after_crash", "off false", "only the agent may start a server"),
        reserved(
            "archive_mode",
            "off false",
            "the agent archives the log itself, once spec.backup.pitrEnabled is set",
        ),
        reserved(
            "archive_command archive_library archive_cleanup_command restore_command",
            "",
            "the agent archives the log itself, once spec.backup.pitrEnabled is set",
        ),
        reserved(
            "primary_conninfo primary_slot_name promote_trigger_file recovery_target* recovery_end_command \
             recovery_min_apply_delay max_wal_senders max_replication_slots",
            "",
            "replication and failover rest on it",
        ),
        reserved("port", "5432", "Services and the other members expect it"),
        reserved("listen_addresses", "*", "Services and the other members expect it"),
        reserved("unix_socket_* superuser_reserved_connections", "", "the agent has to be able to connect"),
        reserved(
            "data_directory config_file hba_file ident_file external_pid_file include include_dir include_if_exists",
            "",
            "the agent writes the server's files",
        ),
        reserved("logging_collector", "off false", "status quotes the server's log"),
        reserved("log_destination", "stderr", "status quotes the server's log"),
        reserved(
            "log_line_prefix lc_messages",
            "",
            "the agent tells the server's own log lines from those that hold users' data",
        ),
    ]
}

pub fn definition() -> Definition {
    let needs_no_store = "Ballast runs no Patroni, and needs no etcd or ZooKeeper";
    Definition {
        name: NAME.into(),
        engine: Engine::Postgresql,
        releases: VERSIONS.into_iter().filter_map(release).collect(),
        replication: Replication::Appointed { can_be_synchronous: true },
        can_refuse_writes: true,
        role_names: ["primary".into(), "secondary".into()],

        can_undo_upgrade: true,

        is_internal: false,
        tls: TlsRules {
            by_default: Some(TlsScope::All),
            own_parameters: words("ssl_cert_file"),
            can_be_switched: true,
            ..TlsRules::default()
        },
        users: Some(UserRules {
            trims_names: false,
            has_slots: true,
            longest_user: 63,
            longest_database: 63,
            flags: Flag::ALL.into_iter().flat_map(|it| [it.spelled(true), it.spelled(false)]).collect(),
            reserved_prefixes: words("ballast_ pg_"),
        }),
        pooler: Some(Engine::PgBouncer.name().into()),
        access_parameter: Some(ACCESS_PARAMETER.into()),
        bootstrap_parameters: Vec::new(),
        can_move_in: true,
        backup: Some(Rules {
            full: crate::method(
                "pg_basebackup",
                "pg-basebackup wal-g wal-g-incremental volume-snapshot pgdump pgdumpall",
            ),
            log: Some(crate::method("wal", "archive-wal wal-g-archive")),
            continues_log: true,
        }),
        container: NAME.into(),
        ports: vec![Port::new("tcp-postgresql", 5432)],
        replication_port: None,
        exporter: Some(Port::new("http-metrics", 9187)),
        uri_scheme: NAME.into(),
        default_database: "postgres".into(),
        data_volume: "data".into(),
        data_path: DATA_PATH.into(),
        extra_volumes: Vec::new(),
        scratch_paths: vec![SOCKET_PATH.into()],
        termination_grace_seconds: None,
        user_id: 999,
        min_memory_bytes: 128 * MIB,
        min_storage_bytes: 256 * MIB,
        max_replicas: 16,
        services: vec![
            ServiceDefinition { suffix: NAME.into(), role: Some(Role::Primary) },
            ServiceDefinition { suffix: "ro".into(), role: Some(Role::Secondary) },
        ],
        optional_services: Vec::new(),
        announced_services: Vec::new(),
        known_as_env: None,
        accounts: ACCOUNTS.map(|(name, privilege)| AccountDefinition { name: name.into(), privilege }).into(),
        env: BTreeMap::from([
            ("PGDATA".into(), format!("{DATA_PATH}/pgroot/data")),
            ("PGUSER".into(), "postgres".into()),
            ("PGHOST".into(), SOCKET_PATH.into()),
        ]),
        reserved_parameters: reserved_parameters(),
        config_file: "postgresql.conf".into(),
        client: vec!["psql".into()],
        refused_env: BTreeMap::from([(MODE_ENV.into(), "standby clusters are not supported".into())]),
        inert_env: PATRONI_STORE_ENV.map(|name| (name.to_owned(), needs_no_store.to_owned())).into(),
    }
}

/// The same engine under the names that Zalando's operator gives its parts.
pub fn for_zalando() -> Definition {
    let accounts = [("postgres", Privilege::Administer), ("standby", Privilege::Replicate)];
    Definition {
        name: "postgresql-zalando".into(),
        is_internal: true,
        container: "postgres".into(),
        ports: vec![Port::new(NAME, 5432)],
        data_volume: "pgdata".into(),
        accounts: accounts.map(|(name, privilege)| AccountDefinition { name: name.into(), privilege }).into(),
        ..definition()
    }
}

pub fn topologies() -> Vec<Topology> {
    let topology = |name: &str| Topology {
        engine: NAME.into(),
        name: name.into(),
        components: BTreeMap::from([(NAME.into(), NAME.into())]),
        ..Topology::default()
    };
    vec![topology("replication"), topology("standalone")]
}
