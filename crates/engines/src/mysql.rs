use std::collections::BTreeMap;

use ballast_model::{
    AccountDefinition, Decider, Definition, Engine, Port, Privilege, Release, Role, ServiceDefinition,
    Topology, Unsupported, Version,
};

use crate::{MIB, words};

const NAME: &str = "mysql";
const SOCKET_PATH: &str = "/var/run/mysqld";

/// The patch versions of 8.0 and 8.4 that KubeBlocks manifests name.
const PATCHES: [(u32, &[u32]); 2] =
    [(0, &[33, 34, 35, 36, 37, 38, 39, 41, 44, 45, 46]), (4, &[0, 1, 2, 3, 7, 9, 10])];

const ACCOUNTS: [(&str, Privilege); 7] = [
    ("root", Privilege::Administer),
    ("kbadmin", Privilege::Administer),
    ("kbdataprotection", Privilege::Administer),
    ("kbprobe", Privilege::Monitor),
    ("kbmonitoring", Privilege::Monitor),
    ("kbreplicator", Privilege::Replicate),
    ("proxysql", Privilege::Monitor),
];

fn release(minor: u32, patch: u32) -> Release {
    Release {
        version: Version::new(&[8, minor, patch]),
        series: format!("{NAME}-8.{minor}"),
        data_format: format!("MySQL 8.{minor}"),
        registry: "docker.io".into(),
        image: format!("library/mysql:8.{minor}.{patch}"),
    }
}

pub fn definition() -> Definition {
    let releases = PATCHES.into_iter().flat_map(|(minor, all)| all.iter().map(move |it| release(minor, *it)));
    Definition {
        name: NAME.into(),
        engine: Engine::Mysql,
        releases: releases.collect(),
        decider: Decider::Ballast,
        watches: None,
        can_be_synchronous: true,
        shards: None,
        container: NAME.into(),
        ports: vec![Port { name: NAME.into(), number: 3306 }],
        uri_scheme: NAME.into(),
        default_database: String::new(),
        data_volume: "data".into(),
        data_path: "/var/lib/mysql".into(),
        scratch_paths: vec![SOCKET_PATH.into()],
        user_id: 999,
        min_memory_bytes: 384 * MIB,
        min_storage_bytes: 1024 * MIB,
        max_replicas: 16,
        services: vec![
            ServiceDefinition { suffix: String::new(), role: Some(Role::Primary) },
            ServiceDefinition { suffix: "ro".into(), role: Some(Role::Secondary) },
        ],
        announced_services: Vec::new(),
        known_as_env: None,
        accounts: ACCOUNTS.map(|(name, privilege)| AccountDefinition { name: name.into(), privilege }).into(),
        env: BTreeMap::new(),
        inert_env: BTreeMap::new(),
        refused_env: BTreeMap::new(),
        reserved_parameters: Vec::new(),
        config_file: "my.cnf".into(),
        client: words("mysql"),
    }
}

pub fn topologies() -> Vec<Topology> {
    let components = BTreeMap::from([(NAME.into(), NAME.into())]);
    vec![Topology { engine: NAME.into(), name: "semisync".into(), components }]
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
