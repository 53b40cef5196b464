//! An engine as plain data. The planners read nothing else about it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use crate::{Replication, TlsRules, UserRules, Version};

/// Which driver an agent runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case", parse_err_ty = UnknownEngine, parse_err_fn = UnknownEngine::named)]
pub enum Engine {
    Postgresql,
    Mysql,
    Redis,
    RedisSentinel,
    RedisCluster,
    Etcd,
    #[strum(serialize = "zookeeper")]
    ZooKeeper,
    #[strum(serialize = "pgbouncer")]
    PgBouncer,
    /// It runs the actions that an add-on declares.
    #[default]
    Declared,
}

impl Engine {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("this agent has no driver for {0:?}")]
pub struct UnknownEngine(String);

impl UnknownEngine {
    fn named(name: &str) -> Self {
        Self(name.into())
    }
}

/// An add-on's is stored with each of its groups. What is skipped is for built-in engines only.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Definition {
    pub name: String,
    #[serde(skip)]
    pub engine: Engine,
    /// Those that a prefix of a version chooses from. A built-in engine also runs the others of the same series.
    pub releases: Vec<Release>,
    #[serde(flatten)]
    pub replication: Replication,
    /// Whether a server can refuse writes, and go on serving reads, when its volume is nearly full.
    #[serde(skip)]
    pub can_refuse_writes: bool,
    /// What labels call a primary and a secondary. They are empty if its members are equals.
    pub role_names: [String; 2],
    /// Whether a volume that a newer release has opened still opens under the one before.
    pub can_undo_upgrade: bool,
    /// Only lowering picks it. A `componentDef` cannot.
    #[serde(skip)]
    pub is_internal: bool,
    #[serde(skip)]
    pub tls: TlsRules,
    /// Absent if a manifest can declare no users or databases.
    #[serde(skip)]
    pub users: Option<UserRules>,
    /// The Definition of the pooler that it can have.
    #[serde(skip)]
    pub pooler: Option<String>,
    /// The parameter that says who may connect. Until it is accepted, nobody may.
    #[serde(skip)]
    pub access_parameter: Option<String>,
    /// The parameters that take effect only as the first data is created. In lower case, with underscores.
    #[serde(skip)]
    pub bootstrap_parameters: Vec<String>,
    #[serde(skip)]
    pub can_move_in: bool,
    /// Absent if it keeps nothing worth a backup.
    #[serde(skip)]
    pub backup: Option<crate::backup::Rules>,
    pub container: String,
    /// The first is the one that clients use.
    pub ports: Vec<Port>,
    /// Where replicas connect, if that is in no Service.
    #[serde(skip)]
    pub replication_port: Option<u16>,
    /// Where the engine's usual exporter listens.
    #[serde(skip)]
    pub exporter: Option<Port>,
    pub uri_scheme: String,
    #[serde(skip)]
    pub default_database: String,
    pub data_volume: String,
    pub data_path: String,
    /// Volumes that a manifest may add.
    pub extra_volumes: Vec<ExtraVolume>,
    /// Directories outside the data volume that the engine writes to.
    #[serde(skip)]
    pub scratch_paths: Vec<String>,
    /// How long a pod may take to stop, if the usual time may not do.
    #[serde(skip)]
    pub termination_grace_seconds: Option<u32>,
    pub user_id: i64,
    pub min_memory_bytes: u64,
    pub min_storage_bytes: u64,
    pub max_replicas: u32,
    pub services: Vec<ServiceDefinition>,
    /// Services that exist only if a manifest lists them.
    #[serde(skip)]
    pub optional_services: Vec<OptionalService>,
    /// Services that a manifest may turn on, one for each pod. A member then gives its own as its address.
    #[serde(skip)]
    pub announced_services: Vec<String>,
    /// The variable with which a manifest names the group for the engine's clients.
    #[serde(skip)]
    pub known_as_env: Option<String>,
    pub accounts: Vec<AccountDefinition>,
    /// For people who run the engine's own clients in the pod.
    #[serde(skip)]
    pub env: BTreeMap<String, String>,
    /// Variables that steer other operators' images, each with why it does nothing here.
    #[serde(skip)]
    pub inert_env: BTreeMap<String, String>,
    /// Variables that would be wrong to ignore, each with why.
    #[serde(skip)]
    pub refused_env: BTreeMap<String, String>,
    #[serde(skip)]
    pub reserved_parameters: Vec<Reserved>,
    /// What people call the file that parameters would be in.
    pub config_file: String,
    /// The command that opens the engine's own client in a pod.
    #[serde(skip)]
    pub client: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExtraVolume {
    pub name: String,
    pub path: String,
    /// The member's data is not whole without it.
    pub holds_data: bool,
}

