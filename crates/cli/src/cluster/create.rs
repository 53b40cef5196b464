//! `ballast cluster create`.

use anyhow::{Result, bail, ensure};
use ballast_api::{
    Catalogue, Quantity, Scheduling,
    kubeblocks::{
        self, ClaimSpec, Cluster, ClusterComponent, ClusterSpec, ComponentService, Names,
        ResourceRequirements, Sharding, TerminationPolicy, VolumeClaimTemplate,
    },
};
use ballast_model::{Definition, Topology};
use k8s_openapi::api::core::v1::Toleration;

use super::{DryRun, Submission, flags::pair, wait};
use crate::session::Target;

#[derive(clap::Args)]
pub struct Options {
    /// postgresql, mysql, redis, zookeeper or etcd
    engine: String,
    name: String,
    /// [default: the highest]
    #[arg(long)]
    version: Option<String>,
    /// [default: the one with Sentinels, or else the engine's first]
    #[arg(long, visible_alias = "mode")]
    topology: Option<String>,
    /// In a sharding, of each shard
    #[arg(long, default_value_t = 1)]
    replicas: u16,
    /// Cores
    #[arg(long, default_value = "0.5")]
    cpu: String,
    /// In Gi, unless it has a unit
    #[arg(long, default_value = "0.5")]
    memory: String,
    /// In Gi, unless it has a unit
    #[arg(long, default_value = "20")]
    storage: String,
    #[arg(long)]
    storage_class_name: Option<String>,
    #[arg(long, default_value = "Delete", value_parser = ["DoNotTerminate", "Delete", "WipeOut"])]
    termination_policy: String,
    #[arg(long, default_value_t = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", action = clap::ArgAction::Set)]
    disable_exporter: bool,
    #[arg(long, default_value = "Preferred", value_parser = ["Preferred", "Required"])]
    pod_anti_affinity: String,
    /// The node labels to keep members apart by
    #[arg(long, value_delimiter = ',')]
    topology_keys: Vec<String>,
    #[arg(long, value_delimiter = ',', value_name = "KEY=VALUE", value_parser = pair)]
    node_labels: Vec<(String, String)>,
    #[arg(long, value_delimiter = ',', value_name = "KEY[=VALUE][:EFFECT]")]
    tolerations: Vec<String>,
    #[arg(long, value_parser = ["SharedNode"])]
    tenancy: Option<String>,
    /// [default: the fewest]
    #[arg(long, visible_alias = "redis-cluster.shard-count")]
    shards: Option<u32>,
    /// Give each pod a NodePort Service, which it announces to clients
    #[arg(long)]
    node_port_enabled: bool,
    /// The same with a load balancer
    #[arg(long, conflicts_with = "node_port_enabled")]
    load_balancer_enabled: bool,
    #[command(flatten)]
    watchers: Watchers,
    #[command(flatten)]
    submission: Submission,
}

#[derive(clap::Args, Default, PartialEq)]
struct Watchers {
    /// With 0 there are none, and Ballast picks the primary [default: 3]
    #[arg(id = "sentinel.replicas", long, value_name = "REPLICAS")]
    replicas: Option<u16>,
    /// [default: 0.2]
    #[arg(id = "sentinel.cpu", long, value_name = "CPU")]
    cpu: Option<String>,
    /// [default: 0.2]
    #[arg(id = "sentinel.memory", long, value_name = "MEMORY")]
    memory: Option<String>,
    /// [default: 1]
    #[arg(id = "sentinel.storage", long, value_name = "STORAGE")]
    storage: Option<String>,
}

struct Size<'a> {
    replicas: u16,
    cpu: &'a str,
    memory: &'a str,
    storage: &'a str,
}

impl Options {
    fn size(&self, definition: &Definition) -> Size<'_> {
        let Watchers { replicas, cpu, memory, storage } = &self.watchers;
        match definition.replication.watches() {
            None => {
                Size { replicas: self.replicas, cpu: &self.cpu, memory: &self.memory, storage: &self.storage }
            }
            Some(_) => Size {
                replicas: replicas.unwrap_or(3),
                cpu: cpu.as_deref().unwrap_or("0.2"),
                memory: memory.as_deref().unwrap_or("0.2"),
                storage: storage.as_deref().unwrap_or("1"),
            },
        }
    }

    fn announced_type(&self) -> Option<&'static str> {
        self.node_port_enabled.then_some("NodePort").or(self.load_balancer_enabled.then_some("LoadBalancer"))
    }
}

pub async fn run(target: &Target, options: &Options) -> Result<()> {
    let mut cluster = manifest(options)?;
    cluster.metadata.namespace.clone_from(&target.namespace);
    let lowered = kubeblocks::lower(&cluster, &ballast_api::catalogue(), &Default::default());
    if let Some(refusal) = lowered.refusals().next() {
        bail!("{refusal}");
    }
    lowered.findings.iter().for_each(|finding| eprintln!("warning: {finding}"));
    let submission = &options.submission;
    let session = if submission.dry_run == DryRun::Client { None } else { Some(target.connect().await?) };
    match submission.submit(session.as_ref(), &cluster).await?.zip(session) {
        Some((name, session)) if submission.wait => {
            wait::for_cluster(&session, &name, submission.timeout).await
        }
        _ => Ok(()),
    }
}

