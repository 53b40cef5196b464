use std::collections::BTreeMap;

use ballast_model::{
    AccountDefinition, Definition, Engine, Port, Privilege, Release, Role, ServiceDefinition, Topology,
    Version,
};

const NAME: &str = "postgresql";
const DATA_PATH: &str = "/home/postgres/pgdata";
const SOCKET_PATH: &str = "/var/run/postgresql";
const MIB: u64 = 1 << 20;

/// The versions that KubeBlocks manifests name. Their third part is not PostgreSQL's.
const VERSIONS: [[u32; 3]; 14] = [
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

fn release(version @ [major, minor, _]: [u32; 3]) -> Release {
    // Another C library may sort text differently and so break indexes. A bare tag's moves, so it is pinned.
    let debian = if (major, minor) < (14, 8) { "bullseye" } else { "bookworm" };
    Release {
        version: Version::new(&version),
        series: format!("{NAME}-{major}"),
        data_format: format!("PostgreSQL {major} on Debian {debian}"),
        registry: "docker.io".into(),
        image: format!("library/postgres:{major}.{minor}-{debian}"),
    }
}

pub fn definition() -> Definition {
    let needs_no_store = "Ballast runs no Patroni, and needs no etcd or ZooKeeper";
    Definition {
        name: NAME.into(),
        engine: Engine::Postgresql,
        releases: VERSIONS.map(release).into(),
        container: NAME.into(),
        ports: vec![Port { name: "tcp-postgresql".into(), number: 5432 }],
        uri_scheme: NAME.into(),
        default_database: "postgres".into(),
        data_volume: "data".into(),
        data_path: DATA_PATH.into(),
        scratch_paths: vec![SOCKET_PATH.into()],
        user_id: 999,
        min_memory_bytes: 128 * MIB,
        min_storage_bytes: 256 * MIB,
        max_replicas: 16,
        services: vec![
            ServiceDefinition { suffix: NAME.into(), role: Role::Primary },
            ServiceDefinition { suffix: "ro".into(), role: Role::Secondary },
        ],
        accounts: ACCOUNTS.map(|(name, privilege)| AccountDefinition { name: name.into(), privilege }).into(),
        env: BTreeMap::from([
            ("PGDATA".into(), format!("{DATA_PATH}/pgroot/data")),
            ("PGUSER".into(), "postgres".into()),
            ("PGHOST".into(), SOCKET_PATH.into()),
        ]),
        refused_env: BTreeMap::from([("PG_MODE".into(), "standby clusters are not supported".into())]),
        inert_env: PATRONI_STORE_ENV.map(|name| (name.to_owned(), needs_no_store.to_owned())).into(),
    }
}

pub fn topologies() -> Vec<Topology> {
    let topology = |name: &str| Topology {
        engine: NAME.into(),
        name: name.into(),
        components: BTreeMap::from([(NAME.into(), NAME.into())]),
    };
    vec![topology("replication"), topology("standalone")]
}
