//! `ballast cluster create`.

use anyhow::{Context, Result, bail};
use ballast_api::{
    Quantity, Scheduling,
    kubeblocks::{
        self, ClaimSpec, Cluster, ClusterComponent, ClusterSpec, Names, ResourceRequirements,
        TerminationPolicy, VolumeClaimTemplate,
    },
};
use ballast_model::Code;
use k8s_openapi::api::core::v1::Toleration;

use super::{DryRun, Submission, flags::pair, wait};
use crate::session::Target;

#[derive(clap::Args)]
pub struct Options {
    /// Such as postgresql
    engine: String,
    name: String,
    /// [default: the highest]
    #[arg(long)]
    version: Option<String>,
    #[arg(long, alias = "mode")]
    topology: Option<String>,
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
    #[command(flatten)]
    submission: Submission,
}

pub async fn run(target: &Target, options: &Options) -> Result<()> {
    let mut cluster = manifest(options)?;
    cluster.metadata.namespace.clone_from(&target.namespace);
    let findings = kubeblocks::lower(&cluster, &ballast_engines::catalogue(), &Default::default()).findings;
    if let Some(refusal) = findings.iter().find(|finding| finding.code == Code::InvalidSpec) {
        bail!("{refusal}");
    }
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
    let catalogue = ballast_engines::catalogue();
    let mut offered = catalogue.topologies.iter().filter(|it| it.engine == options.engine);
    let topology = offered.clone().find(|it| Some(&it.name) == options.topology.as_ref()).or(offered.next());
    let components =
        topology.into_iter().flat_map(|topology| &topology.components).map(|(name, definition)| {
            Ok(component(
                options,
                name,
                &catalogue.definition(definition).context("no such definition")?.data_volume,
            ))
        });
    let spec = ClusterSpec {
        termination_policy: serde_json::from_value::<TerminationPolicy>(
            options.termination_policy.as_str().into(),
        )?,
        cluster_def: Some(options.engine.clone()),
        topology: options.topology.clone().or(topology.map(|it| it.name.clone())),
        component_specs: Some(components.collect::<Result<_>>()?),
        ..ClusterSpec::default()
    };
    Ok(Cluster::new(&options.name, spec))
}

fn component(options: &Options, name: &str, volume: &str) -> ClusterComponent {
    let amounts = Some(
        [("cpu".into(), options.cpu.as_str().into()), ("memory".into(), gibibytes(&options.memory))].into(),
    );
    let claim = ClaimSpec { storage_class_name: options.storage_class_name.clone(), ..ClaimSpec::default() };
    let mut claim = VolumeClaimTemplate { name: volume.into(), spec: Some(claim), ..Default::default() };
    claim.set_size(gibibytes(&options.storage));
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
        replicas: Some(options.replicas.into()),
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