fn manifest(options: &Options) -> Result<Cluster> {
    let catalogue = ballast_api::catalogue();
    let topology = topology(options, &catalogue);
    let (mut components, mut shardings) = (Vec::new(), Vec::new());
    for (name, definition) in topology.into_iter().flat_map(|it| parts(it, &catalogue)) {
        let template = component(options, name, definition);
        match definition.replication.shards() {
            Some(counts) => shardings.push(Sharding {
                name: name.clone(),
                shards: options.shards.unwrap_or(*counts.start()),
                template,
                ..Sharding::default()
            }),
            None if definition.replication.watches().is_some() && template.replicas == Some(0) => {}
            None => components.push(template),
        }
    }
    topology.map(|topology| check_flags(options, topology, &catalogue)).transpose()?;
    let spec = ClusterSpec {
        termination_policy: serde_json::from_value::<TerminationPolicy>(
            options.termination_policy.as_str().into(),
        )?,
        cluster_def: Some(options.engine.clone()),
        topology: options.topology.clone().or(topology.map(|it| it.name.clone())),
        component_specs: Some(components).filter(|it| !it.is_empty()),
        shardings: Some(shardings).filter(|it| !it.is_empty()),
        ..ClusterSpec::default()
    };
    Ok(Cluster::new(&options.name, spec))
}

/// `None` is left to lowering, which refuses it in its own words.
fn topology<'a>(options: &Options, catalogue: &'a Catalogue) -> Option<&'a Topology> {
    let mut offered = catalogue.topologies.iter().filter(|it| it.engine == options.engine);
    let is_watched =
        |it: &&Topology| parts(it, catalogue).any(|(_, part)| part.replication.watches().is_some());
    match &options.topology {
        Some(name) => offered.find(|it| it.name == *name),
        // kbcli's default, which is not that of a manifest.
        None => offered.clone().find(is_watched).or(offered.next()),
    }
}

fn parts<'a>(
    topology: &'a Topology,
    catalogue: &'a Catalogue,
) -> impl Iterator<Item = (&'a String, &'a Definition)> {
    topology
        .components
        .iter()
        .filter_map(|(name, definition)| Some((name, catalogue.definition(definition)?)))
}

fn check_flags(options: &Options, topology: &Topology, catalogue: &Catalogue) -> Result<()> {
    let has = |holds: fn(&Definition) -> bool| parts(topology, catalogue).any(|(_, it)| holds(it));
    for (is_given, applies, what) in [
        (options.shards.is_some(), has(|it| it.replication.shards().is_some()), "shards"),
        (options.watchers != Watchers::default(), has(|it| it.replication.watches().is_some()), "Sentinels"),
        (
            options.announced_type().is_some(),
            has(|it| !it.announced_services.is_empty()),
            "Services to announce",
        ),
    ] {
        ensure!(applies || !is_given, "the topology {} of {} has no {what}", topology.name, topology.engine);
    }
    Ok(())
}

fn component(options: &Options, name: &str, definition: &Definition) -> ClusterComponent {
    let size = options.size(definition);
    let amounts = Some([("cpu".into(), size.cpu.into()), ("memory".into(), gibibytes(size.memory))].into());
    let claim = ClaimSpec { storage_class_name: options.storage_class_name.clone(), ..ClaimSpec::default() };
    let mut claim =
        VolumeClaimTemplate { name: definition.data_volume.clone(), spec: Some(claim), ..Default::default() };
    claim.set_size(gibibytes(size.storage));
    let announced =
        definition.announced_services.first().zip(options.announced_type()).map(|(name, kind)| {
            let (service_type, pod_service) = (Some(kind.to_owned()), Some(true));
            vec![ComponentService { name: name.clone(), service_type, pod_service, annotations: None }]
        });
    let full_name = Names { cluster: &options.name, component: name }.full();
    let scheduling = Scheduling {
        affinity: kubeblocks::anti_affinity(
            &full_name,
            &options.topology_keys,
            options.pod_anti_affinity == "Required",
        ),
        node_selector: (!options.node_labels.is_empty())
            .then(|| options.node_labels.iter().cloned().collect()),
        tolerations: (!options.tolerations.is_empty())
            .then(|| options.tolerations.iter().map(|it| toleration(it)).collect()),
        ..Scheduling::default()
    };
    ClusterComponent {
        name: Some(name.into()),
        service_version: options.version.clone(),
        replicas: Some(size.replicas.into()),
        services: announced,
        resources: Some(ResourceRequirements {
            limits: amounts.clone(),
            requests: amounts,
            ..Default::default()
        }),
        volume_claim_templates: Some(vec![claim]),
        scheduling_policy: (scheduling != Scheduling::default()).then_some(scheduling),
        disable_exporter: Some(options.disable_exporter),
        ..ClusterComponent::default()
    }
}

pub fn gibibytes(amount: &str) -> Quantity {
    if amount.parse::<f64>().is_ok() { format!("{amount}Gi").as_str().into() } else { amount.into() }
}

fn toleration(text: &str) -> Toleration {
    let (taint, effect) =
        text.split_once(':').map_or((text, None), |(taint, effect)| (taint, Some(effect.into())));
    let (key, value) = taint.split_once('=').map_or((taint, None), |(key, value)| (key, Some(value.into())));
    let operator = Some(if value.is_some() { "Equal" } else { "Exists" }.into());
    Toleration { key: Some(key.into()), operator, value, effect, toleration_seconds: None }
}
