//! The commands that make an OpsRequest, and their flags.

use anyhow::{Context, Result};

use super::{choice::Unnamed, operate::Common};

#[derive(clap::Subcommand)]
pub enum Operation {
    /// Start a stopped cluster
    Start(Common),
    /// Remove a cluster's pods, and keep its data
    Stop(Common),
    /// Replace the pods one at a time, the primary last
    Restart(Common),
    /// Add members or shards
    ScaleOut {
        #[command(flatten)]
        common: Common,
        /// How many members to add; in a sharding, to each shard
        #[arg(long, required_unless_present_any = ["offline_instances", "shards"])]
        replicas: Option<u32>,
        /// How many shards to add
        #[arg(long)]
        shards: Option<u32>,
        /// Offline members to bring back
        #[arg(long, value_delimiter = ',')]
        offline_instances: Option<Vec<String>>,
    },
    /// Remove members or shards
    ScaleIn {
        #[command(flatten)]
        common: Common,
        /// How many members to remove; in a sharding, from each shard
        #[arg(long, required_unless_present_any = ["online_instances", "shards"])]
        replicas: Option<u32>,
        /// How many shards to remove; their data moves to the others first
        #[arg(long)]
        shards: Option<u32>,
        /// Members to take offline
        #[arg(long, value_delimiter = ',')]
        online_instances: Option<Vec<String>>,
    },
    /// Change requests and limits
    Vscale {
        #[command(flatten)]
        common: Common,
        #[arg(long, required_unless_present = "memory")]
        cpu: Option<String>,
        /// In Gi, unless it has a unit
        #[arg(long)]
        memory: Option<String>,
        /// Change only these instance templates
        #[arg(long, value_delimiter = ',')]
        instance_tpl: Vec<String>,
    },
    /// Grow the volumes
    VolumeExpand {
        #[command(flatten)]
        common: Common,
        /// The new size; in Gi, unless it has a unit
        #[arg(long)]
        storage: String,
        /// [default: the data volume]
        #[arg(short = 't', long, value_delimiter = ',')]
        volume_claim_templates: Vec<String>,
    },
    /// Move to a later version, or to a later major; --dry-run prints the checks and the expected pause
    Upgrade {
        #[command(flatten)]
        common: Common,
        /// [default: the highest of the same major version that can open the data]
        #[arg(long)]
        service_version: Option<String>,
        #[arg(long)]
        component_def: Option<String>,
    },
    /// Move the primary to another member
    Promote {
        #[command(flatten)]
        common: Common,
        /// The member to take over [default: any that has caught up]
        #[arg(long)]
        candidate: Option<String>,
        /// The member that gives up its role [default: the primary]
        #[arg(long)]
        instance: Option<String>,
    },
    /// Change the engine's parameters
    Configure {
        #[command(flatten)]
        common: Common,
        /// Several may be separated by commas
        #[arg(long, value_name = "NAME=VALUE", required_unless_present = "unset")]
        set: Vec<String>,
        /// Parameters to put back to their defaults
        #[arg(long, value_delimiter = ',')]
        unset: Vec<String>,
        /// Accepted for kbcli's sake: a component has one set of parameters
        #[arg(long, hide = true)]
        config_spec: Option<String>,
        #[arg(long, hide = true)]
        config_file: Option<String>,
    },
    /// Add or remove a Service for clients outside Kubernetes
    Expose {
        #[command(flatten)]
        common: Common,
        /// The Service's name. Ballast adds no cloud's annotations, so intranet needs --annotations
        #[arg(long = "type", value_parser = ["intranet", "internet"])]
        kind: String,
        #[arg(long, default_value = "LoadBalancer", value_parser = ["LoadBalancer", "NodePort"])]
        sub_type: String,
        #[arg(long, required = true, action = clap::ArgAction::Set)]
        enable: bool,
        #[arg(long)]
        role_selector: Option<String>,
        #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
        annotations: Vec<(String, String)>,
    },
    /// Erase members' volumes, and copy them afresh from the primary
    RebuildInstance {
        #[command(flatten)]
        common: Common,
        #[arg(long, required = true, value_delimiter = ',')]
        instances: Vec<String>,
        /// Keep their names
        #[arg(long)]
        in_place: bool,
        #[arg(long, value_delimiter = ',', value_name = "INSTANCE=NODE", value_parser = pair)]
        node: Vec<(String, String)>,
        /// Start from this backup of the cluster, and copy only what came after it
        #[arg(long)]
        backup: Option<String>,
    },
}

pub fn pair(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').with_context(|| format!("{text:?} has no ="))?;
    Ok((key.trim().into(), value.into()))
}

impl Operation {
    pub fn common(&self) -> &Common {
        match self {
            Self::Start(common) | Self::Stop(common) | Self::Restart(common) => common,
            Self::ScaleOut { common, .. } | Self::ScaleIn { common, .. } | Self::Vscale { common, .. } => {
                common
            }
            Self::VolumeExpand { common, .. }
            | Self::Upgrade { common, .. }
            | Self::Promote { common, .. } => common,
            Self::Configure { common, .. }
            | Self::Expose { common, .. }
            | Self::RebuildInstance { common, .. } => common,
        }
    }

    /// What the user has to agree to first.
    pub fn consequence(&self) -> Option<&'static str> {
        match self {
            Self::Stop(_) => Some("This stops the database until it is started again."),
            Self::Restart(_) | Self::Promote { .. } => Some("This ends the primary's sessions."),
            Self::Upgrade { .. } => {
                Some("This ends the primary's sessions, and an upgrade cannot be undone.")
            }
            Self::ScaleIn { .. } | Self::RebuildInstance { .. } => Some("This deletes members' volumes."),
            Self::Configure { .. } | Self::Vscale { .. } => Some("This may restart the servers."),
            Self::Expose { enable: false, .. } => Some("This cuts off the clients that use the Service."),
            _ => None,
        }
    }

    pub fn unnamed(&self) -> Unnamed<'_> {
        let pod = match self {
            Self::Start(_) | Self::Stop(_) | Self::Restart(_) => return Unnamed::All,
            Self::Promote { instance, candidate, .. } => instance.as_ref().or(candidate.as_ref()),
            Self::RebuildInstance { instances, .. } => instances.first(),
            Self::ScaleIn { online_instances, .. } => online_instances.iter().flatten().next(),
            _ => None,
        };
        pod.map_or(Unnamed::Main, |pod| Unnamed::Having(pod))
    }
}