/// Parameters that Ballast's safety rests on.
#[derive(Clone, Debug, PartialEq)]
pub struct Reserved {
    /// In lower case. One that ends in `*` stands for all that begin so.
    pub names: Vec<String>,
    /// The spellings of the value that Ballast gives them, which users may repeat.
    pub values: Vec<String>,
    pub why: String,
    /// Values that are at least as safe as Ballast's own, and so are passed on.
    pub stronger: Vec<String>,
}

impl Definition {
    pub fn has_roles(&self) -> bool {
        self.replication.watches().is_none()
            && !self.replication.is_stateless()
            && !self.role_names[0].is_empty()
    }

    pub fn extra_volume(&self, name: &str) -> Option<&ExtraVolume> {
        self.extra_volumes.iter().find(|volume| volume.name == name)
    }

    pub fn reserved_parameter(&self, name: &str) -> Option<&Reserved> {
        let name = name.to_lowercase();
        let is_it = |pattern: &String| {
            pattern.strip_suffix('*').map_or(*pattern == name, |stem| name.starts_with(stem))
        };
        self.reserved_parameters.iter().find(|reserved| reserved.names.iter().any(is_it))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    pub version: Version,
    /// What manifests write as `componentDef`, such as `postgresql-16`.
    pub series: String,
    /// Releases can open each other's volumes only if this is equal.
    pub data_format: String,
    /// The distribution of its image, if the order of text in its indexes rests on that.
    #[serde(skip)]
    pub distribution: Option<&'static str>,
    /// Its member list cannot change once it is bootstrapped.
    pub has_fixed_members: bool,
    pub registry: String,
    pub image: String,
    /// A public image with extensions that this one can load, with its registry.
    #[serde(skip)]
    pub extensions_image: Option<&'static str>,
    /// The one processor that its image is built for, as Kubernetes names it.
    #[serde(skip)]
    pub only_architecture: Option<&'static str>,
    /// A manifest gets it only by naming its series or its version.
    #[serde(skip)]
    pub is_opt_in: bool,
    /// A known bug that Ballast's own operations would set off.
    #[serde(skip)]
    pub defect: Option<&'static str>,
    #[serde(skip)]
    pub is_past_end_of_life: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    pub name: String,
    pub number: u16,
    /// Only members use it, so Services leave it out unless they name it.
    pub is_internal: bool,
}

impl Port {
    pub fn new(name: &str, number: u16) -> Self {
        Self { name: name.into(), number, is_internal: false }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct OptionalService {
    /// As manifests list it, and that of its one port.
    pub name: String,
    pub suffix: String,
    pub is_per_pod: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Primary,
    Secondary,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceDefinition {
    /// Empty for a Service that has its component's own name.
    pub suffix: String,
    /// Without one it leads to every member.
    pub role: Option<Role>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AccountDefinition {
    pub name: String,
    pub privilege: Privilege,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub enum Privilege {
    Administer,
    Monitor,
    Replicate,
    /// Its rights are among the provisions.
    Declared,
}

/// A named set of components, as `clusterDef` and `topology` select it.
#[derive(Clone, Debug, Default)]
pub struct Topology {
    pub engine: String,
    pub name: String,
    /// Each component's name, and its Definition's.
    pub components: BTreeMap<String, String>,
    /// For the components that may only be of some releases: what their series must match.
    pub series: BTreeMap<String, String>,
    /// Each sharding's name, and its ShardingDefinition's.
    pub shardings: BTreeMap<String, String>,
    pub stages: Stages,
}

/// The names of the components of each stage, in the order of their turns. Those in none wait for nothing.
#[derive(Clone, Debug, Default)]
pub struct Stages {
    pub provision: Vec<Vec<String>>,
    pub update: Vec<Vec<String>>,
    pub terminate: Vec<Vec<String>>,
}

/// A way to run an engine that manifests may ask for, and that Ballast refuses by name.
#[derive(Clone, Debug)]
pub struct Unsupported {
    pub engine: String,
    pub topologies: Vec<String>,
    /// What its `componentDef`s begin with.
    pub series: Vec<String>,
    /// Such as "Group Replication".
    pub what: String,
    /// The nearest that is supported.
    pub instead: String,
}
